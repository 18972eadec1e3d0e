"""The layouts in which folders name the classes, and perhaps the splits.

Every way of reading the tree is tried, since one path does not tell: `train` is also a class of vehicle. The way
that explains most is taken, unless what it leaves over could as well be the dataset.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pcprep.errors import InputError
from pcprep.formats import SUFFIXES
from pcprep.parameters import Reading
from pcprep.progress import some_of
from pcprep.sources.layouts import Entry, Layout, Tree, refuse_subset, stem_of
from pcprep.sources.sidecars import require_classes, sidecars

CLASS_FIRST, SPLIT_FIRST, PLAIN = KINDS = ("<class>/<split>/<file>", "<split>/<class>/<file>", "<class>/<file>")

_SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PAPERWORK = re.compile(
    r"(read_?me.*|licen[cs]e|copying|changelog|notes|labels|classes|annotations|metadata|manifest|filelist)"
    r"\.(txt|csv|npy|npz)",
    re.IGNORECASE,
)
_THREE_NUMBERS = re.compile(rb"""(?<![\w.-])(?:[-+]?\.?\d[\d.eE+-]{0,40}[ \t,;|"']{1,40}){2}[-+]?\.?\d""")

Folder = tuple[str, ...]


class Role(NamedTuple):
    """What a folder stands for."""

    class_name: str
    split: str | None


@dataclass
class Arrangement:
    """One way of reading a tree."""

    kind: str
    top: Folder  # The wrapper folders.
    roles: dict[Folder, Role] = field(default_factory=dict)

    @property
    def has_several_classes(self) -> bool:
        return len({role.class_name for role in self.roles.values()}) > 1


class ClassFolders:
    """The folders of a tree that hold shapes, and the likeliest way of reading them, if there is one."""

    def __init__(self, tree: Tree) -> None:
        self.with_sidecars = _shape_files(tree)
        beside = sidecars(self.with_sidecars)
        names = {folder: [path for path in paths if path not in beside] for folder, paths in self.with_sidecars.items()}
        names = {folder: paths for folder, paths in names.items() if paths}
        telling = [folder for folder in names if _holds_shapes(tree, names[folder])]
        self.names = {folder: names[folder] for folder in telling}
        self.best = max(_arrangements(telling), key=self._merit, default=None)
        if self.best and self.best.kind == CLASS_FIRST:
            # What lies in a class's split folder is meant as a shape. If it is none, the first stage says why.
            for folder in names.keys() - telling:
                if role := _roles(folder).get((CLASS_FIRST, self.best.top)):
                    self.best.roles[folder], self.names[folder] = role, names[folder]

    @property
    def kind(self) -> str | None:
        return self.best.kind if self.best else None

    def layout(self, reading: Reading) -> Layout:
        if self.best is None:
            raise InputError(self._why_none())
        refuse_subset(reading.subset)
        self._require_unambiguous(self.best)
        roles = _unify_case(self.best.roles) if self.kind == SPLIT_FIRST else self.best.roles
        self._require_classes(roles)
        classes = sorted({role.class_name for role in roles.values()})
        label_of = {name: label for label, name in enumerate(classes)}
        files = [(name, stem_of(name), role) for folder, role in roles.items() for name in self.names[folder]]
        uses, wrapping = Counter(stem for _, stem, _ in files), sum(len(part) + 1 for part in self.best.top)
        entries = [
            Entry(stem if uses[stem] == 1 else name[wrapping:], split or "train", label_of[class_name], name)
            for name, stem, (class_name, split) in files
        ]
        return Layout(self.best.kind, classes, entries, has_splits=self.kind != PLAIN)

    def _merit(self, way: Arrangement) -> tuple[bool, bool, int, int]:
        several, files = way.has_several_classes, sum(len(self.names[folder]) for folder in way.roles)
        return several and way.kind != PLAIN, several, files, -KINDS.index(way.kind)

    def _require_classes(self, roles: dict[Folder, Role]) -> None:
        if self.kind == CLASS_FIRST:  # A folder with splits in it is a class.
            return
        files: dict[str, list[tuple[str, str | None]]] = defaultdict(list)
        for folder, (class_name, split) in roles.items():
            files[class_name] += [(name, split) for name in self.with_sidecars[folder]]
        require_classes(files)

    def _require_unambiguous(self, best: Arrangement) -> None:
        """Files beside the class folders, or deeper inside them, are only passed over. Other classes are not."""
        strays = [folder for folder in self.names if folder not in best.roles]
        taken, left = (sum(len(self.names[folder]) for folder in folders) for folders in (best.roles, strays))
        above = {folder[:depth] for folder in best.roles for depth in range(len(folder))}
        for stray in (folder for folder in strays if folder not in above):
            ways = _roles(stray)
            is_inside = stray[: len(best.top) + best.kind.count("/")] in best.roles
            has_split = any(kind != PLAIN for kind, _ in ways)
            if best.kind == PLAIN:
                is_rival = has_split or not is_inside
            else:
                is_rival = not is_inside and (has_split or (left > taken and not best.has_several_classes))
            if is_rival:
                raise InputError(self._conflict(best, stray))

    def _conflict(self, best: Arrangement, stray: Folder) -> str:
        ours, theirs = self.names[next(iter(best.roles))][0], self.names[stray][0]
        kind, top = next(iter(_roles(stray)))
        if kind != best.kind:
            return f"it mixes two layouts: {ours} lies as {best.kind}, and {theirs} as {kind}. Keep to one"
        places = ", ".join(sorted("/".join(place) or "." for place in (best.top, top)))
        return (
            f"it has class folders in several places ({places}), as in {ours} and {theirs}. "
            "Import one of them or, if those are the classes, move the files up into them"
        )

    def _why_none(self) -> str:
        if splits := ["/".join(folder) for folder in self.names if folder and folder[-1].lower() in _SPLIT_OF]:
            return f"the shapes in {some_of(splits)} have a split but no class. Put them in a folder for each class"
        return (
            f"no shapes were found{' in class folders' * bool(self.names)}. Expected {', '.join(KINDS)} "
            f"({' '.join(SUFFIXES)}), or a copy of modelnet40_normal_resampled, modelnet40_ply_hdf5_2048 "
            "or ScanObjectNN"
        )


def may_be_shape(name: str) -> bool:
    """By a file's name alone."""
    return name.lower().endswith(SUFFIXES) and not _PAPERWORK.fullmatch(name)


def _shape_files(tree: Tree) -> dict[Folder, list[str]]:
    """The paths of the files that, by their names, may be shapes."""
    found = defaultdict(list)
    for path in tree.files:
        folder, _, name = path.rpartition("/")
        if may_be_shape(name):
            found[folder].append(path)
    return {tuple(folder.split("/")) if folder else (): paths for folder, paths in found.items()}


def _holds_shapes(tree: Tree, paths: list[str]) -> bool:
    """A .txt or a .csv may be anything, so a folder of nothing else must show three numbers in a row."""
    if not all(path.lower().endswith((".txt", ".csv")) for path in paths):
        return True
    starts = (tree.read(path)[: 1 << 16] for path in sorted(paths, key=lambda path: tree.files[path].size))
    try:
        return any(_THREE_NUMBERS.search(start.replace(b"\0", b"")) for start in starts)  # UTF-16 has the zeros.
    except InputError:  # A damaged file is for the first stage to report, or to skip.
        return True


def _roles(folder: Folder) -> dict[tuple[str, Folder], Role]:
    """What a folder could stand for, by the kind of layout and its wrapper folders."""
    roles = {}
    if len(folder) >= 2:
        outer, inner = folder[-2:]
        if split := _SPLIT_OF.get(inner.lower()):
            roles[CLASS_FIRST, folder[:-2]] = Role(outer, split)
        if split := _SPLIT_OF.get(outer.lower()):
            roles[SPLIT_FIRST, folder[:-2]] = Role(inner, split)
    if folder:
        roles[PLAIN, folder[:-1]] = Role(folder[-1], None)
    return roles


def _arrangements(folders: list[Folder]) -> Iterator[Arrangement]:
    ways: dict[tuple[str, Folder], Arrangement] = {}
    for folder in folders:
        for key, role in _roles(folder).items():
            ways.setdefault(key, Arrangement(*key)).roles[folder] = role
    for way in ways.values():
        splits = {_SPLIT_OF.get(role.class_name.lower()) for role in way.roles.values()}
        # Among plain classes, `train` may be one more. `test` is not.
        if way.kind != PLAIN or splits in ({None}, {None, "train"}):
            yield way


def _unify_case(roles: dict[Folder, Role]) -> dict[Folder, Role]:
    """`train/Chair` and `test/chair` are one class, spelt as in training, unless some split has both spellings."""
    uses = Counter((role.class_name.casefold(), role.split) for role in set(roles.values()))
    distinct = {name for (name, _), count in uses.items() if count > 1}
    training_last = sorted(roles.values(), key=lambda role: (role.split == "train", role))
    spelling = {name.casefold(): name for name, _ in training_last if name.casefold() not in distinct}
    return {folder: Role(spelling.get(name.casefold(), name), split) for folder, (name, split) in roles.items()}
