"""What a dataset holds, and what state each part of it is in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pcprep.sources.record import Source
from pcprep.stages.freshness import Freshness, rebuild_command
from pcprep.stages.outcome import remarks
from pcprep.store.cache import MANIFEST, RECIPE, command, output_folders
from pcprep.store.manifest import Manifest, find_manifest
from pcprep.store.shards import incomplete_shards

State = Literal["fresh", "stale", "damaged", "unfinished", "absent"]


@dataclass(frozen=True)
class Status:
    """Of one output, or of a dataset's source."""

    dataset: str
    name: str
    state: State
    reason: str | None = None
    remedy: str | None = None  # A command, where there is one that mends it.
    path: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    shapes: int | None = None
    bytes: int | None = None
    format: str | None = None
    digest: str | None = None
    remarks: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def is_faulty(self) -> bool:
        return self.state in ("stale", "damaged")


def dataset_status(dataset: Path, *, rehash: bool = False) -> list[Status]:
    """The source, then each output. No shard is read: a damaged one shows only if it is missing or cut."""
    freshness = Freshness(dataset, rehash)
    return [
        _source_status(freshness),
        *(_output_status(folder, freshness) for folder in output_folders(dataset)),
    ]


def _source_status(freshness: Freshness) -> Status:
    source, name = freshness.source, freshness.dataset.name
    if source is None:
        return Status(name, "source", "absent", "it has no record; fetch or import it again")
    state, reason = _source_state(source, freshness.source_changes)
    return Status(
        name,
        "source",
        state,
        reason,
        path=str(source.origin),
        settings={"up": source.up} | {name: value for name, value in vars(source.reading).items() if value},
        shapes=len(source.entries),
        bytes=sum(file.packed_size or file.size for file in source.files.values()),
        digest=source.digest,
    )


def _source_state(source: Source, changes: str | None) -> tuple[State, str | None]:
    if not source.is_present:
        return "absent", f"{source.origin} is gone, or has no shapes left; the outputs can still be used"
    return ("stale", changes) if changes else ("fresh", None)


def _output_status(output: Path, freshness: Freshness) -> Status:
    dataset, manifest = output.parent, find_manifest(output)
    if manifest is None and not (output / RECIPE).is_file() and not (output / MANIFEST).is_file():
        reason = "run its command again to go on from the finished shards, or `pcprep clean --stale` to drop them"
        return Status(dataset.name, output.name, "unfinished", reason, path=str(output))
    if manifest is None:
        repair = command(dataset, "verify", "--repair")
        return Status(dataset.name, output.name, "damaged", f"{MANIFEST} cannot be read", repair, str(output))
    return Status(
        dataset.name,
        output.name,
        *_output_state(output, manifest, freshness),
        path=str(output),
        settings=manifest.parameters | manifest.recipe["resample"],
        shapes=manifest.shape_count,
        bytes=manifest.nbytes,
        format=manifest.format,
        digest=manifest.digest,
        remarks=remarks(manifest),
        skipped=manifest.skipped,
    )


def _output_state(output: Path, manifest: Manifest, freshness: Freshness) -> tuple[State, str | None, str | None]:
    if reason := freshness.why_stale(manifest):
        return "stale", reason, rebuild_command(output.parent, manifest)
    if incomplete := incomplete_shards(output, manifest):
        reason = f"a file of {incomplete[0].name} is missing or cut"
        return "damaged", reason, command(output.parent, "verify", "--repair")
    return "fresh", None, None
