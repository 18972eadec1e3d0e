"""The commands that take something out of a cache: a picture, a report, or files for other tools."""

from pathlib import Path
from typing import Any

import click

from pcprep.cli.options import options_from
from pcprep.cli.places import cache_option, dataset_option, points_option
from pcprep.errors import InputError
from pcprep.parameters import Reading, Voxelize, Work
from pcprep.report.signature import default_path
from pcprep.store.cache import choose_dataset, datasets

Given = dict[str, Any]


@click.command(epilog="Example: pcprep show chair_0001 --out chair.png")
@click.argument("shape", metavar="ID|FILE")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The picture.  [default: <ID>.png]")
@options_from(Reading, "reading", only=("up", "columns"))
@options_from(Voxelize, "voxels", only=("grid", "mode", "voxel_size"), repeat=("grid",))
@dataset_option
@cache_option
def show(shape: str, out: Path | None, reading: Given, voxels: Given, dataset: str | None, cache: Path) -> None:
    """Draw a shape beside its FPS sample and its voxels.

    ID is a shape of the dataset. FILE is any mesh or cloud, and needs no cache. --grid, --mode and --voxel-size
    add voxels that are not cached, to try settings on one shape.
    """
    from pcprep.report.panels import plate_of_file, plate_of_id
    from pcprep.report.picture import save_picture
    from pcprep.stages.stored import file_stem

    file, extra = Path(shape), Voxelize.variants(voxels) if voxels else []
    found = datasets(cache, dataset)
    if file.is_file():
        out = _ending_in(".png", out or default_path(file.stem, ".png"))
        plate = plate_of_file(file, Reading(**reading), found[0] if len(found) == 1 else None, extra)
    elif not found:
        raise InputError(f"{shape} is not a file, and {cache} has no dataset in which it could be an id")
    elif reading:
        raise InputError(
            f"{shape} is not a file, and --{min(reading)} is only for files. A dataset gets it from `import`"
        )
    else:
        out = _ending_in(".png", out or default_path(file_stem(shape), ".png"))
        plate = plate_of_id(shape, choose_dataset(cache, dataset), extra)
    save_picture(plate, out)
    click.echo(f"{out}: {', '.join(panel.title for panel in plate.panels)}")


@click.command(epilog="Example: pcprep report --out modelnet40.html")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The page.  [default: report.html]")
@points_option
@options_from(Work, "work", only=("jobs", "skip_bad"))
@dataset_option
@cache_option
def report(out: Path | None, points: int | None, work: Given, dataset: str | None, cache: Path) -> None:
    """Write one HTML page about a dataset.

    It has the class balance, identical shapes that are in more than one split, short and skipped shapes, and a
    contact sheet.
    """
    from pcprep.report.page import write_report

    out = _ending_in(".html", out or default_path("report", ".html"))
    click.echo(write_report(choose_dataset(cache, dataset), out, points, Work(**work)))


@click.command(epilog="Example: pcprep export --out dgcnn/data/modelnet40_ply_hdf5_2048")
@click.argument("shape", metavar="[ID]", required=False)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="A new folder, or for ID a new file.  [default: data/modelnet40_ply_hdf5_2048, or <ID>.ply]",
)
@click.option("--npoint", type=int, help="Points for each shape.  [default: 2048, or all if there are fewer]")
@points_option
@options_from(Work, "work", only=("jobs", "device", "skip_bad"))
@dataset_option
@cache_option
def export(
    shape: str | None,
    out: Path | None,
    npoint: int | None,
    points: int | None,
    work: Given,
    dataset: str | None,
    cache: Path,
) -> None:
    """Write the modelnet40_ply_hdf5_2048 layout, or one shape as PLY.

    The points are a farthest point sample, which is made and cached if none is large enough. Nothing is overwritten.
    """
    from pcprep.export.choice import choose_sample
    from pcprep.export.modelnet import LISTED_FOLDER, export_dataset
    from pcprep.export.ply import export_shape
    from pcprep.export.target import require_unused
    from pcprep.stages.stored import file_stem

    folder = choose_dataset(cache, dataset)
    out = _ending_in(".ply", out or Path(f"{file_stem(shape)}.ply")) if shape else out or Path(LISTED_FOLDER)
    require_unused(out)
    output, npoint = choose_sample(folder, npoint, points, Work(**work))
    click.echo(export_shape(output, shape, npoint, out) if shape else export_dataset(output, npoint, out))


def _ending_in(suffix: str, out: Path) -> Path:
    """So that a slip cannot write over a shape's own file. The folder is made if it is new."""
    if out.suffix.lower() != suffix:
        raise InputError(f"--out must end in {suffix}, and {out} does not")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


COMMANDS = (show, report, export)
