"""The unit of work: one shard of each output that a pass makes.

A task is small, can be pickled, and reads and writes its own files, so it can run wherever the cache is seen.
A shard's name holds the key of all that went into it. So work is found again after a kill, a damaged shard is
rebuilt alone, an edited file costs one shard, and a task that runs twice writes the same bytes.
"""

import json
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from pcprep import formats
from pcprep.errors import InputError, PcprepError, ShapeError
from pcprep.kernels.frame import z_up
from pcprep.parameters import Stage, Up
from pcprep.shape import Shape
from pcprep.sources.files import DamagedFileError, File, read_file
from pcprep.stages.batch import Batch, Product, compute
from pcprep.store.atomic import write_json
from pcprep.store.manifest import ArraySpec, DamagedError, Shard
from pcprep.store.shards import SUFFIXES, Arrays, read_shard, write_shard


class UnreadError(PcprepError):
    """A worker cannot read a source file as it was listed. Only the client can tell whose fault that is."""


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


Arrivals = Generator[tuple[int, list[Finished]], None, None]  # Each task's number and result, as it ends.


@dataclass(frozen=True)
class Task:
    split: str
    ids: list[str]
    labels: list[int]
    container: Path
    files: list[File]
    ups: list[Up]
    columns: str | None
    parent: tuple[Path, Shard] | None  # The parent's shard, with only the arrays that all its shards have.
    targets: tuple[Target, ...] = ()
    device: str = "cpu"
    lease: Path | None = None  # On a cluster: a file in the cache, which is there while the client waits for this.

    def run(self) -> list[Finished]:
        """Make sure that each target's shard is there and sound, in the order of `targets`."""
        self._require_lease()
        receipts = {target: receipt for target in self.targets if (receipt := _reuse(target.path))}
        wanted = [target for target in self.targets if target not in receipts]
        batch = self._batch()
        for _, group in groupby(wanted, lambda target: target.settings.name):
            targets = list(group)
            products = compute([target.settings for target in targets], batch)
            receipts |= {target: self._store(target, made) for target, made in zip(targets, products, strict=True)}
        return [self._finish(target, receipts[target], target not in wanted) for target in self.targets]

    def _require_lease(self) -> None:
        """Once the lease is gone, so is the client's lock. The error then goes to no one."""
        if self.lease and not self.lease.exists():
            advice = "Put the cache on storage that every machine mounts at the same path"
            raise PcprepError(f"it does not share the client's {self.lease.parent}. {advice}")

    def _batch(self) -> Batch:
        notes = self.parent[1].notes if self.parent else {}
        return Batch(len(self.ids), self._shape, partial(self._read_parent, {}), notes, self.device)

    def _shape(self, row: int) -> Shape:
        file = self.files[row]
        try:
            return z_up(formats.parse(self._read(file), file.name, self.columns), self.ups[row])
        except FileNotFoundError as error:
            advice = "Put it back, or fetch or import the dataset again"
            raise InputError(f"this stage reads the source, but {error.filename} is gone. {advice}") from None
        except ShapeError as error:
            if self.parent:  # Only the first stage may leave a shape out.
                raise ShapeError(f"{self.container}/{file.name}: {error}") from None
            raise

    def _read(self, file: File) -> bytes:
        try:
            return read_file(self.container, file)
        except (OSError, DamagedFileError):
            if self.lease:  # One worker's bad mount or old copy must never pass for a bad file.
                raise UnreadError(f"it cannot read {self.container}/{file.name} as it was listed") from None
            raise

    def _read_parent(self, known: Arrays, *names: str) -> Arrays:
        """Each array is read and checked once, however many stages ask for it."""
        assert self.parent is not None
        path, shard = self.parent
        present = [name for name in names if name in shard.arrays]
        known |= read_shard(path, {name: shard.arrays[name] for name in present if name not in known})
        return {name: known[name] for name in present}

    def _store(self, target: Target, product: Product) -> Receipt:
        self._require_lease()
        if self.lease and (receipt := _reuse(target.path)):  # Another worker had the same task, and was quicker.
            return receipt
        labels = np.delete(np.array(self.labels, np.int64), list(product.rejected))
        # Only the first stage may leave a shape out. A shard of a later one has all its parent's rows, or is not made.
        is_usable = not product.rejected if self.parent else len(labels) > 0
        specs = write_shard(target.path, product.arrays | {"label": labels}) if is_usable else {}
        rejected = {self.ids[row]: str(error) for row, error in product.rejected.items()}
        receipt = Receipt(arrays=specs, notes=product.notes, rejected=rejected)
        # A file that could not be read as listed may be sound next time, under the same key.
        if not any(isinstance(error, DamagedFileError) for error in product.rejected.values()):
            write_json(receipt_path(target.path), receipt, sync=False)
        return receipt

    def _finish(self, target: Target, receipt: Receipt, reused: bool) -> Finished:
        causes = receipt["rejected"]
        kept = [row for row, name in enumerate(self.ids) if name not in causes]
        ids, labels = [self.ids[row] for row in kept], [self.labels[row] for row in kept]
        origins = [f"{self.files[row].crc:08x}{self.files[row].size:x}" for row in kept]
        shard = Shard(target.key, target.path.name, ids, labels, receipt["arrays"], receipt["notes"], origins)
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
