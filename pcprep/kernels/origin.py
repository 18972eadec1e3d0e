"""Rounding wide coordinates to float32 about an origin inside their cloud.

At a UTM northing, float32 has steps of 0.25 to 1 m. FPS and the searches see only differences of coordinates, so a
cloud that is far from zero is moved before it is rounded.

The origin is the median, axis by axis, of a few evenly spaced points, which a stray point does not move. Points at
0, 0, 0 are passed over, as they may be padding or a scanner's holes. A cloud is far if that median is more than
`_FAR` interquartile ranges from zero. Any other cloud stays where it is, and gives what its float32 copy gives.
Each step is exact or a single subtraction, so the CPU's form and the device's agree to the bit.
"""

from typing import Any

import numpy as np

from pcprep.kernels.batches import as_batch, beside, in_kind, read_only
from pcprep.kernels.devices import is_tensor
from pcprep.kernels.intrinsics import inlined
from pcprep.kernels.jit import kernel

_SAMPLES = 9
_FAR = 8.0
_LARGEST = float(np.finfo(np.float32).max)  # A cloud beyond this stays, and is refused for it.


def is_wide(points: Any) -> bool:
    """Whether the type has values that float32 would round: float64, and integers of 32 bits or more."""
    is_float = points.is_floating_point() if is_tensor(points) else points.dtype.kind == "f"
    return points.itemsize > (4 if is_float else 2)


def about_origin(points: Any, *others: Any, counts: np.ndarray | None = None) -> list[Any]:
    """`points` and `others`, less the origin of each cloud of `points`, as float32. CUDA is not waited for.

    Args:
        points: (N, 3) or (B, N, 3), an array or a tensor.
        others: (S, 3) or (B, S, 3), of the same kind and device.
        counts: (B,) int32 true lengths of the clouds, if they are padded.
    """
    if not is_tensor(points):
        return _about_origin_on_host([points, *others], counts)
    tensors = [tensor.detach() for tensor in (points, *others)]
    if points.is_cpu or points.is_mps:  # MPS has no float64.
        moved = _about_origin_on_host([tensor.cpu().double().numpy() for tensor in tensors], counts)
        return [in_kind(array, like=points).to(points.device) for array in moved]
    tensors = [tensor.double() for tensor in tensors]
    origins = _origins_on_device(as_batch(tensors[0]), counts)
    return [(tensor - (origins if points.ndim == 3 else origins[0])).float() for tensor in tensors]


def _about_origin_on_host(arrays: list[np.ndarray], counts: np.ndarray | None) -> list[np.ndarray]:
    anchors, results = None, []
    for array in arrays:
        clouds, moved = read_only(as_batch(np.ascontiguousarray(array, np.float64))), np.empty(array.shape, np.float32)
        anchors = clouds if anchors is None else anchors
        _move(clouds, anchors, counts, moved)
        results.append(moved)
    return results


@kernel
def _move(clouds: np.ndarray, anchors: np.ndarray, counts: np.ndarray | None, moved: np.ndarray) -> None:
    """Fill `moved` with `clouds` less the origins of `anchors`."""
    size = clouds.shape[1]
    samples = np.empty((3, _SAMPLES))
    for cloud in range(len(clouds)):
        count = anchors.shape[1] if counts is None else counts[cloud]
        x, y, z = _origin(anchors[cloud, :count], samples)
        source, target = clouds[cloud].ravel(), moved.ravel()[3 * size * cloud : 3 * size * (cloud + 1)]
        for row in range(size):
            target[3 * row] = source[3 * row] - x
            target[3 * row + 1] = source[3 * row + 1] - y
            target[3 * row + 2] = source[3 * row + 2] - z


@inlined
def _origin(points: np.ndarray, samples: np.ndarray) -> tuple[float, float, float]:
    kept = 0
    for sample in range(_SAMPLES if len(points) else 0):
        point = points[sample * len(points) // _SAMPLES]
        if point[0] == 0 and point[1] == 0 and point[2] == 0:
            continue
        for axis in range(3):  # An insertion sort.
            place = kept
            while place and samples[axis, place - 1] > point[axis]:
                samples[axis, place] = samples[axis, place - 1]
                place -= 1
            samples[axis, place] = point[axis]
        kept += 1
    distance = spread = 0.0
    for axis in range(3 if kept else 0):
        distance = max(distance, abs(samples[axis, kept // 2]))
        spread = max(spread, samples[axis, 3 * kept // 4] - samples[axis, kept // 4])
    if _FAR * spread < distance < _LARGEST:
        return samples[0, kept // 2], samples[1, kept // 2], samples[2, kept // 2]
    return 0.0, 0.0, 0.0


def _origins_on_device(clouds: Any, counts: np.ndarray | None) -> Any:
    """(B, N, 3) float64 -> (B, 1, 3)."""
    batch, size, _ = clouds.shape
    if size == 0:
        return clouds.new_zeros((batch, 1, 3))
    lengths = np.full(batch, size) if counts is None else counts
    rows = beside(clouds, np.arange(_SAMPLES) * lengths[:, None] // _SAMPLES)
    samples = clouds.gather(1, rows[..., None].expand(-1, -1, 3))  # (B, _SAMPLES, 3)
    is_kept = (samples != 0).any(2, keepdim=True)
    ordered = samples.where(is_kept, np.inf).sort(1).values
    kept = is_kept.sum(1, keepdim=True).expand(-1, -1, 3)
    low, median, high = (ordered.gather(1, quartile * kept // 4) for quartile in (1, 2, 3))
    distance, spread = median.abs().amax(2, keepdim=True), (high - low).amax(2, keepdim=True)
    return median.where((_FAR * spread < distance) & (distance < _LARGEST), 0)
