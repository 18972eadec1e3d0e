import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import pctrain
from pcprep import PcprepError
from pctrain import Training
from pctrain.cli import main
from tests.datasets import box_off, cloud, mesh_files, npy, txt, write_folder
from tests.pctrain.own_modules import Mean

FILE = "shapes/bed/test/bed_0004"


def trained(cli, files, options=""):
    write_folder(Path("shapes"), files)
    for line in f"import shapes {options}", "resample --points 32", "fps --npoint 16":
        cli(line)
    return pctrain.fit(Mean(), "cache", Training(epochs=1), out="run")


def edited(change):
    record = json.loads(Path("run/run.json").read_text())
    change(record["data"])
    Path("run/run.json").write_text(json.dumps(record))
    return pctrain.load("run", Mean())


def evaluated(run):
    scores = pctrain.evaluate(run)
    return torch.from_numpy(scores.logits[scores.ids.index("bed_0004")])


@pytest.mark.parametrize("up", ["y", "-x"])
def test_a_file_gets_the_up_axis_that_its_format_had_in_training(cli, up):
    run = trained(cli, mesh_files(), f"--up {up}")
    expected = evaluated(run)
    shutil.rmtree("cache")
    torch.testing.assert_close(run.logits(f"{FILE}.off"), expected)
    assert not torch.allclose(run.logits(f"{FILE}.off", up="z"), expected)
    Path("other.npy").write_bytes(npy(cloud(0)))
    for unknown in "other.npy", cloud(0):
        with pytest.raises(PcprepError, match="--up"):
            run.predict(unknown)


def test_a_file_gets_the_columns_of_training_unless_others_are_given(cli):
    clouds = {name.replace(".off", ".txt"): cloud(name) for name in mesh_files()}
    run = trained(cli, {name: txt(points) for name, points in clouds.items()}, "--columns z,x,y")
    Path("plain.txt").write_bytes(txt(np.loadtxt(f"{FILE}.txt", delimiter=",")[:, [1, 2, 0]]))
    torch.testing.assert_close(run.logits(f"{FILE}.txt"), evaluated(run))
    torch.testing.assert_close(run.logits("plain.txt", columns="x,y,z"), evaluated(run))


@pytest.mark.parametrize("name", ["fps", ".off"])
def test_a_run_from_other_versions_of_the_stages_or_readers_does_not_predict(cli, name):
    assert trained(cli, mesh_files()).data.versions.keys() == {".off", "resample", "fps"}
    with pytest.raises(PcprepError, match=r"version \d, not 99"):
        edited(lambda data: data["versions"].update({name: 99})).predict("shapes")


def test_a_cloud_of_one_point_is_named_with_its_cause(cli):
    with pytest.raises(pctrain.PredictionError, match="shape 0: all points are at the same position"):
        trained(cli, mesh_files()).predict(np.ones((5, 3)))


def test_columns_for_nothing_but_meshes_are_refused(cli):
    with pytest.raises(PcprepError, match="--columns would have no effect"):
        trained(cli, mesh_files()).predict("shapes", columns="x,y,z")


def test_every_good_file_of_a_folder_is_answered_and_every_other_is_named(prepared, cli):
    cli("pctrain fit sparsevoxnet --epochs 1 --out run")
    paperwork = dict.fromkeys(["README.txt", "LICENSE", "a.mtl", "a.png", ".hidden/b.off"], b"words")
    write_folder(Path("scans"), paperwork | {"a.off": box_off(1, 2, 3)})
    Path("scans/linked").symlink_to("../shapes/bed/test")
    Path("scans/circle").symlink_to(".")
    good = ["scans/a.off", "scans/linked/bed_0004.off", "scans/linked/bed_0005.off"]
    assert [one["file"] for one in json.loads(cli("pctrain predict run scans --up -y --json"))] == good

    write_folder(Path("scans"), {"cut\n.off": b"OFF\n8 6", "part.step": b"words"})
    Path("scans/gone.off").symlink_to("nowhere")
    os.mkfifo("scans/pipe.off")
    bad = ["absent.off", "scans/cut\n.off", "scans/gone.off", "scans/part.step", "scans/pipe.off"]
    result = CliRunner().invoke(main, ["predict", "run", "scans", "absent.off", "--json"])
    assert (result.exit_code, [one["file"] for one in json.loads(result.stdout)]) == (1, good)
    assert all(repr(name)[1:-1] in result.stderr for name in bad)
    with pytest.raises(pctrain.PredictionError) as raised:
        pctrain.load("run").predict("scans", "absent.off")
    assert (list(raised.value.failures), [one.file for one in raised.value.predictions]) == (bad, good)
