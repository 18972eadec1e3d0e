"""Bringing outputs up to date: one pass of tasks, on threads or on a cluster, and then publishing each output."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import cast

from pcprep import __version__
from pcprep.advice import command
from pcprep.cache import RECIPE
from pcprep.engine.devices import thread_count
from pcprep.engine.lineage import Lineage
from pcprep.engine.plan import Node, nodes_for, shards_by_task, tasks_for, tasks_of
from pcprep.engine.scene_task import common_unit
from pcprep.engine.sweep import sweep
from pcprep.engine.task import Finished, Task
from pcprep.errors import InputError, PcprepError
from pcprep.fields import LABEL, Schema, declared_fields
from pcprep.items import merged_notes
from pcprep.output import Output
from pcprep.parameters import Work
from pcprep.progress import counted, printable, progress_bar, some_of
from pcprep.sources.record import Source
from pcprep.stage import Chain
from pcprep.stages import Resample
from pcprep.stages.first import FirstStage
from pcprep.store.atomic import write_json
from pcprep.store.manifest import Manifest, Shard, as_read, digest_of
from pcprep.store.places import MANIFEST, SHARDS
from pcprep.store.records import save_record
from pcprep.threads import run_in_threads, usable_cores

_CAUSES_SHOWN = 20
_IDS_SHOWN = 1000
_BYTES_WORTH_A_SHAPE = 200_000  # Whatever its size, a shape takes about as long as reading this much more of its file.


class BadFilesError(PcprepError):
    """Some files of the source cannot be used, and leaving them out was not allowed."""


class RefusedShapesError(PcprepError):
    """A later stage cannot make some shapes, and only the first may leave any out."""


def build(source: Source, chains: Iterable[Chain], work: Work, *, recheck: bool = False) -> Iterator[Output]:
    """Bring the outputs that `chains` end in up to date, in one pass. The caller holds the dataset's lock.

    Each is yielded once it is published, after any output on the way to it that had to be built.

    Args:
        chains: They share their first stage.
        recheck: Also read the shards of those that seem to be done, and rebuild the damaged ones.
    """
    start, nodes = time.perf_counter(), nodes_for(source, chains, work, recheck=recheck)
    wanted = [node for node in nodes if node.is_wanted]
    for node in wanted:
        _require_registered(node)
        require_enough(node.chain)
        _require_long_enough(node, node.parent.current if node.parent else None)
    for node in wanted:
        (node.folder / SHARDS).mkdir(parents=True, exist_ok=True)
    tasks = tasks_for(nodes) if wanted else []
    results = _run(tasks, ", ".join(node.stage.output for node in wanted), source.dataset, work) if wanted else []
    if nodes[0].is_wanted and not nodes[0].current:
        _require_attributes(wanted, tasks, [result[0].receipt.shard for result in results])
    manifests: dict[Node | None, Manifest | None] = {None: None}
    for place, node in enumerate(nodes):
        if node.is_wanted:
            finished = [result[place] for result in results]
            manifest = manifests[node] = _publish(node, manifests[node.parent], tasks, finished)
            reused = sum(len(receipt.shards) for receipt, is_reused in finished if is_reused)
            yield Output(node.folder, manifest, time.perf_counter() - start, reused)
        else:
            manifests[node] = node.current
            if node.is_asked and node.current:
                yield Output(node.folder, node.current)


def build_each(source: Source, chains: Sequence[Chain], work: Work) -> Iterator[Output]:
    """Do what `build` does for any chains, with a pass for each first stage."""
    if source.is_scenes and any(chain[0].name == Resample.name for chain in chains):
        raise InputError(
            f"{source.dataset} has scenes, which resampling would shrink to the unit sphere. "
            f"Cut them into blocks instead: {command(source.dataset, 'blocks')}"
        )
    for first in dict.fromkeys(chain[0] for chain in chains):
        yield from build(source, [chain for chain in chains if chain[0] == first], work)


def would_make(source: Source, output: Output) -> bool:
    """Whether this release makes an output's arrays of its source, and refuses what it skipped. Nothing is written."""
    chain, stored = output.lineage.settled_chain, shards_by_task(output.manifest)

    def is_same(pair: tuple[Task, list[Shard]]) -> bool:
        task, before = pair
        now = task.dry_run(chain)
        return len(now) == len(before) and all(map(_has_arrays_of, now, before))

    groups = [*(shards[0].owners for shards in stored), *([one] for one in output.manifest.skipped)]
    pairs = zip(tasks_of(source, groups, chain[0]), stored + [[]] * len(output.manifest.skipped), strict=True)
    with closing(run_in_threads(is_same, pairs, usable_cores())) as verdicts:
        return all(verdicts)


