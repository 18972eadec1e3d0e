"""The check at first use, and the plain torch form that takes over where Triton fails it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

pytest.importorskip("triton")

from pcprep import ball_query, farthest_point_sample, knn
from pcprep.kernels import ball_query_triton, fps_triton, knn_triton, plain_torch
from pcprep.kernels.devices import backend_for, require_device, triton_interprets
from pcprep.kernels.triton_check import triton_fault
from tests.pcprep.kernels.backends import call, needs_cuda
from tests.stand_in import stand_in_gpu

CLOUDS = np.random.default_rng(0).random((5, 60, 3), np.float32)


@pytest.fixture
def sound_triton(monkeypatch):
    """Puts the plain form in the place of Triton's kernels, so that they run on the stand-in."""
    monkeypatch.setattr(fps_triton, "sample_clouds", plain_torch.sample_clouds)
    monkeypatch.setattr(ball_query_triton, "query_clouds", plain_torch.query_clouds)
    monkeypatch.setattr(knn_triton, "find_neighbors", plain_torch.find_neighbors)


def assert_answers_as_the_cpu(backend):
    near = CLOUDS[:, :7] + 0.1
    for function, *arguments in (
        (farthest_point_sample, CLOUDS, 9),
        (ball_query, CLOUDS, near, 0.2, 4),
        (knn, CLOUDS, near, 4),
    ):
        assert_array_equal(call(backend, function, *arguments), function(*arguments))


@pytest.mark.parametrize(
    "error", [RuntimeError("Failed to find C compiler."), subprocess.CalledProcessError(1, ["gcc", "main.c"])]
)
def test_a_gpu_works_where_triton_cannot_build(monkeypatch, caplog, error):
    def launch(*arguments, **options):
        raise error

    monkeypatch.setattr(fps_triton, "launch", launch)
    with stand_in_gpu(first_use=True):
        require_device("cuda")
        assert str(error).rstrip(".") in caplog.text
        assert_answers_as_the_cpu("cuda")
    assert len(caplog.records) == 1


def test_a_gpu_works_where_triton_is_not_installed(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pcprep.kernels.fps_triton", None)
    monkeypatch.delattr("pcprep.kernels.fps_triton")
    with stand_in_gpu(first_use=True):
        assert_answers_as_the_cpu("cuda")
    assert caplog.text.count("ModuleNotFoundError") == 1


@pytest.mark.parametrize("wrong", ["on chip", "tiled", "ball query", "knn"])
def test_a_kernel_with_a_wrong_answer_is_not_used(sound_triton, monkeypatch, caplog, wrong):
    def sample_clouds(clouds, counts, picks, start):
        kernel = "tiled" if clouds.shape[1] > fps_triton.MAX_ON_CHIP else "on chip"
        plain_torch.sample_clouds(clouds, counts, picks, start + (kernel == wrong))

    monkeypatch.setattr(fps_triton, "sample_clouds", sample_clouds)
    if wrong == "ball query":
        monkeypatch.setattr(ball_query_triton, "query_clouds", lambda *arguments: None)
    if wrong == "knn":
        monkeypatch.setattr(knn_triton, "find_neighbors", lambda *arguments: None)
    with stand_in_gpu(first_use=True):
        assert_answers_as_the_cpu("cuda")
    assert caplog.text.count("differs from the CPU's") == 1


def test_the_check_sees_a_difference_in_rounding(sound_triton, monkeypatch):
    def with_other_rounding(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(plain_torch, "_squared_distance", lambda a, b: (a - b).double().square().sum(0).float())
            plain_torch.sample_clouds(*arguments)

    monkeypatch.setattr(fps_triton, "sample_clouds", with_other_rounding)
    assert "differs" in triton_fault(torch.device("cpu"))


def test_sound_kernels_are_used_without_a_word(sound_triton, caplog):
    with stand_in_gpu(first_use=True):
        assert backend_for(torch.zeros(1, device="cuda")) == "triton"
    assert not caplog.records


@pytest.mark.skipif(not triton_interprets(), reason="runs in the interpreter, which test_triton.py starts")
def test_the_real_kernels_pass_on_interpreted_tensors():
    assert triton_fault(torch.device("cpu")) is None


@needs_cuda
def test_the_real_kernels_pass_on_the_gpu():
    assert triton_fault(torch.device("cuda")) is None


@pytest.mark.parametrize("pairs", [1, 130, 900])
def test_the_plain_form_gives_the_same_in_parts(monkeypatch, pairs):
    monkeypatch.setattr(plain_torch, "_PAIRS_AT_ONCE", pairs)
    assert_answers_as_the_cpu("plain-cpu")
