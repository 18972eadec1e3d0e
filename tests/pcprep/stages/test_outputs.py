"""What the stages store."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from pcprep import Lineage, farthest_point_sample, open_shards, voxelize
from pcprep.errors import ShapeError
from pcprep.kernels.frame import rotate_about_z
from pcprep.shape import Shape
from tests.datasets import box_off, cloud, digests, mesh_files, npy, txt, write_folder


def test_fps_stores_the_picked_points_in_order(prepared):
    points, picked = open_shards(prepared / "points-128")[:], open_shards(prepared / "fps-32")[:]
    picks = farthest_point_sample(points["points"], 32)[..., None]
    for name in ("points", "normals"):
        np.testing.assert_array_equal(picked[name], np.take_along_axis(points[name], picks, axis=1))
    for name in ("label", "center", "scale"):
        np.testing.assert_array_equal(picked[name], points[name])


def test_labels_follow_ids_and_classes_are_mixed(cli):
    write_folder(Path("shapes"), mesh_files(train=70, test=0))
    cli("import shapes")
    cli("resample --points 16")
    shards = open_shards("cache/shapes/points-16")
    assert [shards.classes[label] for label in shards[:]["label"]] == [name[:-5] for name in shards.ids]
    assert len(shards.shard_sizes) > 1
    for start, end in pairwise(np.cumsum([0, *shards.shard_sizes])):
        assert set(shards.labels[start:end]) == {0, 1, 2}


@pytest.mark.parametrize("mode", ["occupancy", "density"])
def test_point_voxels_are_those_of_the_stored_points_in_each_view(cli, prepared, mode):
    cli(f"voxelize --grid 6 --mode {mode} --rotations 4")
    points = open_shards(prepared / "points-128")[:]["points"]
    views = [voxelize(rotate_about_z(points, turn * np.pi / 2), 6, mode) for turn in range(4)]
    stored = open_shards(prepared / f"voxels-6-{mode}-r4")[:]["voxels"]
    np.testing.assert_array_equal(stored, np.stack(views, axis=1))


def test_a_surface_covers_the_points_and_fills_their_holes(cli, prepared):
    cli("voxelize --grid 32")
    surface = open_shards(prepared / "voxels-32")[:]["voxels"]
    hit = voxelize(open_shards(prepared / "points-128")[:]["points"], 32)
    assert (surface >= hit).all()
    assert surface.sum() > 5 * hit.sum()


def test_several_sizes_in_one_pass_are_as_when_made_alone(cli, prepared):
    alone = digests(prepared)
    cli("clean fps-32 voxels-8")
    assert len(cli("voxelize --grid 4 --grid 8 --grid 4").splitlines()) == 2
    cli("fps --npoint 64 --npoint 32")
    assert digests(prepared).items() > alone.items()


def test_short_clouds_are_padded_and_counted(cli):
    write_folder(Path("clouds"), {"a/train/short.npy": npy(cloud(1, 5)), "a/train/long.npy": npy(cloud(2, 20))})
    cli("import clouds")
    assert "1 short cloud" in cli("fps --points 32 --npoint 12").splitlines()[-1]
    shards = open_shards("cache/clouds/fps-12")
    short = shards[shards.ids.index("short")]
    assert short["count"] == 5
    np.testing.assert_array_equal(short["points"], short["points"][np.arange(12) % 5])
    assert "the longest cloud of cache/clouds/points-32 has 20" in cli("fps --npoint 21", fails=True)
    assert "points-32 has 32" in cli("fps --npoint 33", fails=True)

    cli("voxelize --grid 2 --mode density")
    density = open_shards("cache/clouds/voxels-2-density")[shards.ids.index("short")]["voxels"]
    np.testing.assert_array_equal(density, voxelize(short["points"][:5], 2, "density"))


def test_normals_are_kept_only_if_every_shape_has_them(cli, small_shards):
    write_folder(Path("mixed"), mesh_files() | {"bed/test/scan.npy": npy(cloud(1))})
    cli("import mixed")
    assert "no normals, since 1 of the shapes" in cli("fps --points 64 --npoint 8")
    for output in ("points-64", "fps-8"):
        shards = open_shards(f"cache/mixed/{output}")
        assert "normals" not in shards.schema
        assert "normals" not in shards[:]


def test_a_z_up_mesh_and_its_y_up_cloud_share_a_frame(cli):
    write_folder(Path("mesh"), {"box/train/box.off": box_off(1, 3, 9, lean=2)})
    cli("import mesh")
    cli("resample --points 500")
    mesh = open_shards("cache/mesh/points-500")[0]
    x, y, z = (mesh["points"] * mesh["scale"] + mesh["center"]).T
    nx, ny, nz = mesh["normals"].T
    write_folder(Path("text"), {"box/train/box.txt": txt(np.column_stack([x, z, -y, nx, nz, -ny]))})
    assert "Y is up" in cli("import text --up y")
    cli("resample --points 500 --dataset text")
    for name, array in open_shards("cache/text/points-500")[0].items():
        np.testing.assert_allclose(array, mesh[name], atol=1e-5, err_msg=name)


def test_the_points_to_start_from_must_be_clear(cli, prepared):
    cli("resample --points 64")
    assert "--points 64 or --points 128" in cli("fps --npoint 32", fails=True)
    assert "from points-64" in cli("fps --npoint 32 --points 64")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_is_an_error(cli, prepared, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    assert "--device cpu" in cli("fps --npoint 16 --device cuda", fails=True)
    assert not (prepared / "fps-16").exists()


@pytest.mark.parametrize("output", ["points-128", "fps-32", "voxels-8"])
def test_one_shape_alone_is_prepared_as_in_its_shard(prepared, output):
    shards = open_shards(prepared / output, "test")
    [file] = Path("shapes").rglob(f"{shards.ids[0]}.off")
    alone, stored = Lineage.of(shards.manifest).prepare(file).batched(), shards.read_shard(0)
    assert alone.keys() == stored.keys() - {"label"}
    for name, array in alone.items():
        np.testing.assert_array_equal(array, stored[name][: len(array)], strict=True)


def test_one_shape_is_cut_to_a_prefix_only_if_it_is_in_fps_order():
    recipe = {"source": {"up": "z"}, "resample": {"points": 50, "seed": 0}}
    points = cloud(1, 500)
    ordered, scanned = points[farthest_point_sample(points, 500)], points[points[:, 1].argsort()]
    np.testing.assert_allclose(
        Lineage(recipe, {}).prepare(Shape(ordered)).arrays["center"][0], ordered[:50].mean(axis=0)
    )
    assert Lineage(recipe, {}).prepare(Shape(scanned)).arrays["scale"][0] > 3
    with pytest.raises(ShapeError):
        Lineage(recipe, {}).prepare(Shape(np.ones((9, 3))))
