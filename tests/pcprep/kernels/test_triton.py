"""What can be shown of the Triton kernels with no GPU: their logic, and what they compile to."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch

pytest.importorskip("triton")

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from pcprep import ball_query, farthest_point_sample, knn
from pcprep.kernels import ball_query_triton, fps_triton, knn_triton
from pcprep.kernels.devices import require_device
from pcprep.kernels.triton_common import EXACT
from tests.pcprep.kernels.backends import needs_cuda

POINTERS = {
    "clouds": "*fp32",
    "centers": "*fp32",
    "queries": "*fp32",
    "table": "*fp32",
    "counts": "*i32",
    "nearest": "*i32",
    "picks": "*i64",
    "neighbors": "*i64",
}
KERNELS = {
    "fps-smallest": (fps_triton.sample_on_chip, fps_triton.on_chip_options(1)),
    "fps-largest": (fps_triton.sample_on_chip, fps_triton.on_chip_options(fps_triton.MAX_ON_CHIP)),
    "fps-tiled": (fps_triton.sample_tiled, fps_triton.TILED_OPTIONS),
    "ball-query": (ball_query_triton.query, ball_query_triton.OPTIONS),
    "knn-smallest": (knn_triton.find_by_scan, knn_triton.scan_options(1)),
    "knn-largest": (knn_triton.find_by_scan, knn_triton.scan_options(128)),
    "knn-on-chip": (knn_triton.find_on_chip, knn_triton.on_chip_options(knn_triton.MAX_ON_CHIP)),
    "knn-in-table": (knn_triton.find_in_table, knn_triton.on_chip_options(knn_triton.MAX_ON_CHIP)),
}


def test_the_interpreter_passes_the_tests_of_every_backend():
    # Triton chooses its interpreter when it is imported, so this takes a new process.
    names = "fps", "ball_query", "knn", "origin", "triton_check"
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        "tensor and not named",
        *files,
    ]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_interpreter_takes_over_cpu_tensors(monkeypatch):
    launched = []
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    for module in (fps_triton, ball_query_triton, knn_triton):
        monkeypatch.setattr(module, "launch", lambda kernel, *arguments, **options: launched.append(kernel))
    farthest_point_sample(torch.zeros(fps_triton.MAX_ON_CHIP, 3), 1)
    farthest_point_sample(torch.zeros(fps_triton.MAX_ON_CHIP + 1, 3), 1)
    ball_query(torch.zeros(1, 3), torch.zeros(1, 3), 1, 1)
    knn(torch.zeros(1, 3), torch.zeros(1, 3), 1)
    assert launched == [
        fps_triton.sample_on_chip,
        fps_triton.sample_tiled,
        ball_query_triton.query,
        knn_triton.find_on_chip,
    ]


@pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") == "1", reason="the interpreter does not compile")
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("name", KERNELS)
def test_kernels_compile_with_nothing_fused_and_nothing_spilled(name, capability, tmp_path):
    kernel, options = KERNELS[name]
    constants = {key: value for key, value in options.items() if key in kernel.arg_names}
    signature = {key: "constexpr" if key in constants else POINTERS.get(key, "i32") for key in kernel.arg_names}
    aligned = {(place,): [["tt.divisibility", 16]] for place, key in enumerate(signature) if key in POINTERS}
    source = ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": options["num_warps"], **EXACT})

    # The assembler may fuse a plain `mul` and `add`, but not those that name their rounding.
    arithmetic = set(re.findall(r"\b(?:add|sub|mul|mad|fma)\.\S*f32", compiled.asm["ptx"]))
    assert arithmetic == (set() if "table" in signature else {"add.rn.f32", "sub.rn.f32", "mul.rn.f32"})

    cubin = tmp_path / "kernel.cubin"
    cubin.write_bytes(compiled.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    assert "STACK:0 " in usage


@pytest.mark.parametrize(("hip", "warp_size"), [(None, 32), ("6.4", 64)])
def test_the_largest_launch_has_as_many_threads_as_the_gpu_allows(monkeypatch, hip, warp_size):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(fps_triton, "sample_tiled", kernel := MagicMock())
    fps_triton.sample_clouds(torch.zeros(1, 20_000, 3), torch.ones(1), torch.zeros(1, 1), 0)
    assert kernel[1].call_args.kwargs["num_warps"] * warp_size == 1024


def test_the_blocks_on_chip_cover_every_size():
    for size in range(1, fps_triton.MAX_ON_CHIP + 1):
        options = fps_triton.on_chip_options(size)
        assert size <= (options["HEAD"] + options["TAIL"]) * options["WIDTH"] <= fps_triton.MAX_ON_CHIP


@needs_cuda
def test_unchecked_calls_never_wait_for_the_gpu():
    clouds = torch.rand(4, 100, 3, device="cuda")
    require_device("cuda")  # The check at first use does wait.
    torch.cuda.set_sync_debug_mode("error")
    try:
        farthest_point_sample(clouds, 10, check_finite=False)
        farthest_point_sample(clouds, 10, counts=[5, 50, 100, 100], check_finite=False)
        ball_query(clouds, clouds, 0.2, 8, check_finite=False)
        knn(clouds, clouds, 8, counts=[5, 50, 100, 100], check_finite=False)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_a_gpu_that_is_not_the_current_one():
    clouds = torch.rand(4, 100, 3)
    assert farthest_point_sample(clouds.to("cuda:1"), 10).cpu().equal(farthest_point_sample(clouds, 10))
