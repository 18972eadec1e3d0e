"""Runs one test of FPS, ball query or kNN on every back end.

"tensor" means numba here, and Triton in the run under its interpreter that `test_triton.py` starts.
"""

from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
import torch

from tests.stand_in import stand_in_gpu

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")

on_every_backend = pytest.mark.parametrize(
    "backend",
    [
        "numpy",
        "tensor",
        "plain-cpu",
        "stand-in",
        pytest.param("cuda", marks=needs_cuda),
        pytest.param("plain-cuda", marks=needs_cuda),
        pytest.param("mps", marks=needs_mps),
    ],
)


def call(backend, function, *arguments, **options):
    """`function` with its array arguments moved to `backend`, and its result, checked to be in kind, back."""
    if backend == "numpy":
        result = function(*arguments, **options)
    elif backend == "stand-in":
        with stand_in_gpu():
            return call("cuda", function, *arguments, **options)
    else:
        device = "cpu" if backend == "tensor" else backend.removeprefix("plain-")
        arguments = [torch.tensor(a, device=device) if isinstance(a, np.ndarray) else a for a in arguments]
        with ExitStack() as stack:
            if backend.startswith("plain-"):
                stack.enter_context(mock.patch.dict(function.__globals__, backend_for=lambda array: "torch"))
            result = function(*arguments, **options)
        assert result.device.type == device
        result = result.cpu().numpy()
    assert result.dtype == np.int64
    return result
