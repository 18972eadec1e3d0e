"""Rows in float32 or bfloat16, seen both by numba and by torch.

NumPy has no bfloat16, so such an array is held as its bit patterns, in uint16. A kernel reads through `get` and
writes through `put`, and so computes in float32 whatever it is given.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types

from pcprep.simd import LANES, Vector, intrinsic

_STORAGE: dict[torch.dtype, np.dtype] = {torch.float32: np.dtype(np.float32), torch.bfloat16: np.dtype(np.uint16)}
_CACHE_LINE = 64
_words = ir.VectorType(ir.IntType(32), LANES)


def empty(rows: int, width: int, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """An uninitialized (rows, width) array.

    NumPy asks the system for huge pages, which spares most page faults with no process-wide setting. The start
    is aligned because a BLAS may round differently at another alignment, and runs must repeat bit for bit.
    """
    storage = _STORAGE[dtype]
    block = np.empty(rows * width * storage.itemsize + _CACHE_LINE, np.uint8)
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
def get(typing: Any, array: Any, row: Any, channel: Any) -> Any:
    """`array[row, channel : channel + LANES]` of a contiguous array, unchecked. bfloat16 comes as float32."""
    result = Vector(types.float32 if array.dtype == types.uint16 else array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.load(_address(context, builder, array, *arguments), align=2)
        if array.dtype != types.uint16:
            return lanes
        return builder.bitcast(builder.shl(builder.zext(lanes, _words), _words(16)), context.get_value_type(result))

    return result(array, types.intp, types.intp), generate


@intrinsic
def put(typing: Any, array: Any, row: Any, channel: Any, vector: Any) -> Any:
    """Write `vector` where `get` reads it. bfloat16 is rounded to the nearest, with ties away from zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *place, lanes = arguments
        if array.dtype == types.uint16:
            bits = builder.bitcast(lanes, _words)
            is_number = builder.fcmp_ordered("==", lanes, lanes)  # Rounding a NaN's bits could carry them over to zero.
            rounded = builder.select(is_number, builder.add(bits, _words(0x8000)), bits)
            lanes = builder.trunc(builder.lshr(rounded, _words(16)), ir.VectorType(ir.IntType(16), LANES))
        builder.store(lanes, _address(context, builder, array, *place), align=2)

    return types.void(array, types.intp, types.intp, vector), generate


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any, channel: Any) -> Any:
    fields = context.make_array(kind)(context, builder, array)
    element = builder.add(builder.mul(row, builder.extract_value(fields.shape, 1)), channel)
    return builder.bitcast(builder.gep(fields.data, [element]), context.get_value_type(Vector(kind.dtype)).as_pointer())
