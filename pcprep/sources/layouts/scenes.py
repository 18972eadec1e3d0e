"""Scenes with a class for each point, one to a file: in split folders, or in none."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import chain

from pcprep.errors import InputError, ShapeError
from pcprep.fields import SEGMENT
from pcprep.formats import SURVEYS, stem_of, suffix_of, takes_columns
from pcprep.formats.labelled_copies import COPY_FORMATS, is_labelled_copy
from pcprep.parameters import Reading
from pcprep.sources.files import read_shape
from pcprep.sources.layouts.base import SCENE, Contents, Entry, Layout, split_in
from pcprep.sources.layouts.folders import CLASS_FIRST, PLAIN, ClassFolders
from pcprep.sources.legend import Legend
from pcprep.sources.tree import Tree

_FILES_TRIED = 5  # For labels. The smallest of a survey's tiles may well be a sliver that nobody has labelled.


class Scenes(Layout):
    name = "scenes"
    has_scenes = True

    def recognises(self, tree: Tree) -> bool:
        """Take labelled files that lie in no class folders."""
        if tree.is_one_file:
            return True
        if (best := ClassFolders(tree).best) and len(best.classes) > 1:
            return False
        if (best := ClassFolders(tree := _without_predictions(tree)).best) is None:
            return bool(tree.shapes) and not _why_unlabelled(tree, list(_split_of_files(tree)))
        if best.pattern == CLASS_FIRST:
            return False
        # One folder is no class of objects if it is an archive's wrapper of tiles, or if more tiles lie outside it.
        inside = {path for folder in best.roles for path in tree.shapes.get(folder, ())}
        surveys = {path for paths in tree.shapes.values() for path in paths if suffix_of(path) in SURVEYS}
        is_wrapper = best.pattern == PLAIN and not best.top and tree.container.is_file() and inside <= surveys
        return is_wrapper or len(surveys - inside) >= len(inside)

    def read(self, tree: Tree, reading: Reading) -> Contents:
        splits = _split_of_files(_without_predictions(tree))
        if not splits:
            raise InputError("no scenes were found. Expected <split>/<file> or <file>, with a class for each point")
        if (reading.layout or reading.segments or tree.is_one_file) and (cause := _why_unlabelled(tree, list(splits))):
            raise InputError(cause + ". To import shapes, give their folder" * tree.is_one_file)
        surveys = {suffix_of(path) in SURVEYS for path in splits}
        if len(surveys) > 1 and not reading.segments:
            raise InputError(
                "it mixes LAS with other formats, whose class numbers may mean other things. "
                "Name the classes with --segments, or keep to one kind"
            )
        uses, has_splits = Counter(map(stem_of, splits)), any(splits.values())
        return Contents(
            [SCENE],
            [
                Entry(stem_of(path) if uses[stem_of(path)] == 1 else path, split or "train", 0, path)
                for path, split in splits.items()
            ],
            has_splits=has_splits,
            pattern="<split>/<scene>" if has_splits else "<scene>",
            passed_over=tree.all_but(splits),
            legend=Legend(is_asprs=surveys == {True}),
        )


def _without_predictions(tree: Tree) -> Tree:
    """Return a folder's tree less the copies that `predict` has made of its other files. Their classes are no truth."""
    namesakes = defaultdict(list)
    for path in chain(*tree.shapes.values()) if tree.container.is_dir() else ():
        namesakes[stem_of(path)].append(path)
    copies = set[str]()
    for paths in (paths for paths in namesakes.values() if len(paths) > 1):
        found = [one for one in paths if suffix_of(one) in COPY_FORMATS and is_labelled_copy(tree.container / one)]
        copies.update(found if len(found) < len(paths) else ())
    return replace(tree, files={path: file for path, file in tree.files.items() if path not in copies})


def _split_of_files(tree: Tree) -> dict[str, str | None]:
    """Return the split of each scene's file, or None for all if no folder names one.

    Files with no split beside those that have one are left out. So is a folder below one of scenes, which is as
    likely to hold their predictions or copies.
    """
    splits = {folder: split_in(folder) for folder in tree.shapes}
    splits = {folder: split for folder, split in splits.items() if split} or splits
    outermost = [folder for folder in splits if not any(folder[:depth] in splits for depth in range(len(folder)))]
    return {path: splits[folder] for folder in outermost for path in tree.shapes[folder]}


def _why_unlabelled(tree: Tree, paths: list[str]) -> str | None:
    """Return why the smallest of these files is no labelled scene, unless one of the smallest is. LAS always is."""
    if any(suffix_of(path) in SURVEYS for path in paths) or tree.segs_beside(paths):
        return None
    first = None
    for path in sorted(paths, key=lambda path: (not (size := tree.files[path].size), size))[:_FILES_TRIED]:
        if (cause := _why_no_labels(tree, path)) is None:
            return None
        first = first or cause
    return first


def _why_no_labels(tree: Tree, path: str) -> str | None:
    try:
        if SEGMENT.name in read_shape(tree.container, tree.files[path], tree.columns, [SEGMENT.name]).attributes:
            return None
    except ShapeError as error:
        return f"{path}: {error}"
    if takes_columns(path):
        return f"{path} has no class for its points. Name that column, as in --columns x,y,z,segment"
    return f"{path} has no class for its points: no field such as label or classification, and no .seg beside it"
