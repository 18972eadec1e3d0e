"""The CPU's kernel for `seeded_dropout`. Its numbers are SplitMix64's, any one of which can be had directly."""

import numpy as np
from numba import uint64
from torch import Tensor

from pcprep.simd import LANES, inlined, kernel
from pctrain.ops import dropout as declared
from pctrain.ops.cpu.precision import as_array, as_tensor, empty, get, put
from pctrain.ops.cpu.threads import split_on_threads
from pctrain.ops.library import implements

_SECONDS_A_VALUE = 4e-10


@implements(declared.seeded_dropout, "cpu")
def _seeded_dropout(rows: Tensor, seed: Tensor, chance: float) -> Tensor:
    values = as_array(rows).reshape(-1, rows.shape[-1])
    out = empty(len(values), rows.shape[-1], rows.dtype)
    constants = int(seed), np.uint64(chance * 2**64), np.float32(1 / (1 - chance))
    seconds = out.size * _SECONDS_A_VALUE
    split_on_threads(lambda part: _drop(values, out, part.start, part.stop, *constants), len(values), seconds)
    return as_tensor(out.reshape(rows.shape))


@inlined
def _split_mix(state: int) -> np.uint64:
    bits = uint64(state) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    return (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)  # Its last step would stir only the low bits.


@kernel
def _drop(
    rows: np.ndarray, out: np.ndarray, start: int, stop: int, seed: int, threshold: np.uint64, scale: np.float32
) -> None:
    width = rows.shape[1]
    gates = np.empty((1, width), np.float32)
    for row in range(start, stop):
        for channel in range(width):
            gates[0, channel] = scale if _split_mix(seed + row * width + channel) >= threshold else np.float32(0)
        for channel in range(0, width, LANES):
            put(out, row, channel, get(rows, row, channel) * get(gates, 0, channel))