def _has_arrays_of(now: Shard, stored: Shard) -> bool:
    arrays = {name: as_read(now.arrays[name]) for name in stored.arrays if name in now.arrays}
    return (now.ids, arrays) == (stored.ids, {name: as_read(spec) for name, spec in stored.arrays.items()})


def require_enough(chain: Chain) -> None:
    """Raise, before any work, if a stage asks for more points than the first one keeps."""
    first = chain[0]
    for stage in chain[1:]:
        stage.require_enough(getattr(first, first.size_name()), first.output)


def _run(tasks: list[Task], title: str, dataset: Path, work: Work) -> list[list[Finished]]:
    """Each task's result, in order. The longest start first, so that no core is left alone with one at the end."""
    weights = [sum(member.file.size + _BYTES_WORTH_A_SHAPE for member in task.members) for task in tasks]
    queue = dict(sorted(enumerate(tasks), key=lambda pair: -weights[pair[0]]))
    arrivals: Generator[tuple[int, list[Finished]], None, None]
    if work.scheduler:
        from pcprep.engine.cluster import run_on_cluster

        arrivals = run_on_cluster(queue, dataset, work.scheduler)
    else:  # Threads are enough: inflating, parsing, the kernels, hashing and writing all release the GIL.
        arrivals = run_in_threads(lambda index: (index, queue[index].run()), queue, thread_count(work))
    results = {}
    with progress_bar(title, sum(len(task.members) for task in tasks), " shapes") as bar, closing(arrivals):
        for index, result in arrivals:
            results[index] = result
            bar.update(len(tasks[index].members))
    return [results[index] for index in range(len(tasks))]


def _publish(node: Node, parent: Manifest | None, tasks: list[Task], results: Sequence[Finished]) -> Manifest:
    rejected: dict[str, str] = {}
    shards: dict[str, list[Shard]] = {}
    for task, (receipt, _) in zip(tasks, results, strict=True):
        rejected |= {
            one.id: f"{one.file.name}: {receipt.rejected[one.id]}" for one in task.members if one.id in receipt.rejected
        }
        if receipt.shards:
            shards.setdefault(task.split, []).extend(receipt.shards)
    if parent:
        _require_long_enough(node, parent)
        _require_whole(node, rejected, results)
    else:
        _require_accepted(node, rejected, bool(shards))
    schemas = [receipt.schema for receipt, _ in results if receipt.shard.ids]
    schema = Schema.common(schemas).adding(replace(LABEL, classes=tuple(node.source.classes)))
    schema = node.lineage.naming_parts(schema)
    partial = list({name: one[name] for one in schemas for name in one if name not in schema}.values())
    if node.current:
        lineage = Lineage.of(node.current)
    elif parent:
        lineage = Lineage.of(parent).then(node.stage)
    else:
        unit = common_unit(receipt.shard for receipt, _ in results)
        lineage = node.lineage.declaring([*schema.fields.values(), *partial]).settled_on(node.settled, unit)
    manifest = Manifest(
        stage=node.stage.name,
        digest=digest_of(node.source.classes, shards),
        source_digest=node.source.digest,
        parent_digest=parent.digest if parent else node.source.digest,
        recipe=lineage.recipe,
        versions=lineage.versions,
        libraries=_libraries(),
        up="z",
        format=node.format,
        folder=SHARDS,
        classes=node.source.classes,
        schema=schema,
        partial=partial,
        skipped=parent.skipped if parent else dict(sorted(rejected.items())),
        shards=shards,
        groups=node.source.groups,
        outputs=[stage.output for stage in node.chain],
    )
    # The spare recipe comes last, so its absence tells a rerun that a kill has left old shards to sweep.
    (node.folder / RECIPE).unlink(missing_ok=True)
    save_record(node.folder / MANIFEST, manifest)
    sweep(node.folder, manifest)
    write_json(node.folder / RECIPE, manifest.recipe)
    return manifest


