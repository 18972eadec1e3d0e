"""The one runner of all stages: keys, resuming, bad files and publishing."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pcprep import __version__
from pcprep.errors import PcprepError
from pcprep.formats import VERSIONS
from pcprep.parameters import Format, Resample, Stage, Work
from pcprep.progress import counted, some_of
from pcprep.sources.record import Source
from pcprep.stages.dispatch import run_tasks
from pcprep.stages.misfits import advice_for_all
from pcprep.stages.outcome import Outcome
from pcprep.stages.plan import Planned, plan_from_parent, plan_from_source
from pcprep.stages.task import Finished, Target, Task, receipt_path
from pcprep.store.atomic import UNFINISHED, remove, write_json
from pcprep.store.cache import RECIPE, SHARDS
from pcprep.store.hashing import fingerprint
from pcprep.store.manifest import Manifest, Shard, digest_of, find_manifest
from pcprep.store.pins import pinned_manifests
from pcprep.store.shards import SUFFIXES, incomplete_shards

_SHARD_NAME = re.compile(r"\w+-[0-9a-f]{16}\.(zarr|h5|json)")
_CAUSES_SHOWN = 20
_IDS_SHOWN = 1000


class BadFilesError(PcprepError):
    """Some files of the source cannot be used, and leaving them out was not allowed."""


class RefusedShapesError(PcprepError):
    """A later stage cannot make some shapes, and an output never has fewer than its points."""


@dataclass(frozen=True)
class _Build:
    """One output that is asked for."""

    settings: Stage
    source: Source
    parent: Outcome | None
    work: Work
    before: Manifest | None

    @property
    def output(self) -> Path:
        return self.source.dataset / self.settings.output

    @property
    def format(self) -> Format:
        return self.work.format or (self.before.format if self.before else "zarr")

    @property
    def lineage(self) -> dict[str, Any]:
        """All that decides the output's arrays, as the manifest holds it. The key is its hash."""
        source, settings, parent = self.source, self.settings, self.parent and self.parent.manifest
        recipe = parent.recipe if parent else {"source": _reading_of(source)}
        readers = {f".{suffix}": VERSIONS[f".{suffix}"] for suffix in source.formats}
        return {
            "stage": settings.name,
            "source_digest": source.digest,
            "parent_digest": parent.digest if parent else source.digest,
            "recipe": recipe | {settings.name: settings.table},
            "versions": (parent.versions if parent else readers) | {settings.name: settings.version},
        }

    def is_done(self) -> bool:
        before = self.before
        if before is None or before.format != self.format:
            return False
        if any(getattr(before, name) != value for name, value in self.lineage.items()):
            return False
        refused = before.skipped and self.parent is None and self.work.skip_bad is False
        return not refused and (self.output / RECIPE).is_file() and not incomplete_shards(self.output, before)

    def target(self, split: str, inputs: str) -> Target:
        key = fingerprint(self.settings.name, self.settings.version, self.settings.table, inputs)
        return Target(self.settings, key, self.output / SHARDS / f"{split}-{key[:16]}{SUFFIXES[self.format]}")


def _reading_of(source: Source) -> dict[str, Any]:
    """How the source's files were read, so that `predict` can read others alike. A table's rows are no format."""
    ups = {f".{suffix}": source.up_of(entry) for suffix, entry in source.formats.items() if ".h5/" not in entry.file}
    return {"up": source.up, "formats": ups} | ({"columns": source.reading.columns} if source.reading.columns else {})


def build(
    source: Source, variants: Sequence[Stage], parent: Outcome | None, work: Work, *, recheck: bool = False
) -> Iterator[Outcome]:
    """Bring outputs up to date, in one pass over their common input. The caller holds the lock.

    Args:
        parent: The points that the stage reads, which are up to date. None for `Resample`.
        recheck: Also read the shards of an output that seems to be done, and rebuild the damaged ones.
    """
    start = time.perf_counter()
    builds = [_Build(one, source, parent, work, find_manifest(source.dataset / one.output)) for one in variants]
    wanted = [one for one in builds if recheck or not one.is_done()]
    made = {}
    if wanted:
        tasks = _tasks(wanted)
        results = run_tasks(tasks, ", ".join(one.settings.output for one in wanted), source.dataset, work)
        made = {one.output: [result[place] for result in results] for place, one in enumerate(wanted)}
    for one in builds:
        if finished := made.get(one.output):
            manifest = _publish(one, [task.split for task in tasks], finished)
            reused = sum(result.reused for result in finished if result.shard.ids)
            yield Outcome(one.output, manifest, time.perf_counter() - start, reused)
        else:
            assert one.before is not None
            yield Outcome(one.output, one.before)


