"""What a dataset holds, and what state each part of it is in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pcprep.advice import command, for_caller
from pcprep.cache import RECIPE, all_output_folders
from pcprep.engine.freshness import Freshness, rebuild_command
from pcprep.output import Output
from pcprep.progress import printable, size_text
from pcprep.sources.record import Source
from pcprep.store.manifest import find_manifest
from pcprep.store.places import MANIFEST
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
        *(_output_status(folder, freshness) for folder in all_output_folders(dataset)),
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
        repair = command(dataset, "verify", repair=True)
        return Status(dataset.name, output.name, "damaged", f"{MANIFEST} cannot be read", repair, str(output))
    found = Output(output, manifest)
    return Status(
        dataset.name,
        output.name,
        *_output_state(found, freshness),
        path=str(output),
        settings={name: value for table in reversed(found.lineage.settings.values()) for name, value in table.items()},
        shapes=len(found),
        bytes=manifest.nbytes,
        format=manifest.format,
        digest=manifest.digest,
        remarks=found.remarks,
        skipped=manifest.skipped,
    )


def _output_state(output: Output, freshness: Freshness) -> tuple[State, str | None, str | None]:
    if reason := freshness.why_stale(output):
        return "stale", reason, rebuild_command(output)
    if incomplete := incomplete_shards(output.path, output.manifest):
        reason = f"a file of {incomplete[0].name} is missing or cut"
        return "damaged", reason, command(freshness.dataset, "verify", repair=True)
    return "fresh", None, None


class StatusTable(list[Status]):
    """A dataset's source and then its outputs, which print as a table."""

    def __init__(self, dataset: Path, rows: list[Status]) -> None:
        super().__init__(rows)
        self.dataset = dataset

    def __repr__(self) -> str:
        cells = [[str(self.dataset), "settings", "shapes", "size", "digest", "state"], *map(_cells, self)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        heading, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        body = [text for row, line in zip(self, lines, strict=True) for text in (line, *map(for_caller, _notes(row)))]
        return "\n".join(map(printable, [heading, *body]))


def _cells(row: Status) -> list[str]:
    settings = " ".join(f"{name}={value}" for name, value in row.settings.items())
    shapes = "" if row.shapes is None else f"{row.shapes:,}"
    size = "" if row.bytes is None else f"{size_text(row.bytes)} {row.format or ''}"
    return [f"  {row.name}", settings, shapes, size, row.digest or "", row.state]


def _notes(row: Status) -> list[str]:
    notes = [row.reason, row.remedy and f"mend it with: {row.remedy}", *row.remarks]
    return [f"      {note}" for note in notes if note]
