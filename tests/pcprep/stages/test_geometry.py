"""Estimated normals, solids and true sizes, as the commands give them."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import pcprep
from pcprep import Lineage, open_shards
from pcprep.advice import option_words
from pcprep.errors import ShapeError
from pcprep.stages import Resample, Voxelize
from tests.datasets import box_off, cloud, npy, write_folder
from tests.pcprep.kernels.round_shapes import SPHERE, round_cloud

BOXES = {"box/train/small.off": box_off(3, 3, 3), "box/train/long.off": box_off(7, 7, 3)}
SHEET = b"OFF\n4 1 0\n0 0 0\n1 0 0\n0 1 1\n900 0 0\n3 0 1 2\n"  # With a vertex that is in no face.


def import_files(cli, files):
    write_folder(Path("shapes"), files)
    cli("import shapes")


def test_only_clouds_without_normals_get_estimated_ones(cli):
    points, true = round_cloud(SPHERE, 900)
    import_files(cli, BOXES | {"scan/train/bare.npy": npy(points), "scan/train/own.npy": npy(cloud(1, normals=True))})
    assert "--estimate-normals" in cli("resample --points 1000")
    assert "normals estimated for 1 cloud" in cli("resample --points 1000 --estimate-normals")
    cli("fps --npoint 8")
    assert "normals" in open_shards("cache/shapes/fps-8").schema

    shards = open_shards("cache/shapes/points-1000")
    normals = dict(zip(shards.ids, shards[:]["normals"], strict=True))
    assert (normals["bare"] * np.resize(true, (1000, 3))).sum(1).min() > 0.98
    assert (normals["own"] == [0, 1, 0]).all()
    assert (np.abs(normals["small"]).max(1) == 1).all()
    alone = Lineage.of(shards.manifest).prepare("shapes/scan/train/bare.npy").batched()
    np.testing.assert_array_equal(alone["normals"][0], normals["bare"])


def test_the_holes_of_scans_are_counted(cli):
    holed = cloud(1)
    holed[:5] = np.nan
    import_files(cli, {"scan/train/a.npy": npy(holed), "scan/train/b.npy": npy(holed[2:])})
    assert "8 holes or withheld points left out" in cli("resample --points 16")


def test_a_solid_is_stored_as_runs_and_open_meshes_are_counted(cli):
    import_files(cli, BOXES | {"box/train/sheet.off": SHEET})
    assert "nothing to fill in 1 open or thin mesh" in cli("voxelize --grid 10 --voxel-size 1 --mode solid")
    shards = open_shards("cache/shapes/voxels-10-solid-size1")
    arrays = shards.read_shard(0)
    runs = dict(zip(shards.ids, np.split(arrays["runs"], arrays["lengths"].cumsum()[:-1]), strict=True))
    assert runs["small"].tolist() == [[100 * x + 10 * y + 3, 4] for x in range(3, 7) for y in range(3, 7)]
    assert runs["long"][:, 1].sum() == 8 * 8 * 4


def test_a_cloud_has_no_solid(cli):
    import_files(cli, BOXES | {"scan/train/bare.npy": npy(cloud(1))})
    assert "bare.npy: it is a cloud" in cli("voxelize --mode solid", fails=True)
    recipe = {"source": {"up": "z"}, "resample": {}, "voxelize": {"mode": "solid"}}
    with pytest.raises(ShapeError, match="it is a cloud"):
        Lineage(recipe, {}).prepare(cloud(1))


@pytest.mark.parametrize(("mode", "suffix"), [("surface", ""), ("occupancy", "-occupancy")])
def test_a_voxel_size_keeps_true_sizes(cli, mode, suffix):
    import_files(cli, BOXES)
    cli(f"voxelize --grid 15 --voxel-size 0.5 --mode {mode}")
    shards = open_shards(f"cache/shapes/voxels-15{suffix}-size0.5")
    spans = [(np.ptp(np.argwhere(voxels), axis=0) + 1).tolist() for voxels in shards[:]["voxels"]]
    assert dict(zip(shards.ids, spans, strict=True)) == {"small": [7, 7, 7], "long": [15, 15, 7]}


def test_a_cloud_may_fill_the_grid_exactly(cli):
    import_files(cli, {"scan/train/corners.npy": npy(np.indices((2, 2, 2)).reshape(3, -1).T * 0.3)})
    cli("voxelize --grid 3 --voxel-size 0.1")
    assert open_shards("cache/shapes/voxels-3-size0.1")[0]["voxels"][::2, ::2, ::2].all()


def test_all_shapes_that_do_not_fit_are_named_with_what_would(cli, small_shards):
    import_files(cli, BOXES | {f"box/test/copy{number}.off": box_off(6, 6, 3) for number in range(25)})
    cli("voxelize --grid 8 --voxel-size 1 --rotations 4")
    error = cli("voxelize --grid 8 --voxel-size 1 --rotations 8 --skip-bad", fails=True)
    assert sorted(error.splitlines()[0].split("26 shapes: ")[1].split(", ")) == sorted(
        [*(f"copy{number}" for number in range(25)), "long"]
    )
    assert re.search(r"copy0.off: .* It would fit with --grid 9 ", error)
    assert not Path("cache/shapes/voxels-8-size1-r8/manifest.json").exists()
    grid, size = re.findall(r"All would fit with (--grid \d+) or (--voxel-size [\d.]+)", error)[-1]
    assert grid == "--grid 10"
    cli(f"voxelize {grid} --voxel-size 1 --rotations 8")
    cli(f"voxelize --grid 8 {size} --rotations 8")


@pytest.mark.parametrize("settings", [Resample(16, estimate_normals=True), Voxelize(9, "solid", 2, voxel_size=2.0)])
def test_a_hint_makes_the_output_that_it_is_for(cli, settings):
    import_files(cli, BOXES)
    cli(shlex.join([settings.name, *option_words(settings.options)]))
    assert settings == pcprep.open_output(f"cache/shapes/{settings.output}").lineage.chain[-1]


def test_the_python_examples_of_the_geometry_page_run():
    page, names = Path(__file__).parents[3] / "docs/geometry.md", {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert (names["normals"] * names["points"]).sum(1).min() > 0.99
    assert 1 / 3 < names["solid"].mean() < 1 / 2
