"""`fit --from` against training from nothing, with 10 shapes each of 5 classes that the first run never saw.

    python -m benchmarks.few_shot cache/modelnet40/fps-1024 [--first RUN]

Each seed draws its own classes and shapes, which all sides share, and every test shape of those classes is scored.
"""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np

import pcprep
import pctrain
from pcprep import Output

WAYS, SHOTS, SEEDS = 5, 10, 3
SIDES: dict[str, dict[str, Any]] = {
    "`--from`": {"from_run": True},
    "`--from --freeze`": {"from_run": True, "freeze": True},
    "From nothing, as many epochs": {"epochs": 100},
    "From nothing, three times as many": {"epochs": 300},
}


def subset(whole: Output, chosen: dict[str, tuple[str, np.ndarray]], cache: Path, name: str) -> Output:
    """Return a new output, each of whose splits has these items of a split of `whole`."""
    shapes = [
        (new, shards, item)
        for new, (split, items) in chosen.items()
        for shards in [whole.open(split)]
        for item in items
    ]
    return pcprep.from_arrays(
        [shards[item]["points"] for _, shards, item in shapes],
        [shards.classes[shards.labels[item]] for _, shards, item in shapes],
        name,
        cache,
        [new for new, *_ in shapes],
    ).fps(whole.schema.npoint)


def episode(whole: Output, unseen: list[int], seed: int, cache: Path, *, tuning: bool) -> Output:
    """Return one seed's data. For `tuning`, its test is other shapes of the train split."""
    random, labels = np.random.default_rng(seed), whole.open("train").labels
    classes = random.choice(unseen, WAYS, replace=False)
    drawn = [random.permutation(np.flatnonzero(labels == label)) for label in classes]
    spare = "train", np.concatenate([own[SHOTS : SHOTS + 50] for own in drawn])
    test = "test", np.flatnonzero(np.isin(whole.open("test").labels, classes))
    train = "train", np.concatenate([own[:SHOTS] for own in drawn])
    return subset(whole, {"train": train, "test": spare if tuning else test}, cache, f"episode-{seed}")


def first_run(whole: Output, home: Path) -> pctrain.Run:
    """Train dela on three of every four classes."""
    items = np.flatnonzero(whole.open("train").labels % 4 != 3)
    data = subset(whole, {"train": ("train", items)}, home, "first")
    return pctrain.fit("dela", data, epochs=24, val_fraction=0.3, out=home / "run")


@click.command(help=__doc__)
@click.argument("shards")
@click.option("--first", type=click.Path(exists=True), help="The run to start from.  [default: train one]")
@click.option("--tuning", is_flag=True, help="Score other training shapes, and not the test split.")
def main(shards: str, first: str | None, tuning: bool) -> None:
    whole = pcprep.open_output(shards)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        start = pctrain.Run.open(first) if first else first_run(whole, home)
        unseen = [label for label, name in enumerate(whole.classes) if name not in start.classes]
        episodes = [episode(whole, unseen, seed, home, tuning=tuning) for seed in range(SEEDS)]
        click.echo("| Training | Each seed | Mean |\n|---|---|--:|")
        for number, (title, side) in enumerate(SIDES.items()):
            settings = side | {"from_run": start if side.get("from_run") else None, "quiet": True}
            scores = [
                pctrain.fit(start.architecture, data, seed=seed, out=home / f"{number}-{seed}", **settings).result()[
                    "accuracy"
                ]
                for seed, data in enumerate(episodes)
            ]
            click.echo(f"| {title} | {', '.join(f'{one:.1%}' for one in scores)} | {statistics.mean(scores):.1%} |")


if __name__ == "__main__":
    main()
