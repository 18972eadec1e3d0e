"""From a folder or an archive to a source's record, and from a record to what has changed since."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from zipfile import ZipInfo

from xxhash import xxh3_128_hexdigest

from pcprep import __version__
from pcprep.errors import InputError
from pcprep.formats import SUFFIXES, stem_of, suffix_of, up_of
from pcprep.parameters import Reading
from pcprep.progress import counted, printable, some_of
from pcprep.sources.files import LISTED, SEG, Listing, folder_of, is_one_file, is_tar, list_files, list_zip
from pcprep.sources.holdout import hold_out, objects_of
from pcprep.sources.label_table import table_bytes
from pcprep.sources.layouts import Contents, Entry, Layout, choose_layout, layout_named
from pcprep.sources.legend import read_legend
from pcprep.sources.record import Source
from pcprep.sources.repack import new_repack, repack_tar, tidying_repacks, writing_zip
from pcprep.sources.tree import Tree, is_doubtful
from pcprep.store.hashing import fingerprint

_SURROGATE = re.compile("[\ud800-\udfff]")  # Stands for a byte of a name that could not be decoded.
_MODELNET_COPIES = ("modelnet40_normal_resampled", "modelnet40_ply_hdf5_2048")  # Their digests have a flag set.

log = logging.getLogger(__name__)


def scan(
    dataset: Path,
    location: str,
    reading: Reading,
    listing: Listing,
    before: Source | None,
    *,
    as_before: bool = False,
) -> Source:
    """Return the record of what was listed.

    A source that cannot be read at random is repacked into `dataset`. Nothing else is written. Shapes that `before`
    has drawn for a split, by the same settings, stay in it. With `as_before`, its layout and its formats are kept.
    """
    origin, labels_checksum = dataset / location, _labels_checksum(reading)
    suffixes = before.suffixes if before and as_before else LISTED
    try:
        tree, not_repacked = _readable_tree(origin, listing, reading, dataset, suffixes)
        layout = layout_named(before.layout) if before and as_before else choose_layout(tree, reading)
        if reading.subset and not layout.has_subsets:
            raise InputError(f"its layout has no subsets, so {reading.subset!r} cannot be chosen. Give --subset ''")
        contents, tree = _repacked(layout.read(tree, reading), tree, dataset)
        if reading.segments:
            contents = replace(contents, legend=read_legend(Path(reading.segments)))
        _require_usable(contents.entries, is_zip=not origin.is_dir())
        shapes_alone = (entry.file for entry in contents.entries if entry.file not in contents.companions)
        segs = tree.segs_beside(shapes_alone) if contents.segs is None else contents.segs
        is_one_scene = layout.has_scenes and len(contents.entries) == 1
        if reading.test_fraction:
            _require_unsplit(contents, layout, reading)
        if reading.test_fraction and not is_one_scene:
            stems = list(map(layout.stem_of, contents.entries))
            drawing = replace(reading, group_by=reading.group_by or layout.group_by) if layout.has_scenes else reading
            contents = hold_out(contents, stems, tree, drawing, _drawn_splits(before, reading))
        elif reading.group_by:  # It is for validation, and is checked now.
            objects_of(contents, list(map(layout.stem_of, contents.entries)), reading.group_by)
    except InputError as error:
        raise InputError(printable(f"{origin}: {error}")) from None
    entries = sorted(contents.entries)
    formats = [suffix_of(entry.file) for entry in entries]
    ups = {suffix: reading.up or up_of(suffix, layout.up) for suffix in sorted(set(formats))}
    up = min(ups.values()) if len(set(ups.values())) == 1 else None
    # A file counts by its format, its content and its up axis, not by where it lies.
    others: dict[str, tuple[object, ...]] = {file: tree.files[seg].content for file, seg in segs.items()}
    for file, names in contents.companions.items():  # Their names say what they hold.
        others[file] = (stem_of(file), *((stem_of(name), *tree.files[name].content) for name in names))
    shapes = [
        (name, split, label, suffix[1:], *tree.files[file].content, *others.get(file, ()))
        for (name, split, label, file), suffix in zip(entries, formats, strict=True)
    ]
    axes = up or {suffix[1:]: axis for suffix, axis in ups.items()}
    columns = [reading.columns] if reading.columns else []
    parts = [contents.parts] if contents.parts else []
    legend = [contents.legend.content] if contents.legend else []
    used = [*(entry.file for entry in entries), *segs.values(), *chain(*contents.companions.values())]
    is_repacked = tree.container != origin and not tree.is_one_file
    source = Source(
        location=location,
        reading=reading,
        digest=fingerprint(axes, layout.name in _MODELNET_COPIES, contents.classes, shapes, *columns, *parts, *legend),
        archive_check=None,
        saved_in=str(dataset.resolve()),
        dataset=dataset,
        layout=layout.name,
        pattern=contents.pattern or layout.name,
        has_splits=contents.has_splits,
        up=up or layout.up,
        formats=list(ups),
        classes=contents.classes,
        entries=entries,
        files=listing.files,
        labels_checksum=labels_checksum,
        suffixes=suffixes,
        repack=tree.container.name if is_repacked else None,
        repacked_files={name: tree.files[name] for name in used} if is_repacked else {},
        unused=sorted({*not_repacked, *contents.passed_over}.difference(segs.values())),
        release=__version__,
        notes=contents.notes,
        table_groups=contents.groups or {},
        layout_columns=contents.columns,
        segs=segs,
        parts=contents.parts,
        legend=contents.legend,
        companions=contents.companions,
        is_one_file=tree.is_one_file,
    )
    if not (reading.test_fraction and is_one_scene):
        return source
    from pcprep.sources.area_split import split_by_area

    return split_by_area(source)


def refresh(source: Source, *, rehash: bool = False) -> Source:
    """Bring the record up to date with the files, in the layout that it has. The caller holds the dataset's lock."""
    if not source.is_present:
        return source
    listing = _listed(source, rehash=rehash)
    _mention_newly_readable(source, listing)
    if is_unchanged(source, listing):
        if listing.files != source.files or not source.is_saved_here:  # Files were touched, or have moved.
            (source := replace(source, files=listing.files)).save()
        return source
    with tidying_repacks(source.dataset):
        now = _rescanned(source, listing)
        if not _differences(source, listing):  # Only its repack was lost, so it is still the archive that was fetched.
            now = replace(now, archive_check=source.archive_check)
        mention_moves(source, now)
        for note in now.notes:
            if note not in source.notes:
                log.warning("%s", printable(note))
        now.save()
    return now


