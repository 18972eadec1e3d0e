"""Which files must share a split: the frames, views or scans of one object, and copies of one file."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from xxhash import xxh3_128_digest

from pcprep.errors import InputError
from pcprep.sources.files import read_file
from pcprep.sources.layouts import Entry
from pcprep.sources.tree import Tree

_GAP = r"[\W_]"
_WORD_START = r"(?:(?<![a-zA-Z])|(?<=[a-z])(?=[A-Z]))"
_COUNTED = "frame|frm|view|viewpoint|scan|shot|take|cam|camera|angle|rot|rotation|aug|pose|sweep|capture|partial|crop"
_COUNTER = rf"{_GAP}*{_WORD_START}(?i:{_COUNTED}){_GAP}*\d"
_VARIANTS = "front|back|left|right|top|bottom|side|aug|augmented|flip|flipped|mirror|mirrored|rotated|noisy|copy"
# Ways in which a stem may name its object, as the first group. A class is read in the first way that fits it.
_WORDED = (
    re.compile(rf"(.+?){_COUNTER}"),  # chair0_frame001, oak-view-3
    re.compile(rf"(.+[^\W_]){_COUNTER}"),  # chair_scan2_frame001
    re.compile(rf"(?i:frame|view){_GAP}*\d+{_GAP}+(.*[a-zA-Z].*)"),  # frame001_chair0
    re.compile(rf"(.*\d){_GAP}*(?i:[fvt]\d+|(?:{_VARIANTS}){_GAP}*\d*)\Z"),  # chair0_f001, chair0_front
)
_NUMBERED = re.compile(rf"(?!.*\d{{4}}-\d\d-\d\d\Z)(.*\d){_GAP}+(\d+)\Z")  # chair0_001, but not a date.
_HINT = re.compile(rf"\d\D|{_COUNTED}")
_TRUSTED_BYTES = 256 << 20  # Larger files do not share a size and a CRC-32 by chance, and may not fit in memory.
_FEWEST_NUMBERED = 3  # Two series of numbers are more likely two batches than two objects.


def object_names(entries: list[Entry], stems: list[str], group_by: str | None) -> list[str]:
    """Return the object that each entry shows. A file that is no frame of an object is its own, named by its stem.

    Args:
        group_by: "auto" or None, "none", or a regular expression whose first group, or else match, is the object.
    """
    if group_by == "none":
        return stems
    if group_by not in (None, "auto"):
        found = _objects(re.compile(str(group_by)).search, stems)
        if not found:
            raise InputError(f"--group-by {group_by!r} matches no file's name, such as {stems[0]}")
        return [found.get(stem, stem) for stem in stems]
    classes = defaultdict(set)
    for entry, stem in zip(entries, stems, strict=True):
        classes[entry.label].add(stem)
    objects = {label: _several_objects(names) for label, names in classes.items()}
    if any(objects.values()):  # Then `lamp0_frame001` is a frame too, though there is no other lamp.
        for label in [label for label in classes if not objects[label]]:
            found = _objects(_WORDED[0].match, classes[label])
            objects[label] = {stem: name for stem, name in found.items() if name[-1].isdigit() and _repeats(found)}
    return [objects[entry.label].get(stem, stem) for entry, stem in zip(entries, stems, strict=True)]


def shared_objects(
    entries: list[Entry], stems: list[str], group_by: str | None, table_groups: Mapping[str, str] | None
) -> list[list[str]]:
    """Return the ids of each object that has several files. Namesakes in different classes are different objects."""
    if table_groups:
        names = [table_groups.get(entry.id, stem) for entry, stem in zip(entries, stems, strict=True)]
    else:
        names = object_names(entries, stems, group_by)
    if names == stems and len(set(stems)) == len(stems):
        return []
    named, objects = {name for name, stem in zip(names, stems, strict=True) if name != stem}, defaultdict(list)
    for entry, name in zip(entries, names, strict=True):
        objects[name, None if name in named else entry.label].append(entry.id)
    return [ids for ids in objects.values() if len(ids) > 1]


def groups_of(entries: list[Entry], names: list[str], tree: Tree) -> list[list[int]]:
    """Return the indices of the entries, in groups that are joined by an object's name or by identical content."""
    return joined(names, _copies(entries, tree))


def joined(names: list[str], links: Iterable[list[int]]) -> list[list[int]]:
    """Return the indices of `names`, in groups that are joined by an equal name or by a list among `links`."""
    parent = {name: name for name in names}

    def root(name: str) -> str:
        while parent[name] != name:
            parent[name] = parent[parent[name]]
            name = parent[name]
        return name

    for first, *others in links:
        for other in others:
            parent[root(names[other])] = root(names[first])
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[root(name)].append(index)
    return list(groups.values())


def _several_objects(stems: set[str]) -> dict[str, str]:
    """The object of each stem that has one, if one class's stems suggest several objects with several files."""
    # The names of most classes end in their only number, and have none of the words.
    if not any(map(_HINT.search, map(str.lower, stems))):
        return {}
    for pattern in _WORDED:
        found = _objects(pattern.match, stems)
        found |= {name: name for name in found.values() if name in stems}  # `chair0`, beside `chair0_aug1`.
        if len(set(found.values())) > 1 and _repeats(found):
            return found
    # With no word to go by, the sign of frames is a counter that starts again for each object.
    found = _objects(_NUMBERED.match, stems)
    sizes = Counter(found.values())
    counters = Counter(stem[len(name) :] for stem, name in found.items() if sizes[name] > 1)
    return found if max(counters.values(), default=0) >= _FEWEST_NUMBERED else {}


def _objects(find: Callable[[str], re.Match[str] | None], stems: Iterable[str]) -> dict[str, str]:
    matches = ((stem, find(stem)) for stem in stems)
    return {stem: name for stem, match in matches if match and (name := match[min(1, match.re.groups)])}


def _repeats(objects: dict[str, str]) -> bool:
    return len(set(objects.values())) < len(objects)


def _copies(entries: list[Entry], tree: Tree) -> Iterator[list[int]]:
    """The indices of each set of identical files. Among thousands of one size, some share a CRC-32 by chance."""
    alike = defaultdict(list)
    for index, entry in enumerate(entries):
        alike[tree.files[entry.file].content].append(index)
    for indices in (indices for indices in alike.values() if len(indices) > 1):
        same = defaultdict[tuple[object, ...], list[int]](list)
        for index in indices:
            if (file := tree.files[entries[index].file]).size > _TRUSTED_BYTES:
                same[file.content].append(index)
                continue
            with suppress(InputError):  # A file that cannot be read is for the first stage to report.
                same[tuple(xxh3_128_digest(read_file(tree.container, part)) for part in file.parts)].append(index)
        yield from same.values()
