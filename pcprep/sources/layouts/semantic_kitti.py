"""SemanticKITTI: `sequences/NN/velodyne/<scan>.bin`, each with `labels/<scan>.label`. A scan is a scene."""

import re
from collections.abc import Callable

from pcprep.errors import InputError, ShapeError
from pcprep.lazy import np
from pcprep.parameters import Reading
from pcprep.progress import counted, some_of
from pcprep.shape import Shape
from pcprep.sources.files import File
from pcprep.sources.layouts.base import SCENE, Contents, Entry, SceneFolders
from pcprep.sources.legend import Legend
from pcprep.sources.tree import Tree

# The benchmark's 19 classes. Numbers from 252 are the same things in motion.
LEGEND = Legend(
    {
        "car": (10, 252),
        "bicycle": (11,),
        "motorcycle": (15,),
        "truck": (18, 258),
        "other-vehicle": (20, 13, 16, 256, 257, 259),
        "person": (30, 254),
        "bicyclist": (31, 253),
        "motorcyclist": (32, 255),
        "road": (40, 60),
        "parking": (44,),
        "sidewalk": (48,),
        "other-ground": (49,),
        "building": (50,),
        "fence": (51,),
        "vegetation": (70,),
        "trunk": (71,),
        "terrain": (72,),
        "pole": (80,),
        "traffic-sign": (81,),
    }
)
_VALIDATION = "08"
_SCAN = re.compile(r"(?P<folder>(?:.*/)?(?P<sequence>\d+))/velodyne/(?P<scan>[^/]+)\.bin")


class SemanticKitti(SceneFolders):
    name = "SemanticKITTI"
    group_by = r"(\d+)_"  # The scans of a sequence see the same street.

    def recognises(self, tree: Tree) -> bool:
        return any(_labels_of(scan) in tree.files for scan in _scans(tree))

    def read(self, tree: Tree, reading: Reading) -> Contents:
        scans = _scans(tree)
        labelled = [scan for scan in scans if _labels_of(scan) in tree.files]
        if not labelled:
            raise InputError("it has no NN/velodyne/<scan>.bin with an NN/labels/<scan>.label")
        entries = list(map(_entry_of, labelled))
        bare = sorted({scan["sequence"] for scan in scans if _labels_of(scan) not in tree.files})
        note = f"Left out {counted(len(scans) - len(labelled), 'scan')} with no labels, in sequence {some_of(bare, 11)}"
        return Contents(
            [SCENE],
            entries,
            has_splits=any(entry.split == "val" for entry in entries),
            notes=(note,) if bare else (),
            columns="x,y,z,intensity",
            legend=LEGEND,
            companions={scan[0]: [_labels_of(scan)] for scan in labelled},
        )

    def assemble(
        self, file: File, read: Callable[[File], bytes], parse: Callable[[bytes, str], Shape], legend: Legend
    ) -> Shape:
        from pcprep.formats.seg import with_labels

        scan, [labels] = parse(read(file), file.name), file.buffers
        if labels.size != 4 * (count := len(scan.points) + scan.dropped):
            raise ShapeError(f"{labels.name} has {labels.size:,} bytes, and {counted(count, 'point')} need 4 each")
        return with_labels(scan, np.frombuffer(read(labels), "<u4") & 0xFFFF)  # The upper half is the instance.


def _scans(tree: Tree) -> list[re.Match[str]]:
    return [scan for path in tree.files if "/velodyne/" in path and (scan := _SCAN.fullmatch(path))]


def _entry_of(scan: re.Match[str]) -> Entry:
    split = "val" if scan["sequence"] == _VALIDATION else "train"
    return Entry(f"{scan['sequence']}_{scan['scan']}", split, 0, scan[0])


def _labels_of(scan: re.Match[str]) -> str:
    return f"{scan['folder']}/labels/{scan['scan']}.label"
