"""From a folder or an archive to a source's record, and from a record to what has changed since."""

import logging
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from pcprep.errors import InputError
from pcprep.formats import SUFFIXES
from pcprep.parameters import Reading
from pcprep.progress import counted, printable, some_of
from pcprep.sources.files import File, Listing, is_tar, list_files, list_zip
from pcprep.sources.folders import CLASS_FIRST, KINDS, ClassFolders
from pcprep.sources.holdout import hold_out
from pcprep.sources.layouts import Entry, Layout, Tree, arrays, folder_of, normal_resampled, stem_of, suffix_of
from pcprep.sources.record import Source
from pcprep.sources.repack import new_repack, repack_tar, tidying_repacks, writing_zip
from pcprep.sources.tables import TABLE_LAYOUTS, Repack
from pcprep.store.hashing import fingerprint

VERSION = 2
"""Goes up when the same files would be recorded differently, so that the next import repacks them again."""

_SURROGATE = re.compile("[\ud800-\udfff]")  # Stands for a byte of a name that could not be decoded.

log = logging.getLogger(__name__)


def scan(
    dataset: Path,
    location: str,
    reading: Reading,
    listing: Listing,
    before: Source | None,
    suffixes: tuple[str, ...] = SUFFIXES,
) -> tuple[Source, list[str]]:
    """Recognise the layout of what was listed. Also returns the names of the files that were passed over.

    A source that cannot be read at random is repacked into `dataset`. Nothing else is written. Shapes that
    `before` has drawn for a split, by the same settings, stay in it.
    """
    origin = dataset / location
    try:
        layout, tree, others = _look_through(origin, listing, reading, dataset, suffixes)
        _require_distinct_ids(layout)
        _require_utf8(layout)
        _require_splittable(layout, reading)
        if reading.test_fraction:
            layout = hold_out(layout, tree, reading, _drawn_splits(before, reading))
    except InputError as error:
        raise InputError(printable(f"{origin}: {error}")) from None
    used = {entry.file: tree.files[entry.file] for entry in layout.entries}
    passed_over = sorted([*others, *(tree.files.keys() - used.keys() if layout.name in KINDS else ())])
    repacked = tree.container != origin
    source = Source(
        dataset=dataset,
        location=location,
        reading=reading,
        digest="",
        layout=layout.name,
        up=reading.up or layout.up,
        in_fps_order=layout.in_fps_order,
        classes=layout.classes,
        entries=sorted(layout.entries),
        files=listing.files,
        repack=tree.container.name if repacked else None,
        repacked_files=used if repacked else {},
        suffixes=suffixes,
        not_repacked=passed_over if repacked else [],
        saved_in=str(dataset.resolve()),
        version=VERSION,
    )
    return _with_digest(source), passed_over


def refresh(source: Source, *, rehash: bool = False) -> Source:
    """Bring the record up to date with the files. The caller holds the dataset's lock."""
    if not source.is_present:
        return source
    listing = list_files(source.origin, {} if rehash else source.files, source.dataset, source.suffixes)
    _mention_newly_readable(source, listing)
    if source.container.exists() and listing.files == source.files and source.is_saved_here:
        return source
    with tidying_repacks(source.dataset):
        if source.container.exists() and not _differences(source.files, listing.files):
            source = replace(source, files=listing.files)
        else:
            now, _ = scan(source.dataset, source.location, source.reading, listing, source, source.suffixes)
            if now.layout != source.layout and not {now.layout, source.layout} <= set(KINDS):
                raise InputError(
                    f"{printable(str(source.origin))} was imported as {source.layout}, and now looks like "
                    f"{now.layout}. Move those files out or, if they are meant, import it again"
                )
            mention_moves(source, now)
            source = now
        source.save()
    return source


def changes(source: Source, *, rehash: bool = False) -> str | None:
    """How the shapes differ from the record, if they do. An absent source has not changed."""
    if not source.is_present:
        return None
    try:
        listing = list_files(source.origin, {} if rehash else source.files, source.dataset, source.suffixes)
        differences = _differences(source.files, listing.files)
        if differences and not source.repack and (now := _rescanned(source, listing)) and now.digest == source.digest:
            return None
    except (InputError, OSError) as error:
        return printable(str(error))
    return printable(some_of(differences)) or None


def remaining_ids(source: Source) -> set[str]:
    """The ids of the shapes that a stage could read from the source as it is now."""
    if not source.is_present:
        return set()
    try:
        listing = list_files(source.origin, source.files, source.dataset, source.suffixes)
    except (InputError, OSError):
        return set()
    if source.repack:  # Only repacking would tell which shapes a changed archive or table has.
        is_whole = source.files.keys() <= listing.files.keys()
        is_whole = is_whole and all(2 * listing.files[name].size >= file.size for name, file in source.files.items())
        return {entry.id for entry in source.entries} if is_whole else set()
    now = _rescanned(source, listing) if _differences(source.files, listing.files) else source
    return {entry.id for entry in now.entries if now.file_of(entry).size} if now else set()


