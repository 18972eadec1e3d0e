"""The small classifier by which a segmenter's `predict` finds a shape's category.

It is a network of its own, so any model gets one and gives up nothing for it. Hiding the category from one shape in
eight, so that the segmenter itself could tell it, cost a small PointNet 0.8 of instance mIoU on ShapeNetPart.
"""

from itertools import chain, repeat

import torch
from torch import Tensor, nn

from pctrain.checkpoint import load_state, serialize
from pctrain.data.loader import ShardLoader
from pctrain.data.order import Purpose, seed_for
from pctrain.hardware import Machine
from pctrain.network import Network
from pctrain.run import FINDER, Run
from pctrain.settings import Training
from pctrain.tasks.classify import Classify
from pctrain.train import SMALLEST_BATCH, Trainer

NPOINT = 64
MOST_STEPS, MOST_EPOCHS, LEARNING_RATE = 1000, 30, 5e-3


class _SmallPointNet(nn.Module):
    def __init__(self, categories: int) -> None:
        super().__init__()
        self.shared = nn.Sequential(nn.Linear(3, 32), nn.ReLU(inplace=True), nn.Linear(32, 128, bias=False))
        hidden = nn.Linear(128, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU()
        self.head = nn.Sequential(nn.BatchNorm1d(128), *hidden, nn.Linear(128, categories))

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.shared(points).max(1).values)


def new_finder(categories: int) -> Network:
    """Return one with fresh weights. It is too small to gain from a GPU, and so always runs on the CPU."""
    return Network(_SmallPointNet(categories), "points", Machine(torch.device("cpu"), "fp32"))


def train_finder(run: Run, main: ShardLoader) -> None:
    """Give a run its finder of categories, unless it has one, from the shapes and the augmentation of `main`."""
    if (run.folder / FINDER).exists():
        return
    torch.manual_seed(seed_for(run.training.seed, Purpose.WEIGHTS))
    network = new_finder(len(run.classes))
    loader = ShardLoader(
        main.shards,
        seed=run.training.seed,
        augmentation=run.training,
        npoint=min(NPOINT, main.shards.schema.npoint or 0),
        fields=(),
        subset=main.indices,
        smallest_batch=SMALLEST_BATCH,
        memory_budget=main.memory_budget,
    )
    steps = min(MOST_STEPS, MOST_EPOCHS * len(loader))
    trainer = Trainer(network, Classify(run.classes), Training(learning_rate=LEARNING_RATE), steps)
    for number, batch in zip(range(steps), chain.from_iterable(repeat(loader)), strict=False):
        trainer.step(batch, number, len(batch["index"]))
    run.write(FINDER, serialize(network.model.state_dict()))


def load_finder(run: Run) -> Network | None:
    """Return a run's finder, if it has one."""
    if not (path := run.folder / FINDER).exists():
        return None
    with torch.random.fork_rng([]):  # The caller's random numbers do not depend on this.
        finder = new_finder(len(run.classes))
    load_state(finder.model, path)
    return finder


def find_categories(finder: Network, samples: Tensor) -> list[int]:
    """Return the category of each of (B, N, 3) samples, whose first points are spread over the whole shape."""
    return category_logits(finder, samples).argmax(1).tolist()


def category_logits(finder: Network, samples: Tensor) -> Tensor:
    return finder.logits({"points": samples[:, :NPOINT].cpu()})
