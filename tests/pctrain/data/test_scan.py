import shutil
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

import pctrain
from pcprep import Field, InputError, Schema
from pctrain import Augmentation, ShardLoader
from pctrain.data.augment import BatchRng
from pctrain.data.scan import Damage, augment_as_scans, scan, turn
from tests.stand_in import stand_in_gpu

SCHEMA = Schema(npoint=128).adding(
    Field("points", kind="position", width=3),
    Field("normals", kind="direction", width=3),
    Field("row"),
    Field("segment", kind="class"),
)
SHAPES = 8


def spheres(points=4000):
    torch.manual_seed(0)
    cloud = functional.normalize(torch.randn(SHAPES, points, 3), dim=2)
    return {
        "points": cloud,
        "normals": cloud,
        "row": torch.arange(float(points)).expand(SHAPES, -1),
        "segment": (cloud[..., 2] > 0).long(),
        "count": torch.full((SHAPES,), points),
        "scale": torch.full((SHAPES,), 3.0),
    }


def rng(seed=0, part=slice(None)):
    return BatchRng(seed, SHAPES, torch.device("cpu"), part)


def scanned(batch, size=1000, **damage):
    return scan(batch, SCHEMA, Damage(**damage), size, rng())


def test_with_no_damage_every_point_is_kept_once():
    batch = spheres()
    torch.testing.assert_close(scanned(batch, 4000), batch)


@pytest.mark.parametrize("count", [4000, 1000])
def test_a_view_of_a_sphere_is_its_near_side(count):
    batch = spheres()
    batch |= {"points": batch["points"][:, torch.arange(4000) % count], "count": torch.full((SHAPES,), count)}
    points = scanned(batch, view=1)["points"]
    toward = functional.normalize(points.mean(1, keepdim=True), dim=2)
    assert ((points * toward).sum(2) < -0.25).float().mean() < 0.01
    assert toward[..., 2].min() > -0.15
    assert min(len(cloud.unique(dim=0)) for cloud in points) > 0.2 * count


def test_noise_lies_along_rays_that_meet_in_one_place():
    batch = spheres()
    errors = (scanned(batch, 4000, noise=1)["points"] - batch["points"]).double()
    assert 0.001 < errors.norm(dim=2).mean() < 0.02
    rays = functional.normalize(errors, dim=2)
    across = torch.eye(3) - rays[..., None] * rays[..., None, :]
    cameras = torch.linalg.solve(across.sum(1), (across @ batch["points"].double()[..., None]).sum(1))
    misses = across @ (batch["points"][..., None] - cameras[:, None])
    assert misses.norm(dim=2).median() < 1e-3


@pytest.mark.parametrize("kind", ["occlusion", "density"])
def test_some_of_a_shape_is_thinned_or_hidden(kind):
    rows = scanned(spheres(), 4000, **{kind: 1})["row"]
    assert 2000 < sum(len(row.unique()) for row in rows) / SHAPES < 3800


@pytest.mark.parametrize("kind", ["floor", "clutter", "strays"])
def test_added_points_are_unlabelled_and_the_others_keep_their_fields(kind):
    batch = spheres()
    made = scanned(batch, view=1, **{kind: 1})
    is_own = made["segment"] >= 0
    sources = batch["points"].gather(1, made["row"].long()[..., None].expand(-1, -1, 3))
    assert torch.equal((made["points"] == sources).all(2), is_own)
    assert 0 < (~is_own).sum() < is_own.sum()
    assert torch.equal(made["normals"][is_own], sources[is_own])
    assert torch.equal(made["segment"][is_own], (sources[..., 2] > 0).long()[is_own])
    if kind == "floor":
        assert made["points"][~is_own][:, 2].max() < -0.99
        assert (made["normals"][~is_own] == torch.tensor([0, 0, 1])).all()


def test_a_heading_is_a_rotation_that_keeps_a_shape_nearly_upright():
    axes = {"points": torch.eye(3).expand(SHAPES, 3, 3)}
    turned = turn(axes, SCHEMA, Damage(heading=1), rng())["points"]
    torch.testing.assert_close(turned @ turned.mT, axes["points"])
    torch.testing.assert_close(turned.det(), torch.ones(SHAPES))
    assert 0.98 < turned[:, 2, 2].min() < 1
    assert turned[:, 0, 0].std() > 0.3


def test_a_scan_is_in_the_unit_sphere_and_keeps_its_true_size():
    made = augment_as_scans(spheres(), SCHEMA, Augmentation(scale=(1, 1), shift=0), rng())
    assert made["points"].shape == (SHAPES, 128, 3)
    assert made["count"].tolist() == [128] * SHAPES
    assert made["points"].norm(dim=2).amax(1).tolist() == pytest.approx([1] * SHAPES, abs=0.03)
    for points, normals, segment, scale in zip(*map(made.get, ["points", "normals", "segment", "scale"]), strict=True):
        centers = (points * scale - 3 * normals)[segment >= 0]  # Of the sphere, by each point's account.
        assert (centers - centers.mean(0)).abs().max() < 0.3


def test_a_shape_fares_the_same_on_any_number_of_ranks():
    batch, settings = spheres(500), Augmentation(scan=True)
    whole = augment_as_scans(batch, SCHEMA, settings, rng())
    part = augment_as_scans({name: one[3:] for name, one in batch.items()}, SCHEMA, settings, rng(part=slice(3, None)))
    torch.testing.assert_close(part, {name: one[3:] for name, one in whole.items()})
    assert not torch.equal(augment_as_scans(batch, SCHEMA, settings, rng(1))["points"], whole["points"])


@pytest.mark.parametrize("axes", [[1, 1, 0], [0, 0, 1], [0, 0, 0]])
def test_a_plane_a_line_and_a_point_stay_finite(axes):
    batch = spheres(3)
    batch["points"] = batch["points"] * torch.tensor(axes)
    assert augment_as_scans(batch, replace(SCHEMA, npoint=2), Augmentation(), rng())["points"].isfinite().all()


def test_a_loader_takes_its_views_from_the_denser_clouds_and_says_if_they_are_gone(boxes, tmp_path):
    def batch(output, **options):
        return next(iter(ShardLoader(output, augmentation=Augmentation(scan=True), **options)))

    torch.testing.assert_close(batch(boxes / "fps-32"), batch(boxes / "points-128", npoint=32))
    shutil.copytree(boxes / "fps-32", tmp_path / "fps-32")
    with pytest.raises(InputError, match=r"--scan takes its views from .*points-128"):
        batch(tmp_path / "fps-32")


def test_on_a_gpu_the_host_never_waits(boxes):
    with stand_in_gpu() as gpu:
        loader = ShardLoader(boxes / "fps-32", augmentation=Augmentation(scan=True), device="cuda", batch_size=9)
        batches = iter(loader)
        next(batches)
        gpu.waits.clear()
        assert next(batches)["points"].is_cuda
        assert not gpu.waits


def test_voxels_cannot_be_scanned(boxes, tmp_path):
    with pytest.raises(InputError, match="--scan would have no effect on voxnet"):
        pctrain.fit("voxnet", boxes, scan=True, out=tmp_path)