def is_unchanged(source: Source, listing: Listing) -> bool:
    """Whether the listed files have the recorded content, and any repack of them is still there."""
    return source.container.exists() and not source.lacks_table_groups and not _differences(source, listing)


def current_groups(source: Source) -> list[list[str]]:
    """Return `source.groups` as its table has them now. An edit of the groups alone leaves the outputs fresh."""
    with suppress(InputError, OSError):
        if source.lacks_table_groups or _labels_checksum(source.reading) != source.labels_checksum:
            return (_as_it_is(source, _listed(source)) or source).groups
    return source.groups


def changes(source: Source, *, rehash: bool = False) -> str | None:
    """Return how the shapes differ from the record, if they do. An absent source has not changed."""
    if not source.is_present:
        return None
    try:
        differences = _differences(source, listing := _listed(source, rehash=rehash))
    except (InputError, OSError) as error:
        return printable(str(error))
    if differences and (now := _as_it_is(source, listing)) and now.digest == source.digest:
        return None
    return printable(some_of(differences)) or None


def remaining_ids(source: Source) -> set[str]:
    """Return the ids of the shapes that a stage could read from the source as it is now."""
    if not source.is_present:
        return set()
    try:
        differences = _differences(source, listing := _listed(source))
    except (InputError, OSError):
        return set()
    if source.repack:  # Only repacking would tell which shapes a changed archive or table has.
        is_whole = source.files.keys() <= listing.files.keys()
        is_whole = is_whole and all(2 * listing.files[name].size >= file.size for name, file in source.files.items())
        return {entry.id for entry in source.entries} if is_whole else set()
    now = _as_it_is(source, listing) if differences else source
    return {entry.id for entry in now.entries if now.file_of(entry).size} if now else set()


def mention_moves(before: Source, now: Source) -> None:
    """Warn of the shapes that the same --test-fraction and --seed have put in another split than before."""
    if not (drawn := _drawn_splits(before, now.reading)):
        return
    if moved := [entry.id for key, entry in _by_class_and_stem(now) if drawn.get(key, entry.split) != entry.split]:
        log.warning(
            "%s changed split (%s), since copies of a file, or the files of a group, lay on both sides. "
            "A run that was trained on the earlier split has test scores that are too high: train it again",
            counted(len(moved), "shape"),
            printable(some_of(moved)),
        )


def _drawn_splits(before: Source | None, reading: Reading) -> Mapping[tuple[str, str], str]:
    """The recorded split of each class and stem, if it was drawn with the settings of `reading`."""

    def draw(reading: Reading) -> tuple[float | None, int, str]:
        return reading.test_fraction, reading.seed or 0, reading.group_by or "auto"

    if before is None or before.areas or not reading.test_fraction or draw(before.reading) != draw(reading):
        return {}
    return {key: entry.split for key, entry in _by_class_and_stem(before)}


