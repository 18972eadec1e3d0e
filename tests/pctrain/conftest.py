import importlib
import shlex

import pytest
from click.testing import CliRunner

import pctrain
from pcprep.cli import main
from pctrain.models import MODELS
from tests.datasets import mesh_files, write_folder
from tests.pctrain.objects import prepare_objects


@pytest.fixture(scope="session")
def boxes(tmp_path_factory):
    """A dataset of 18 + 9 synthetic meshes in three classes, with fps-32 and voxels-12. Tests only read it."""
    home = tmp_path_factory.mktemp("boxes")
    write_folder(home / "boxes", mesh_files(train=6, test=3))
    for line in (f"import '{home}/boxes'", "resample --points 128", "fps --npoint 32", "voxelize --grid 12"):
        result = CliRunner().invoke(main, [*shlex.split(line), "--cache", str(home / "cache")])
        assert result.exit_code == 0, result.output
    return home / "cache" / "boxes"


@pytest.fixture(scope="session")
def objects(tmp_path_factory):
    """An output of 64 points from each of the clouds of `write_objects`, which are in `objects` beside its cache."""
    home = tmp_path_factory.mktemp("objects")
    return prepare_objects(home)


@pytest.fixture
def mlp():
    """Registers the model of tests/plugins/mlp.py, which trains in an instant, for one test."""
    yield pctrain.register_model(importlib.import_module("tests.plugins.mlp").Mlp).name
    del MODELS["mlp"]
