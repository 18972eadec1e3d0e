"""The Triton kernels of the sweeps with products: interpreted, compiled, and on a GPU if there is one."""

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

from pcprep.kernels import devices
from pctrain.ops import sweeps
from pctrain.ops.cuda import sweeps as kernels
from tests.pcprep.kernels.backends import needs_cuda
from tests.pctrain.models.test_pooled_mlp import CASES, errors, example, fused, outcome, plain, textbook
from tests.pctrain.ops.test_triton_edges import EXACTLY, IS_INTERPRETED, on
from tests.stand_in import CUDA, stand_in_gpu

# Groups, rows in each, channels, width, and whether the rows are stored.
SHAPES = [(5, 32, 32, 32, False), (7, 5, 96, 160, False), (2, 70, 32, 96, True), (3, 1, 96, 32, True)]
LEAST_SHARED_MEMORY = 99 * 1024  # For a program, of all GPUs from compute capability 8 on.


@pytest.fixture(autouse=True)
def _asked_for(monkeypatch):
    monkeypatch.setattr(sweeps, "DEVICES", ("cpu", "cuda"))


@pytest.fixture(params=["cpu"] if IS_INTERPRETED else [pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


def integers(*shape, most=2):
    """With these, every product and sum is exact in any order, and the rows are exact in bfloat16."""
    return torch.randint(-most, most + 1, shape).float()


def random_layer(groups, k, channels, width, is_stored, dtype):
    torch.manual_seed(k)
    edges = list(sweeps.plain_list_edges(torch.randint(20, (1, groups, k)), 20)[:4])
    terms = [integers(groups * k, channels).to(dtype)] if is_stored else [integers(n, channels) for n in (20, groups)]
    return edges, terms, integers(2, channels, most=1), integers(channels, most=1), integers(channels, width, most=1).T


def activations(edges, terms, affine, mean):
    rows = terms[0].float() if len(terms) == 1 else terms[0][edges[0]] - terms[1][edges[1]]
    return (rows * affine[0] + affine[1]).relu() - mean


def assert_gradients(found, results, grads, leaves, dtype):
    """Only a gradient that is rounded to bfloat16 can differ."""
    for one, wanted in zip(found, torch.autograd.grad(results, leaves, grads), strict=True):
        assert (one.dtype, one.shape, one.is_contiguous()) == (wanted.dtype, wanted.shape, True)
        assert (one - wanted).float().norm() <= (1e-6 if dtype == torch.float32 else 1e-2) * wanted.float().norm()


def test_the_interpreter_passes_the_tests_of_the_kernels():
    # Triton chooses its interpreter when it is imported, so this takes a new process.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "test_kernel_", __file__]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def dtype(request, monkeypatch):
    monkeypatch.setattr(kernels, "OUTER_PROGRAMS", 3)  # A program then sums several tiles.
    if IS_INTERPRETED:  # It would multiply the bits of bfloat16 as integers.
        from triton.runtime.interpreter import InterpreterBuilder

        def create_dot(builder, left, right, *others, dot=InterpreterBuilder.create_dot):
            return dot(builder, *(builder.cast_impl(one, triton.language.float32) for one in (left, right)), *others)

        monkeypatch.setattr(InterpreterBuilder, "create_dot", create_dot)
    return request.param


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_kernel_of_a_hidden_layer_gives_the_rows_moments_and_gradients_of_the_definition(device, shape, dtype):
    edges, terms, affine, mean, weight = layer = random_layer(*shape, dtype)
    leaves = [tensor.requires_grad_() for tensor in (affine, weight, *terms)]
    rows = activations(edges, terms, affine, mean) @ weight.T
    moments = torch.stack([rows.sum(0), rows.square().sum(0)])
    found = on(device, kernels.hidden_layer, *layer, dtype)
    torch.testing.assert_close(found, [rows.to(dtype), moments], **EXACTLY)

    grads = integers(*rows.shape), integers(*moments.shape, most=1)
    found = on(device, kernels.hidden_layer_backward, grads[0].to(dtype), grads[1], found[0], *layer, dtype)
    assert_gradients(found, (rows, moments), grads, leaves, dtype)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_kernel_of_a_pooled_layer_gives_the_extremes_winners_sums_and_gradients_of_the_definition(device, shape, dtype):
    (groups, k, *_), layer = shape, random_layer(*shape, dtype)
    edges, terms, affine, mean, weight = layer
    leaves, sign = [tensor.requires_grad_() for tensor in (affine, weight, *terms)], integers(len(weight), most=1)
    inputs = activations(edges, terms, affine, mean)
    rows = inputs @ weight.T
    winner = (rows * sign).unflatten(0, (groups, k)).argmax(1) + torch.arange(groups)[:, None] * k
    results = rows.gather(0, winner), inputs.sum(0), inputs.T @ inputs
    found = on(device, kernels.pooled_layer, *layer, dtype, sign, groups)
    torch.testing.assert_close(found, [*results, winner.int()], **EXACTLY)

    grads = [integers(*result.shape) for result in results]
    found = on(device, kernels.pooled_layer_backward, *grads, winner.int(), *layer, dtype)
    assert_gradients(found, results, grads, leaves, dtype)


def test_kernel_picks_a_winner_in_its_own_group_however_the_products_round(device):
    edges, _, affine, mean, _ = random_layer(12, 5, 32, 32, True, torch.float32)
    layer = edges, [torch.randn(60, 32)], affine, mean, torch.randn(32, 32), torch.float32
    *_, winner = on(device, kernels.pooled_layer, *layer, torch.ones(32), 12)
    assert (winner // 5 == torch.arange(12)[:, None]).all()


def test_kernel_of_inference_equals_the_plain_form(device, dtype):
    torch.manual_seed(0)
    affines, weights = ([integers(size, 32, most=1) for _ in range(2)] for size in (2, 32))
    terms, neighbors = [integers(2, size, 32) for size in (20, 3)], torch.randint(20, (2, 3, 7))
    arguments = *terms, neighbors, affines, weights, integers(32, most=1), dtype
    expected = sweeps.plain_frozen_layers(*arguments)
    torch.testing.assert_close(on(device, kernels.frozen_layers, *arguments), expected, **EXACTLY)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("fault", [torch.nan, torch.inf, -1, 20])
def test_kernel_gives_nan_to_the_group_of_a_value_that_is_not_finite_or_an_index_out_of_range(device, fault):
    edges, terms, affine, *others = random_layer(3, 70, 32, 32, False, torch.float32)
    edges[0].clamp_(min=1)[139] = fault if isinstance(fault, int) else 0  # The last row of the second group.
    terms[0][0, 5], affine[0, 5] = fault, 1
    pooled, *_ = on(device, kernels.pooled_layer, edges, terms, affine, *others, torch.float32, integers(32, most=1), 3)
    assert pooled.isnan().tolist() == [[False] * 32, [True] * 32, [False] * 32]


def compiled_kernels(capability, shape, dtype, monkeypatch):
    """What both passes would launch on such a GPU: a pooled layer's kernels for stored rows, else a hidden one's."""
    driver, compiled = Mock(), []
    driver.get_current_device.return_value = capability  # Triton keeps its compiled kernels by device.
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)

    def compile_only(kernel, grid):
        return lambda *arguments, **options: compiled.append(kernel.warmup(*arguments, grid=grid, **options))

    monkeypatch.setattr(triton.JITFunction, "__getitem__", compile_only)
    groups, _, _, width, is_stored = shape
    layer = *random_layer(*shape, dtype), dtype
    if is_stored:
        results = kernels.pooled_layer(*layer, integers(width), groups)
        kernels.pooled_layer_backward(*results, *layer)
    else:
        rows, moments = kernels.hidden_layer(*layer)
        kernels.hidden_layer_backward(rows, moments, rows, *layer)
    return compiled


@pytest.mark.skipif(IS_INTERPRETED, reason="the interpreter does not compile")
@pytest.mark.skipif(not hasattr(triton, "knobs"), reason="compiling by hand differs before Triton 3.4")
@pytest.mark.parametrize(("capability", "floats"), [(80, torch.float32), (90, torch.bfloat16)])
@pytest.mark.parametrize("shape", [(4, 64, 128, 128, False), (4, 64, 128, 256, True)], ids=["hidden", "pooled"])
def test_they_compile_within_shared_memory_and_with_nothing_spilled(shape, capability, floats, monkeypatch, tmp_path):
    found = compiled_kernels(capability, shape, floats, monkeypatch)
    assert len(found) >= 3
    for compiled in found:
        assert compiled.metadata.shared <= LEAST_SHARED_MEMORY
        assert bool(re.search(r"mma[._]", compiled.asm["ptx"])) == (floats == torch.bfloat16)  # So there is no TF32.
        cubin = tmp_path / "kernel.cubin"
        cubin.write_bytes(compiled.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
        assert "STACK:0 " in usage


@pytest.mark.parametrize(
    ("backend", "capability", "is_deterministic", "is_fused"),
    [("triton", 8, False, True), ("triton", 7, False, False), ("triton", 9, True, False), ("torch", 9, False, False)],
)
def test_a_gpu_gets_the_sweeps_only_where_they_serve(monkeypatch, backend, capability, is_deterministic, is_fused):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: is_deterministic)
    with stand_in_gpu(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_properties", lambda device: Mock(major=capability))
        devices._GPU_BACKENDS[CUDA] = backend
        assert sweeps.serve(torch.zeros(1, device="cuda")) == is_fused


def fused_on_the_gpu(dtype):
    """A form for `outcome`, whose layer and arguments stay on the CPU."""

    def form(layer, *arguments):
        with torch.autocast("cuda", torch.bfloat16, enabled=dtype == torch.bfloat16):
            state = {name: tensor.cuda() for name, tensor in layer.state_dict(keep_vars=True).items()}
            moved = tuple(tensor.cuda() for tensor in arguments)
            output = fused(lambda: torch.func.functional_call(layer, state, moved))
        for name, buffer in layer.named_buffers():
            buffer.copy_(state[name])
        return output.cpu()

    return form


@needs_cuda
@pytest.mark.parametrize("case", ["ordinary", "two layers", "four layers of odd widths", "whole clouds across tiles"])
def test_training_on_a_gpu_matches_the_definition(case):
    layer, arguments = example(**CASES[case])
    expected = outcome(textbook, layer, arguments, torch.float64)
    found = errors(outcome(fused_on_the_gpu(torch.float32), layer, arguments), expected)
    assert max(found.values()) < 1e-4, found
    found = errors(outcome(fused_on_the_gpu(torch.bfloat16), layer, arguments), expected)
    assert 1e-5 < found["output"] < 1e-2


@needs_cuda
def test_a_gpu_trains_and_predicts_with_no_wait():
    layer, arguments = example()
    layer, arguments = layer.cuda(), [tensor.cuda() for tensor in arguments]
    layer(*arguments)  # The check of Triton waits.
    torch.cuda.set_sync_debug_mode("error")
    try:
        fused(layer, *arguments).sum().backward()
        with torch.no_grad():
            found, expected = (form(layer.eval(), *arguments) for form in (fused, plain))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (found - expected).norm() < 1e-5 * expected.norm()
