import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click

from benchmarks.harness import Row
from pctrain.cli import shorten_openmp_spin

ON_THE_CPU = {
    "prepare": "Preparing meshes",
    "text_clouds": "Preparing text clouds",
    "parts": "Preparing ShapeNetPart",
    "awkward": "Awkward datasets",
    "scale": "Scale",
    "upkeep": "Other commands, and indexing",
    "plumbing": "Our own paths against zarr's and joblib's",
    "pictures": "Pictures and export",
    "fps": "FPS and ball query",
    "neighbors": "kNN and interpolation",
    "thinning": "Thinning on a grid",
    "meshes": "Meshes",
    "geometry": "Normals and voxels",
    "formats": "Formats",
    "more_formats": "Other formats, and writing",
    "loader": "The loader",
    "training": "PointNet++ and VoxNet",
    "models": "PointNet, multi-scale PointNet++, DGCNN and a segmenter",
    "sparse": "Sparse convolution",
    "latency": "Classifying one cloud",
}
TITLES = ON_THE_CPU | {
    "minutes": "Minutes on ModelNet40",
    "part_minutes": "Minutes on ShapeNetPart",
    "strays": "Stray points",
    "scans": "Simulated scans",
    "scenes": "Blocks and prediction, on 10 million points",
    "large_scenes": "Blocks and prediction, on 100 million points",
    "scene_accuracy": "Segmenting scenes",
    "cuda": "CUDA",
}


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(TITLES)))
@click.option("--rows-only", is_flag=True, hidden=True)
def main(data: Path, names: tuple[str, ...], rows_only: bool) -> None:
    """Print one Markdown table, with the parts in NAMES: by default those up to latency.

    DATA holds the unpacked folders ModelNet10/ and modelnet40_normal_resampled/, and perhaps shapenetpart/ and
    scenes/. Keep the machine quiet meanwhile.
    """
    if not (data / "ModelNet10").is_dir():
        raise click.UsageError(f"{data} has no folder ModelNet10")
    if rows_only:
        shorten_openmp_spin()
        for row in import_module(f"benchmarks.{names[0]}").run(data):
            click.echo(_line(row))
        return
    click.echo("| Task | Unit | Ours | Peer | Theirs | Gain |\n|---|---|--:|---|--:|--:|")
    for name in names or ON_THE_CPU:
        click.echo(f"| **{TITLES[name]}** (`{name}`) | | | | | |")
        # In a process of its own, so that no part inherits another's allocator settings or threads.
        subprocess.run([sys.executable, "-m", "benchmarks", data, name, "--rows-only"], check=True)


def _line(row: Row) -> str:
    theirs = ["", ""] if row.theirs is None or row.gain is None else [_figure(row.theirs), _gain(row.gain)]
    return "| " + " | ".join([row.task, row.unit, _figure(row.ours), row.peer, *theirs]) + " |"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _gain(gain: float) -> str:
    """Where we are behind, it stands out, and is never rounded up to 1."""
    return f"{gain:.1f}x" if gain >= 1 else f"**{min(gain, 0.99):.2f}x**"


main(prog_name="python -m benchmarks")