@cache
def _libraries() -> dict[str, str]:
    from importlib.metadata import version

    return {"pcprep": __version__} | {name: version(name) for name in ("numpy", "numba", "zarr", "h5py")}


def _require_registered(node: Node) -> None:
    """Raise if building would turn a field that was registered into a plain value."""
    if made := node.parent.current if node.parent else node.before:
        try:
            Lineage.of(made).require_declared(
                Lineage.of(made).declared.keys() - {one.name for one in declared_fields()}
            )
        except PcprepError as error:
            remove = command(node.source.dataset, "clean", node.chain[0].output)
            raise PcprepError(f"{node.folder}: {error}, or do without it after: {remove}") from None


def _require_attributes(nodes: list[Node], tasks: list[Task], shards: list[Shard]) -> None:
    """Raise, and drop the pass's new shards, if the first node's --attributes names one that no file has."""
    absent = cast(FirstStage, nodes[0].stage).absent_attributes(merged_notes(shard.notes for shard in shards))
    example = next(((task, shard.owners[0]) for task, shard in zip(tasks, shards, strict=True) if shard.ids), None)
    if absent and example:
        for node in nodes:
            sweep(node.folder, node.before)
        task, name = example
        cause = f"--attributes names {absent[0]!r}, which no file of {nodes[0].source.origin} has"
        raise InputError(printable(f"{cause}. {name} has {', '.join(task.attributes_of(name)) or 'no attributes'}"))


def _require_long_enough(node: Node, parent: Manifest | None) -> None:
    if node.parent and parent and "most_points" in parent.notes:
        try:
            node.stage.require_enough(parent.notes["most_points"], f"the longest cloud of {node.parent.folder}")
        except InputError:
            sweep(node.folder, node.before)
            raise


def _require_whole(node: Node, rejected: dict[str, str], results: Sequence[Finished]) -> None:
    if rejected:
        advice = node.stage.advice(merged_notes(receipt.shard.notes for receipt, _ in results))
        raise RefusedShapesError(
            f"{node.folder} was not made, since it cannot hold {counted(len(rejected), 'shape')}: "
            f"{some_of(sorted(rejected), _IDS_SHOWN)}{_listed(rejected)}\n{advice}".rstrip()
        )
    if not any(receipt.shard.ids for receipt, _ in results):
        raise RefusedShapesError(f"{node.folder} was not made, since {node.stage.name} gave nothing for any shape")


def _require_accepted(node: Node, rejected: dict[str, str], any_good: bool) -> None:
    """Raise for bad files. Unless the user says otherwise, one that was skipped before may be again, and no other."""
    known = node.before.skipped if node.before and node.work.skip_bad is None else {}
    if any_good and (node.work.skip_bad or rejected.keys() <= known.keys()):
        return
    advice = "\nThe other shapes are done and kept. Mend or remove these and run again, or add --skip-bad"
    raise BadFilesError(
        f"{counted(len(rejected), 'file')} of {node.source.origin} cannot be used:{_listed(rejected)}"
        + (advice if any_good else "\nNo other shape is left")
    )


def _listed(rejected: dict[str, str]) -> str:
    causes = sorted(rejected.values())
    if len(causes) > _CAUSES_SHOWN:
        causes[_CAUSES_SHOWN:] = [f"and {len(causes) - _CAUSES_SHOWN:,} more"]
    return "".join(f"\n  {cause}" for cause in causes)
