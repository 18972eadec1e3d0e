from importlib import import_module
from pathlib import Path

import click

from benchmarks.harness import Row
from pctrain.cli import shorten_openmp_spin

ON_THE_CPU = ["fps", "meshes", "prepare", "training", "models"]


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice([*ON_THE_CPU, "cuda"]))
def main(data: Path, names: tuple[str, ...]) -> None:
    """Print a Markdown table for each of NAMES, by default all but cuda.

    DATA holds the unpacked folders ModelNet10/ and modelnet40_normal_resampled/. Keep the machine quiet meanwhile.
    """
    if not (data / "ModelNet10").is_dir():
        raise click.UsageError(f"{data} has no folder ModelNet10")
    shorten_openmp_spin()
    for name in names or ON_THE_CPU:
        click.echo(f"\n## {name}\n\n| Task | Unit | Ours | Peer | Theirs | Gain |\n|---|---|--:|---|--:|--:|")
        for row in import_module(f"benchmarks.{name}").run(data):
            click.echo(_line(row))


def _line(row: Row) -> str:
    theirs = ["", ""] if row.theirs is None else [_figure(row.theirs), f"{row.gain:.1f}x"]
    return "| " + " | ".join([row.task, row.unit, _figure(row.ours), row.peer, *theirs]) + " |"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


main(prog_name="python -m benchmarks")
