"""Rows in float32 or bfloat16, seen both by numba and by torch.

NumPy has no bfloat16, so such an array is held as its bit patterns, in uint16. A kernel reads every element
through `widen` and writes it through `narrow`, and so computes in float32 whatever it is given.
"""

import math
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_STORAGE = {torch.float32: np.dtype(np.float32), torch.bfloat16: np.dtype(np.uint16)}
_CACHE_LINE = 64
_int32 = ir.IntType(32)


def empty(rows: int, width: int, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """An uninitialized (rows, width) array.

    NumPy asks the system for huge pages, which spares most page faults with no process-wide setting. The start
    is aligned because a BLAS may round differently at another alignment, and runs must repeat bit for bit.
    """
    storage = _STORAGE[dtype]
    block = np.empty(math.prod((rows, width, storage.itemsize)) + _CACHE_LINE, np.uint8)
    return np.ndarray((rows, width), storage, block, -block.ctypes.data % _CACHE_LINE)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A contiguous array that shares the tensor's memory where it can."""
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """A tensor that shares the array's memory."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.uint16 else tensor


@intrinsic
def widen(_: Any, element: Any) -> Any:
    """An array's element as float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if element == types.float32:
            return arguments[0]
        return builder.bitcast(builder.shl(builder.zext(arguments[0], _int32), _int32(16)), ir.FloatType())

    return types.float32(element), generate


@intrinsic
def narrow(_: Any, value: Any, array: Any) -> Any:
    """A float32 as an element of `array`, rounded to the nearest with ties to even."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if array.dtype == types.float32:
            return arguments[0]
        bits = builder.bitcast(arguments[0], _int32)
        is_odd = builder.and_(builder.lshr(bits, _int32(16)), _int32(1))
        rounded = builder.add(bits, builder.add(is_odd, _int32(0x7FFF)))
        return builder.trunc(builder.lshr(rounded, _int32(16)), ir.IntType(16))

    return array.dtype(types.float32, array), generate
