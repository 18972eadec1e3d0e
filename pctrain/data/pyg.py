"""Shards as a dataset of PyTorch Geometric."""

import re
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch

from pcprep import InputError, Output, Shards
from pcprep.toolkit import Location, optional
from pctrain.data.loader import open_split

# PyG 2.8 scripts two classes as it is imported, and torch 2.16 has no `torch.jit.script`. They work unscripted too.
with patch.object(torch.jit, "script", getattr(torch.jit, "script", lambda code: code), create=True):
    geometric = optional("torch_geometric.data")

# PyG reads a meaning into these keys, and adds an offset to some as it joins a batch.
_SPECIAL = re.compile(r"pos|x|y|face|ptr|num_nodes|edge_attr|edge_weight|.*(index|batch).*")


class PygDataset(geometric.Dataset):  # type: ignore[name-defined]
    """One split of an output of clouds, whose items are PyG's `Data`.

    Each has `pos` (N, 3) without padding, `y` (1,), and the other fields under their names: (N, ...) if per point,
    and (1, ...) if per item. A name that PyG would treat in a way of its own, such as `scan_index`, is in capitals.
    """

    def __init__(
        self, path: Location | Output | Shards, split: str | None = None, transform: Callable[[Any], Any] | None = None
    ) -> None:
        super().__init__(transform=transform)
        self.shards = open_split(path, split)
        if self.shards.schema.grid:
            raise InputError(f"{self.shards.path} holds voxels, and PyG takes points. Give an output of `pcprep fps`")
        self._keys = {name: name.upper() if _SPECIAL.fullmatch(name) else name for name in self.shards.schema}
        self._keys |= {"points": "pos", "label": "y"}
        del self._keys["count"]

    @property
    def num_classes(self) -> int:
        return len(self.shards.classes)

    def len(self) -> int:
        return len(self.shards)

    def get(self, idx: int) -> Any:
        arrays, tensors = self.shards.unpadded(idx), {}
        for name, key in self._keys.items():
            field, tensor = self.shards.schema[name], torch.from_numpy(arrays[name])
            tensor = tensor[None] if field.per == "item" else tensor
            tensors[key] = tensor.long() if field.kind == "class" else tensor
        return geometric.Data(**tensors)
