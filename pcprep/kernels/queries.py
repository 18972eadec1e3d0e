"""What ball query and kNN share: checking queries against their clouds, and the clouds' true lengths."""

from typing import Any

import numpy as np

from pcprep.errors import InputError
from pcprep.kernels.batches import as_batch, as_counts, beside
from pcprep.kernels.devices import is_tensor


def check_pair(points: Any, queries: Any, name: str) -> None:
    """Raise unless `points` can be searched for `queries`, which the caller knows as `name`."""
    if is_tensor(points) != is_tensor(queries) or (is_tensor(points) and points.device != queries.device):
        places = [f"a tensor on {array.device}" if is_tensor(array) else "an array" for array in (points, queries)]
        raise InputError(f"points is {places[0]} but {name} is {places[1]}; they must be alike")
    if points.shape[:-2] != queries.shape[:-2]:
        raise InputError(f"points {tuple(points.shape)} and {name} {tuple(queries.shape)} differ in batch size")
    if points.shape[-1] != queries.shape[-1]:
        raise InputError(f"points {tuple(points.shape)} and {name} {tuple(queries.shape)} differ in width")
    if points.shape[-2] == 0:
        raise InputError("points is empty, so there is no nearest point")


def checked_counts(counts: Any, points: Any) -> np.ndarray | None:
    """A caller's `counts` as (B,) int32, or None if the clouds are not padded."""
    return None if counts is None else as_counts(counts, *as_batch(points).shape[:2])


def lengths_on_host(clouds: Any, counts: np.ndarray | None) -> np.ndarray:
    return np.array([clouds.shape[1]] * len(clouds), np.int32) if counts is None else counts


def lengths_on_device(clouds: Any, counts: np.ndarray | None) -> Any:
    """(B,) int32. Without `counts` nothing is copied from the host, so a CUDA graph can capture the call."""
    import torch

    if counts is None:
        return clouds.new_full((len(clouds),), clouds.shape[1], dtype=torch.int32)
    return beside(clouds, counts)
