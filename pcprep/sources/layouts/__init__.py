"""The layouts: the ways in which a folder or an archive gives its shapes their classes and splits."""

import re

from pcprep.errors import InputError
from pcprep.parameters import Reading
from pcprep.sources.layouts.arrays import Arrays
from pcprep.sources.layouts.base import SPLITS, Contents, Entry, Layout, SceneFolders
from pcprep.sources.layouts.demo_parts import DemoParts
from pcprep.sources.layouts.demo_scenes import DemoScenes
from pcprep.sources.layouts.folders import PATTERNS, Folders
from pcprep.sources.layouts.labels import Labels
from pcprep.sources.layouts.modelnet_hdf5 import ModelNetHdf5
from pcprep.sources.layouts.normal_resampled import NormalResampled
from pcprep.sources.layouts.objects import Objects
from pcprep.sources.layouts.pointcept import Pointcept
from pcprep.sources.layouts.s3dis import S3dis
from pcprep.sources.layouts.scanobjectnn import ScanObjectNN
from pcprep.sources.layouts.scenes import Scenes
from pcprep.sources.layouts.semantic_kitti import SemanticKitti
from pcprep.sources.layouts.shapenetpart import ShapeNetPart
from pcprep.sources.tree import Tree

__all__ = ["LAYOUTS", "SPLITS", "Contents", "Entry", "Layout", "SceneFolders", "choose_layout", "layout_named"]

LAYOUTS: dict[str, Layout] = {
    layout.name: layout
    for layout in (
        Arrays(),
        NormalResampled(),
        ModelNetHdf5(),
        ScanObjectNN(),
        ShapeNetPart(),
        S3dis(),
        SemanticKitti(),
        Pointcept(),
        Objects(),
        Scenes(),
        Folders(),
        *map(Folders, PATTERNS),
        Labels(),
        DemoParts(),
        DemoScenes(),
    )
}
"""By name, in the order in which they are tried. `folders` takes any tree, so those after it must be asked for."""


def choose_layout(tree: Tree, reading: Reading) -> Layout:
    """Return the layout that the user stated, or else the first that recognises the tree."""
    if stated := reading.layout or (reading.labels and Labels.name):
        if reading.labels and stated != Labels.name:
            raise InputError(f"--labels does not go with the layout {stated}. Give --labels '', or --layout auto")
        if reading.segments and not layout_named(stated).has_scenes:
            raise InputError(f"--segments is for scenes, and does not go with the layout {stated}. Give --segments ''")
        return layout_named(stated)
    if reading.segments:
        special = (layout for layout in LAYOUTS.values() if isinstance(layout, SceneFolders))
        return next((layout for layout in special if layout.recognises(tree)), LAYOUTS[Scenes.name])
    return next(layout for layout in LAYOUTS.values() if layout.recognises(tree))


def layout_named(name: str) -> Layout:
    """Look a layout up in any letter case, or by the pattern that `import` prints: `<class>/<file>` is `class`."""
    plain = re.sub("[<>]", "", name.lower()).removesuffix("/file")
    for layout in LAYOUTS.values():
        if layout.name.lower() == plain:
            return layout
    raise InputError(f"there is no layout {name!r}; the layouts are {', '.join(LAYOUTS)}")
