"""The figures of docs/trust.md: calibration, novel shapes and rare classes, on ModelNet40's test split."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

import pcprep
import pctrain
from pcprep import Output
from pctrain import Scores, TrainedRun

MODELNET10 = ["bathtub", "bed", "chair", "desk", "dresser", "monitor", "night_stand", "sofa", "table", "toilet"]
COMMON = {"chair": 220, "table": 160, "sofa": 120, "vase": 100}
RARE = {"stool": 8, "desk": 8, "bench": 5, "cup": 5}
NOISE_CLOUDS = 60
"""Of each of five kinds."""


def noise() -> list[np.ndarray]:
    """Return clouds that fill a cube, a Gaussian, a ball or a random box, and cubes of only 500 points."""
    random, shape = np.random.default_rng(1), (NOISE_CLOUDS, 4096, 3)
    cubes, gaussians, directions = random.uniform(-1, 1, shape), random.normal(size=shape), random.normal(size=shape)
    balls = directions / np.linalg.norm(directions, axis=2, keepdims=True) * random.random((*shape[:2], 1)) ** (1 / 3)
    boxes = random.uniform(-1, 1, shape) * random.uniform(0.3, 1, (NOISE_CLOUDS, 1, 3))
    return [*cubes, *gaussians, *balls, *boxes, *random.uniform(-1, 1, (NOISE_CLOUDS, 500, 3))]


def clouds_of(output: Output, split: str, sizes: Mapping[str, int | None]) -> tuple[np.ndarray, list[str]]:
    """Return the first so many clouds of each of these classes, or all for None, and their labels, in stored order."""
    shards = output.open(split)
    kept = [np.flatnonzero(shards.labels == shards.classes.index(name))[:size] for name, size in sizes.items()]
    indices = np.sort(np.concatenate(kept))
    return shards[indices]["points"], [shards.classes[label] for label in shards.labels[indices]]


def subset(output: Output, name: str, sizes: Mapping[str, int | None], work: Path) -> Output:
    """Return a dataset of so many training shapes of each of these classes, and all their test shapes."""
    train, train_labels = clouds_of(output, "train", sizes)
    test, test_labels = clouds_of(output, "test", dict.fromkeys(sizes))
    splits = ["train"] * len(train) + ["test"] * len(test)
    clouds, labels = np.concatenate([train, test]), train_labels + test_labels
    return pcprep.from_arrays(clouds, labels, name, work, splits, up="z").fps(1024)


def trained(folder: Path, data: Output, **settings: Any) -> TrainedRun:
    """Return a run of `dela`. One that is there already is taken to its end."""
    if folder.exists():
        return pctrain.resume(folder, shards=data, test=False, quiet=True)
    return pctrain.fit("dela", data, out=folder, test=False, quiet=True, **settings)


def calibration_text(scores: Scores) -> str:
    before = replace(scores, temperature=None).calibration_error
    return (
        f"accuracy {scores.accuracy:.1%}, temperature {scores.temperature:.2f}, "
        f"calibration error {before:.1%} -> {scores.calibration_error:.1%}"
    )


def novelty_text(run: TrainedRun, data: Output, **strangers: Any) -> str:
    """Return the false alarms on the test split, and the share of each set of strangers that is flagged."""
    batches = pctrain.ShardLoader(data, "test", device=run.network.machine.device)
    known = torch.cat([run.network.logits_and_novelty(batch)[1] for batch in batches]).cpu().numpy()
    parts = [f"false alarms {np.mean(known > 1):.1%}"]
    for name, clouds in strangers.items():
        novelty = np.array([answer.novelty for answer in run.predict(clouds)])
        parts.append(f"{name} {np.mean(novelty > 1):.1%} ({np.mean(novelty > np.quantile(known, 0.95)):.1%} at 5%)")
    return ", ".join(parts)


def all_classes(output: Output, work: Path) -> Iterator[str]:
    for seed in range(3):
        run = trained(work / f"all-{seed}", output, seed=seed)
        yield f"seed {seed}: {calibration_text(run.evaluate(output))}; {novelty_text(run, output, noise=noise())}"


def unseen_classes(output: Output, work: Path) -> Iterator[str]:
    unseen = dict.fromkeys(output.classes[3::4])
    data = subset(output, "thirty", {name: None for name in output.classes if name not in unseen}, work / "cache")
    run, (strangers, _) = trained(work / "thirty", data, epochs=24, val_fraction=0.3), clouds_of(output, "test", unseen)
    yield f"{calibration_text(run.evaluate(data))}; {novelty_text(run, data, noise=noise(), unseen=strangers)}"


def few_shapes(output: Output, work: Path) -> Iterator[str]:
    data = subset(output, "few", dict.fromkeys(MODELNET10, 10), work / "cache")
    strangers, _ = clouds_of(output, "test", {name: 20 for name in output.classes if name not in MODELNET10})
    run = trained(work / "few", data)
    yield f"{calibration_text(run.evaluate(data))}; {novelty_text(run, data, noise=noise(), unseen=strangers)}"


def rare_classes(output: Output, work: Path) -> Iterator[str]:
    data = subset(output, "uneven", COMMON | RARE, work / "cache")
    for name, balance in ("no-balance", False), ("default", None):
        scores = trained(work / f"uneven-{name}", data, epochs=16, balance=balance).evaluate(data)
        common, rare = (np.mean([scores.recall[one] for one in classes]) for classes in (COMMON, RARE))
        yield f"{name}: recall of common classes {common:.1%}, of rare ones {rare:.1%}; {calibration_text(scores)}"


PARTS = {"all": all_classes, "unseen": unseen_classes, "few": few_shapes, "rare": rare_classes}


@click.command()
@click.argument("shards", type=click.Path(exists=True))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(PARTS)))
def main(shards: str, work: Path, names: tuple[str, ...]) -> None:
    """Print the parts in NAMES, by default all four. SHARDS is ModelNet40's fps-1024, and WORK keeps the runs."""
    for name in names or PARTS:
        for line in PARTS[name](pcprep.open_output(shards), work):
            click.echo(f"{name}: {line}")


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.trust")
