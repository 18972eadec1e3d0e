"""The tensor code of exported files gives the kernels' own results."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import pcprep
from pcprep import Field, InputError, Lineage, Shape, traceable
from pcprep.fields import ATTRIBUTES
from tests.pcprep.test_floor import FLOORLESS, filled, scan


def cloud(kind, size, seed=0):
    random = np.random.default_rng(seed)
    points = random.normal(size=(size, 3)) * (1, 0.5, 0.2)
    if kind == "lattice":  # Most distances are tied, and many points are copies.
        points = random.integers(5, size=(size, 3))
    elif kind == "strays":
        points = random.uniform(-1, 1, (size, 3))
        points[random.integers(size, size=4)] *= random.uniform(2, 30, (4, 1))
    elif kind == "scan":  # Far from the origin, where its missing returns are.
        points += 1000
        points[::3], points[1::7, seed % 3] = 0, (np.nan, np.inf)[seed % 2]
    elif kind == "published":  # In farthest point order and in the unit sphere, with a lone point that is kept.
        points[-1] = 30
        points = points[pcprep.farthest_point_sample(points, size)] / np.linalg.norm(points[-1])
    elif kind == "ordered":
        points = points[pcprep.farthest_point_sample(points, size)]
    return points.astype(np.float32)


def lineage_of(resample, **later):
    return Lineage({"source": {"up": "z"}, "resample": resample, **later}, {})


@pytest.mark.parametrize("kind", ["plain", "lattice"])
@pytest.mark.parametrize("size", [1, 31, 32, 33, 400])
def test_fps_and_ball_query_give_the_kernels_indices(kind, size):
    points, centers = torch.from_numpy(cloud(kind, size)), torch.from_numpy(cloud(kind, 20, seed=1))
    picks = pcprep.farthest_point_sample(points, min(size, 150))
    assert traceable.farthest_point_sample(points, 150).equal(picks[torch.arange(150) % len(picks)])
    assert traceable.ball_query(points, centers, 1.0, 40).equal(pcprep.ball_query(points, centers, 1.0, 40))


@pytest.mark.parametrize(("width", "k"), [(3, 1), (3, 20), (3, 300), (8, 5)])
def test_knn_gives_the_kernels_indices(width, k):
    points, queries = (torch.randn(330, width, generator=torch.Generator().manual_seed(0)) + 50).split([300, 30])
    points[100:102] = points[0] if width == 3 else points[100:102]
    assert traceable.knn(points, queries, k).equal(pcprep.knn(points, queries, k))


@pytest.mark.parametrize("kind", ["plain", "lattice", "strays", "scan", "published", "ordered"])
@pytest.mark.parametrize("later", [{}, {"fps": {"npoint": 64}}], ids=["resample", "fps"])
def test_a_cloud_gets_the_sample_that_its_lineage_gives(kind, later):
    for seed, (size, up) in enumerate([(12, "z"), (70, "y"), (200, "-x"), (201, "-z"), (900, "x"), (900, "-y")]):
        lineage, points = lineage_of({"points": 200, "seed": seed}, **later), cloud(kind, size, seed)
        items, whole = lineage.prepare_with_original(points, up)
        prepared = traceable.prepare(lineage, torch.from_numpy(points), {}, up, 48)
        np.testing.assert_array_equal(prepared.arrays["points"], items.padded("points", 48)[0])
        np.testing.assert_allclose(prepared.arrays["scale"], items.arrays["scale"][0], rtol=1e-12)
        np.testing.assert_array_equal(prepared.cloud[prepared.is_kept], whole.points)
        assert prepared.arrays["count"] == min(items.counts[0], 48)
        assert prepared.is_usable


SCANS = {f"tilted {degrees}": scan(degrees, degrees) for degrees in (0, 20, 50, 70)}
SCANS |= {"short": scan()[::15], "too short": scan()[::40]} | {name: filled(one) for name, one in FLOORLESS.items()}


@pytest.mark.parametrize("name", [name for name in SCANS if name != "point"])
def test_a_floor_is_removed_where_its_lineage_removes_one(name):
    clutter = np.random.default_rng(0).uniform([-2, -2, 1], 3, (len(SCANS[name]) // 200, 3))
    points = np.vstack([SCANS[name], clutter, [[np.nan] * 3]]).astype(np.float32) + 20
    points[::9] *= name != "tilted 20"  # Missing returns.
    lineage = lineage_of({"remove_floor": True}, fps={"npoint": 16})
    items, whole = lineage.prepare_with_original(points)
    prepared = traceable.prepare(lineage, torch.from_numpy(points), {}, "z", 16)
    np.testing.assert_array_equal(np.flatnonzero(prepared.is_kept), whole.rows)
    np.testing.assert_allclose(prepared.arrays["points"], items.arrays["points"], atol=1e-7)


def test_attributes_follow_their_points_by_their_kind(monkeypatch):
    fields = [ATTRIBUTES["normals"], Field("heat"), Field("sensor", kind="position", width=3)]
    monkeypatch.setitem(ATTRIBUTES, "sensor", fields[2])
    shape = Shape(cloud("scan", 300), attributes={one.name: cloud("plain", 300, 1) for one in fields})
    shape = replace(shape, attributes=shape.attributes | {"heat": shape.attributes["heat"][:, 0]})
    shape.normals[::4], shape.normals[1::9], shape.normals[2::11] = 0, 1, np.nan
    lineage = lineage_of({"points": 150}, fps={"npoint": 64})
    given = {one: torch.from_numpy(shape.attributes[one.name]) for one in fields}
    prepared, items = (
        traceable.prepare(lineage, torch.from_numpy(shape.points), given, "y", 64),
        lineage.prepare(shape, "y"),
    )
    for one in fields:
        np.testing.assert_allclose(prepared.arrays[one.name], items.arrays[one.name], rtol=1e-6)


@pytest.mark.parametrize("points", [torch.zeros(0, 3), torch.ones(1, 3), torch.ones(99, 3), torch.full((9, 3), np.nan)])
def test_a_cloud_with_no_extent_is_marked_as_unusable(points):
    assert not traceable.prepare(lineage_of({"remove_floor": True}, fps={}), points, {}, "z", 8).is_usable


def test_so_is_one_whose_normals_are_all_zero():
    normals = {ATTRIBUTES["normals"]: torch.zeros(9, 3)}
    assert not traceable.prepare(lineage_of({}), torch.rand(9, 3), normals, "z", 8).is_usable


def test_another_stage_is_refused_by_name():
    with pytest.raises(InputError, match="the stage smooth has no form"):
        traceable.prepare(lineage_of({}, smooth={}), torch.rand(9, 3), {}, "z", 8)
