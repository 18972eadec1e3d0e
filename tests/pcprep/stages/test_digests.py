"""The same data and settings give the same digests, however and wherever they are prepared."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.datasets import WRITERS, cloud, digests, inside, mesh_files, npy, write_folder

RECIPE = """
source = {{ path = "{path}", name = "golden" }}
resample = {{ points = 200, seed = 7 }}
fps = {{ npoint = 24 }}
voxelize = [
    {{ grid = 8 }},
    {{ grid = 8, mode = "occupancy" }},
    {{ grid = 6, mode = "density", rotations = 3 }},
]
"""
FILES = mesh_files(train=2, test=1) | {
    "bed/train/long.npy": npy(cloud(1, 300, normals=True)),
    "table/test/short.npy": npy(cloud(2, 20, normals=True)),
}
# A change to any of these needs a new `version` of its stage in pcprep/parameters.py.
GOLDEN = {
    "points-200": "570ffd8f1090934f3bac42362a5a2e62",
    "fps-24": "9a93cda753cd7c586440f2a6a73a9641",
    "voxels-6-density-r3": "3a953df1722f5813dcba675e7f607f76",
    "voxels-8": "87e5f13adc2d19e46b524e05befc8147",
    "voxels-8-occupancy": "aa6ddec70c3ad232a97bd058bc83ef94",
}


def write_recipe(path="shapes"):
    Path("golden.toml").write_text(RECIPE.format(path=path))


@pytest.fixture
def golden(cli, tmp_path):
    write_folder(tmp_path / "shapes", FILES)
    write_recipe()
    return tmp_path / "cache" / "golden"


@pytest.mark.parametrize("options", ["--jobs 1", "--jobs 3", "--format hdf5"])
def test_jobs_and_format_change_nothing(cli, golden, options):
    cli(f"run golden.toml {options}")
    assert digests(golden) == GOLDEN


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_folder_and_its_archives_are_the_same(cli, golden, suffix):
    litter = {"__MACOSX/top/bed/train/._bed_0000.off": b"x", "top/.DS_Store": b"x", "top/README.txt": b"x"}
    WRITERS[suffix](Path(f"other{suffix}"), dict(reversed(inside("top", FILES).items())) | litter)
    write_recipe(f"other{suffix}")
    cli("run golden.toml")
    assert digests(golden) == GOLDEN


def test_a_moved_cache_has_nothing_to_do(cli, golden, tmp_path):
    cli("run golden.toml")
    shutil.copytree("cache", "elsewhere", copy_function=shutil.copy)
    shutil.rmtree("cache")
    assert cli("run golden.toml --cache elsewhere").count("nothing to do") == 1 + len(GOLDEN)
    assert digests(tmp_path / "elsewhere" / "golden") == GOLDEN


def test_the_interpreted_triton_kernel_changes_nothing(golden):
    pytest.importorskip("triton")
    report = "import atexit, sys; atexit.register(lambda: print('pcprep.kernels.fps_triton' in sys.modules))"
    command = [sys.executable, "-c", f"{report}; import pcprep.__main__", "run", "golden.toml", "--device", "cuda"]
    finished = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "1"}, text=True)
    assert finished.splitlines()[-1] == "True"
    assert digests(golden) == GOLDEN


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_changes_nothing(cli, golden):
    cli("run golden.toml --device cuda")
    assert digests(golden) == GOLDEN
