"""Which shapes of a source without splits are held out for testing.

A shape's split follows from its own name, the fraction and the seed, so that it does not move when other files come
or go. Files that must stay together are drawn as one, and a group keeps the split that it was recorded in.

The draw is stratified where names are numbered. The numbers are cut into runs of about 1 / fraction,
and one of each run is drawn. Taking every fifth number instead would take all of 10, 20, 30 or none of them.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction

from xxhash import xxh3_64_intdigest

from pcprep.errors import InputError
from pcprep.parameters import Reading
from pcprep.progress import counted, some_of
from pcprep.sources.groups import groups_of, object_names
from pcprep.sources.layouts import Contents
from pcprep.sources.tree import Tree

_LAST_NUMBER = re.compile(r"([0-9]{1,18})([^0-9]*)\Z")


def hold_out(
    contents: Contents, stems: list[str], tree: Tree, reading: Reading, recorded: Mapping[tuple[str, str], str]
) -> Contents:
    """Return the contents with `reading.test_fraction` of their objects in the test split.

    Args:
        stems: For each entry, the name from which its split is drawn if it belongs to no group.
        recorded: The splits that these settings gave before, by class and stem.
    """
    entries, seed = contents.entries, reading.seed or 0
    names, notes = objects_of(contents, stems, reading.group_by)
    split_of = splitter(reading.test_fraction or 0, seed)
    splits, members, drawn = {}, {}, set()
    for group in groups_of(entries, names, tree):
        name = min((len(names[index]), names[index]) for index in group)[1]  # A copy's name is the longer one.
        before = {recorded.get((contents.classes[entries[index].label], stems[index]), "") for index in group} - {""}
        if len(before) != 1:
            drawn.add(name)
        members[name], splits[name] = group, split_of(name) if name in drawn else before.pop()
    with_frames = {entry.label for entry, name, stem in zip(entries, names, stems, strict=True) if name != stem}
    if contents.legend:  # Scenes are few too, and are all of one class.
        with_frames = {entries[0].label}
    classes = defaultdict(set)
    for name, group in members.items():
        for label in with_frames.intersection(entries[index].label for index in group):
            classes[label].add(name)
    for _, objects in sorted(classes.items()):
        _fill_both_splits(splits, objects, drawn, seed)
    split_at = {index: splits[name] for name, group in members.items() for index in group}
    entries = [entry._replace(split=split_at[index]) for index, entry in enumerate(entries)]
    return replace(contents, entries=entries, notes=(*contents.notes, *notes))


def objects_of(contents: Contents, stems: list[str], group_by: str | None) -> tuple[list[str], list[str]]:
    """Return the object of each entry, from the source's groups or else from the stems, and a note on any."""
    if (groups := contents.groups) is not None:
        if group_by not in (None, "auto"):
            raise InputError("its table states the groups, so --group-by does not apply. Give --group-by auto")
        note = f"{counted(len(groups), 'file')} are in {counted(len(set(groups.values())), 'group')}, each in one split"
        return [groups.get(entry.id, stem) for entry, stem in zip(contents.entries, stems, strict=True)], [note]
    names = object_names(contents.entries, stems, group_by)
    frames = [name for name, stem in zip(names, stems, strict=True) if name != stem]
    objects = sorted(set(frames))
    note = (
        f"{counted(len(frames), 'file')} are taken as frames of {counted(len(objects), 'object')} "
        f"({some_of(objects)}), and each object is in one split. To split file by file, add --group-by none"
    )
    return names, [note] if frames else []


def _fill_both_splits(splits: dict[str, str], objects: set[str], movable: set[str], seed: int) -> None:
    """Move one of a class's objects across if all fell on one side, as a few well may."""
    if len(objects) > 1 and len({splits[name] for name in objects}) == 1 and objects & movable:
        name = min(objects & movable, key=lambda name: xxh3_64_intdigest(name.encode(errors="surrogatepass"), seed))
        splits[name] = "test" if splits[name] == "train" else "train"
        movable.remove(name)


def splitter(fraction: float, seed: int) -> Callable[[str], str]:
    """Return the function from a file's stem to "train" or "test"."""
    share = Fraction(str(fraction))  # As typed: the float 0.2 is not a fifth.
    drawn, left = ("test", "train") if share <= 0.5 else ("train", "test")
    ratio = min(share, 1 - share).as_integer_ratio()
    return lambda stem: drawn if share and _is_drawn(stem, *ratio, seed) else left


def _is_drawn(stem: str, runs: int, length: int, seed: int) -> bool:
    """Whether a stem is the one drawn from its run. Every `length` numbers of a series, from 1, make `runs` runs."""
    series, number = _series_and_number(stem)

    def random(purpose: object) -> int:
        return xxh3_64_intdigest(f"{series}/{purpose}".encode(errors="surrogatepass"), seed)

    # Where runs differ in length, this decides which are the long ones, anew for every `length` numbers.
    phase = random(f"phase {max(number - 1, 0) // length}") % runs

    def start(run: int) -> int:
        return 1 - (phase - run * length) // runs

    number = number or start(1) - 1  # 0 goes with the end of the first run, so that 0 to 4 is as whole as 1 to 5.
    run = ((number - 1) * runs + phase) // length
    return number == start(run) + random(run) % (start(run + 1) - start(run))


def _series_and_number(stem: str) -> tuple[str, int]:
    """`chair_07b` is number 7 of the series `chair_/b`. A name with no number is a series of its own."""
    stem = unicodedata.normalize("NFC", stem)  # macOS and Linux spell an accent differently.
    if match := _LAST_NUMBER.search(stem):
        return f"{stem[: match.start()]}/{match[2]}", int(match[1])
    return stem, xxh3_64_intdigest(stem.encode(errors="surrogatepass"))
