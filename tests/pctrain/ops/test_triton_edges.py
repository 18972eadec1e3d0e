"""The Triton kernels of the edge maximum and the first moments: interpreted, compiled, and on a GPU if there is one."""

import os
import re
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch

pytest.importorskip("triton")

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from pcprep.kernels import devices
from pctrain.ops import edge_pool, sweeps
from pctrain.ops.cuda import kernels
from tests.pcprep.kernels.backends import needs_cuda
from tests.pctrain.ops.test_edge_max import random_edges
from tests.stand_in import CUDA, stand_in_gpu

IS_INTERPRETED = devices.triton_interprets()
DTYPES = [torch.float32, torch.bfloat16]
EXACTLY = {"rtol": 0, "atol": 0, "equal_nan": True}
POINTERS = {
    **dict.fromkeys(["sign", "sums", "repeats", "grad_sums", "grad_points", "grad_centers"], "*fp32"),
    **dict.fromkeys(["winner", "point", "group"], "*i32"),
    "neighbors": "*i64",
}


@pytest.fixture(params=["cpu"] if IS_INTERPRETED else [pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


def on(device, function, *arguments):
    """Call with the tensors on `device`, and bring the results back."""

    def moved(value, place):
        if isinstance(value, list | tuple):
            return [moved(one, place) for one in value]
        return value.detach().to(place) if isinstance(value, torch.Tensor) else value

    return moved(function(*moved(arguments, device)), "cpu")


def small_integers(*shape, dtype=torch.float32):
    """Sums of these are exact in any order. The CPU, a GPU and the interpreter each round bfloat16 their own way."""
    return torch.randint(-4, 5, shape).to(dtype)


def test_the_interpreter_passes_the_tests_of_the_kernels():
    # Triton chooses its interpreter when it is imported, so this takes a new process.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "test_kernel_", __file__]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout


@pytest.mark.parametrize("seed", range(4))
def test_kernel_of_the_edge_maximum_gives_the_values_winners_and_gradients_of_the_cpu(device, seed):
    for dtype, is_signed in zip(DTYPES, (seed % 2, not seed % 2), strict=True):
        per_point, per_center, neighbors = (one.detach() for one in random_edges(seed, dtype))
        if dtype == torch.bfloat16:
            per_center = small_integers(*per_center.shape, dtype=dtype)
        for special in torch.nan, torch.inf, -torch.inf:
            per_point[torch.rand(per_point.shape) < 0.01] = special
        sign = torch.randint(-1, 2, per_point.shape[2:]).float() if is_signed else None
        arguments = per_point, per_center.mT.contiguous().mT, neighbors, sign
        best, winner = edge_pool.edge_extreme(*arguments)
        torch.testing.assert_close(on(device, kernels.edge_extreme, *arguments), [best, winner], **EXACTLY)

        arguments = small_integers(*best.shape, dtype=dtype), winner, per_point.shape[1]
        expected = edge_pool.edge_extreme_backward(*arguments)
        torch.testing.assert_close(on(device, kernels.edge_extreme_backward, *arguments), expected, **EXACTLY)


@pytest.mark.parametrize(("seed", "width"), [(0, 32), (1, 96), (2, 64), (3, 32)])
@pytest.mark.parametrize("list_edges", [sweeps.list_edges, sweeps.plain_list_edges], ids=["counted", "every"])
def test_kernel_of_the_moments_gives_the_sums_and_gradients_of_the_cpu(device, list_edges, seed, width):
    torch.manual_seed(seed)
    clouds, points, centers, k = 2, 40, 13, [1, 7, 16, 37][seed]
    neighbors = torch.randint(points, (clouds, centers, k))
    neighbors[:, ::2, k // 2 :] = neighbors[:, ::2, :1]  # Balls that are not full.
    edges, dtype = list_edges(neighbors, points)[:4], DTYPES[seed % 2]
    terms, grad = [small_integers(clouds * size, width) for size in (points, centers)], small_integers(2, width)
    given = edges, [term.to(dtype) for term in terms], dtype

    expected = sweeps.first_moments(edges, terms, dtype)
    torch.testing.assert_close(on(device, kernels.first_moments, *given), expected, **EXACTLY)
    torch.testing.assert_close(sweeps.plain_first_moments(*given), expected, **EXACTLY)
    expected = [one.to(dtype) for one in sweeps.first_moments_backward(grad, edges, terms, dtype)]
    torch.testing.assert_close(on(device, kernels.first_moments_backward, grad, *given), expected)
    torch.testing.assert_close(sweeps.plain_first_moments_backward(grad, *given), expected, **EXACTLY)


@pytest.mark.parametrize("outside", [-1, 5, 2**31 - 1, -(2**31)])
def test_kernel_reads_nan_and_writes_nothing_through_an_index_out_of_range(device, outside):
    neighbors = torch.tensor([[[0, 1], [outside, 1], [1, outside]]] * 2)  # -1 and 5 would reach the other cloud.
    best, _ = on(device, kernels.edge_extreme, torch.rand(2, 5, 3), torch.rand(2, 3, 3), neighbors, None)
    assert best.isnan().tolist() == [[[False] * 3, [True] * 3, [True] * 3]] * 2
    winner = torch.full((2, 3, 3), outside, dtype=torch.int32)
    assert not on(device, kernels.edge_extreme_backward, torch.ones(2, 3, 3), winner, 5).any()

    indices, terms = torch.tensor([outside], dtype=torch.int32), [torch.rand(5, 32), torch.rand(5, 32)]
    given = [indices, indices, torch.ones(1), None], terms, torch.float32
    assert on(device, kernels.first_moments, *given).isnan().all()
    assert not torch.cat(on(device, kernels.first_moments_backward, torch.ones(2, 32), *given)).any()


def test_kernel_takes_no_centers(device):
    arguments = torch.rand(2, 5, 40), torch.rand(2, 0, 40), torch.zeros(2, 0, 3).long(), None
    best, winner = on(device, kernels.edge_extreme, *arguments)
    assert on(device, kernels.edge_extreme_backward, best, winner, 5).equal(torch.zeros(2, 5, 40))


@pytest.mark.skipif(IS_INTERPRETED, reason="the interpreter does not compile")
@pytest.mark.parametrize(("capability", "floats"), [(80, "*fp32"), (80, "*bf16"), (90, "*fp32"), (90, "*bf16")])
@pytest.mark.parametrize("name", ["pool", "pool-unsigned", "pool_backward", "moments", "moments_backward"])
def test_they_compile_with_wide_loads_and_nothing_spilled(name, capability, floats, tmp_path):
    kernel = getattr(kernels, name.removesuffix("-unsigned"))
    options = kernels.tile_of(96) | {"K": 20, "RUN": kernels.RUN} | ({"sign": None} if "unsigned" in name else {})
    constants = {key: value for key, value in options.items() if key in kernel.arg_names}
    types = dict.fromkeys(kernel.do_not_specialize, "i32") | POINTERS | dict.fromkeys(constants, "constexpr")
    signature = {key: types.get(key, floats) for key in kernel.arg_names}
    aligned = {(place,): [["tt.divisibility", 16]] for place, kind in enumerate(signature.values()) if "*" in kind}
    source = ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), kernels.OPTIONS)
    assert re.search(r"ld\.global\.v[24]", compiled.asm["ptx"])

    cubin = tmp_path / "kernel.cubin"
    cubin.write_bytes(compiled.asm["cubin"])
    assert "STACK:0 " in subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)


