"""Files in any folders, with a table that gives each its class, and perhaps its split and its group."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from pcprep.errors import InputError
from pcprep.formats import SUFFIXES, stem_of
from pcprep.parameters import Reading
from pcprep.progress import counted, some_of
from pcprep.sources.files import folder_of
from pcprep.sources.label_table import Row, parse_table, table_bytes
from pcprep.sources.layouts.base import SPLIT_OF, SPLITS, Contents, Entry, Layout
from pcprep.sources.tree import Tree

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_NAMES_SHOWN = 20


class Labels(Layout):
    name = "labels"

    def recognises(self, tree: Tree) -> bool:
        return False

    def read(self, tree: Tree, reading: Reading) -> Contents:
        if not reading.labels:
            raise InputError("this layout needs a table. Give it with --labels TABLE")
        name, data = Path(reading.labels).name, table_bytes(Path(reading.labels))
        table = parse_table(data, name)
        itself = [path for path, file in tree.files.items() if file.size == len(data) and tree.read(path) == data]
        paths = sorted(path for path in tree.all_but(itself) if path.lower().endswith(SUFFIXES))
        rows, without_file = _match(table.rows, paths, name)
        group_of = _spellings([row.group for row in rows.values()])
        rows = {path: row._replace(group=group_of[row.group]) for path, row in rows.items()}
        splits = _splits(rows, name)
        _require_whole_groups(rows, splits, name)
        class_of = _spellings([row.class_name for row in rows.values()])
        classes = _in_order(set(class_of.values()))
        label_of, ids = {name: label for label, name in enumerate(classes)}, _ids(list(rows))
        entries = [
            Entry(ids[path], splits.get(path, "train"), label_of[class_of[row.class_name]], path)
            for path, row in rows.items()
        ]
        without_row = sorted({path for paths in tree.shapes.values() for path in paths}.difference(rows, itself))
        notes = [
            f"No file for {counted(len(without_file), 'row')} of {name}: {some_of(without_file, _NAMES_SHOWN)}",
            f"No row in {name} for {counted(len(without_row), 'file')}: {some_of(without_row, _NAMES_SHOWN)}",
            f"These columns of {name} are not used: {some_of(table.unused, _NAMES_SHOWN)}",
        ]
        return Contents(
            classes,
            entries,
            has_splits=bool(splits),
            pattern=f"{name} says",
            groups={ids[path]: row.group for path, row in rows.items() if row.group} or None,
            passed_over=tree.all_but([*rows, *itself, *without_row]),
            notes=tuple(
                note for note, names in zip(notes, (without_file, without_row, table.unused), strict=True) if names
            ),
        )

    def stem_of(self, entry: Entry) -> str:
        """With its folders, if other files have its stem."""
        return folder_of(entry.id) + stem_of(entry.file)


class _Finder:
    """Finds the files that a cell may mean: with or without their folders and suffix, and failing that in any case."""

    def __init__(self, paths: list[str]) -> None:
        self.paths, self.wrapper = paths, len(_common_folder(paths))
        self._indices: dict[bool, tuple[dict[str, list[str]], dict[str, list[str]]]] = {}

    def find(self, cell: str) -> list[str]:
        written = "/".join(part for part in re.split(r"[\\/]", cell) if part not in ("", "."))
        for any_case in (False, True):
            whole, tails = self._index(any_case)
            name = written.casefold() if any_case else written
            # A cell may also have more folders than the path, as an absolute path has.
            found = whole.get(name) or tails.get(name) or next(filter(None, map(whole.get, _tails(name))), None)
            if found:
                return list(dict.fromkeys(found))
        return []

    def _index(self, any_case: bool) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The paths by their whole names, with or without the common folder, and by the ends of those."""
        if any_case not in self._indices:
            whole, tails = self._indices[any_case] = defaultdict(list), defaultdict(list)
            for path in self.paths:
                for form in {path, path.removesuffix(".gz"), folder_of(path) + stem_of(path)}:
                    full, short = (_comparable(name, any_case) for name in (form, form[self.wrapper :]))
                    for name in {full, short}:
                        whole[name].append(path)
                    for name in _tails(full):
                        tails[name].append(path)
        return self._indices[any_case]


def _comparable(name: str, any_case: bool) -> str:
    name = unicodedata.normalize("NFC", name)  # macOS and Linux spell an accent differently.
    return name.casefold() if any_case else name


