"""The layouts in which folders name the classes, and perhaps the splits.

Every way of reading the tree is tried, since one path does not tell: `train` is also a class of vehicle. The way
that explains most is taken, unless what it leaves over could as well be the dataset.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pcprep.errors import InputError
from pcprep.formats import VERSIONS, stem_of, takes_columns
from pcprep.parameters import Reading
from pcprep.progress import some_of
from pcprep.sources.layouts.base import SPLIT_OF, Contents, Entry, Layout
from pcprep.sources.sidecars import require_classes
from pcprep.sources.tree import Folder, Tree

CLASS_FIRST, SPLIT_FIRST, PLAIN = PATTERNS = ("<class>/<split>/<file>", "<split>/<class>/<file>", "<class>/<file>")


class Folders(Layout):
    """Class folders in whichever pattern fits, or else in the one that is given."""

    def __init__(self, pattern: str | None = None) -> None:
        self.pattern = pattern
        self.name = pattern.removesuffix("/<file>").replace("<", "").replace(">", "") if pattern else "folders"

    def recognises(self, tree: Tree) -> bool:
        return self.pattern is None

    def read(self, tree: Tree, reading: Reading) -> Contents:
        return ClassFolders(tree, self.pattern).contents(is_stated=bool(reading.layout))


def has_class_folders(tree: Tree) -> bool:
    """Whether a tree has more than a stray folder of shapes: several classes, or a class with split folders."""
    best = ClassFolders(tree).best
    return bool(best and (best.pattern == CLASS_FIRST or len(best.classes) > 1))


class Role(NamedTuple):
    """What a folder stands for."""

    class_name: str
    split: str | None


@dataclass
class Arrangement:
    """One way of reading a tree."""

    pattern: str
    top: Folder  # The wrapper folders.
    roles: dict[Folder, Role] = field(default_factory=dict)

    @property
    def classes(self) -> set[str]:
        return {role.class_name for role in self.roles.values()}


class ClassFolders:
    """The folders of a tree that hold shapes, and the likeliest way of reading them, if there is one."""

    def __init__(self, tree: Tree, pattern: str | None = None) -> None:
        self.tree, self.pattern, self.names = tree, pattern, dict(tree.shapes)
        self.best = max(_arrangements(list(self.names), pattern), key=self._merit, default=None)
        if self.best and self.best.pattern == CLASS_FIRST:
            # What lies in a class's split folder is meant as a shape. If it is none, the first stage says why.
            for folder in tree.candidates.keys() - tree.shapes.keys():
                if role := _roles(folder).get((CLASS_FIRST, self.best.top)):
                    self.best.roles[folder], self.names[folder] = role, tree.candidates[folder]

    def contents(self, *, is_stated: bool) -> Contents:
        """Return the shapes. Unless the user has stated the layout, folders that look like scenes are refused."""
        if (best := self.best) is None:
            raise InputError(self._why_none())
        self._require_unambiguous(best)
        roles = _unify_case(best.roles) if best.pattern == SPLIT_FIRST else best.roles
        stem = {path: stem_of(path) for folder in roles for path in self.tree.with_sidecars[folder]}
        if not is_stated and best.pattern != CLASS_FIRST:  # A folder with splits in it is a class.
            self._require_classes(roles, stem)
        classes = sorted({role.class_name for role in roles.values()})
        label_of = {name: label for label, name in enumerate(classes)}
        uses = Counter(stem[path] for folder in roles for path in self.names[folder])
        wrapper = sum(len(part) + 1 for part in best.top)
        entries = [
            Entry(stem[path] if uses[stem[path]] == 1 else path[wrapper:], split or "train", label_of[name], path)
            for folder, (name, split) in roles.items()
            for path in self.names[folder]
        ]
        passed_over = self.tree.all_but(entry.file for entry in entries)
        return Contents(
            classes, entries, has_splits=best.pattern != PLAIN, pattern=best.pattern, passed_over=passed_over
        )

    def _merit(self, way: Arrangement) -> tuple[bool, bool, int, int]:
        several, files = len(way.classes) > 1, sum(len(self.names[folder]) for folder in way.roles)
        return several and way.pattern != PLAIN, several, files, -PATTERNS.index(way.pattern)

    def _require_classes(self, roles: dict[Folder, Role], stem: dict[str, str]) -> None:
        files, splits = defaultdict[str, list[str]](list), defaultdict(set)
        for folder, (class_name, split) in roles.items():
            files[class_name] += self.tree.with_sidecars[folder]
            splits[class_name].add(split)
        require_classes(files, splits, stem)

    def _require_unambiguous(self, best: Arrangement) -> None:
        """Refuse a tree with class folders that `best` leaves out. Files beside its own, or deeper, may stay."""
        strays = [folder for folder in self.names if folder not in best.roles]
        taken, left = (sum(len(self.names[folder]) for folder in folders) for folders in (best.roles, strays))
        above = {folder[:depth] for folder in best.roles for depth in range(len(folder))}
        for stray in (folder for folder in strays if folder not in above):
            ways = _roles(stray)
            is_inside = stray[: len(best.top) + best.pattern.count("/")] in best.roles
            has_split = any(pattern != PLAIN for pattern, _ in ways)
            if self.pattern:
                is_rival = not is_inside and any(pattern == self.pattern for pattern, _ in ways)
            elif best.pattern == PLAIN:
                is_rival = has_split or not is_inside
            else:
                is_rival = not is_inside and (has_split or (left > taken and len(best.classes) == 1))
            if is_rival:
                raise InputError(self._conflict(best, stray))

    def _conflict(self, best: Arrangement, stray: Folder) -> str:
        ours, theirs = self.names[next(iter(best.roles))][0], self.names[stray][0]
        pattern, top = next(way for way in _roles(stray) if self.pattern in (None, way[0]))
        if pattern != best.pattern:
            return (
                f"it mixes two layouts: {ours} lies as {best.pattern}, and {theirs} as {pattern}. "
                "Keep to one, or choose with --layout"
            )
        places = ", ".join(sorted("/".join(place) or "." for place in (best.top, top)))
        return (
            f"it has class folders in several places ({places}), as in {ours} and {theirs}. "
            "Import one of them or, if those are the classes, move the files up into them, "
            "or list the files in a table and give it with --labels"
        )

    def _why_none(self) -> str:
        if self.pattern and self.names:
            return f"no shapes lie as {self.pattern}. There is {next(iter(self.names.values()))[0]}"
        advice = "Put them in a folder for each class, or list their classes in a table and give it with --labels"
        is_text = any(takes_columns(paths[0]) for paths in self.names.values())
        remedy = "name that column, as in --columns x,y,z,segment" if is_text else "give --layout scenes"
        advice += f". If they are scenes with a class for each point, {remedy}"
        if splits := ["/".join(folder) for folder in self.names if folder and folder[-1].lower() in SPLIT_OF]:
            return f"the shapes in {some_of(splits)} have a split but no class. {advice}"
        if self.names:
            return f"no shapes were found in class folders, only such as {next(iter(self.names.values()))[0]}. {advice}"
        return (
            f"no shapes were found. Expected {', '.join(PATTERNS)} "
            f"({' '.join(VERSIONS)}), or a copy of modelnet40_normal_resampled, modelnet40_ply_hdf5_2048, "
            "ShapeNetPart or ScanObjectNN, or labelled scenes"
        )


def _roles(folder: Folder) -> dict[tuple[str, Folder], Role]:
    """What a folder could stand for, by the pattern and its wrapper folders."""
    roles = {}
    if len(folder) >= 2:
        outer, inner = folder[-2:]
        if split := SPLIT_OF.get(inner.lower()):
            roles[CLASS_FIRST, folder[:-2]] = Role(outer, split)
        if split := SPLIT_OF.get(outer.lower()):
            roles[SPLIT_FIRST, folder[:-2]] = Role(inner, split)
    if folder:
        roles[PLAIN, folder[:-1]] = Role(folder[-1], None)
    return roles


def _arrangements(folders: list[Folder], pattern: str | None) -> Iterator[Arrangement]:
    ways: dict[tuple[str, Folder], Arrangement] = {}
    for folder in folders:
        for key, role in _roles(folder).items():
            ways.setdefault(key, Arrangement(*key)).roles[folder] = role
    for way in ways.values():
        splits = {SPLIT_OF.get(role.class_name.lower()) for role in way.roles.values()}
        # Among plain classes, `train` may be one more. `test` is not.
        is_likely = way.pattern != PLAIN or splits in ({None}, {None, "train"})
        if way.pattern == pattern or (pattern is None and is_likely):
            yield way


def _unify_case(roles: dict[Folder, Role]) -> dict[Folder, Role]:
    """`train/Chair` and `test/chair` are one class, spelt as in training, unless some split has both spellings."""
    uses = Counter((role.class_name.casefold(), role.split) for role in set(roles.values()))
    distinct = {name for (name, _), count in uses.items() if count > 1}
    training_last = sorted(roles.values(), key=lambda role: (role.split == "train", role))
    spelling = {name.casefold(): name for name, _ in training_last if name.casefold() not in distinct}
    return {folder: Role(spelling.get(name.casefold(), name), split) for folder, (name, split) in roles.items()}
