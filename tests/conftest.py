import gc
import shlex

import pytest
from click.testing import CliRunner

import pcprep.cli
import pctrain.cli
from pcprep.engine import plan
from tests.datasets import mesh_files, write_folder

pctrain.cli.shorten_openmp_spin()  # Threads that spin while another worker has their core make tests many times slower.


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection goes through all that torch and the other libraries hold.


@pytest.fixture(autouse=True)
def _advice_as_written(monkeypatch):
    """Messages are checked in the command line's words, whoever calls. test_advice.py checks their Python form."""
    monkeypatch.setattr("pcprep.advice._is_as_written", True)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `pcprep` in an empty folder. It returns standard output, or all output if it `fails`."""
    monkeypatch.chdir(tmp_path)

    def run(line, *, fails=False):
        main = pctrain.cli.main if line.startswith("pctrain ") else pcprep.cli.main
        words = shlex.split(line.removeprefix("pcprep ").removeprefix("pctrain "))
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output if fails else result.stdout

    return run


@pytest.fixture
def small_shards(monkeypatch):
    """Makes a few shapes fill several shards."""
    monkeypatch.setattr(plan, "SHAPES_PER_SHARD", 4)


@pytest.fixture
def prepared(cli, small_shards, tmp_path):
    """`cache/shapes`, of 18 synthetic meshes in `shapes/`, with points-128, fps-32 and voxels-8."""
    write_folder(tmp_path / "shapes", mesh_files())
    for line in ("import shapes", "resample --points 128", "fps --npoint 32", "voxelize --grid 8"):
        cli(line)
    return tmp_path / "cache" / "shapes"
