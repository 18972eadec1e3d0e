"""A dataset's outputs as `show`, `report` and `export` see them: all splits together, and shapes by id."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from pcprep.errors import InputError
from pcprep.stages.freshness import Freshness, rebuild_command
from pcprep.stages.outcome import Outcome
from pcprep.store.cache import published_outputs
from pcprep.store.manifest import Manifest, Shard, load_manifest
from pcprep.store.shards import Arrays, read_shard

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Stored:
    """One output."""

    folder: Path
    manifest: Manifest

    @property
    def has_points(self) -> bool:
        return "points" in self.manifest.array_names

    @property
    def vectors(self) -> tuple[str, ...]:
        """The arrays with a row for each point."""
        return ("points", "normals") if self.manifest.has_normals else ("points",)

    @property
    def npoint(self) -> int:
        """The rows that each shape's points take, padding included."""
        return self.manifest.all_shards[0].arrays["points"]["shape"][1]

    @cached_property
    def places(self) -> dict[str, tuple[str, Shard, int]]:
        """The split, the shard and the row of each id."""
        shards = [(split, shard) for split, shards in self.manifest.shards.items() for shard in shards]
        return {name: (split, shard, row) for split, shard in shards for row, name in enumerate(shard.ids)}

    def read(self, shard: Shard, *names: str) -> Arrays:
        """Only these arrays of a shard, checked against their checksums."""
        path = self.manifest.place_of(shard, self.folder)
        return read_shard(path, {name: shard.arrays[name] for name in names})

    def read_shape(self, name: str, *names: str) -> Arrays:
        """One shape's row of these arrays of points."""
        _, shard, row = self.places[name]
        return {key: array[row] for key, array in self.read(shard, *names).items()}


def fresh_outputs(freshness: Freshness) -> list[Stored]:
    """By stage and then by size. A stale output is left out, with a note."""
    found = []
    for folder in published_outputs(freshness.dataset):
        manifest = load_manifest(folder)
        if reason := freshness.why_stale(manifest):
            remedy = rebuild_command(freshness.dataset, manifest)
            log.warning("Not using %s, which is stale (%s). Rebuild it with: %s", folder, reason, remedy)
        else:
            found.append(Stored(folder, manifest))
    return found


def note_built(outcome: Outcome) -> Stored:
    """An output that a command had to make on its way, which the user should hear of."""
    log.info("%s", outcome)
    return Stored(outcome.output, outcome.manifest)


def unknown_id(name: str, ids: Collection[str], dataset: Path) -> InputError:
    """The error for an id that a dataset lacks, with the nearest that it has."""
    wanted = name.casefold()
    # Comparing is slow, so only the ids that share the most pairs of letters go on to it.
    pairs = {wanted[place : place + 2] for place in range(len(wanted) - 1)}
    folded = {one.casefold(): one for one in sorted(ids)}
    likely = sorted(folded, key=lambda one: -sum(pair in one for pair in pairs))[:300]
    near = [one for one in likely if wanted in one][:3] or get_close_matches(wanted, likely)
    advice = "Near ones are" if near else "Its ids are like"
    return InputError(
        f"{dataset} has no shape {name!r}. {advice} {', '.join(map(folded.__getitem__, near or likely[:3]))}"
    )


def file_stem(name: str) -> str:
    """An id as one part of a path. Ids have slashes where files of several classes share a name."""
    return name.replace("/", "__").replace("\\", "__")