def _by_class_and_stem(source: Source) -> list[tuple[tuple[str, str], Entry]]:
    layout = layout_named(source.layout)
    return [((source.classes[entry.label], layout.stem_of(entry)), entry) for entry in source.entries]


def _mention_newly_readable(source: Source, listing: Listing) -> None:
    if readable := [name for name in listing.others if name.lower().endswith((*SUFFIXES, SEG))]:
        folders = {folder_of(entry.file) for entry in source.entries}
        if names := [name for name in readable if folder_of(name) in folders and not is_doubtful(name)]:
            files = f"{counted(len(names), 'file')} ({printable(some_of(names))})"
            log.warning("%s can now be read too. To add them, import %s again", files, source.origin)


def _listed(source: Source, *, rehash: bool = False) -> Listing:
    return list_files(source.origin, {} if rehash else source.files, source.dataset, source.suffixes)


def _rescanned(source: Source, listing: Listing) -> Source:
    return scan(source.dataset, source.location, source.reading, listing, source, as_before=True)


def _as_it_is(source: Source, listing: Listing) -> Source | None:
    """The record that `listing` would give. None if that is no dataset, or one that would have to be repacked."""
    try:
        is_packed = source.repack or (source.origin.is_file() and is_tar(source.origin))
        return None if is_packed else _rescanned(source, listing)
    except (InputError, OSError):
        return None  # What has changed says more than why the rest cannot be used. The next stage tells that.


def _differences(source: Source, listing: Listing) -> list[str]:
    """A phrase for each file, the table of labels included, whose content is not as recorded."""
    before, now = source.files, listing.files
    is_same = _labels_checksum(source.reading) == source.labels_checksum
    table = [] if is_same else [Path(path).name for path in source.reading.tables.values()]
    if before == now:
        return [f"{name} was edited" for name in table]
    edited = [name for name in now if name in before and now[name][:3] != before[name][:3]]
    return [
        *(f"{name} was edited" for name in table + edited),
        *(f"{name} was added" for name in now if name not in before),
        *(f"{name} was removed" for name in before if name not in now),
    ]


def _labels_checksum(reading: Reading) -> str | None:
    if reading.segments:
        return xxh3_128_hexdigest(table_bytes(Path(reading.segments), "--segments MAP"))
    return xxh3_128_hexdigest(table_bytes(Path(reading.labels))) if reading.labels else None


def _readable_tree(
    origin: Path, listing: Listing, reading: Reading, dataset: Path, suffixes: tuple[str, ...]
) -> tuple[Tree, list[str]]:
    """Return the tree of a source, repacked if it is a tar.gz, and the names of the files that this left out."""
    if is_one_file(origin):
        return Tree(origin.parent, listing.files, reading.columns, is_one_file=True), []
    container, left_out = origin, []
    if origin.is_file() and is_tar(origin):
        listing = repack_tar(origin, container := new_repack(dataset), suffixes)
        left_out = listing.others
    if listing.clashes:
        raise InputError(f"it has different members of one name: {some_of([*listing.clashes])}. Pack it again")
    return Tree(container, listing.files, reading.columns), left_out


def _repacked(contents: Contents, tree: Tree, dataset: Path) -> tuple[Contents, Tree]:
    """Write the files of shapes that cannot be read at random, and return the tree that the entries point into."""
    if contents.repacked is None:
        return contents, tree
    entries = []
    with writing_zip(repack := new_repack(dataset)) as archive:
        for entry, content in contents.repacked:
            archive.writestr(ZipInfo(entry.file), content)
            entries.append(entry)
    return replace(contents, entries=entries), Tree(repack, list_zip(repack).files)


def _require_usable(entries: list[Entry], *, is_zip: bool) -> None:
    if not entries:
        raise InputError("its lists name no shapes")
    if len({entry.id for entry in entries}) < len(entries):
        repeated = [name for name, count in Counter(entry.id for entry in entries).items() if count > 1]
        raise InputError(f"its lists name the same shape more than once: {some_of(repeated)}")
    if refused := [file for _, _, _, file in entries if not file.isascii() and _SURROGATE.search(file)]:
        advice = "Rename them, as `convmv -t utf8` does"
        if is_zip:
            advice = "They are in a code page that the zip does not state. Unpack it, and import the folder"
        raise InputError(f"these names are not UTF-8: {some_of(refused)}. {advice}")


def _require_unsplit(contents: Contents, layout: Layout, reading: Reading) -> None:
    if contents.has_splits:
        raise InputError(
            f"it has splits of its own, laid out as {contents.pattern or layout.name}, so --test-fraction "
            f"{reading.test_fraction} does not apply. Import it with --test-fraction 0"
        )
