"""Whether an output is still what its source and its settings would give. Nothing here writes."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pcprep.advice import command, for_caller
from pcprep.cache import output_names, published_outputs
from pcprep.engine.lineage import redeclared_field
from pcprep.errors import PcprepError
from pcprep.output import Output
from pcprep.sources.record import Source, find_source
from pcprep.sources.scan import changes
from pcprep.stages import Blocks
from pcprep.store.manifest import find_manifest
from pcprep.store.places import Location, place_of
from pcprep.store.shards import damaged, incomplete_shards

log = logging.getLogger(__name__)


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

    def why_stale(self, output: Output) -> str | None:
        return (
            self._source_changed(output)
            or output.lineage.why_irreproducible()
            or self._chain_changed(output)
            or self._mended_since(output)
        )

    def fresh_outputs(self, *, blocks: bool = False) -> list[Output]:
        """The dataset's outputs of shapes, or else its `blocks`, by stage and size. A stale one is only noted."""
        found = []
        for output in map(Output.at, published_outputs(self.dataset, Blocks if blocks else None)):
            if not blocks and Blocks.name in output.lineage.settings:
                continue
            if reason := self.why_stale(output):
                note = f"Not using {output.path}, which is stale ({reason}). Rebuild it with: {rebuild_command(output)}"
                log.warning("%s", for_caller(note))
            else:
                found.append(output)
        return found

    def _source_changed(self, output: Output) -> str | None:
        if self.source_changes:
            return f"the source has changed: {self.source_changes}"
        if self.source and self.source.digest != output.manifest.source_digest:
            return "the source has changed"
        return None

    def _parent_of(self, output: Output) -> Output | None:
        names = output.manifest.outputs or output_names(output.manifest.recipe)
        parent = find_manifest(self.dataset / names[-2]) if len(names) > 1 else None
        return Output(self.dataset / names[-2], parent) if parent else None

    def _chain_changed(self, output: Output) -> str | None:
        """Return how an output above it, or the declaration of one of its fields, has changed."""
        if (parent := self._parent_of(output)) is None:
            name = redeclared_field(output.manifest)
            return name and f"the field {name!r} is now registered differently"
        if (parent.digest, parent.lineage.declared) != (output.manifest.parent_digest, output.lineage.declared):
            return f"{parent.path.name} has changed"
        return self._chain_changed(parent)

    def _mended_since(self, output: Output) -> str | None:
        """Whether a reader or a stage that has been mended since an output was made gives other arrays for it."""
        source, lineage = self.source, output.lineage
        if not (lineage.is_outdated and source and source.is_present and source.container.exists()):
            return None
        if not lineage.is_known:
            parent = self._parent_of(output)
            return None if parent is None else self._mended_since(parent)
        from pcprep.engine.build import would_make

        note = f"Checking {output.path}, which an earlier release made. To spare this, run: {rebuild_command(output)}"
        log.info("%s", for_caller(note))
        return None if would_make(source, output) else "this release of pcprep prepares some of its files differently"


def rebuild_command(output: Output) -> str:
    """The command that makes an output again, with its settings."""
    dataset, lineage = output.path.resolve().parent, output.lineage
    if lineage.is_known:
        *above, stage = lineage.chain
        if all(find_manifest(dataset / one.output) for one in above):  # Or the command would forget their settings.
            sizes = {one.size_name(): getattr(one, one.size_name()) for one in above if one.size_name()}
            return command(dataset, stage.name, **stage.options | sizes)
    return command(dataset, "verify", repair=True)


def require_fresh(place: Output | Location) -> None:
    """Raise, with the command that mends it, if an output is stale or a file of it is missing or cut.

    A copy in an object store is judged alone: its source is elsewhere, and its neighbours may not be ours to read.
    """
    output = place if isinstance(place, Output) else Output.at(place_of(place))
    dataset = output.path.resolve().parent
    if (
        reason := Freshness(dataset).why_stale(output)
        if isinstance(dataset, Path)
        else output.lineage.why_irreproducible()
    ):
        raise StaleError(f"{output.path} is stale ({reason}). Rebuild it with: {rebuild_command(output)}")
    if incomplete := incomplete_shards(output.path, output.manifest):
        raise damaged(incomplete[0], "a file is missing or cut")
