from types import SimpleNamespace

import pytest

from benchmarks.synthetic import CLASSES, write_output
from pcprep import PcprepError, Schema
from pcprep.stages import Voxelize
from pctrain.outputs import compatible_output
from pctrain.run import Data

SIZES = [None, 0.5, 2.0, 1e-05]


@pytest.mark.parametrize("trained", SIZES)
@pytest.mark.parametrize("stored", SIZES)
def test_voxels_of_another_size_are_refused(tmp_path, trained, stored):
    output = write_output(tmp_path / "noise", Voxelize(grid=4, mode="solid", rotations=2, voxel_size=stored), 3)
    recipe = {"voxelize": Voxelize(grid=4, mode="solid", voxel_size=trained).table}
    data = Data("elsewhere/noise/voxels-4", "", Schema(grid=4), recipe, {}, "global", 0, 1)
    run = SimpleNamespace(folder="run", task="classify", takes="voxels", classes=CLASSES, features=[], data=data)
    run.removes_floor = run.is_imported = False
    if trained == stored:
        assert compatible_output(run, tmp_path).path == output
    else:
        with pytest.raises(PcprepError, match=f"its voxel_size is {stored or 'not set'}, and the run was"):
            compatible_output(run, tmp_path)
