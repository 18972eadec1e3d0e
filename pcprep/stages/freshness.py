"""Whether an output is still what its source and its settings would give. Nothing here writes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pcprep.errors import PcprepError
from pcprep.sources.record import Source, find_source
from pcprep.sources.scan import changes
from pcprep.stages.versions import current_version
from pcprep.store.cache import command
from pcprep.store.manifest import Manifest, find_manifest, load_manifest
from pcprep.store.places import Location, Place, place_of
from pcprep.store.select import words_of
from pcprep.store.shards import damaged, incomplete_shards


class StaleError(PcprepError):
    """An output was made from something that has changed since."""


@dataclass(frozen=True)
class Freshness:
    """Judges the outputs of one dataset, looking at its source only once. What is absent is not stale."""

    dataset: Path
    rehash: bool = False

    @cached_property
    def source(self) -> Source | None:
        return find_source(self.dataset)

    @cached_property
    def source_changes(self) -> str | None:
        return changes(self.source, rehash=self.rehash) if self.source else None

    def why_stale(self, manifest: Manifest) -> str | None:
        return self._source_changed(manifest) or _algorithm_changed(manifest) or self._parent_changed(manifest)

    def _source_changed(self, manifest: Manifest) -> str | None:
        if self.source_changes:
            return f"the source has changed: {self.source_changes}"
        if self.source and self.source.digest != manifest.source_digest:
            return "the source has changed"
        return None

    def _parent_changed(self, manifest: Manifest) -> str | None:
        name = manifest.resampling.output
        parent = find_manifest(self.dataset / name) if manifest.stage != "resample" else None
        return f"{name} has changed" if parent and parent.digest != manifest.parent_digest else None


def _algorithm_changed(manifest: Manifest) -> str | None:
    changed = [name for name, version in manifest.versions.items() if version != current_version(name)]
    return f"this release of pcprep has another {changed[0]} algorithm" if changed else None


def rebuild_command(dataset: Place, manifest: Manifest) -> str:
    resampling = manifest.resampling
    if manifest.stage == "resample":
        return command(dataset, *words_of(resampling))
    if find_manifest(dataset / resampling.output) is None:  # The stage's command would forget their seed.
        return command(dataset, "verify", "--repair")
    return command(dataset, *words_of(manifest.settings), "--points", resampling.points)


def require_fresh(location: Location) -> None:
    """Raise, with the command that mends it, if an output is stale or a file of it is missing or cut.

    A copy in an object store is judged alone: its source is elsewhere, and its neighbours may not be ours to read.
    """
    output = place_of(location)
    manifest, dataset = load_manifest(output), output.resolve().parent
    if reason := Freshness(dataset).why_stale(manifest) if isinstance(dataset, Path) else _algorithm_changed(manifest):
        raise StaleError(f"{output} is stale ({reason}). Rebuild it with: {rebuild_command(dataset, manifest)}")
    if incomplete := incomplete_shards(output, manifest):
        raise damaged(incomplete[0], "a file is missing or cut")