def pooled_and_gradients(per_point, per_center, neighbors):
    """Calls all four operators."""
    terms = [term.requires_grad_() for term in (per_point, per_center)]
    edges = sweeps.list_edges(neighbors, per_point.shape[1])[:4]
    moments = sweeps.first_moments(edges, [term.flatten(0, 1) for term in terms], torch.float32)
    pooled = edge_pool.edge_max(*terms, neighbors)
    return pooled, moments, *torch.autograd.grad(pooled.sum() + moments.sum(), terms)


@pytest.mark.parametrize(
    ("backend", "dtype", "is_deterministic", "calls"),
    [
        ("triton", torch.float32, False, [1, 1, 1, 1]),
        ("triton", torch.bfloat16, False, [1, 1, 1, 1]),
        ("triton", torch.float32, True, [1, 0, 1, 0]),
        ("triton", torch.float64, False, [0, 0, 0, 0]),
        ("torch", torch.float32, False, [0, 0, 0, 0]),
    ],
)
def test_a_gpu_gets_the_kernels_only_where_they_serve(monkeypatch, backend, dtype, is_deterministic, calls):
    spies = {plain: Mock(wraps=plain) for plain in kernels.IN_PLACE_OF}
    monkeypatch.setattr(kernels, "IN_PLACE_OF", spies)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: is_deterministic)
    with stand_in_gpu():
        devices._GPU_BACKENDS[CUDA] = backend
        on("cuda", pooled_and_gradients, *random_edges(3, dtype))
    assert [spy.call_count for spy in spies.values()] == calls


@needs_cuda
def test_the_operators_on_a_gpu_give_the_results_of_the_cpu_with_no_wait_and_no_row_for_each_edge():
    torch.manual_seed(0)
    arguments = small_integers(8, 512, 64), small_integers(8, 256, 64), torch.randint(512, (8, 256, 64))
    expected = on("cpu", pooled_and_gradients, *arguments)
    torch.testing.assert_close(on("cuda", pooled_and_gradients, *arguments), expected)

    arguments = [tensor.cuda() for tensor in arguments]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("error")
    try:
        pooled_and_gradients(*arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.max_memory_allocated() - before < arguments[2].numel() * 64 * 4 / 2
