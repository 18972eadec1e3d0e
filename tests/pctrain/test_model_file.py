"""A model in a user's file, named as file.py:Class."""

import json
import re
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import pctrain
from pcprep import PcprepError
from pctrain.models import MODELS
from tests.datasets import box_off

NET = """
from pathlib import Path

from torch import nn

from beside_net import WIDTH

Path("imported").touch()


class Net(nn.Module):
    def __init__(self, num_classes, channels, slope=0.1):
        super().__init__()
        self.lift, self.head = nn.Linear(channels, WIDTH), nn.Linear(WIDTH, num_classes)

    def forward(self, points):
        return self.head(self.lift(points).amax(1))


class Parts(Net):
    def forward(self, points, category):
        return self.head(self.lift(points))


class Pair(Net):
    def forward(self, points):
        return super().forward(points), None


class First(nn.Module):
    def __init__(self, num_class):
        super().__init__()
        self.conv = nn.Conv1d(3, num_class, 1)

    def forward(self, x):
        return self.conv(x).amax(2)


class FirstPair(First):
    def forward(self, x):
        return super().forward(x), None


class Grid(nn.Module):
    takes = "voxels"

    def __init__(self, num_classes):
        super().__init__()
        self.conv = nn.Conv3d(1, num_classes, 3)

    def forward(self, x):
        return self.conv(x).amax((2, 3, 4))


class Needy(Net):
    def __init__(self, depth):
        pass


class Broken(Net):
    def forward(self, points):
        return points.sum(7)
"""


@pytest.fixture
def net(cli):
    Path("my code").mkdir()
    Path("my code/beside_net.py").write_text("WIDTH = 6")
    Path("my code/net.py").write_text(NET)
    return "my code/net.py"


def power_cut(run, metrics):
    raise InterruptedError


def test_it_is_trained_resumed_scored_and_asked_by_the_commands(net, boxes, cli):
    cli(f"pctrain fit '{net}:Net' --shards '{boxes}' --epochs 2 --features size")
    with pytest.raises(InterruptedError):
        pctrain.fit(f"{net}:Net", boxes, epochs=2, features="size", out="cut", observers=[power_cut])
    cli(re.search("pctrain fit '.*", cli("pctrain fit --resume cut", fails=True))[0])
    whole, resumed = (pctrain.load(folder, f"{net}:Net") for folder in ("runs/Net-1", "cut"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    assert json.loads(cli(f"pctrain eval cut --model '{net}:Net' --json"))["confusion"] == whole.result()["confusion"]
    Path("box.off").write_bytes(box_off(1, 2, 3))
    assert whole.predict("box.off")[0].label in cli(f"pctrain predict cut box.off --model '{net}:Net'")


def test_a_class_that_needs_the_category_segments(net, objects):
    assert pctrain.fit(f"{net}:Parts", objects, epochs=1, find_category=False, test=False).task == "segment"


def test_a_run_does_not_import_the_file_that_it_names(net, boxes, cli):
    cli(f"pctrain fit '{net}:Net' --shards '{boxes}' --epochs 1 --out run")
    Path("imported").unlink()
    Path(net).write_text(NET + "\n")  # So that it would be run again.
    for command in "eval run", "predict run imported.off", "fit --resume run", "fit --from run":
        assert "holds no code" in cli(f"pctrain {command}", fails=True)
    replace(pctrain.Run.open("run"), architecture=f"{net}:Net", is_custom=False).save()
    for command in "eval run", "fit --resume run", "fit --from run":
        assert "there is no model" in cli(f"pctrain {command}", fails=True)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Pair", "Pair returns a tuple"),
        ("First", r"wants its channels first.*movedim\(-1, 1\)`$"),
        ("FirstPair", "wants its channels first.*returns a tuple"),
        ("Grid", r"wants its channels first.*unsqueeze\(1\)"),
        ("Needy", "needs the argument depth"),
        ("Broken", r"Broken fails on a batch of \(B, N, channels\): IndexError.*net.py, line \d+"),
        ("Nett", "no subclass of nn.Module called Nett. It has Net, Parts"),
        ("", "named as file.py:Class"),
    ],
)
def test_a_model_that_cannot_train_is_told_why_and_leaves_no_run(net, boxes, name, message):
    with pytest.raises(PcprepError, match=message):
        pctrain.fit(f"{net}:{name}", boxes)
    assert not Path("runs").exists()


def test_a_file_that_is_missing_or_cannot_be_imported_gives_one_message(cli):
    assert "no such file" in cli("pctrain fit net.py:Net", fails=True)
    Path("net.py").write_text("import torch\ntorch.nothing")
    assert re.search(r"AttributeError.*net.py, line 2", cli("pctrain fit net.py:Net", fails=True))


def test_an_architecture_in_a_file_brings_its_options(net, boxes, cli):
    source = f"{Path(__file__).parents[1]}/plugins/mlp.py:Mlp"
    with patch.dict(MODELS):
        cli(f"pctrain fit '{source}' --shards '{boxes}' --width 5 --out run")
    assert "file.py:Class" in cli("pctrain eval run", fails=True)
    with patch.dict(MODELS):
        assert "accuracy" in cli(f"pctrain eval run --model '{source}'")
    assert "is a run of mlp, not of Net" in cli(f"pctrain eval run --model '{net}:Net'", fails=True)
