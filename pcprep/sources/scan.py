"""From a folder or an archive to a source's record, and from a record to what has changed since."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from pcprep.errors import InputError
from pcprep.formats import SUFFIXES
from pcprep.parameters import Reading
from pcprep.progress import some_of
from pcprep.sources.files import File, Listing, is_tar, list_files, list_zip
from pcprep.sources.layouts import CLASS_FOLDERS, FILE_LAYOUTS, Layout, Tree
from pcprep.sources.record import Source
from pcprep.sources.repack import new_repack, repack_tar, tidying_repacks, writing_zip
from pcprep.sources.tables import TABLE_LAYOUTS
from pcprep.store.hashing import fingerprint


def scan(dataset: Path, location: str, reading: Reading, listing: Listing) -> tuple[Source, list[str]]:
    """Recognise the layout of what was listed. Also returns the names of the files that were passed over.

    A source that cannot be read at random is repacked into `dataset`. Nothing else is written.
    """
    origin = dataset / location
    tree, others = Tree(origin, listing.files), listing.others
    try:
        if origin.is_file() and is_tar(origin):
            others = repack_tar(origin, repack := new_repack(dataset))
            tree = Tree(repack, list_zip(repack).files)
        layout, tree = _recognise(tree, reading.subset, dataset)
        _require_distinct_ids(layout)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    up, entries = reading.up or layout.up, sorted(layout.entries)
    files = [tree.files[entry.file] for entry in entries]
    # A file counts by its format and its content, not by where it lies.
    shapes = [(*entry[:3], _suffix(file), file.size, file.crc) for entry, file in zip(entries, files, strict=True)]
    repacked = tree.container != origin
    source = Source(
        dataset=dataset,
        location=location,
        reading=reading,
        digest=fingerprint(up, layout.in_fps_order, layout.classes, shapes),
        layout=layout.name,
        up=up,
        in_fps_order=layout.in_fps_order,
        classes=layout.classes,
        entries=entries,
        files=listing.files,
        repack=tree.container.name if repacked else None,
        repacked_files={file.name: file for file in files} if repacked else {},
    )
    unused = tree.files.keys() - {file.name for file in files} if layout.name == CLASS_FOLDERS else ()
    return source, sorted([*others, *unused])


def refresh(source: Source, *, rehash: bool = False) -> Source:
    """Bring the record up to date with the files. The caller holds the dataset's lock."""
    if not source.is_present:
        return source
    listing = list_files(source.origin, {} if rehash else source.files, source.dataset)
    if source.container.exists() and listing.files == source.files:
        return source
    with tidying_repacks(source.dataset):
        if source.container.exists() and not _differences(source.files, listing.files):
            source = replace(source, files=listing.files)
        else:
            source, _ = scan(source.dataset, source.location, source.reading, listing)
        source.save()
    return source


def changes(source: Source, *, rehash: bool = False) -> str | None:
    """How the shapes differ from the record, if they do. An absent source has not changed."""
    if not source.is_present:
        return None
    try:
        listing = list_files(source.origin, {} if rehash else source.files, source.dataset)
        differences = _differences(source.files, listing.files)
        if differences and not source.repack and _digest_now(source, listing) == source.digest:
            return None
    except (InputError, OSError) as error:
        return str(error)
    return some_of(differences) or None


def _digest_now(source: Source, listing: Listing) -> str | None:
    tree = Tree(source.origin, listing.files)
    if not any(recognise(tree, source.reading.subset) for recognise in FILE_LAYOUTS):
        return None
    return scan(source.dataset, source.location, source.reading, listing)[0].digest


def _differences(before: dict[str, File], now: dict[str, File]) -> list[str]:
    edited = [name for name in now if name in before and now[name][:3] != before[name][:3]]
    return [
        *(f"{name} was edited" for name in edited),
        *(f"{name} was added" for name in now if name not in before),
        *(f"{name} was removed" for name in before if name not in now),
    ]


def _recognise(tree: Tree, subset: str | None, dataset: Path) -> tuple[Layout, Tree]:
    """The layout, and the tree that its entries point into."""
    for by_file in FILE_LAYOUTS:
        if layout := by_file(tree, subset):
            return layout, tree
    for by_table in TABLE_LAYOUTS:
        if write_rows := by_table(tree, subset):
            with writing_zip(repack := new_repack(dataset)) as archive:
                layout = write_rows(archive)
            return layout, Tree(repack, list_zip(repack).files)
    raise InputError(
        f"no shapes were found. Expected <class>/<train|test>/<file> ({', '.join(SUFFIXES)}), "
        "or a copy of modelnet40_normal_resampled, modelnet40_ply_hdf5_2048 or ScanObjectNN"
    )


def _require_distinct_ids(layout: Layout) -> None:
    if not layout.entries:
        raise InputError("its lists name no shapes")
    uses = Counter(entry.id for entry in layout.entries)
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise InputError(f"its lists name the same shape more than once: {some_of(repeated)}")


def _suffix(file: File) -> str:
    return file.name.rpartition(".")[2].lower()
