"""The trainer on a GPU, where there is one."""

import copy

import pytest
import torch

import pctrain
from pctrain import Execution, Hardware, ShardLoader, Training, build_model
from pctrain.hardware import Machine
from pctrain.learner import Learner
from pctrain.models import MODELS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", MODELS)
def test_a_run_on_the_gpu_gives_the_same_logits_on_the_cpu(boxes, tmp_path, name):
    on_gpu = pctrain.fit(name, boxes, Training(epochs=2, batch_size=6), out=tmp_path, execution=Execution("cuda"))
    on_cpu = pctrain.load(tmp_path, hardware=Hardware("cpu"))
    logits = [pctrain.evaluate(classifier).logits for classifier in (on_gpu, on_cpu)]
    torch.testing.assert_close(*logits, atol=1e-3, rtol=1e-3)


def test_gradients_on_the_gpu_match_the_fused_layer():
    torch.manual_seed(0)
    model, clouds = build_model("pointnet2", 5), torch.rand(8, 600, 3)
    model.head.eval()
    gradients = []
    for device in "cpu", "cuda":
        moved = copy.deepcopy(model).to(device)
        moved(clouds.to(device)).square().sum().backward()
        gradients.append(torch.cat([parameter.grad.flatten().cpu() for parameter in moved.parameters()]))
    assert torch.cosine_similarity(*gradients, 0) > 0.999


@pytest.mark.parametrize(("name", "output"), [("pointnet2", "fps-32"), ("voxnet", "voxels-12")])
def test_a_step_never_waits_for_the_device(boxes, name, output):
    settings, machine = (
        Training(point_dropout=0.5, jitter=0.01),
        Machine.choose(Hardware("cuda"), training=True),
    )
    loader = ShardLoader(boxes / output, "train", 6, augmentation=settings, normals=False, sparse=True, device="cuda")
    learner = Learner(build_model(name, 3, grid=12).cuda(), MODELS[name].takes, settings, machine, 3)
    batches = loader.batches()
    learner.step(next(batches), 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        sums = learner.step(next(batches), 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sums.isfinite().all()
