from dataclasses import replace
from itertools import product

import pytest
import torch
from torch.nn import functional

from pcprep import Field, Schema
from pctrain import Augmentation
from pctrain.data.augment import BatchRng, augment, random_rotations
from pctrain.data.voxels import SparseVoxels

SCHEMA = Schema().adding(Field("points", kind="position", width=3), Field("normals", kind="direction", width=3))
CPU = torch.device("cpu")
NOTHING = Augmentation(scale=(1, 1), shift=0, shuffle_points=False, mirror=False)


def planes(count=64, points=50):
    """Points on random planes, with the planes' normals."""
    torch.manual_seed(0)
    normals = functional.normalize(torch.randn(count, 1, 3), dim=2).expand(-1, points, -1)
    return {"points": torch.linalg.cross(torch.randn(count, points, 3), normals), "normals": normals}


def augmented(batch, count=64, **changes):
    return augment(batch, SCHEMA, replace(NOTHING, **changes), BatchRng(0, count, CPU))


def test_with_everything_off_nothing_changes():
    batch = planes()
    torch.testing.assert_close(augmented(batch), batch)


@pytest.mark.parametrize("rotate", ["none", "z", "so3"])
def test_normals_stay_normal_to_the_surface(rotate):
    batch = augmented(planes(), scale=(0.3, 3), shift=0.5, rotate=rotate, shuffle_points=True, point_dropout=0.5)
    tangents = batch["points"] - batch["points"][:, :1]
    assert (tangents * batch["normals"]).sum(2).abs().max() < 1e-4
    torch.testing.assert_close(batch["normals"].norm(dim=2), torch.ones(64, 50))


def test_normals_follow_their_points_through_shuffling_and_dropout():
    points = functional.normalize(torch.randn(64, 50, 3), dim=2)
    batch = augmented({"points": points, "normals": points}, shuffle_points=True, point_dropout=0.5)
    torch.testing.assert_close(batch["points"], batch["normals"])
    assert not torch.equal(batch["points"], points)


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_a_short_cloud_keeps_its_true_points_first_and_full_ones_fare_as_they_do_alone(dropout):
    count = torch.tensor([50, 1, 7, 49] * 16, dtype=torch.int32)
    points = torch.arange(50.0)[:, None].expand(64, 50, 3)  # Each point is its own row's number.
    moves = {"shuffle_points": True, "point_dropout": dropout}
    mixed = augmented({"points": points, "count": count}, **moves)["points"]
    assert torch.equal(mixed[::4], augmented({"points": points}, **moves)["points"][::4])
    for rows, true in zip(mixed[..., 0], count.tolist(), strict=True):
        assert rows.max() < true
        assert torch.equal(rows, rows[torch.arange(50) % true])
        assert dropout or rows[:true].sort().values.tolist() == list(range(true))


def test_scale_shift_jitter_and_dropout_have_their_stated_ranges():
    ones = {"points": torch.ones(64, 200, 3)}
    scales, shifts = augmented(ones, scale=(0.8, 1.25))["points"], augmented(ones, shift=0.1)["points"] - 1
    assert (float(scales.min()), float(scales.max())) == pytest.approx((0.8, 1.25), abs=0.02)
    assert (float(shifts.min()), float(shifts.max())) == pytest.approx((-0.1, 0.1), abs=0.01)
    assert float(augmented(ones, jitter=0.01)["points"].std()) == pytest.approx(0.01, rel=0.05)
    left = [len(cloud.unique(dim=0)) for cloud in augmented(planes(points=200), point_dropout=0.5)["points"]]
    assert 80 < min(left) < 120 < 190 < max(left)


@pytest.mark.parametrize(("kind", "mean"), [("z", [0.0, 0, 1]), ("so3", [0.0, 0, 0])])
def test_rotations_are_proper_and_uniform(kind, mean):
    rotations = random_rotations(kind, BatchRng(0, 5000, CPU))
    torch.testing.assert_close(rotations @ rotations.mT, torch.eye(3).expand(5000, 3, 3))
    torch.testing.assert_close(rotations.det(), torch.ones(5000))
    torch.testing.assert_close(rotations.mean(0), torch.tensor(mean).diag(), atol=0.04, rtol=0)


def test_voxels_are_mirrored_and_shifted_without_wrapping():
    torch.manual_seed(0)
    grid = torch.rand(6, 6, 6) * (torch.rand(6, 6, 6) < 0.5)
    moves = {
        (flips, shift): functional.pad(grid.flip(flips), [side for step in shift[::-1] for side in (step, -step)])
        for flips in [(), (0,), (1,), (0, 1)]
        for shift in product((-1, 0, 1), repeat=3)
    }
    batch = augmented({"voxels": SparseVoxels.from_dense(grid.expand(64, 6, 6, 6))}, mirror=True, shift=1 / 3)
    seen = [next(move for move in moves if torch.equal(moves[move], voxels)) for voxels in batch["voxels"].dense()]
    assert len({flips for flips, _ in seen}) == 4
    assert {shift[2] for _, shift in seen} == {-1, 0, 1}
