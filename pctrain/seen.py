"""Which shapes a run was trained on, so that a test on other data can leave them out."""

import logging
import os

import numpy as np
import torch
from xxhash import xxh3_64_digest

from pcprep.errors import PcprepError
from pcprep.progress import counted
from pcprep.store.reader import Shards
from pctrain.checkpoint import read_tensors, serialize
from pctrain.data.order import hold_out
from pctrain.outputs import own_data
from pctrain.run import SHAPES, Run

log = logging.getLogger(__name__)


def save_shapes(run: Run, data: Shards) -> None:
    run.write(SHAPES, serialize(_record(run, data)))


def trained_on(run: Run, tested: Shards) -> np.ndarray | None:
    """A mask of the shapes of `tested` to leave out, or None if the run no longer knows its shapes.

    Shapes are matched by their files' content if both sides have that, and otherwise by class and id. A shape that
    was in the same split of the run's own data stays, so a published split stays whole though it may hold copies.
    """
    if tested.split == "train" or tested.digest == run.data.digest:
        return np.zeros(len(tested), bool)
    if (run.folder / SHAPES).exists():
        record, _ = read_tensors(run.folder / SHAPES)
    else:
        try:
            record = _record(run, own_data(run))
        except PcprepError:
            return None
    matches = {
        kind: np.isin(hashes, record[f"train/{kind}"]) & ~np.isin(hashes, record.get(f"{tested.split}/{kind}", []))
        for kind, hashes in _hashes(tested).items()
        if f"train/{kind}" in record
    }
    seen = matches.get("origins", matches["ids"])
    if namesakes := int((matches["ids"] & ~seen).sum()):
        log.info("tested, with the id of a training shape but another file: %s", counted(namesakes, "shape"))
    return seen


def _record(run: Run, data: Shards) -> dict[str, torch.Tensor]:
    """The hashes of each split's shapes, as `<split>/<kind>`, less those held out of "train" for validation."""
    kept, _ = hold_out(data.labels, run.training.val_fraction or 0, run.training.seed)
    return {
        f"{split}/{kind}": torch.tensor(hashes[kept] if split == "train" else hashes)
        for split in data.manifest.splits
        for kind, hashes in _hashes(Shards(data.path, data.manifest, split)).items()
    }


def _hashes(shards: Shards) -> dict[str, np.ndarray]:
    """(shapes,) int64 for "ids", with their classes, and for "origins" if the shards have them."""
    ids = [f"{shards.classes[label]}/{name}" for label, name in zip(shards.labels, shards.ids, strict=True)]
    return {
        kind: np.frombuffer(b"".join(xxh3_64_digest(os.fsencode(name)) for name in names), "<i8")
        for kind, names in {"ids": ids, "origins": shards.origins}.items()
        if len(names) == len(shards)
    }
