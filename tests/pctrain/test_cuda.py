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


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.takes == "points"])
def test_a_run_with_graphs_ends_with_the_weights_of_one_without(monkeypatch, boxes, tmp_path, name, precision):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    settings = {"epochs": 4, "batch_size": 4, "val_fraction": 0.2, "device": "cuda", "precision": precision}
    torch.use_deterministic_algorithms(True, warn_only=True)  # AdamW would magnify the noise of atomic additions.
    try:
        runs = [pctrain.fit(name, boxes, out=tmp_path / str(on), cuda_graphs=on, **settings) for on in (True, False)]
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(*(run.model.state_dict() for run in runs))


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.takes == "points"])
def test_a_replayed_step_has_the_loss_of_an_ordinary_one(name):
    """With the kernels that add atomically. The rate is zero, so that their noise does not build up."""
    machine, model, losses = Machine.choose(Hardware("cuda"), training=True), build_model(name, 3), []
    clouds, labels = torch.rand(6, 8, 600, 3, device="cuda"), torch.arange(8, device="cuda") % 3
    for graphs in True, False:
        network = Network(copy.deepcopy(model), "points", machine)
        trainer = Trainer(network, Classify([]), Training(learning_rate=0), 6, graphs=graphs)
        for number, points in enumerate(clouds):
            machine.seed(number)
            losses.append(trainer.step({"points": points, "label": labels, "index": labels}, number, 8)[0].item())
    assert losses[:6] == pytest.approx(losses[6:], rel=1e-3)