def _tails(path: str) -> Iterator[str]:
    """Yield `b/c`, then `c`, for `a/b/c`."""
    while path := path.partition("/")[2]:
        yield path


def _common_folder(paths: list[str]) -> str:
    return folder_of(os.path.commonprefix(paths))  # noqa: RUF071 - It is cut back to a slash.


def _match(rows: list[Row], paths: list[str], table: str) -> tuple[dict[str, Row], list[str]]:
    """Return the row of each file that has one, and a description of each row that has no file."""
    finder, matched, without_file = _Finder(paths), dict[str, Row](), []
    for row in rows:
        where = f"{table}, line {row.line}"
        if not (found := finder.find(row.file)):
            without_file.append(f"{row.file or 'a blank'} (line {row.line})")
            continue
        if len(found) > 1:
            raise InputError(f"{where}: {row.file} could be {some_of(found)}. Give its folder and its suffix")
        if not row.class_name:
            raise InputError(f"{where}: {row.file} has no class. Fill it in, or delete the row")
        if row.split and row.split.lower() not in SPLIT_OF:
            raise InputError(f"{where}: the split {row.split!r} is not one of {', '.join(SPLITS)}")
        row = row._replace(split=SPLIT_OF.get(row.split.lower(), ""))
        first = matched.setdefault(found[0], row)
        for column, one, other in zip(("class", "split", "group"), first[2:], row[2:], strict=True):
            if one != other:
                raise InputError(f"{where}: {found[0]} has the {column} {other!r}, and on line {first.line} {one!r}")
    if not matched:
        cause = f"it lists {some_of(without_file)}" if rows else "it has no rows"
        raise InputError(f"no row of {table} names a file: {cause}, and the files are {some_of(paths) or 'none'}")
    return matched, without_file


def _splits(rows: dict[str, Row], table: str) -> dict[str, str]:
    """Return each file's split, from the table or else from its folders. It is empty if neither states any."""
    splits = {path: row.split for path, row in rows.items()}
    cause = "has no split, though others have"
    if not any(splits.values()):
        found = {path: _splits_in_path(path, row.class_name) for path, row in rows.items()}
        if set().union(*found.values()) <= {"train"}:
            return {}
        splits = {path: min(named) if len(named) == 1 else "" for path, named in found.items()}
        cause = "does not lie in one split's folder, though there are such. Add a column named split"
    for path, split in splits.items():
        if not split:
            raise InputError(f"{table}, line {rows[path].line}: {path} {cause}")
    return splits


def _splits_in_path(path: str, class_name: str) -> set[str]:
    """The splits that a file's folders name. A folder named `train` may be its class instead."""
    folders = path.lower().split("/")[:-1]
    if class_name.lower() in folders:
        folders.remove(class_name.lower())
    return {SPLIT_OF[folder] for folder in folders if folder in SPLIT_OF}


def _require_whole_groups(rows: dict[str, Row], splits: dict[str, str], table: str) -> None:
    first_of: dict[str, str] = {}
    for path, split in splits.items():
        row = rows[path]
        if row.group and splits[first := first_of.setdefault(row.group, path)] != split:
            raise InputError(
                f"{table}, line {row.line}: the group {row.group!r} is in {split}, and on line {rows[first].line} in "
                f"{splits[first]}. Put each group in one split, or the test scores will be too high"
            )


def _spellings(names: list[str]) -> dict[str, str]:
    """Map `Chair` and `chair` to the more frequent of them. Single letters stay apart, as in a set of glyphs."""
    uses = Counter(names)
    usual = {name.casefold(): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return {name: usual[name.casefold()] if len(name) > 1 else name for name in uses}


def _in_order(classes: set[str]) -> list[str]:
    """Sort by name, or by value if all are numbers."""
    return sorted(sorted(classes), key=float if all(map(_NUMBER.fullmatch, classes)) else str)


def _ids(paths: list[str]) -> dict[str, str]:
    """A file's id is its stem or, where files share one, its path below the common folder."""
    stems, wrapper = list(map(stem_of, paths)), len(_common_folder(paths))
    uses = Counter(stems)
    return {path: stem if uses[stem] == 1 else path[wrapper:] for path, stem in zip(paths, stems, strict=True)}
