import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from pcprep import open_shards
from pcprep.errors import InputError
from pcprep.kernels import devices, triton_check
from pcprep.kernels.devices import require_device
from tests.datasets import mesh_files, write_folder
from tests.stand_in import OLD_CARD, OLD_DRIVER, break_gpu, stand_in_gpu


@pytest.mark.parametrize(
    ("name", "built", "gpus", "message"),
    [
        ("cuda", False, 0, "built without CUDA.*--device cpu"),
        ("cuda", True, 0, "Check the driver.*--device cpu"),
        ("cuda:2", True, 2, "the last one here is cuda:1"),
        ("gpu", True, 1, "unknown device 'gpu'"),
        ("cuda:", True, 1, "unknown device 'cuda:'"),
    ],
)
def test_a_missing_device_is_explained(monkeypatch, name, built, gpus, message):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    with pytest.raises(InputError, match=message):
        require_device(name)


@pytest.mark.parametrize("name", ["cpu", "cuda", "cuda:0"])
def test_a_working_device_is_accepted(name):
    with stand_in_gpu() as gpu:
        require_device(name)
    assert bool(gpu.operations) == (name != "cpu")


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        (OLD_DRIVER, "too old .found version 12040.*Update the NVIDIA driver"),
        (OLD_CARD, "no kernels for the card"),
        (RuntimeError("CUDA error: out of memory"), "Another process holds the GPU"),
        (AssertionError("something new"), "something new.*nvidia-smi"),
    ],
)
@pytest.mark.parametrize("command", ["fps --npoint 8", "run recipe.toml"])
def test_a_gpu_that_cannot_compute_is_one_message_before_any_work(cli, tmp_path, monkeypatch, command, error, cure):
    write_folder(tmp_path / "shapes", mesh_files())
    (tmp_path / "recipe.toml").write_text('[source]\npath = "shapes"\n[fps]\nnpoint = 8\n')
    cli("import shapes")
    before = set(tmp_path.rglob("*"))
    break_gpu(monkeypatch, error)
    [message] = cli(f"{command} --device cuda", fails=True).splitlines()
    assert re.search(f"{cure}.*--device cpu", message)
    assert set(tmp_path.rglob("*")) == before


def test_the_fps_stage_gives_the_cpus_digest_on_a_gpu_where_triton_fails(cli, prepared):
    expected = open_shards(prepared / "fps-32").digest
    shutil.rmtree(prepared / "fps-32")
    with stand_in_gpu(first_use=True) as gpu:
        cli("fps --npoint 32 --device cuda --jobs 1")
    assert gpu.operations > 32
    assert open_shards(prepared / "fps-32").digest == expected


def test_threads_that_reach_a_gpu_together_share_one_check(monkeypatch, caplog):
    check = Mock(side_effect=lambda device: time.sleep(0.02) or "no compiler")
    monkeypatch.setattr(triton_check, "triton_fault", check)
    monkeypatch.setattr(devices, "_GPU_BACKENDS", {})
    monkeypatch.setattr(devices, "is_tensor", lambda array: True)
    tensors = [SimpleNamespace(is_cpu=False, is_cuda=True, device="cuda:0")] * 8
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(devices.backend_for, tensors)) == {"torch"}
    assert check.call_count == caplog.text.count("no compiler") == 1
