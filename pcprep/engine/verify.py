"""Hashing a dataset again, and rebuilding what fails."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

from pcprep.advice import command
from pcprep.cache import RECIPE, locked, output_folders
from pcprep.engine.devices import thread_count
from pcprep.engine.lineage import Lineage
from pcprep.engine.status import Status, dataset_status
from pcprep.errors import DamagedError, ShapeError
from pcprep.output import Output
from pcprep.parameters import Work
from pcprep.progress import progress_bar, some_of
from pcprep.sources.files import File, read_file
from pcprep.sources.record import Source, load_source
from pcprep.sources.scan import refresh
from pcprep.stage import Chain, steps_of
from pcprep.stages import STAGES
from pcprep.store.manifest import Shard, find_manifest, load_manifest
from pcprep.store.places import MANIFEST
from pcprep.store.records import UNREADABLE
from pcprep.store.shards import read_shard
from pcprep.threads import run_in_threads

_BATCHES_PER_THREAD = 32


def verify(dataset: Path, work: Work) -> list[Status]:
    """A dataset's status once every byte of its source and shards has been hashed. Nothing is written."""
    source, *outputs = dataset_status(dataset, rehash=True)
    if source.state == "fresh":
        source = _verify_source(load_source(dataset), source, work)
    elif source.state == "stale":  # A stage hashes only the files that look changed, and so might miss this.
        mend = command(dataset, "verify", repair=True)
        outputs = [replace(status, remedy=mend) if status.state == "stale" else status for status in outputs]
    return [source, *(_verify_output(dataset / status.name, status, work) for status in outputs)]


def repair(dataset: Path, found: list[Status], work: Work) -> Iterator[Output]:
    """Rebuild the shards that `verify` found damaged or stale, and no others."""
    from pcprep.engine.build import build
    from pcprep.engine.choose import chain_to

    with locked(dataset):
        source = load_source(dataset)
        if found[0].state == "damaged":
            source = _distrust(source)
        source = refresh(source, rehash=found[0].state == "stale")
        for status in found[1:]:
            if not status.is_faulty:
                continue
            output = dataset / status.name
            if chain := _chain_of(output) or _chain_from_neighbours(output):
                yield from build(source, [chain_to(dataset, chain[-1], {}, chain[:-1])], work, recheck=True)
            else:  # It is then unfinished, and its own command goes on from its shards.
                for name in (RECIPE, MANIFEST):
                    (output / name).unlink(missing_ok=True)


def _verify_source(source: Source, status: Status, work: Work) -> Status:
    """A folder has just been hashed in listing it. A zip's directory only claims its members' checksums."""
    if source.container.is_dir():
        return status

    def fault(file: File) -> str | None:
        try:
            read_file(source.container, file)
        except (ShapeError, FileNotFoundError):
            return file.name
        return None

    faults = _faults(fault, [part for entry in source.entries for part in source.file_of(entry).parts], "source", work)
    if not faults:
        return status
    reason = f"{some_of(faults)} cannot be read from {source.container}"
    if source.repack or (source.is_download and source.archive_check):
        return replace(status, state="damaged", reason=reason, remedy=command(source.dataset, "verify", repair=True))
    return replace(
        status, state="damaged", reason=f"{reason}; fetch it again, import a sound copy, or repeat from_arrays"
    )


def _verify_output(output: Path, status: Status, work: Work) -> Status:
    if status.digest is None:
        return status
    manifest = load_manifest(output)

    def fault(shard: Shard) -> str | None:
        try:
            read_shard(manifest.place_of(shard, output), shard.arrays)
        except DamagedError:
            return shard.file
        return None

    faults = _faults(fault, manifest.all_shards, output.name, work)
    if not faults:
        return status
    reason = f"{some_of(faults)} did not pass the checksums"
    return replace(status, state="damaged", reason=reason, remedy=command(output.parent, "verify", repair=True))


def _faults[Item](fault: Callable[[Item], str | None], items: Sequence[Item], title: str, work: Work) -> list[str]:
    """Return what `fault` finds, in order. Threads get batches, since each handover costs as much as a small file."""
    jobs = thread_count(work)
    size = max(1, len(items) // (_BATCHES_PER_THREAD * jobs))
    with progress_bar(f"verify {title}", len(items), " files") as bar:

        def check(batch: Sequence[Item]) -> list[str]:
            names = list(filter(None, map(fault, batch)))
            bar.update(len(batch))
            return names

        return [name for names in run_in_threads(check, batched(items, size), jobs) for name in names]


def _distrust(source: Source) -> Source:
    """See to it that a damaged repack is made anew, and that `fetch` checks a damaged download."""
    if source.repack:
        source.container.unlink(missing_ok=True)
    else:
        source = replace(source, archive_check=None)
        source.save()
    return source


def _chain_of(output: Path) -> Chain:
    """The stages that made an output, from the spare copy of its recipe if need be. Empty if both are lost."""
    manifest = find_manifest(output)
    try:
        return Lineage(manifest.recipe if manifest else json.loads((output / RECIPE).read_bytes()), {}).chain
    except (FileNotFoundError, *UNREADABLE):
        return ()


def _chain_from_neighbours(output: Path) -> Chain:
    """The same from an output's name and the chains of the other outputs, if those leave one possibility."""
    chains = [_chain_of(folder) for folder in output_folders(output.parent)]
    steps = steps_of(*chains)
    found = [step for step in steps if step[-1].output == output.name]
    prefix, _, size = output.name.partition("-")
    if not found and size.isdecimal():
        [kind] = [kind for kind in STAGES.values() if kind.prefix == prefix]
        found = [(*step, kind(**{kind.size_name(): int(size)})) for step in steps if type(step[-1]) is kind.parent]
    return found[0] if len(found) == 1 else ()
