"""How often onnxruntime, in an environment with no torch, gives the answer of `predict` for real shapes."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

import pcprep
import pctrain
from benchmarks.commands import PEERS
from benchmarks.copies import spread
from benchmarks.duel import prepared_parts

MODELS = ("pointnet", "pointnet2", "dgcnn", "dela")
CLOUDS = {"classify": "modelnet40-points/*/test/*.npy", "segment": "shapenetpart/*/points/*.pts"}
SHAPES = 200
BRIEF_SHAPES, BRIEF_POINTS, BRIEF_EPOCHS = 480, 256, 4


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("python")
@click.argument("runs", nargs=-1)
def main(data: Path, python: str, runs: tuple[str, ...]) -> None:
    """Print a Markdown table, with each point model as a classifier and as a segmenter.

    DATA holds modelnet40-points/ and shapenetpart/, and PYTHON has onnxruntime and no torch. A model that none of
    RUNS has is trained briefly.
    """
    given = {(run.architecture, run.task): run for run in map(pctrain.load, runs)}
    click.echo("| Model | Task | Points | Distinct answers | Same answer | Largest difference |")
    click.echo("|---|---|--:|--:|--:|--:|")
    for task, model in product(CLOUDS, MODELS):
        click.echo(row(model, task, given.get((model, task)), data, python))


def row(model: str, task: str, run: pctrain.TrainedRun | None, data: Path, python: str) -> str:
    files = spread(sorted(data.glob(CLOUDS[task])), SHAPES)
    with TemporaryDirectory() as scratch:
        run = run or _briefly_trained(model, task, data, Path(scratch))
        cells = _compared(run, files, python, Path(scratch))
    return "| " + " | ".join([f"`{model}`", task, f"{run.training.npoint:,}", *cells]) + " |"


def _briefly_trained(model: str, task: str, data: Path, scratch: Path) -> pctrain.TrainedRun:
    with _few_shapes(task, data, scratch) as output:
        return pctrain.fit(model, output, out=scratch / "run", epochs=BRIEF_EPOCHS, test=False, quiet=True)


@contextmanager
def _few_shapes(task: str, data: Path, scratch: Path) -> Iterator[Path | pcprep.Output]:
    if task == "segment":
        with prepared_parts(data, BRIEF_POINTS, BRIEF_SHAPES) as output:
            yield output
    else:
        files = spread(sorted(data.glob("modelnet40-points/*/train/*.npy")), BRIEF_SHAPES)
        clouds, labels = [np.load(file) for file in files], [file.parts[-3] for file in files]
        yield pcprep.from_arrays(clouds, labels, name="few", cache=scratch / "cache").fps(BRIEF_POINTS)


def _compared(run: pctrain.TrainedRun, files: list[Path], python: str, scratch: Path) -> list[str]:
    """Return the table's last three cells. A segmenter has the same answer only if every point has the same part."""
    file = run.export(scratch / "model.onnx", novelty=run.network.calibration is not None)
    clouds = [pcprep.read(one).points.astype(np.float32) for one in files]
    categories = [_category_of(one) for one in files if "category" in file.metadata["inputs"]]
    np.savez(scratch / "clouds.npz", *clouds)
    paths = [PEERS / "onnx_job.py", file, scratch / "clouds.npz", scratch / "out.npz"]
    subprocess.run([python, "-I", *paths, *(str(run.classes.index(one)) for one in categories)], check=True)
    answers = [
        run.predict(cloud, up=file.metadata["up"], category=category)[0]
        for cloud, category in zip_longest(clouds, categories)
    ]
    pairs = list(zip(np.load(scratch / "out.npz").values(), answers, strict=True))
    if run.task == "segment":
        wrong = [
            np.count_nonzero(np.take(file.metadata["numbers"], found.argmax(1)) != one.labels) for found, one in pairs
        ]
        distinct, largest = {part for _, one in pairs for part in one.counts}, f"{max(wrong)} points"
    else:
        wrong = [run.classes[found.argmax()] != one.label for found, one in pairs]
        errors = [abs(found - [one.probabilities[name] for name in run.classes]).max() for found, one in pairs]
        distinct, largest = {one.label for _, one in pairs}, f"{max(errors):.0e}"
    return [str(len(distinct)), f"{wrong.count(0)} of {len(pairs)}", largest]


def _category_of(file: Path) -> str:
    """Return the true category of a cloud of ShapeNetPart, for a run that has no finder."""
    lines = (file.parents[2] / "synsetoffset2category.txt").read_text().splitlines()
    return next(line.split()[0] for line in lines if line.split()[1] == file.parts[-3])


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.agreement")
