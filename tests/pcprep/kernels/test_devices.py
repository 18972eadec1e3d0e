import pytest
import torch

from pcprep.errors import InputError
from pcprep.kernels.devices import require_device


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


@pytest.mark.parametrize("name", ["cpu", "cuda", "cuda:1"])
def test_a_present_device_is_accepted(monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    require_device(name)
