"""The commands of `pcprep`. Each maps its options to one call of the Python API."""

import json
from pathlib import Path
from typing import Any

import click

import pcprep
from pcprep.cache import choose_dataset, dataset_folder, datasets, is_ours, require_datasets
from pcprep.errors import InputError, PcprepError
from pcprep.options import Command, options_from
from pcprep.parameters import Fetch, Reading, Work
from pcprep.progress import printable
from pcprep.sources.catalogue import CATALOGUE
from pcprep.stage import Stage
from pcprep.stages import Fps, Voxelize

type Given = dict[str, Any]

_file = click.Path(dir_okay=False, path_type=Path)
_cache = click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    default="cache",
    show_default=True,
    help="The folder of datasets and their outputs.",
)


def _dataset(command: Command) -> Command:
    return click.option("--dataset", metavar="NAME", help="One dataset, where the cache has several.")(_cache(command))


def _open(cache: Path, dataset: str | None) -> "pcprep.Dataset":
    return pcprep.Dataset(choose_dataset(cache, dataset))


def _starting_from(stage: type[Stage]) -> Command:
    """Give a command an option for the size of each stage above `stage`, which chooses among their outputs."""

    def decorate(command: Command) -> Command:
        for kind in (kind for kind in stage.ancestors() if kind.size_name()):
            flag, default = kind.size_name().replace("_", "-"), getattr(kind, kind.size_name())
            meaning = f"Start from {kind.prefix}-N.  [default: the one that exists, or {default}]"
            command = click.option(f"--{flag}", type=type(default), metavar="N", help=meaning)(command)
        return command

    return decorate


def command_of(stage: type[Stage]) -> click.Command:
    """Return the command that makes a stage's outputs."""

    @click.command(stage.name, help=stage.__doc__, epilog=f"Example: pcprep {stage.name} {stage.example}")
    @options_from(stage, repeat=(stage.size_name(),) if stage.parent else ())
    @_starting_from(stage)
    @options_from(Work, "work", only=() if stage.takes_device else ("jobs", "format", "skip_bad", "scheduler"))
    @_dataset
    def command(given: Given, work: Given, dataset: str | None, cache: Path, **sizes: Any) -> None:
        _open(cache, dataset).make(*stage.variants(given), **sizes, **work)

    return command


