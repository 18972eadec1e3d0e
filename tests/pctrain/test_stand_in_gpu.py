"""Every model on the stand-in GPU, which refuses to mix devices and records the host's waits."""

import shlex

import pytest
import torch
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from torch.optim.optimizer import register_optimizer_step_post_hook

import pctrain
from pcprep.cli import main
from pctrain import Execution, Hardware, ShardLoader, Training
from pctrain.models import MODELS
from tests.datasets import mesh_files, write_folder
from tests.stand_in import stand_in_gpu

CASES = [
    *((name, "fps-16" if model.takes == "points" else "voxels-12") for name, model in MODELS.items()),
    *((name, "voxels-12-solid") for name, model in MODELS.items() if model.takes != "points"),
]
# It must learn how many cells are occupied, at the input and at each of its levels.
WAITS_IN_A_STEP = {"sparsevoxnet": 4}
STEPS = 3


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """24 + 3 synthetic meshes in `boxes`, and their outputs in `cache/boxes`."""
    home = tmp_path_factory.mktemp("stand-in")
    write_folder(home / "boxes", mesh_files(train=8, test=1))
    stages = ["resample --points 64", "fps --npoint 16", "voxelize --grid 12", "voxelize --grid 12 --mode solid"]
    for line in (f"import '{home}/boxes'", *stages):
        result = CliRunner().invoke(main, [*shlex.split(line), "--cache", str(home / "cache")])
        assert result.exit_code == 0, result.output
    return home


@pytest.fixture
def gpu():
    with stand_in_gpu() as stand_in:
        yield stand_in


@pytest.fixture
def steps(gpu, monkeypatch):
    """The waits from the making of each training batch to the end of the optimizer's step on it."""
    waits, batches = [], ShardLoader.batches

    def watched(*arguments, **options):
        for batch in batches(*arguments, **options):
            yield batch
            gpu.waits.clear()  # After a step, the loop looks at the loss if a second has passed.

    monkeypatch.setattr(ShardLoader, "batches", watched)
    with register_optimizer_step_post_hook(lambda *_: waits.append(gpu.waits.copy())):
        yield waits


def settings(name):
    for_points = {"jitter": 0.01, "point_dropout": 0.5, "rotate": "z", "normals": True}
    features = [feature for feature in ("size", "height") if feature not in MODELS[name].refused_features]
    own = for_points if MODELS[name].takes == "points" else {}
    return Training(epochs=1, batch_size=24 // STEPS, features=tuple(features), **own)


@pytest.mark.parametrize(("name", "output"), CASES)
def test_fit_evaluate_and_predict_on_a_gpu(gpu, steps, home, tmp_path, name, output):
    execution = Execution("cuda", cuda_graphs=False)
    pctrain.fit(name, home / "cache/boxes" / output, settings(name), out=tmp_path, execution=execution)
    assert len(steps) == STEPS
    assert max(map(len, steps[1:])) <= WAITS_IN_A_STEP.get(name, 0), steps[1:]  # The first follows the setting up.

    on_gpu, on_cpu = pctrain.load(tmp_path), pctrain.load(tmp_path, hardware=Hardware("cpu"))
    assert all(parameter.is_cuda for parameter in on_gpu.model.parameters())
    torch.testing.assert_close(pctrain.evaluate(on_gpu).logits, pctrain.evaluate(on_cpu).logits, atol=1e-4, rtol=1e-4)
    file = min(path for path in (home / "boxes").rglob("*") if path.is_file())
    assert on_gpu.predict(file)[0].probabilities == pytest.approx(on_cpu.predict(file)[0].probabilities, abs=1e-4)


def test_a_run_is_resumed_on_a_gpu(gpu, home, tmp_path):
    def power_cut(run, metrics):
        raise InterruptedError

    training, data = Training(epochs=2, batch_size=12, val_fraction=0.25), home / "cache/boxes/voxels-12"
    whole = pctrain.fit("voxnet", data, training, out=tmp_path / "whole", execution=Execution("cuda"))
    with pytest.raises(InterruptedError):
        pctrain.fit("voxnet", data, training, out=tmp_path / "cut", execution=Execution("cuda"), observers=[power_cut])
    assert_array_equal(pctrain.evaluate(pctrain.resume(tmp_path / "cut")).logits, pctrain.evaluate(whole).logits)


@pytest.mark.parametrize("output", ["fps-16", "voxels-12"])
@pytest.mark.parametrize("free_bytes", [2**34, 0])
def test_batches_reach_a_gpu_without_a_wait_whether_or_not_the_data_fits_there(gpu, home, output, free_bytes):
    torch.cuda.mem_get_info = lambda device: (free_bytes, 2**34)  # The stand-in puts the real one back.
    loader = ShardLoader(home / "cache/boxes" / output, batch_size=8, augmentation=Training(), device="cuda")
    gpu.waits.clear()
    assert {value.device.type for batch in loader for value in batch.values()} == {"cuda"}
    assert gpu.waits == []
