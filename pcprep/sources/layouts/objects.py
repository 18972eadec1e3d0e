"""Class folders with a folder for each object, as ShapeNetCore's `<class>/<id>/models/model_normalized.obj`.

An object's folder stands where its file would, so classes and splits are found as they are for plain files.
"""

from collections import Counter
from dataclasses import replace

from pcprep.errors import InputError
from pcprep.formats import stem_of, suffix_of
from pcprep.parameters import Reading
from pcprep.progress import some_of
from pcprep.sources.layouts.base import SPLIT_OF, Contents, Entry, Layout
from pcprep.sources.layouts.folders import ClassFolders
from pcprep.sources.tree import Folder, Tree

_SHAPENET_MODEL = "/models/model_normalized.obj"


class Objects(Layout):
    name = "objects"

    def recognises(self, tree: Tree) -> bool:
        objects = _objects(tree)
        if 2 * len(objects) <= len(tree.shapes) or any(len(folder) < 2 for folder in objects):
            return False
        if all(path.endswith(_SHAPENET_MODEL) for path in objects.values()):
            return True
        if any(len(tree.with_sidecars[tuple(path.split("/")[:-1])]) > 1 for path in objects.values()):
            return False  # A file for each array is how scenes are stored.
        best = ClassFolders(_as_files(tree, objects)).best if _are_named_as_objects(objects) else None
        return bool(best and 1 < len(best.classes) < len(objects))

    def read(self, tree: Tree, reading: Reading) -> Contents:
        objects = _objects(tree)
        depth = max((path.count("/") for path in objects.values()), default=None)
        crowded = [paths for folder, paths in tree.shapes.items() if len(paths) > 1 and depth in (None, len(folder))]
        if crowded:
            raise InputError(
                f"an object's folder must hold one shape, not {some_of(crowded[0])}. "
                "Remove the others, or list the shapes in a table and give it with --labels"
            )
        files = _as_files(tree, objects)
        found = ClassFolders(files).contents(is_stated=True)
        entries = [
            Entry(name.removesuffix(suffix_of(file)) if "/" in name else name, split, label, files.files[file].name)
            for name, split, label, file in found.entries
        ]
        pattern = str(found.pattern).replace("<file>", "<object>/<file>")
        return replace(
            found, entries=entries, pattern=pattern, passed_over=tree.all_but(entry.file for entry in entries)
        )

    def stem_of(self, entry: Entry) -> str:
        return entry.id


def _objects(tree: Tree) -> dict[Folder, str]:
    """The path of each object's shape, by its folder: those at the usual depth, less inner ones such as `models`."""
    lone = {folder: paths[0] for folder, paths in tree.shapes.items() if len(paths) == 1}
    usual = [depth for depth, _ in Counter(map(len, lone)).most_common(1)]
    objects = {folder: path for folder, path in lone.items() if folder and len(folder) in usual}
    while len(objects) > 1 and len({folder[-1] for folder in objects}) == 1:
        objects = {folder[:-1]: path for folder, path in objects.items()}
    return objects


def _are_named_as_objects(objects: dict[Folder, str]) -> bool:
    """Whether the folders name the shapes, and are not classes or splits of one shape each.

    Then the files are all named alike, or after their folders. And no folder's name recurs, unless it has a number.
    """
    stems = {
        stem_of(path).lower() for folder, path in objects.items() if folder[-1].lower() not in stem_of(path).lower()
    }
    words = Counter(folder[-1].lower() for folder in objects if not any(map(str.isdigit, folder[-1])))
    return len(stems) <= 1 and all(uses == 1 and word not in SPLIT_OF for word, uses in words.items())


def _as_files(tree: Tree, objects: dict[Folder, str]) -> Tree:
    """The tree with each object's file in place of its folder: `chair/12/model.obj` as `chair/12.obj`."""
    return replace(
        tree, files={"/".join(folder) + suffix_of(path): tree.files[path] for folder, path in objects.items()}
    )
