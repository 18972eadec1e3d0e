"""The trainer on a GPU, where there is one."""

import copy

import pytest
import torch

import pctrain
from pctrain import Execution, Hardware, ShardLoader, Training, build_model
from pctrain.hardware import Machine
from pctrain.models import MODELS
from pctrain.network import Network
from pctrain.tasks.classify import Classify
from pctrain.train import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", MODELS)
def test_a_run_on_the_gpu_gives_the_same_logits_on_the_cpu(boxes, tmp_path, name):
    on_gpu = pctrain.fit(name, boxes, Training(epochs=2, batch_size=6), out=tmp_path, execution=Execution("cuda"))
    on_cpu = pctrain.load(tmp_path, hardware=Hardware("cpu"))
    logits = [pctrain.evaluate(run).logits for run in (on_gpu, on_cpu)]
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
    trainer = Trainer(Network(build_model(name, 3, grid=12), MODELS[name].takes, machine), Classify([]), settings, 3)
    batches = loader.batches()
    trainer.step(next(batches), 0, 6)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss, _ = trainer.step(next(batches), 1, 6)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
