"""What a layout is, and what it finds in a tree of files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from pcprep.errors import InputError
from pcprep.fields import Up
from pcprep.formats import stem_of
from pcprep.parameters import Reading
from pcprep.shape import Shape
from pcprep.sources.files import File
from pcprep.sources.legend import Legend
from pcprep.sources.tree import Tree

SPLITS = ("train", "val", "test")
SCENE = "scene"
"""The one class of the entries of a source of scenes. Their points have those of its `Legend`."""
SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""The split that a folder's name or a table's cell means, in lower case."""


class Entry(NamedTuple):
    """One shape."""

    id: str
    split: str
    label: int
    file: str


@dataclass(frozen=True)
class Contents:
    """The shapes that a layout has found.

    Attributes:
        has_splits: Whether the source states its splits. If not, all are "train", and --test-fraction may draw some.
        pattern: How the files lie, as in `<class>/<file>`, if the layout's name does not say it.
        groups: The group of each id that has one, if the source states groups. A group is drawn whole.
        repacked: In place of `entries`, for shapes that cannot be read at random: each with the bytes of its file.
        passed_over: The files that a user might have expected to be shapes.
        notes: Anything else that `import` should print.
        columns: Those of its text files, unless --columns is given.
        segs: The `.seg` of each shape's file, if the layout says where they are. Otherwise they lie beside the files.
        parts: For each class, the names and numbers of its parts, if they are published.
        legend: The classes of the points, if the entries are scenes.
        companions: The other files of each scene, by its entry's file, where the layout is a `SceneFolders`.
    """

    classes: list[str]
    entries: list[Entry] = field(default_factory=list)
    has_splits: bool = True
    pattern: str | None = None
    groups: dict[str, str] | None = None
    repacked: Iterable[tuple[Entry, bytes]] | None = None
    passed_over: Collection[str] = ()
    notes: tuple[str, ...] = ()
    columns: str | None = None
    segs: dict[str, str] | None = None
    parts: dict[str, dict[str, int]] = field(default_factory=dict)
    legend: Legend | None = None
    companions: dict[str, list[str]] = field(default_factory=dict)


class Layout(ABC):
    """One way in which a dataset's files are arranged. Each has a file here, and a line in `LAYOUTS`."""

    name: str  # As --layout takes it, and as it is recorded.
    up: Up = "z"  # Of the files whose format prescribes none.
    has_subsets = False
    has_scenes = False
    group_by = "auto"  # Unless --group-by is given.

    @abstractmethod
    def recognises(self, tree: Tree) -> bool:
        """Whether to take this layout when the user names none."""

    @abstractmethod
    def read(self, tree: Tree, reading: Reading) -> Contents:
        """Return the tree's shapes, or raise an `InputError` that says why it does not have this layout."""

    def stem_of(self, entry: Entry) -> str:
        """Return the name from which a shape's split is drawn."""
        return stem_of(entry.file)


class SceneFolders(Layout):
    """A layout in which a scene has several files."""

    has_scenes = True
    group_by = "none"

    @abstractmethod
    def assemble(
        self, file: File, read: Callable[[File], bytes], parse: Callable[[bytes, str], Shape], legend: Legend
    ) -> Shape:
        """Return the scene in a file and its buffers, with the files' own numbers as its `segment`.

        `parse` takes the bytes and the name of a cloud's file, and knows the source's columns.
        """

    def stem_of(self, entry: Entry) -> str:
        return entry.id


def split_in(folders: Sequence[str]) -> str | None:
    """Return the split of the innermost of a path's folders that names one."""
    return next(filter(None, (SPLIT_OF.get(name.lower()) for name in reversed(folders))), None)


def numbered_parts(table: dict[str, str]) -> dict[str, dict[str, int]]:
    """Return each category's parts, which `table` has as words, with numbers that run on from one to the next."""
    numbers = count()
    return {category: {part: next(numbers) for part in parts.split()} for category, parts in table.items()}


def choose_subset(subset: str | None, choices: Collection[str], default: str) -> str:
    if subset is None and len(choices) == 1:
        return next(iter(choices))
    if (subset or default) not in choices:
        raise InputError(f"it has no subset {subset or default!r}. Choose with --subset: {', '.join(choices)}")
    return subset or default
