"""Two real ranks, started by torchrun on the loopback interface."""

import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

import pctrain
from pcprep import PcprepError
from pcprep.cli import main
from pcprep.engine import plan
from pctrain import Hardware, ranks
from pctrain.hardware import Machine
from pctrain.models import MODELS
from pctrain.run import Run
from tests.datasets import mesh_files, write_folder
from tests.pctrain.objects import prepare_objects
from tests.pctrain.on_two_ranks import CPU, EVEN, RAGGED, UNEVEN
from tests.pctrain.own_modules import Labeller, Penalized

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def torchrun(folder, line):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} {line}"
    added = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, *shlex.split(launch)]
    return subprocess.run(command, cwd=folder, env=os.environ | added, capture_output=True, text=True, timeout=600)


def weights(run):
    return load_file(run / "weights.safetensors")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """`cache` has 51 + 9 synthetic meshes, in shards of four."""
    home = tmp_path_factory.mktemp("ranks")
    write_folder(home / "boxes", mesh_files(train=17, test=3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "SHAPES_PER_SHARD", 4)
        patch.chdir(home)
        for line in ("import boxes", "resample --points 128", "fps --npoint 32", "voxelize --grid 12"):
            assert CliRunner().invoke(main, line.split()).exit_code == 0
    return home


@pytest.fixture(scope="module")
def reports(home):
    """What each rank saw of the script. Its runs are in `home`."""
    pctrain.fit(Penalized(), home / "cache", RAGGED, out=home / "one-rank", execution=CPU)
    prepare_objects(home / "parts")
    done = torchrun(home, "-m tests.pctrain.on_two_ranks cache")
    assert done.returncode == 0, done.stderr
    return [json.loads((home / f"rank-{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_and_is_tested_as_a_single_process_tests_it(home, reports, name):
    run = pctrain.load(home / name, hardware=Hardware("cpu"))
    alone = pctrain.evaluate(run)
    assert reports[0][name] == reports[1][name]
    np.testing.assert_allclose(reports[0][name], alone.logits, atol=1e-5 * max(1, np.abs(alone.logits).max()))
    assert run.result()["confusion"] == alone.confusion.tolist()
    assert "val_accuracy" in run.history()[0]


def test_uneven_slices_give_the_gradient_and_the_metrics_of_the_global_batch(home, reports, tmp_path):
    alone = pctrain.fit(Penalized(), home / "cache", EVEN, out=tmp_path, execution=CPU)
    for name in "even", "clocks":
        torch.testing.assert_close(weights(home / name), weights(tmp_path))
        for ours, theirs in zip(Run.open(home / name).history(), alone.history(), strict=True):
            assert (ours["loss"], ours["train_accuracy"]) == pytest.approx((theirs["loss"], theirs["train_accuracy"]))


def test_a_segmenter_learns_and_scores_as_on_one_rank(home, reports, tmp_path):
    alone = pctrain.fit(Labeller(), home / "parts/cache", UNEVEN, out=tmp_path, execution=CPU)
    shared = pctrain.load(home / "segmenter", Labeller(), device="cpu")
    torch.testing.assert_close(weights(home / "segmenter"), weights(tmp_path), atol=1e-4, rtol=0)
    for ours, theirs in zip(shared.history(), alone.history(), strict=True):
        for name in "loss", "train_accuracy", "val_instance_miou":
            assert ours[name] == pytest.approx(theirs[name], abs=1e-3)
    assert shared.result() == shared.evaluate().as_json()


def test_only_the_first_rank_observes_and_it_may_evaluate_alone(reports):
    assert [report["observed"] for report in reports] == [2, 0]
    assert reports[0]["alone"] == 9


def test_a_signal_to_one_rank_stops_both_and_one_rank_goes_on_with_the_same_batches(home, reports):
    assert all("stopped in epoch 1/2" in report["global-cut"] for report in reports)
    model = pctrain.resume(home / "global-cut", Penalized()).model
    assert model.seen == [30, 21, 30]
    torch.testing.assert_close(weights(home / "global-cut"), weights(home / "global"))


def test_a_streamed_run_goes_on_exactly_under_another_budget_but_not_with_other_ranks(home, reports):
    data = Run.open(home / "streamed").data
    assert (data.order, data.ranks) == ("streamed", 2)
    assert "stopped in epoch 1/2" in reports[0]["streamed-resumed"]
    torch.testing.assert_close(weights(home / "streamed-resumed"), weights(home / "streamed"), atol=0, rtol=0)
    with pytest.raises(PcprepError, match="Go on with 2 ranks, not 1"):
        pctrain.resume(home / "streamed-cut", Penalized())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("even", "never overwrites"),
        ("starved", "batch_size=16 or more"),
        ("starved-last", "last batch has 9. Use at most 1 rank"),
        ("diverged", "not finite"),
    ],
)
def test_every_rank_gets_the_same_error(home, reports, name, cause):
    assert cause in reports[0][name]
    assert reports[0][name] == reports[1][name]
    assert not (home / "starved").exists()


def test_the_command_prints_one_result_and_it_is_that_of_a_single_process(home, reports, cli):
    done = torchrun(home, "-m pctrain eval voxnet --split train --device cpu --json")
    alone = json.loads(cli(f"pctrain eval '{home}/voxnet' --split train --device cpu --json"))
    assert json.loads(done.stdout)["confusion"] == alone["confusion"]
    assert done.stderr.count("data: ") == 1


def test_a_mistake_gives_one_message(home):
    done = torchrun(home, "-m pctrain fit voxnet --device cpu --batch-size 12")
    assert done.returncode != 0
    assert done.stderr.count("batch norm needs 8 shapes on each of 2 ranks") == 1
    assert "InputError" not in done.stderr


@pytest.fixture
def as_sixth_of_eight(monkeypatch):
    launch = {"TORCHELASTIC_RUN_ID": "0", "RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}
    for name, value in launch.items():
        monkeypatch.setenv(name, value)


def test_a_rank_takes_its_own_gpu_and_refuses_a_shared_one(as_sixth_of_eight, monkeypatch):
    monkeypatch.setattr("pctrain.hardware.require_device", lambda name: None)
    assert Machine.choose(Hardware("cuda"), training=False).device == torch.device("cuda:1")
    with pytest.raises(PcprepError, match="cannot share cuda:0"):
        ranks.Ranks.set_up(torch.device("cuda:0"))


@pytest.mark.parametrize(("variable", "expected"), [("1", [16]), ("3", [])])
def test_ranks_share_the_cores_unless_the_user_has_chosen(as_sixth_of_eight, monkeypatch, variable, expected):
    counts = []
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(ranks, "cpu_count", lambda only_physical_cores: 64)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    ranks.Ranks.set_up(torch.device("cpu"))
    assert counts == expected


def test_a_model_from_a_file_is_fine_tuned_with_its_backbone_frozen(home, reports):
    first, second = weights(home / "own"), weights(home / "frozen")
    assert {key for key in first if not torch.equal(first[key], second[key])} == {"head.weight", "head.bias"}