def mention_moves(before: Source, now: Source) -> None:
    """Warn of the shapes that the same --test-fraction and --seed have put in another split than before."""
    drawn = _drawn_splits(before, now.reading)
    moved = [one.id for one in now.entries if drawn.get(_split_key(now, one), one.split) != one.split] if drawn else []
    if moved:
        log.warning(
            "%s changed split (%s), since copies of a file, or frames of an object, lay on both sides. "
            "A run that was trained on the earlier split has test scores that are too high: train it again",
            counted(len(moved), "shape"),
            printable(some_of(moved)),
        )


def _drawn_splits(before: Source | None, reading: Reading) -> dict[tuple[str, str], str]:
    """The recorded split of each class and stem, if it was drawn with the settings of `reading`."""

    def draw(reading: Reading) -> tuple[float | None, int, str]:
        return reading.test_fraction, reading.seed or 0, reading.group_by or "auto"

    if before is None or not reading.test_fraction or draw(before.reading) != draw(reading):
        return {}
    return {_split_key(before, entry): entry.split for entry in before.entries}


def _split_key(source: Source, entry: Entry) -> tuple[str, str]:
    return source.classes[entry.label], stem_of(entry.file)


def _mention_newly_readable(source: Source, listing: Listing) -> None:
    if readable := [name for name in listing.others if name.lower().endswith(SUFFIXES)]:
        folders = {folder_of(entry.file) for entry in source.entries}
        if names := [name for name in readable if folder_of(name) in folders]:
            files = f"{counted(len(names), 'file')} ({printable(some_of(names))})"
            log.info("%s can now be read too. To add them, import %s again", files, source.origin)


def _with_digest(source: Source) -> Source:
    """A file counts by its format, its content and its up axis, not by where it lies."""
    up_of = {suffix: source.up_of(entry) for suffix, entry in source.formats.items()}
    axes = set(up_of.values())
    shapes = [(*entry[:3], suffix_of(entry.file), *source.file_of(entry)[1:3]) for entry in source.entries]
    if len(axes) == 1:
        source = replace(source, up=min(axes))
    ups = source.up if len(axes) == 1 else up_of
    columns = [source.reading.columns] if source.reading.columns else []
    return replace(source, digest=fingerprint(ups, source.in_fps_order, source.classes, shapes, *columns))


def _rescanned(source: Source, listing: Listing) -> Source | None:
    """The record that `listing` would give. None if that is no dataset, or one that would have to be repacked."""
    try:
        if isinstance(_recognise(Tree(source.origin, listing.files), source.reading), Layout):
            return scan(source.dataset, source.location, source.reading, listing, source, source.suffixes)[0]
    except InputError:
        pass  # What has changed says more than why the rest cannot be used. The next stage tells that.
    return None


def _differences(before: dict[str, File], now: dict[str, File]) -> list[str]:
    edited = [name for name in now if name in before and now[name][:3] != before[name][:3]]
    return [
        *(f"{name} was edited" for name in edited),
        *(f"{name} was added" for name in now if name not in before),
        *(f"{name} was removed" for name in before if name not in now),
    ]


def _look_through(
    origin: Path, listing: Listing, reading: Reading, dataset: Path, suffixes: tuple[str, ...]
) -> tuple[Layout, Tree, list[str]]:
    """The layout, the tree that its entries point into, and the names of the files that no layout could use."""
    container, others = origin, listing.others
    if origin.is_file() and is_tar(origin):
        others = repack_tar(origin, container := new_repack(dataset), suffixes)
        listing = list_zip(container)
    if listing.clashes:
        raise InputError(f"it has different members of one name: {some_of([*listing.clashes])}. Pack it again")
    tree = Tree(container, listing.files)
    found = _recognise(tree, reading)
    if isinstance(found, Layout):
        return found, tree, others
    with writing_zip(repack := new_repack(dataset)) as archive:
        layout = found(archive)
    return layout, Tree(repack, list_zip(repack).files), others


def _recognise(tree: Tree, reading: Reading) -> Layout | Repack:
    """Any folder with a shape in it would pass for a class. But tables beside several classes are their export."""
    if layout := arrays(tree) or normal_resampled(tree, reading.subset):
        return layout
    folders = ClassFolders(tree)
    if folders.kind != CLASS_FIRST and not (folders.best and folders.best.has_several_classes):
        for by_table in TABLE_LAYOUTS:
            if write_rows := by_table(tree, reading.subset):
                return write_rows
    return folders.layout(reading)


def _require_splittable(layout: Layout, reading: Reading) -> None:
    if reading.test_fraction and layout.has_splits:
        raise InputError(
            f"it has splits of its own, laid out as {layout.name}, so --test-fraction {reading.test_fraction} "
            "does not apply. Import it with --test-fraction 0"
        )


def _require_utf8(layout: Layout) -> None:
    names = [entry.file for entry in layout.entries]
    if refused := [name for name in names if not name.isascii() and _SURROGATE.search(name)]:
        raise InputError(f"these names are not UTF-8: {some_of(refused)}. Rename them, as `convmv -t utf8` does")


def _require_distinct_ids(layout: Layout) -> None:
    if not layout.entries:
        raise InputError("its lists name no shapes")
    uses = Counter(entry.id for entry in layout.entries)
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise InputError(f"its lists name the same shape more than once: {some_of(repeated)}")
