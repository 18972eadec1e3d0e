"""The decorator and the SIMD intrinsics for writing CPU kernels with numba.

`@kernel` compiles a function on first use and caches it on disk, and `@inlined` marks its helpers. The rest work on
a `Vector` of `LANES` numbers, and can be called from compiled code only. `intrinsic` defines another like them.
"""

from pcprep.kernels.intrinsics import LANES, Vector, inlined, intrinsic, load, multiply_add, splat, store, where
from pcprep.kernels.jit import kernel

__all__ = ["LANES", "Vector", "inlined", "intrinsic", "kernel", "load", "multiply_add", "splat", "store", "where"]
