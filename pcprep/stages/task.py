"""The unit of work: one shard of each output that a pass makes.

A task is small, can be pickled, and reads and writes its own files, so it can run wherever the cache is seen.
A shard's name holds the key of all that went into it. So work is found again after a kill, a damaged shard is
rebuilt alone, an edited file costs one shard, and a task that runs twice writes the same bytes.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from pcprep import formats
from pcprep.errors import InputError, ShapeError
from pcprep.kernels.frame import z_up
from pcprep.parameters import Stage, Up
from pcprep.shape import Shape
from pcprep.sources.files import DamagedFileError, File, read_file
from pcprep.stages.batch import Batch, Product, compute
from pcprep.store.atomic import write_json
from pcprep.store.manifest import ArraySpec, DamagedError, Shard
from pcprep.store.shards import SUFFIXES, Arrays, read_shard, write_shard


class Target(NamedTuple):
    settings: Stage
    key: str
    path: Path


class Receipt(TypedDict):
    """What is written beside a shard once it is whole."""

    arrays: dict[str, ArraySpec]
    notes: dict[str, int]
    rejected: dict[str, str]  # The cause, by id.


class Finished(NamedTuple):
    shard: Shard
    rejected: dict[str, str]  # The file and the cause, by id.
    reused: bool


@dataclass(frozen=True)
class Task:
    split: str
    ids: list[str]
    labels: list[int]
    container: Path
    files: list[File]
    ups: list[Up]
    in_fps_order: bool
    parent: tuple[Path, Shard] | None  # The parent's shard, with only the arrays that all its shards have.
    targets: tuple[Target, ...] = ()
    device: str = "cpu"

    def run(self) -> list[Finished]:
        """Make sure that each target's shard is there and sound, in the order of `targets`."""
        receipts = {target: receipt for target in self.targets if (receipt := _reuse(target.path))}
        wanted = [target for target in self.targets if target not in receipts]
        if wanted:
            products = compute([target.settings for target in wanted], self._batch())
            receipts |= {target: self._store(target, made) for target, made in zip(wanted, products, strict=True)}
        return [self._finish(target, receipts[target], target not in wanted) for target in self.targets]

    def _batch(self) -> Batch:
        notes = self.parent[1].notes if self.parent else {}
        return Batch(len(self.ids), self._shape, self.in_fps_order, self._read_parent, notes, self.device)

    def _shape(self, row: int) -> Shape:
        file = self.files[row]
        try:
            return z_up(formats.parse(read_file(self.container, file), file.name), self.ups[row])
        except FileNotFoundError as error:
            advice = "Put it back, or fetch or import the dataset again"
            raise InputError(f"this stage reads the source, but {error.filename} is gone. {advice}") from None
        except ShapeError as error:
            if self.parent:  # Only the first stage may leave a shape out.
                raise ShapeError(f"{self.container}/{file.name}: {error}") from None
            raise

    def _read_parent(self, *names: str) -> Arrays:
        assert self.parent is not None
        path, shard = self.parent
        return read_shard(path, {name: shard.arrays[name] for name in names if name in shard.arrays})

    def _store(self, target: Target, product: Product) -> Receipt:
        labels = np.delete(np.array(self.labels, np.int64), list(product.rejected))
        # Only the first stage may leave a shape out. A shard of a later one has all its parent's rows, or is not made.
        is_usable = not product.rejected if self.parent else len(labels) > 0
        specs = write_shard(target.path, product.arrays | {"label": labels}) if is_usable else {}
        rejected = {self.ids[row]: str(error) for row, error in product.rejected.items()}
        receipt = Receipt(arrays=specs, notes=product.notes, rejected=rejected)
        # A file that could not be read as listed may be sound next time, under the same key.
        if not any(isinstance(error, DamagedFileError) for error in product.rejected.values()):
            write_json(receipt_path(target.path), receipt)
        return receipt

    def _finish(self, target: Target, receipt: Receipt, reused: bool) -> Finished:
        causes = receipt["rejected"]
        kept = [row for row, name in enumerate(self.ids) if name not in causes]
        ids, labels = [self.ids[row] for row in kept], [self.labels[row] for row in kept]
        shard = Shard(target.key, target.path.name, ids, labels, receipt["arrays"], receipt["notes"])
        named = zip(self.ids, self.files, strict=True)
        return Finished(shard, {name: f"{file.name}: {causes[name]}" for name, file in named if name in causes}, reused)


def receipt_path(shard: Path) -> Path:
    return shard.with_suffix(".json")


def _reuse(path: Path) -> Receipt | None:
    """The receipt of a shard that is already there and sound. One in the other format is converted."""
    try:
        written = json.loads(receipt_path(path).read_bytes())
        receipt = Receipt(arrays=written["arrays"], notes=written["notes"], rejected=written["rejected"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    if not receipt["arrays"]:  # What was rejected left no shard.
        return receipt
    for copy in sorted({path.with_suffix(suffix) for suffix in SUFFIXES.values()}, key=lambda copy: copy != path):
        try:
            arrays = read_shard(copy, receipt["arrays"])
        except DamagedError:
            continue
        if copy != path:
            write_shard(path, arrays)
        return receipt
    return None
