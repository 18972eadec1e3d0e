"""Write what the installed release stores, for later releases to open: `python -m tests.released.freeze NAME`.

It leaves `tests/released/NAME.zip`, with synthetic meshes, their cache, and two runs of a tiny module.
"""

import json
import os
import shutil
import signal
import sys
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn

import pctrain
from pcprep import PcprepError
from pcprep.cli import main
from pctrain.models import MODELS
from tests.datasets import mesh_files, write_folder

COMMANDS = [
    "resample --points 32",
    "fps --npoint 16 --format hdf5",
    "voxelize --grid 9",
    "voxelize --grid 4 --mode density --rotations 2",
]


class Tiny(nn.Module):
    """With `stop_at`, it interrupts its run at that step, as Ctrl-C would."""

    def __init__(self, stop_at=None):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.norm, self.stop_at = nn.Linear(3, 3), nn.BatchNorm1d(3), stop_at

    def forward(self, points):
        if self.training and self.norm.num_batches_tracked == self.stop_at:
            os.kill(os.getpid(), signal.SIGINT)
        return self.norm(self.layer(points).amax(1))


def weight_shapes():
    """Real weights are too large to keep, and load wherever their names and shapes agree."""
    weights = {name: pctrain.build_model(name, 3).state_dict() for name in MODELS}
    return {name: {key: list(value.shape) for key, value in state.items()} for name, state in weights.items()}


def freeze():
    write_folder(Path("shapes"), mesh_files(train=8, test=1))
    for line in ["import shapes", *COMMANDS]:
        main(line.split(), standalone_mode=False)
    training = pctrain.Training(epochs=2, batch_size=8)
    pctrain.fit(Tiny(), "cache", training, out="finished")
    with suppress(PcprepError):
        pctrain.fit(Tiny(stop_at=3), "cache", training, out="stopped")
    Path("weights.json").write_text(json.dumps(weight_shapes()))
    for record in Path().rglob("*.json"):
        record.write_text(record.read_text().replace(str(Path.cwd()), "/elsewhere"))


if __name__ == "__main__":
    archive = Path(__file__).with_name(sys.argv[1]).resolve()
    with TemporaryDirectory() as scratch, chdir(scratch):
        freeze()
        shutil.make_archive(str(archive), "zip")
