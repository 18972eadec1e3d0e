"""The demo set with labelled parts: class folders, whose `.seg` files count each class's parts from 1."""

from dataclasses import replace

from pcprep.parameters import Reading
from pcprep.sources.layouts.base import Contents, numbered_parts
from pcprep.sources.layouts.folders import CLASS_FIRST, Folders
from pcprep.sources.tree import Tree

PARTS = {
    "bed": "leg mattress back pillow",
    "bench": "seat leg back arm",
    "bookshelf": "side shelf back door",
    "chair": "seat leg back arm",
    "desk": "top leg drawer panel",
    "dresser": "leg drawer mirror",
    "lamp": "stand shade",
    "sofa": "seat leg back arm",
    "stool": "seat leg back",
    "table": "top leg drawer",
}


class DemoParts(Folders):
    """Only `fetch` asks for it."""

    def __init__(self) -> None:
        super().__init__(CLASS_FIRST)
        self.name = "demo-parts"

    def read(self, tree: Tree, reading: Reading) -> Contents:
        contents = super().read(tree, reading)
        return replace(contents, parts=numbered_parts(PARTS)) if contents.classes == list(PARTS) else contents