def _list_catalogue(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        width = max(map(len, CATALOGUE))
        for name, distribution in CATALOGUE.items():
            click.echo(f"{name:{width}}  {distribution.summary}")
        context.exit()


@click.command(epilog="Example: pcprep fetch modelnet40")
@click.argument("name")
@click.option(
    "--list", is_flag=True, is_eager=True, expose_value=False, callback=_list_catalogue, help="Show the catalogue."
)
@options_from(Fetch)
@_cache
def fetch(name: str, given: Given, cache: Path) -> None:
    """Download and verify a dataset of the catalogue.

    An interrupted download is resumed. `demo` is generated, with no network.
    """
    pcprep.fetch(name, cache, **given)


@click.command("import", epilog="Example: pcprep import ~/scans --test-fraction 0.2 --up y")
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--name", help="The dataset's name.  [default: that of PATH]")
@options_from(Reading)
@_cache
def import_(path: Path, name: str | None, given: Given, cache: Path) -> None:
    """Register your own folder, zip or tar.gz, or one large scene.

    It is laid out as <class>/<split>/<file>, <split>/<class>/<file> or <class>/<file>, perhaps with a folder for each
    object; or in any way, with a table of --labels; or is a copy of modelnet40_normal_resampled,
    modelnet40_ply_hdf5_2048 or ScanObjectNN. Scenes, with a class for each point, lie as <split>/<file> or <file>, or
    as in S3DIS, SemanticKITTI or Pointcept. Its files are never changed. Importing it again keeps its options until you
    give others.
    """
    pcprep.import_dataset(path, cache, name, **given)


@click.command(epilog="Example: pcprep run pipelines/modelnet40.toml")
@click.argument("path", metavar="RECIPE", type=_file)
@options_from(Fetch, "source")
@options_from(Work, "work")
@_cache
def run(path: Path, source: Given, work: Given, cache: Path) -> None:
    """Make everything that a recipe names. Options win over the file."""
    pcprep.run(path, cache, **source, **work)


@click.command(epilog="Example: pcprep status --json")
@click.option("--json", "as_json", is_flag=True, help="Print a list, with an object for each source and output.")
@_dataset
def status(as_json: bool, dataset: str | None, cache: Path) -> None:
    """Show what is cached, and what is stale and why."""
    tables, errors = _for_each(datasets(cache, dataset), lambda one: one.status())
    if as_json:
        click.echo(json.dumps([vars(row) for table in tables for row in table], indent=2))
    elif tables or not errors:
        click.echo("\n\n".join(map(repr, tables)) or f"{cache} has no dataset")
    if errors:
        raise PcprepError(errors)


@click.command(epilog="Example: pcprep verify --repair")
@click.option("--repair", is_flag=True, help="Rebuild the shards that are damaged or stale.")
@options_from(Work, only=("jobs",))
@_dataset
def verify(repair: bool, given: Given, dataset: str | None, cache: Path) -> None:
    """Hash every source file and shard again. Fails if anything is damaged or stale."""
    _, errors = _for_each(require_datasets(cache, dataset), lambda one: one.verify(repair, **given))
    if errors:
        raise PcprepError(errors)


def _for_each(folders: list[Path], method: Command) -> tuple[list[Any], str]:
    """The results for some datasets, and the errors of the others: a damaged one does not hide the rest."""
    results, errors = [], []
    for folder in folders:
        try:
            results.append(method(pcprep.Dataset(folder)))
        except PcprepError as error:
            errors.append(str(error))
    return results, "\n".join(errors)


@click.command(epilog="Example: pcprep clean points-10000")
@click.argument("outputs", nargs=-1)
@click.option("--stale", is_flag=True, help="Only what is stale or unfinished.")
@click.option("--all", "everything", is_flag=True, help="The whole dataset, with its download.")
@_dataset
def clean(outputs: tuple[str, ...], stale: bool, everything: bool, dataset: str | None, cache: Path) -> None:
    """Remove a dataset's outputs, or those named. Your own files are never touched."""
    # A first download that was never finished has a folder, but is not yet a dataset.
    is_begun = everything and dataset and is_ours(dataset_folder(cache, dataset))
    found = pcprep.Dataset(cache / str(dataset)) if is_begun else _open(cache, dataset)
    click.echo("\n".join(found.clean(*outputs, stale=stale, all=everything)) or f"{found.path}: nothing to do")


@click.command(epilog="Example: pcprep show chair_0001 --out chair.png")
@click.argument("shape", metavar="ID|FILE")
@click.option("--out", type=_file, help="The picture.  [default: <ID>.png]")
@click.option(
    "--color-by",
    metavar="NAME",
    help="An attribute, such as intensity or segment, or none; for a scene, also height.  "
    "[default: colors, or else segment; for a scene, segment first]",
)
@click.option(
    "--scene/--no-scene",
    default=None,
    help="Draw FILE from above and from the side.  [default: for LAS and LAZ, and beside a dataset of scenes]",
)
@options_from(Reading, "reading", only=("up", "columns", "segments"))
@options_from(Voxelize, "voxels", only=("grid", "mode", "voxel_size"), repeat=("grid",))
@_dataset
def show(
    shape: str,
    out: Path | None,
    color_by: str | None,
    scene: bool | None,
    reading: Given,
    voxels: Given,
    dataset: str | None,
    cache: Path,
) -> None:
    """Draw a shape beside its FPS sample and its voxels, or a scene from above and from the side.

    ID is a shape or a scene of the dataset. FILE is any mesh or cloud, and needs no cache. --grid, --mode and
    --voxel-size add voxels that are not cached, to try settings on one shape.
    """
    found, reading = datasets(cache, dataset), reading if scene is None else reading | {"scene": scene}
    if Path(shape).is_file():
        picture = pcprep.show(shape, found[0] if len(found) == 1 else None, color_by, **reading, **voxels)
    elif not found:
        raise InputError(f"{shape} is not a file, and {cache} has no dataset in which it could be an id")
    elif reading:
        raise InputError(f"{shape} is not a file, and --{min(reading)} is only for files. A dataset's is its import's")
    else:
        picture = _open(cache, dataset).show(shape, color_by, **voxels)
    click.echo(printable(f"{picture.save(out)}: {picture.summary}"))


@click.command(epilog="Example: pcprep report --out modelnet40.html")
@click.option("--out", type=_file, help="The page.  [default: report.html]")
@_starting_from(Fps)
@options_from(Work, "work", only=("jobs", "skip_bad"))
@_dataset
def report(out: Path | None, points: int | None, work: Given, dataset: str | None, cache: Path) -> None:
    """Write one HTML page about a dataset.

    It has the class balance, identical shapes that are in more than one split, short and skipped shapes, and a
    contact sheet. Scenes are counted in points, and drawn from above and from the side.
    """
    page = _open(cache, dataset).report(points, **work)
    click.echo(f"{page.save(out)}: {page.summary}")


@click.command(epilog="Example: pcprep export --out dgcnn/data/modelnet40_ply_hdf5_2048")
@click.argument("shape", metavar="[ID]", required=False)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="A new folder, or for ID a new file.  [default: data/modelnet40_ply_hdf5_2048, or <ID>.ply]",
)
@click.option("--npoint", type=int, help="Points for each shape.  [default: 2048, or all if there are fewer]")
@_starting_from(Fps)
@options_from(Work, "work", only=("jobs", "device", "skip_bad"))
@_dataset
def export(shape: str | None, work: Given, dataset: str | None, cache: Path, **options: Any) -> None:
    """Write the modelnet40_ply_hdf5_2048 layout, or one shape as PLY.

    The points are a farthest point sample, which is made and cached if none is large enough. Nothing is overwritten.
    """
    _open(cache, dataset).export(shape, **options, **work)


COMMANDS = (fetch, import_, run, status, verify, clean, show, report, export)
