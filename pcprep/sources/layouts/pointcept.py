"""Pointcept's layout: a folder for each scene, with `coord.npy`, `segment.npy` and a file for each further array."""

from collections.abc import Callable

from pcprep.errors import InputError, ShapeError
from pcprep.formats import stem_of
from pcprep.formats.holes import without_holes
from pcprep.lazy import np
from pcprep.parameters import Reading
from pcprep.progress import counted, some_of
from pcprep.shape import Shape
from pcprep.sources.files import File, folder_of
from pcprep.sources.layouts import s3dis
from pcprep.sources.layouts.base import SCENE, Contents, Entry, SceneFolders, choose_subset, split_in
from pcprep.sources.legend import Legend
from pcprep.sources.tree import Tree

_COORDINATES = "coord.npy"
_LABELS = ("segment", "segment20", "segment200")  # ScanNet has the last two.
_ATTRIBUTE_OF = {"color": "colors", "normal": "normals", "strength": "intensity"} | dict.fromkeys(_LABELS, "segment")


class Pointcept(SceneFolders):
    name = "Pointcept"
    has_subsets = True

    def recognises(self, tree: Tree) -> bool:
        return bool(_kinds_of_labels(tree, _scenes(tree)))

    def read(self, tree: Tree, reading: Reading) -> Contents:
        scenes = _scenes(tree)
        if not (kinds := _kinds_of_labels(tree, scenes)):
            raise InputError("it has no <scene>/coord.npy with a segment.npy beside it")
        # Its copy of S3DIS has areas in place of splits.
        parent = {scene: ["", *scene.split("/")][-3].capitalize() for scene in scenes}
        is_s3dis = all(map(s3dis.AREA.fullmatch, parent.values()))
        labels = kinds[0] if is_s3dis else choose_subset(reading.subset, kinds, kinds[0])
        splits = {scene: split_in(scene.split("/")[:-2]) for scene in scenes if f"{scene}{labels}.npy" in tree.files}
        bare = [scene for scene in scenes if scene not in splits]
        if is_s3dis and (tested := s3dis.area_to_test(reading.subset, set(parent.values()))):
            splits = {scene: "test" if parent[scene] == tested else "train" for scene in splits}
        stated = {scene: split for scene, split in splits.items() if split}
        names = {scene: scene.split("/")[-2] for scene in stated or splits}
        if is_s3dis or len(set(names.values())) < len(names):
            names = {scene: "_".join(scene.split("/")[-3:-1]) for scene in names}
        arrays = [name for name in _ATTRIBUTE_OF if name == labels or name not in _LABELS]
        note = f"Left out {counted(len(bare), 'scene')} with no {labels}.npy: {some_of(bare)}"
        return Contents(
            [SCENE],
            [Entry(name, stated.get(scene, "train"), 0, scene + _COORDINATES) for scene, name in names.items()],
            has_splits=bool(stated),
            passed_over=[scene + _COORDINATES for scene in splits if scene not in names],
            notes=(note,) if bare else (),
            legend=s3dis.LEGEND if is_s3dis else Legend(),
            companions={
                scene + _COORDINATES: [path for name in arrays if (path := f"{scene}{name}.npy") in tree.files]
                for scene in names
            },
        )

    def assemble(
        self, file: File, read: Callable[[File], bytes], parse: Callable[[bytes, str], Shape], legend: Legend
    ) -> Shape:
        from pcprep.formats.attributes import attributes_of
        from pcprep.formats.npy import view_array

        points, columns = view_array(read(file), "fiu"), dict[str, np.ndarray]()
        if points.shape[1:] != (3,) or len(points) == 0:
            raise ShapeError(f"the array has shape {points.shape}, and a scene needs (N, 3)")
        for part in file.buffers:
            try:
                array = view_array(read(part), "fiu")
            except ShapeError as error:
                raise type(error)(f"in {part.name}: {error}") from None
            name = _ATTRIBUTE_OF[stem_of(part.name)]
            found, blank = attributes_of({name: array}) if array.shape[:1] == points.shape[:1] else ({}, ())
            if name not in (*found, *blank):
                seen = f"{array.dtype} of shape {array.shape}"
                raise ShapeError(f"{part.name} holds {seen}, which is not the {name} of {len(points):,} points")
            columns |= found
        return without_holes(Shape(points.astype(np.float64), attributes=columns))


def _scenes(tree: Tree) -> list[str]:
    """Return the path of each folder with coordinates, with its last slash."""
    return [folder_of(path) for path in tree.files if path.endswith(f"/{_COORDINATES}")]


def _kinds_of_labels(tree: Tree, scenes: list[str]) -> list[str]:
    return [name for name in _LABELS if any(f"{scene}{name}.npy" in tree.files for scene in scenes)]
