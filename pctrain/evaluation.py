"""Classify every shape of a split once, in a way that repeats at any batch size."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from pcprep import Schema
from pcprep.errors import InputError
from pcprep.store.places import Location
from pcprep.store.reader import Shards
from pctrain.classifier import Classifier
from pctrain.data.augment import BatchRng, augment, random_rotations, rotate
from pctrain.data.loader import ShardLoader
from pctrain.data.order import Purpose, seed_for
from pctrain.data.tables import Batch
from pctrain.hardware import advice_on_memory
from pctrain.outputs import compatible_output, own_data
from pctrain.ranks import ALONE, Ranks
from pctrain.scores import Scores
from pctrain.seen import trained_on
from pctrain.settings import Testing, refuse_rotated_voxels

log = logging.getLogger(__name__)


@advice_on_memory()
def evaluate(
    classifier: Classifier, shards: Location | None = None, testing: Testing | None = None, *, together: bool = False
) -> Scores:
    """Test on the data that the run was trained on, or on other data with the same classes under `shards`.

    Shapes that the run was trained on are left out of any split but "train".
    With `together`, torchrun's ranks share the work. Each must then call this, and each gets the whole result.
    """
    ranks = Ranks.at_work_on(classifier.machine.device) if together else ALONE
    run, testing = classifier.run, testing or Testing()
    if run.takes != "points":
        refuse_rotated_voxels(testing.rotate)
    if testing.seed:
        testing.require_use_for_seed()
    data = own_data(run) if shards is None else compatible_output(run, shards).open(testing.split)
    seen = trained_on(run, Shards(data.path, data.manifest, testing.split))
    if seen is None:
        log.warning("this run has no record of its shapes, and its data is gone: it may have been trained on these")
    elif seen.all():
        raise InputError(f"{run.folder} was trained on every shape of the {testing.split} split of {data.path}")
    loader = plain_loader(classifier, data, testing, None if seen is None else ~seen, ranks)
    return replace(score(classifier, loader, testing, ranks), left_out=None if seen is None else int(seen.sum()))


def plain_loader(
    classifier: Classifier,
    output: Location | Shards,
    testing: Testing,
    subset: np.ndarray | None = None,
    ranks: Ranks = ALONE,
) -> ShardLoader:
    """This rank's shapes in order, as the model takes them."""
    trained = classifier.run.training
    return ShardLoader(
        output,
        testing.split,
        testing.batch_size,
        shuffle=False,
        npoint=testing.npoint or trained.npoint,
        normals=trained.normals,
        sparse=True,
        subset=subset,
        device=classifier.machine.device,
        memory_budget=testing.memory_budget,
        rank=ranks.rank,
        ranks=ranks.count,
    )


def score(classifier: Classifier, loader: ShardLoader, testing: Testing, ranks: Ranks = ALONE) -> Scores:
    """A shape's plain logits are the mean over its stored rotations. The voted ones add augmented views."""
    logits = torch.zeros(testing.votes, len(loader.shards), len(classifier.classes), device=loader.device)
    with ranks.progress_bar(loader.shards.split, len(loader.indices) * loader.views // ranks.count) as bar:
        for batch in _batches(loader, testing):
            for vote, viewed in enumerate(_views(batch, loader.schema, classifier, testing)):
                logits[vote, batch["index"]] += classifier.batch_logits(viewed) / loader.views
            bar.update(len(batch["index"]))
    votes = ranks.add_up(logits).numpy()[:, loader.indices]  # A shape's logits are zero on all ranks but one.
    classifier.require_finite(votes)
    ids, labels = [loader.shards.ids[index] for index in loader.indices], loader.shards.labels[loader.indices]
    return Scores(classifier.classes, ids, labels, votes[0], votes.mean(0, np.float64) if testing.votes > 1 else None)


def _batches(loader: ShardLoader, testing: Testing) -> Iterator[Batch]:
    # Drawn for the whole split at once and on the host, so that a shape's rotation is the same everywhere.
    rng = BatchRng(seed_for(testing.seed, Purpose.ROTATIONS), len(loader.shards), torch.device("cpu"))
    rotations = None if testing.rotate == "none" else random_rotations(testing.rotate, rng).to(loader.device)
    for view in range(loader.views):
        for batch in loader.batches(view=view):
            yield batch if rotations is None else rotate(batch, loader.schema, rotations[batch["index"]])


def _views(batch: Batch, schema: Schema, classifier: Classifier, testing: Testing) -> Iterator[Batch]:
    """The batch itself, then as training moved it, less the noise. Each view moves all shapes alike."""
    yield batch
    moves = replace(classifier.run.training, jitter=0.0, point_dropout=0.0)
    for vote in range(1, testing.votes):
        yield augment(
            batch, schema, moves, BatchRng(seed_for(testing.seed, Purpose.VIEWS, vote), 1, classifier.machine.device)
        )
