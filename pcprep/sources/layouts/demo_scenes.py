"""The demo scenes: LAS tiles in split folders, with two classes that ASPRS has no number for."""

from dataclasses import replace

from pcprep.parameters import Reading
from pcprep.sources.layouts.base import Contents
from pcprep.sources.layouts.scenes import Scenes
from pcprep.sources.legend import Legend
from pcprep.sources.tree import Tree

LEGEND = Legend({"ground": (2,), "building": (6,), "tree": (5,), "car": (64,), "pole": (65,)})


class DemoScenes(Scenes):
    """Only `fetch` asks for it."""

    name = "demo-scenes"

    def read(self, tree: Tree, reading: Reading) -> Contents:
        return replace(super().read(tree, reading), legend=LEGEND)
