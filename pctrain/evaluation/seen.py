"""Which shapes a run's weights were trained on, in that run or in those that it started from.

A run records hashes as `<split>/<kind>`. It has the records of the run that it started from under `from/`.
"""

import logging
import os
import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_digest

from pcprep import Output, PcprepError, Shards
from pcprep.toolkit import counted
from pctrain.checkpoint import read_tensors, serialize
from pctrain.outputs import own_output, train_and_held_out
from pctrain.run import SHAPES, Run

log = logging.getLogger(__name__)

_EARLIER, _UNKNOWN = "from/", "unknown"
_AREA = re.compile(r"[xy] .*")  # It follows the fingerprint in the origin of a part of a scene.


@dataclass(frozen=True)
class Seen:
    """A mask of the items that were trained on, and the count of their shapes: None if there may be others."""

    items: np.ndarray
    shapes: int | None


def save_shapes(run: Run, output: Output, inherited: dict[str, Tensor]) -> None:
    """Record the shapes of the run's data, so that a test on other data can leave out those that were trained on."""
    run.write(SHAPES, serialize(_hashes_by_split(run, output) | inherited))


def shapes_to_inherit(run: Run) -> dict[str, Tensor]:
    """Return what a run that starts from this one must record of it."""
    return {_EARLIER + key: hashes for key, hashes in _record_of(run).items()}


def trained_on(run: Run, tested: Shards, *, before: bool = False) -> Seen:
    """Return the items of `tested` that a score must leave out or, with `before`, all that earlier runs trained on.

    Shapes are matched by their files' content if both sides have that, and otherwise by class and id. A shape that
    was in the same split of a run's own data stays, so a published split stays whole though it may hold copies.
    Any other area of a scene's file counts as trained on if a part of that file was.
    """
    seen, is_train = np.zeros(len(tested), bool), tested.split == "train"
    is_own = tested.digest == run.data.digest and not (tested.split == "val" and run.training.train_on_val)
    if (is_train and not before) or (is_own and not run.start):
        return Seen(seen, 0)
    record, hashes, namesakes = _record_of(run), _hashes(tested), np.zeros_like(seen)
    files = _hashes(tested, whole_files=True)
    for prefix in (
        _EARLIER * depth for depth in range(is_own or before, max(key.count(_EARLIER) for key in record) + 1)
    ):
        matches = {
            kind: np.isin(files[kind], record[f"{prefix}train/{kind}"])
            & ~np.isin(own, [] if is_train else record.get(f"{prefix}{tested.split}/{kind}", []))
            for kind, own in hashes.items()
            if f"{prefix}train/{kind}" in record
        }
        seen |= matches.get("origins", matches.get("ids", False))
        namesakes |= matches.get("ids", False)
    if count := int((namesakes & ~seen).sum()):
        level = logging.WARNING if run.start else logging.INFO  # Two datasets are likelier to be two copies of one.
        log.log(level, "tested, with the id of a training shape but another file: %s", counted(count, "shape"))
    is_known = not any(key.endswith(_UNKNOWN) for key in record)
    return Seen(seen, len({tested.owners[item] for item in np.flatnonzero(seen)}) if is_known else None)


def _record_of(run: Run) -> dict[str, Tensor]:
    if (run.folder / SHAPES).exists():
        return read_tensors(run.folder / SHAPES)[0]
    try:
        record = _hashes_by_split(run, own_output(run))
    except PcprepError:
        return {_UNKNOWN: torch.ones(1)}
    return record | ({_EARLIER + _UNKNOWN: torch.ones(1)} if run.start else {})


def _hashes_by_split(run: Run, output: Output) -> dict[str, Tensor]:
    """Return the hashes of each split's shapes, as `<split>/<kind>`, with those that are trained on as "train"."""
    trained = output.open(run.training.split)
    kept, _ = train_and_held_out(trained, run.training, run.held_out)
    others = {split: output.open(split) for split in output.splits if split not in trained.split.split("+")}
    return {
        f"{split}/{kind}": torch.tensor(hashes[kept] if split == "train" else hashes)
        for split, shards in ({"train": trained} | others).items()
        for kind, hashes in _hashes(shards, whole_files=split == "train").items()
    }


def _hashes(shards: Shards, *, whole_files: bool = False) -> dict[str, np.ndarray]:
    """Return an int64 for each item: under "ids" of its shape's class and id, under "origins" of its file, if known."""
    ids = [f"{shards.classes[label]}/{name}" for label, name in zip(shards.labels, shards.owners, strict=True)]
    origins = [_AREA.sub("", origin) for origin in shards.origins] if whole_files else shards.origins
    return {
        kind: np.frombuffer(b"".join(xxh3_64_digest(os.fsencode(name)) for name in names), "<i8")
        for kind, names in {"ids": ids, "origins": origins}.items()
        if len(names) == len(shards)
    }