def sweep(output: Path, manifest: Manifest | None) -> None:
    """Remove what pcprep wrote into an output's folder and neither `manifest` nor a run's pin names."""
    manifests = [*([manifest] if manifest else []), *pinned_manifests(output, tidy=True)]
    named = [output / SHARDS / shard.file for one in manifests for shard in one.all_shards]
    kept = {*named, *map(receipt_path, named)}
    written = [path for path in (output / SHARDS).glob("*") if _SHARD_NAME.fullmatch(path.name)]
    for path in [*written, *output.glob(UNFINISHED), *(output / SHARDS).glob(UNFINISHED)]:
        if path not in kept:
            remove(path)


def _tasks(builds: list[_Build]) -> list[Task]:
    first = builds[0]
    planned: list[Planned]
    if first.parent is None:
        assert isinstance(first.settings, Resample)
        planned = list(plan_from_source(first.source, first.settings))
    else:
        planned = list(plan_from_parent(first.source, first.parent.output, first.parent.manifest))
    for one in builds:
        (one.output / SHARDS).mkdir(parents=True, exist_ok=True)
    return [
        replace(task, targets=tuple(one.target(task.split, inputs) for one in builds), device=first.work.device)
        for task, inputs in planned
    ]


def _publish(build: _Build, splits: list[str], results: Sequence[Finished]) -> Manifest:
    rejected = {name: cause for result in results for name, cause in result.rejected.items()}
    shards: dict[str, list[Shard]] = {}
    for split, result in zip(splits, results, strict=True):
        if result.shard.ids:
            shards.setdefault(split, []).append(result.shard)
    if build.parent and rejected:
        raise RefusedShapesError(
            f"{build.output} was not made, since it cannot hold {counted(len(rejected), 'shape')}: "
            f"{some_of(sorted(rejected), _IDS_SHOWN)}{_listed(rejected)}"
            + advice_for_all(build.settings, (result.shard.notes for result in results))
        )
    _require_accepted(build, rejected, bool(shards))
    manifest = Manifest(
        **build.lineage,
        key=fingerprint(build.lineage),
        digest=digest_of(build.source.classes, shards),
        libraries={"pcprep": __version__} | {name: version(name) for name in ("numpy", "numba", "zarr", "h5py")},
        up="z",
        format=build.format,
        folder=SHARDS,
        classes=build.source.classes,
        skipped=build.parent.manifest.skipped if build.parent else dict(sorted(rejected.items())),
        shards=shards,
    )
    # The spare recipe comes last, so its absence tells a rerun that a kill has left old shards to sweep.
    (build.output / RECIPE).unlink(missing_ok=True)
    manifest.save(build.output)
    sweep(build.output, manifest)
    write_json(build.output / RECIPE, manifest.recipe)
    return manifest


def _require_accepted(build: _Build, rejected: dict[str, str], any_good: bool) -> None:
    """Unless the user says otherwise, a file that was skipped before may be skipped again, and no other."""
    known = build.before.skipped if build.before and build.work.skip_bad is None else {}
    if any_good and (build.work.skip_bad or rejected.keys() <= known.keys()):
        return
    advice = "\nThe other shapes are done and kept. Mend or remove these and run again, or add --skip-bad"
    raise BadFilesError(
        f"{counted(len(rejected), 'file')} of {build.source.origin} cannot be used:{_listed(rejected)}"
        + (advice if any_good else "\nNo other shape is left")
    )


def _listed(rejected: dict[str, str]) -> str:
    causes = sorted(rejected.values())
    if len(causes) > _CAUSES_SHOWN:
        causes[_CAUSES_SHOWN:] = [f"and {len(causes) - _CAUSES_SHOWN:,} more"]
    return "".join(f"\n  {cause}" for cause in causes)
