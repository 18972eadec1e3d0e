"""A dataset in a cache, and the functions that bring one in. Each command of `pcprep` is one call here.

The lines that a command prints go to the logger `pcprep.results`, as each becomes known. A call imports the
parts of the engine that it needs, since loading them all would add a fifth to the time of the quick commands.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcprep.cache import choose_dataset, dataset_folder, is_dataset, locked, published_outputs
from pcprep.errors import InputError, PcprepError
from pcprep.fields import Up
from pcprep.parameters import Fetch, Reading, Work
from pcprep.progress import counted, printable
from pcprep.settings import divide
from pcprep.sources.catalogue import look_up
from pcprep.sources.record import find_source, load_source
from pcprep.sources.scan import refresh
from pcprep.stage import Stage
from pcprep.stages import STAGES, Blocks, Fps, Resample, Voxelize

if TYPE_CHECKING:
    from pcprep.engine.status import StatusTable
    from pcprep.output import Output
    from pcprep.recipe import Recipe
    from pcprep.report.page import Report
    from pcprep.report.picture import Picture
    from pcprep.sources.summary import Registered

type PathLike = str | os.PathLike[str]

log = logging.getLogger(__name__)
results = logging.getLogger("pcprep.results")


class DigestError(PcprepError):
    """The data is not what a recipe pins."""


@dataclass(frozen=True, repr=False)
class Dataset:
    """A source and the outputs that are made of it, in one folder of a cache. It stands for that path.

    Every stage is a method, which takes the stage's settings and those of `Work` as keywords, and returns its
    `Output` once that is up to date. Given a list of sizes, it makes them in one pass and returns a list.
    """

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        facts = [", ".join(folder.name for folder in published_outputs(self.path)) or "no outputs"]
        if source := find_source(self.path):
            facts[:0] = [f"{counted(len(source.entries), source.noun)} {source.classes_text}"]
        return printable(f"<Dataset {self.path}: {'; '.join(facts)}>")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in STAGES:
            raise AttributeError(f"a Dataset has no attribute {name!r}")
        return partial(self._make_each, STAGES[name])

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *STAGES})

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def classes(self) -> list[str]:
        """Of scenes, those of their points, if a map or the layout names them. Otherwise `blocks` finds them."""
        source = load_source(self.path)
        return list(source.legend.classes) if source.legend else source.classes

    @property
    def outputs(self) -> dict[str, Output]:
        """What has been made, fresh or not, by name."""
        from pcprep.output import Output

        return {folder.name: Output.at(folder) for folder in published_outputs(self.path)}

    def resample(self, points: int = Resample.points, **options: Any) -> Output:
        """Sample each shape, and scale it into the unit sphere."""
        return self._make_each(Resample, points, **options)

    def fps(self, npoint: int = Fps.npoint, **options: Any) -> Output:
        """Pick points by exact farthest point sampling. Among several resamplings, `points` says which to use."""
        return self._make_each(Fps, npoint, **options)

    def voxelize(self, grid: int = Voxelize.grid, **options: Any) -> Output:
        """Make voxel grids. Among several resamplings, `points` says which to use."""
        return self._make_each(Voxelize, grid, **options)

    def blocks(self, cell: float | None = None, **options: Any) -> Output:
        """Thin each scene on a grid in its own units, and cut it into blocks. By default the data decides `cell`."""
        return self._make_each(Blocks, cell, **options)

    def make(self, *stages: Stage, **options: Any) -> list[Output]:
        """Return the output of each of `stages`, made in one pass.

        Each starts from its parent among `stages`, or else from that stage's output that exists, which is rebuilt with
        its own settings if it is stale, or else from its default.

        `options` are those of `Work`, and the sizes that choose among such outputs.
        """
        return self._make(stages, options, results)

    def _make(self, stages: Sequence[Stage], options: dict[str, Any], logger: logging.Logger = log) -> list[Output]:
        """Return the output of each of `stages`, and log a line for each to `logger`."""
        from pcprep.engine.build import build_each
        from pcprep.engine.choose import chain_to
        from pcprep.engine.devices import require_usable

        above = {kind.size_name() for stage in stages for kind in stage.ancestors()}
        sizes = {name: options[name] for name in above & options.keys()}
        work = Work(**divide({name: options[name] for name in options.keys() - above}, Work)[0])
        require_usable(work)
        with locked(self.path):
            source = refresh(load_source(self.path))
            chains = [chain_to(self.path, stage, sizes, beside=stages) for stage in stages]
            made = {output.path.name: output for output in _reported(build_each(source, chains, work), logger)}
        return [made[stage.output] for stage in stages]

    def _make_each(self, kind: type[Stage], size: Any = None, /, **options: Any) -> Any:
        options = options if size is None else options | {kind.size_name(): size}
        above = {name: options.pop(name) for one in kind.ancestors() if (name := one.size_name()) in options}
        settings, work = divide(options, kind, Work)
        outputs = self.make(*kind.variants(settings), **work, **above)
        return outputs if isinstance(settings.get(kind.size_name()), list | tuple) else outputs[0]

    def status(self) -> StatusTable:
        """Return the state of the source and of each output: fresh, or why not. No shard is read."""
        from pcprep.engine.status import StatusTable, dataset_status

        return StatusTable(self.path, dataset_status(self.path))

    def verify(self, repair: bool = False, jobs: int | None = None) -> StatusTable:
        """Hash every source file and shard again, and return the status. With `repair`, first rebuild what fails.

        Raises:
            PcprepError: Something is damaged or stale.
        """
        from pcprep.engine import verify
        from pcprep.engine.status import StatusTable

        work = Work(jobs=jobs)
        found = verify.verify(self.path, work)
        if repair and any(row.is_faulty for row in found):
            _reported(verify.repair(self.path, found, work), results)
            found = verify.verify(self.path, work)
        results.info("%r", table := StatusTable(self.path, found))
        if faulty := [row for row in found if row.is_faulty]:
            states = ", ".join(f"{row.dataset}/{row.name} is {row.state}" for row in faulty)
            raise PcprepError(states + next((f". Mend it with: {row.remedy}" for row in faulty if row.remedy), ""))
        return table

    def clean(self, *outputs: str, stale: bool = False, all: bool = False) -> list[str]:
        """Remove the outputs that are named, or the `stale` ones, or else every one, and say what became of each.

        With `all`, remove the whole dataset and its download. No file that pcprep did not make is touched.
        """
        from pcprep.engine import clean

        if bool(outputs) + stale + all > 1:
            raise InputError("give only one of the outputs' names, --stale and --all")
        return list(clean.forget(self.path) if all else clean.clean(self.path, outputs, stale=stale))

    def show(self, id: str, color_by: str | None = None, **voxels: Any) -> Picture:
        """Draw a shape beside its FPS sample and its voxels. `grid`, `mode` and `voxel_size` add uncached ones.

        `color_by` names an attribute, or is "none". By default a shape has its own colours, or else its labels'.
        A scene is drawn from above and from the side, beside its blocks, and `color_by` may also be "height".
        """
        from pcprep.report.overview import scene_of_id
        from pcprep.report.panels import figure_of_id
        from pcprep.report.picture import Picture

        if self._has_scenes:
            _require_no_voxels(voxels)
            return Picture(scene_of_id(id, self.path, color_by), color_by)
        return Picture(figure_of_id(id, self.path, Voxelize.variants(voxels) if voxels else []), color_by)

    def report(self, points: int | None = None, **work: Any) -> Report:
        """Return one page on the fresh outputs: class balance, copies across splits, odd shapes, a contact sheet."""
        from pcprep.engine.freshness import Freshness
        from pcprep.report.findings import Findings
        from pcprep.report.page import Report
        from pcprep.report.scene_findings import SceneFindings

        if self._has_scenes:
            if points is not None:
                raise InputError(f"{self.path} has scenes, which are not resampled. Leave out --points")
            blocks = Freshness(self.path).fresh_outputs(blocks=True)
            return Report(self.name, SceneFindings(blocks or self._make([Blocks()], work)))
        outputs = Freshness(self.path).fresh_outputs()
        if not any(output.schema.npoint for output in outputs):
            outputs.insert(0, self._points(points, work))
        outputs = _made_from(points, outputs)
        if not any(output.schema.npoint for output in outputs):
            raise InputError(f"{self.path} has nothing made from points-{points}. Leave out --points")
        return Report(self.name, Findings(outputs))

    def export(
        self,
        id: str | None = None,
        out: PathLike | None = None,
        npoint: int | None = None,
        points: int | None = None,
        **work: Any,
    ) -> Path:
        """Write the modelnet40_ply_hdf5_2048 layout, or one shape as PLY, and return where. Nothing is overwritten.

        The points are a farthest point sample, which is made and cached if none is large enough.
        """
        from pcprep.engine.freshness import Freshness
        from pcprep.export import USUAL_NPOINT, export, target_for

        if self._has_scenes:
            raise InputError(f"{self.path} has scenes, and only shapes are exported. To see one, use `pcprep show ID`")
        target, freshness = target_for(id, out), Freshness(self.path)
        clouds = [one for one in _made_from(points, freshness.fresh_outputs()) if one.schema.npoint]
        if npoint is None:
            # A small sample does not tell how many points there are to be had.
            tells = any(len(one.lineage.settings) == 1 or one.longest >= USUAL_NPOINT for one in clouds)
            if not clouds or (not tells and freshness.source and freshness.source.is_present):
                clouds.append(self._points(points, work))
            npoint = min(USUAL_NPOINT, max(one.longest for one in clouds))
        stage = Fps(npoint)
        enough = [one for one in clouds if one.manifest.stage == Fps.name and (one.schema.npoint or 0) >= npoint]
        sample, *_ = enough or self._make([stage], work | {"points": points})
        results.info("%s", export(sample, id, npoint, target))
        return target

    @property
    def _has_scenes(self) -> bool:
        """By the record of its source or, in a copy that has none, by its outputs."""
        source = find_source(self.path)
        return source.is_scenes if source else bool(published_outputs(self.path, Blocks))

    def _points(self, points: int | None, work: dict[str, Any]) -> Output:
        """The resampling that a later stage would start from, up to date."""
        from pcprep.engine.choose import chain_to

        return self._make(chain_to(self.path, Fps(), {"points": points})[:1], work)[0]


def open_dataset(path: PathLike = "cache", name: str | None = None) -> Dataset:
    """Return the dataset in a folder such as `cache/demo` or, in a cache, the only one or that with `name`."""
    folder = Path(path).expanduser()
    return Dataset(folder if name is None and is_dataset(folder) else choose_dataset(folder, name, "--name"))


def fetch(name: str, cache: PathLike = "cache", **options: Any) -> Dataset:
    """Download, verify and register a dataset of the catalogue. `options` are `url`, `sha256` and `archive`."""
    from pcprep.sources import fetch as fetching

    look_up(name)
    found = fetching.fetch(name, dataset_folder(Path(cache).expanduser(), name), Fetch(**divide(options, Fetch)[0]))
    results.info("%s", found)
    return _registered(found)


def import_dataset(path: PathLike, cache: PathLike = "cache", name: str | None = None, **options: Any) -> Dataset:
    """Register a folder, a zip, a tar.gz or one scene, whose files are read where they lie and never changed.

    `options` are those of `pcprep import`, such as `up`, `labels` and `test_fraction`. Another import keeps them.
    """
    from pcprep.sources.register import import_source

    reading = Reading(**divide(options, Reading)[0])
    found = import_source(Path(path).expanduser(), Path(cache).expanduser(), name, reading, remember=True)
    results.info("%s\n", found.table)
    found.log_to(results)
    return _registered(found)


def from_arrays(
    clouds: Any,
    labels: Any,
    name: str = "mine",
    cache: PathLike = "cache",
    splits: Any = None,
    *,
    classes: Any = None,
    ids: Any = None,
    up: Up | None = None,
    test_fraction: float | None = None,
    seed: int | None = None,
    columns: str | None = None,
) -> Dataset:
    """Make a dataset of clouds that are in memory. They are copied into its folder, in place of earlier arrays.

    Args:
        clouds: A (B, N, 3 or more) array or tensor, or a list of arrays, tensors or `Shape`s of any lengths.
        labels: A name or a whole number for each cloud. The classes are the distinct labels, sorted, so numbers from
            0 with no gap are their own indices.
        splits: "train", "val" or "test" for each cloud, or one of them for all. Or else give `test_fraction`.
        classes: The class names, in order. Labels that are numbers are then indices of these.
        ids: A name for each cloud. By default, its index, as in "000012".
        up, test_fraction, seed, columns: As for `import_dataset`.

    Raises:
        InputError: An argument cannot be used, or `name` is an imported or fetched dataset. Nothing is written.
    """
    from pcprep.sources.arrays import import_arrays

    reading = Reading(up=up, test_fraction=test_fraction, seed=seed, columns=columns or None)
    found = import_arrays(dataset_folder(Path(cache).expanduser(), name), clouds, labels, splits, classes, ids, reading)
    results.info("%s\n\n%s", found.table, found)
    return Dataset(found.source.dataset)


def run(recipe: PathLike | Recipe, cache: PathLike = "cache", **options: Any) -> Dataset:
    """Make everything that a recipe names, and hold it to the digests that it pins. `options` win over the file."""
    from pcprep.engine.build import build_each, require_enough
    from pcprep.engine.devices import require_usable
    from pcprep.recipe import Recipe, load_recipe
    from pcprep.sources import fetch as fetching
    from pcprep.sources.register import import_source

    recipe = (recipe if isinstance(recipe, Recipe) else load_recipe(recipe)).overridden(*divide(options, Fetch, Work))
    origin = recipe.source
    require_usable(recipe.work)
    for chain in recipe.chains:
        require_enough(chain)
    if origin.path is None:
        download = Fetch(origin.url, origin.sha256, origin.archive)
        found = fetching.fetch(str(origin.fetch), dataset_folder(Path(cache).expanduser(), recipe.dataset), download)
        results.info("%s", found)
    else:
        found = import_source(Path(origin.path), Path(cache).expanduser(), origin.name, origin.reading)
        found.log_to(results)
    with locked(folder := found.source.dataset):
        source = found.source if found.source.is_recorded else load_source(folder)  # The lock was free for a moment.
        _require_pinned(recipe, "source", source.digest)
        for output in build_each(source, recipe.chains, recipe.work):
            _reported([output], results)
            _require_pinned(recipe, output.path.name, output.digest)
    return Dataset(folder)


def show(
    file: Any,
    dataset: PathLike | None = None,
    color_by: str | None = None,
    *,
    up: Up | None = None,
    columns: str | None = None,
    scene: bool | None = None,
    segments: PathLike | None = None,
    **voxels: Any,
) -> Picture:
    """Draw a file, a `Shape` or an array beside its FPS sample and its voxels, by a dataset's settings or the defaults.

    With `scene`, it is drawn from above and from the side instead. That is the default for LAS and LAZ, and beside a
    dataset of scenes. `up`, `columns` and `segments` are as for `import_dataset`, and the rest as for `Dataset.show`.
    """
    from pcprep.report.overview import is_scene, scene_of_file
    from pcprep.report.panels import figure_of_file
    from pcprep.report.picture import Picture

    reading = Reading(up=up, columns=columns, segments=os.fspath(segments) if segments else None)
    folder = Path(dataset) if dataset else None
    if scene or segments or (scene is None and not voxels and is_scene(file, folder)):
        _require_no_voxels(voxels)
        return Picture(scene_of_file(file, reading, folder, color_by), color_by)
    extra = Voxelize.variants(voxels) if voxels else []
    folder = None if folder and Dataset(folder)._has_scenes else folder
    return Picture(figure_of_file(file, reading, folder, extra), color_by)


def _require_no_voxels(voxels: Mapping[str, Any]) -> None:
    if voxels:
        raise InputError(f"a scene is drawn without voxels. Leave out --{min(voxels).replace('_', '-')}")


def show_labels(clouds: Mapping[str, tuple[Any, Mapping[str, Any]]], names: Sequence[str] = ()) -> Picture:
    """Draw each cloud with its labellings side by side, as a prediction beside the truth, above a legend.

    Args:
        clouds: By title: (N, 3) points or a `Shape`, with Z up, and (N,) whole numbers by caption. For example,
            `{"chair_1": (points, {"truth": truth, "predicted": predicted})}`.
        names: The name of each number, such as `output.schema["segment"].classes`.
    """
    from pcprep.report.panels import figure_of_labels
    from pcprep.report.picture import Picture

    if not (clouds and all(labels for _, labels in clouds.values())):
        raise InputError("give at least one cloud, and at least one labelling for each")
    first, *others = (figure_of_labels(title, points, labels, names) for title, (points, labels) in clouds.items())
    return Picture(first, "segment", others)


def _registered(found: Registered) -> Dataset:
    if found.next_step:
        results.info("%s", printable(found.next_step))
    return Dataset(found.source.dataset)


def _made_from(points: int | None, outputs: list[Output]) -> list[Output]:
    return [output for output in outputs if points in (None, output.lineage.settings[Resample.name]["points"])]


def _reported(outputs: Iterable[Output], logger: logging.Logger) -> list[Output]:
    made = []
    for output in outputs:
        logger.log(logging.WARNING if output.manifest.skipped else logging.INFO, "%s", output.summary)
        made.append(output)
    return made


def _require_pinned(recipe: Recipe, name: str, digest: str) -> None:
    if (pinned := recipe.digests.get(name, digest)) != digest:
        raise DigestError(f"{name} has the digest {digest}, but {recipe.path} pins {pinned}")
