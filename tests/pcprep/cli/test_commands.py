import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import pcprep.cli
import pctrain.cli
from pcprep import open_shards
from pcprep.sources.catalogue import CATALOGUE


def run_alone(*words):
    """The finished process, and the packages that it imported."""
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    command = [sys.executable, "-c", f"{report}; import pcprep.__main__", *words]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    return finished, set(finished.stdout.splitlines()[-1].split())


def test_the_main_job_runs_in_an_empty_folder(cli):
    assert "10 classes" in cli("fetch demo")
    assert [line.split(":")[0] for line in cli("voxelize --grid 32").splitlines()] == [
        str(Path("cache/demo/points-10000")),
        str(Path("cache/demo/voxels-32")),
    ]
    cli("fps --npoint 1024 --device cpu")
    assert open_shards("cache/demo/fps-1024", "test")[0]["points"].shape == (1024, 3)
    assert open_shards("cache/demo/voxels-32", "test")[0]["voxels"].shape == (32, 32, 32)
    recipe = Path(__file__).parents[3] / "pipelines" / "demo.toml"
    assert cli(f"run '{recipe}'").count("nothing to do") == 4


def test_commands_that_touch_no_array_import_nothing_heavy(cli):
    cli("fetch demo")
    cli("fps --npoint 16 --points 64")
    for line in ("--help", "fetch demo", "status", "fps --npoint 16", "clean fps-16"):
        assert not run_alone(*line.split())[1] & {"numpy", "numba", "torch", "zarr", "h5py", "joblib", "httpx"}, line


@pytest.mark.parametrize("program", [pcprep.cli.main, pctrain.cli.main])
def test_the_example_in_each_help_is_a_valid_command(program):
    for name, command in program.commands.items():
        _, typed, *words = shlex.split(command.epilog.removeprefix("Example: "))
        assert typed == name
        command.make_parser(click.Context(command)).parse_args(words)


def test_a_rerun_loads_no_kernels_and_work_loads_no_torch(prepared):
    assert not run_alone("fps", "--npoint", "32")[1] & {"numba", "torch", "zarr", "h5py", "joblib", "httpx"}
    finished, modules = run_alone("fps", "--npoint", "16")
    assert not modules & {"torch", "pctrain"}
    assert finished.stderr == ""  # Progress bars are for terminals.


def test_the_catalogue_is_listed(cli):
    assert [line.split()[0] for line in cli("fetch --list").splitlines()] == list(CATALOGUE)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fps --cache empty", "pcprep fetch NAME"),
        ("fps --dataset other", "it has shapes"),
        ("fps --npoint 0", "npoint must be at least 1"),
        ("fps --npoint 8 --device gpu", "unknown device"),
        ("voxelize --grid 100000", "grid must be at most"),
        ("resample --jobs 0", "jobs must be at least 1"),
        ("import absent", "absent does not exist"),
        ("import shapes/bed/train/bed_0000.off", "To import shapes, give their folder"),
        ("run absent.toml", "absent.toml"),
    ],
)
def test_a_mistake_is_one_line(cli, prepared, line, message):
    [error] = cli(line, fails=True).splitlines()
    assert message in error
