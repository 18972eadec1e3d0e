"""S3DIS: `Area_N/<room>/Annotations/<class>_<k>.txt`, a file for each object. A room is a scene."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

from pcprep.errors import InputError, ShapeError
from pcprep.fields import SEGMENT
from pcprep.formats import stem_of
from pcprep.lazy import np
from pcprep.parameters import Reading
from pcprep.progress import some_of
from pcprep.shape import Shape, joined
from pcprep.sources.files import File
from pcprep.sources.layouts.base import SCENE, Contents, Entry, SceneFolders, choose_subset
from pcprep.sources.legend import Legend
from pcprep.sources.tree import Tree

_NAMES = "ceiling floor wall beam column window door table chair sofa bookcase board clutter stairs"
_NUMBER_OF = {name: number for number, name in enumerate(_NAMES.split())}
# The benchmark's 13 classes, in which stairs are clutter.
LEGEND = Legend({name: (number,) for name, number in _NUMBER_OF.items() if number < 12} | {"clutter": (12, 13)})
AREA = re.compile(r"Area_\d+", re.IGNORECASE)
_USUAL_TEST = "Area_5"
_OBJECT = re.compile(rf"(?:.*/)?({AREA.pattern})/([^/]+)/Annotations/[^/]+\.txt", re.IGNORECASE)
_COPY = re.compile(r" \(\d+\)(?=\.txt\Z)")  # The release has `wall_3 (1).txt` beside `wall_3.txt`.
_CONTROL_BYTES = bytes(byte for byte in range(32) if byte not in b"\t\n\r")
_AS_BLANKS = bytes.maketrans(_CONTROL_BYTES, b" " * len(_CONTROL_BYTES))


class S3dis(SceneFolders):
    name = "S3DIS"
    has_subsets = True

    def recognises(self, tree: Tree) -> bool:
        return bool(_rooms(tree))

    def read(self, tree: Tree, reading: Reading) -> Contents:
        if not (rooms := _rooms(tree)):
            raise InputError("it has no Area_N/<room>/Annotations/<class>_<k>.txt")
        tested = area_to_test(reading.subset, {area for area, _ in rooms})
        entries = [
            Entry(f"{area}_{room}", "test" if area == tested else "train", 0, paths[0])
            for (area, room), paths in rooms.items()
        ]
        objects = [path for paths in rooms.values() for path in paths]
        names, legend = set(map(_class_of, objects)), LEGEND
        if own := sorted(names - _NUMBER_OF.keys()):
            if reading.segments:
                raise InputError(f"its classes {some_of(own)} have no numbers for --segments. Give --segments ''")
            numbers = _NUMBER_OF | {name: number for number, name in enumerate(own, len(_NUMBER_OF))}
            legend = Legend({name: (number,) for name, number in numbers.items() if name in names})
        note = f"S3DIS has no {some_of(own)}, so the classes are those that the files are named for"
        return Contents(
            [SCENE],
            entries,
            has_splits=tested is not None,
            passed_over=set(filter(_OBJECT.fullmatch, tree.files)).difference(objects),
            notes=(note,) if own else (),
            columns="x,y,z,r,g,b",
            legend=legend,
            companions={first: others for first, *others in rooms.values()},
        )

    def assemble(
        self, file: File, read: Callable[[File], bytes], parse: Callable[[bytes, str], Shape], legend: Legend
    ) -> Shape:
        objects = []
        for part in file.parts:
            try:
                cloud = parse(_without_control_bytes(read(part)), part.name)
            except ShapeError as error:
                raise type(error)(f"in {part.name}: {error}") from None
            name = _class_of(part.name)
            numbers = np.full(len(cloud.points), _NUMBER_OF[name] if name in _NUMBER_OF else legend.classes[name][0])
            objects.append(replace(cloud, attributes=cloud.attributes | {SEGMENT.name: numbers}))
        return joined(objects)


def area_to_test(subset: str | None, areas: Collection[str]) -> str | None:
    """Return the area that --subset names, or else the usual one if it is there."""
    return choose_subset(subset, sorted(areas), _USUAL_TEST) if subset or _USUAL_TEST in areas else None


def _rooms(tree: Tree) -> dict[tuple[str, str], list[str]]:
    """Return the paths of each room's objects, by its area and its name. Copies and empty files are left out."""
    rooms = defaultdict(list)
    for path, file in tree.files.items():
        if "nnotations/" in path and file.size and (match := _OBJECT.fullmatch(path)):
            original = _COPY.sub("", path)
            if original == path or original not in tree.files:
                rooms[match[1].capitalize(), match[2]].append(path)
    return rooms


def _class_of(path: str) -> str:
    return re.sub(r"_\d+\Z", "", stem_of(_COPY.sub("", path))).lower()


def _without_control_bytes(data: bytes) -> bytes:
    """Mend the rows that have a control byte: in `hallway_6` it stands for a blank, and in `office_19` in a number."""
    if data.translate(_AS_BLANKS) == data:
        return data

    def mended(row: bytes) -> bytes:
        parted = row.translate(_AS_BLANKS)
        return parted if len(parted.split()) == 6 else row.translate(None, _CONTROL_BYTES)

    return b"\n".join(map(mended, data.splitlines()))
