import logging
import subprocess
import sys

import numpy as np
import pytest
import torch

import pctrain
from pcprep.errors import PcprepError
from pctrain import Execution, Hardware
from pctrain.hardware import Machine, advice_on_memory
from tests.stand_in import OLD_CARD, OLD_DRIVER, break_gpu, stand_in_gpu


def automatic_device():
    return Machine.choose(Hardware(), training=True).device.type


def test_auto_takes_a_gpu_that_works_and_checks_its_kernels_at_once(caplog):
    with stand_in_gpu(first_use=True):
        assert automatic_device() == "cuda"
    assert caplog.text.count("Triton cannot be used") == 1


@pytest.mark.parametrize(("error", "cure"), [(OLD_DRIVER, "Update the NVIDIA driver"), (OLD_CARD, "no kernels for")])
def test_a_gpu_that_cannot_compute_is_passed_over_by_auto_and_refused_by_name(monkeypatch, caplog, error, cure):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    break_gpu(monkeypatch, error)
    assert automatic_device() == "cpu"
    [warning] = caplog.messages
    assert warning.startswith("using the CPU")
    assert cure in warning
    with pytest.raises(PcprepError, match=cure):
        pctrain.fit("pointnet", "no data is looked for", execution=Execution("cuda"))


@pytest.mark.skipif(torch.cuda.is_available() or torch.backends.mps.is_available(), reason="needs no GPU")
@pytest.mark.parametrize("driver", [None, "/usr/bin/nvidia-smi"])
def test_auto_says_why_it_took_the_cpu_only_on_a_machine_with_a_gpu(monkeypatch, caplog, driver):
    monkeypatch.setattr("shutil.which", lambda _: driver)
    with caplog.at_level(logging.INFO, "pctrain"):
        assert automatic_device() == "cpu"
    assert ("using the CPU" in caplog.text) == bool(driver)


def test_auto_takes_the_cpu_on_a_mac(monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with caplog.at_level(logging.INFO, "pctrain"):
        assert automatic_device() == "cpu"
    assert "--device mps" in caplog.text


# These switches are the process's, and cannot all be put back. Each line adds to those above it.
PRECISIONS = """
import torch
from torch import backends
from pctrain.hardware import Machine

def state():
    return [switch.fp32_precision for switch in (backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul)]

def predict():
    before = state()
    with Machine(torch.device("cuda"), "fp32").exact_convolutions():
        assert backends.cudnn.conv.fp32_precision != "tf32"
    assert state() == before, (state(), before)

predict(); assert backends.cudnn.allow_tf32
backends.fp32_precision = "tf32"; predict()
backends.fp32_precision = "ieee"; assert backends.cudnn.fp32_precision == "ieee"; predict()
backends.fp32_precision = "none"
backends.cudnn.allow_tf32 = False; predict(); assert not backends.cudnn.allow_tf32
backends.cudnn.allow_tf32 = True; predict(); assert backends.cudnn.allow_tf32
torch.set_float32_matmul_precision("high"); predict(); assert backends.cuda.matmul.allow_tf32
backends.cudnn.conv.fp32_precision = "ieee"; predict()
"""


def test_convolutions_are_exact_whichever_switch_the_program_has_set():
    subprocess.run([sys.executable, "-c", PRECISIONS], check=True)


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_the_hosts_memory_is_one_message(allocate):
    with pytest.raises(PcprepError, match=r"out of memory.*--batch-size"), advice_on_memory():
        allocate(2**58)


def test_other_errors_are_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="size"), advice_on_memory():
        torch.ones(2) + torch.ones(3)
