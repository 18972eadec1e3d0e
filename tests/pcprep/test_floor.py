"""Synthetic scans of furniture, with and without a floor."""

from pathlib import Path

import numpy as np
import pytest

import pcprep
from pcprep import Shape, remove_floor
from tests.datasets import npy, write_folder

LEGS = [([x, y, 0], [x + 0.05, y + 0.05, 0.7]) for x in (-0.5, 0.45) for y in (-0.3, 0.25)]
TABLE = [([-0.5, -0.3, 0.7], [0.5, 0.3, 0.7])] * 12 + LEGS
FLOOR = [([-1.2, -1, 0], [1.1, 1.3, 0])] * 16
FLOORLESS = {
    "table": TABLE,
    "table and vase": [*TABLE, *[([0, 0, 0.7], [0.1, 0.1, 1])] * 3],
    "table upside down": [(np.negative(high), np.negative(low)) for low, high in TABLE],
    "laptop": [([-0.5, 0, 0], [0.5, 0.7, 0]), ([-0.5, 0.7, 0], [0.5, 0.7, 0.7])],
    "monitor": [([-0.2, -0.2, 0], [0.2, 0.2, 0]), *[([-0.5, 0, 0.1], [0.5, 0.02, 0.7])] * 2],
    "bare floor": FLOOR,
    "line": [([0, 0, 0], [1, 0, 0])],
    "point": [([1, 1, 1], [1, 1, 1])],
}


def filled(boxes, seed=0, each=300):
    random = np.random.default_rng(seed)
    return np.concatenate([random.uniform(low, high, (each, 3)) for low, high in boxes])


def tilt(degrees):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]])


def scan(seed=0, degrees=20):
    """A table, whose points come first, on a noisy floor."""
    points = filled(TABLE + FLOOR, seed)
    return (points + np.random.default_rng(seed).normal(0, 0.003, points.shape)) @ tilt(degrees).T


@pytest.mark.parametrize("seed", range(6))
def test_a_table_is_left_level_at_any_tilt_size_and_place(seed):
    random = np.random.default_rng(seed)
    degrees, unit, own = random.uniform(-55, 55), 10 ** random.uniform(-3, 3), 300 * len(TABLE)
    points = np.vstack([scan(seed, degrees), random.uniform([-2, -2, 0], 2, (60, 3)) @ tilt(degrees).T])
    normals = np.tile(tilt(degrees)[:, 2], (len(points), 1))
    left = remove_floor(Shape((points + np.array([5e5, 4e6, 100])) * unit, normals=normals))
    assert (left.rows < own).sum() > 0.98 * own
    assert (left.rows >= own).sum() < 10
    assert left.dropped == len(points) - len(left.points)
    assert left.points[left.rows < 300 * 12, 2].std() / unit < 0.004
    np.testing.assert_allclose(left.normals[0], [0, 0, 1], atol=0.003)


@pytest.mark.parametrize("placeholder", [0, -9999, 1e300])
def test_missing_returns_go_with_the_floor(placeholder):
    points = scan() - [0, 3, 1]
    soiled = np.vstack([points, np.full_like(points, placeholder)])
    np.testing.assert_array_equal(remove_floor(Shape(soiled)).points, remove_floor(Shape(points)).points)


@pytest.mark.parametrize("name", FLOORLESS)
def test_a_shape_with_no_floor_is_left_as_it_is(name):
    for degrees in 0, 30:
        shape = Shape(filled(FLOORLESS[name]) @ tilt(degrees).T)
        assert remove_floor(shape) is shape


def test_the_floor_of_a_mesh_is_found_though_it_has_four_vertices(cli):
    corners = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (0, 2)])
    quads = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [1, 5, 7, 3], [8, 9, 11, 10]])
    faces = np.vstack([quads[:, :3], quads[:, [0, 2, 3]]]).astype(np.int32)
    Path("scans/box").mkdir(parents=True)
    pcprep.write("scans/box/on.ply", Shape(np.vstack([corners, 3 * corners[::2]]) @ tilt(30).T, faces))
    cli("import scans")
    assert "floor removed from 1 shape" in cli("resample --points 2000 --remove-floor")
    cli("voxelize --grid 8 --mode surface")
    stored = pcprep.open_shards("cache/scans/points-2000")[0]
    np.testing.assert_allclose(np.ptp(stored["points"], axis=0) * stored["scale"], 2, atol=0.01)
    cells = np.argwhere(pcprep.open_shards("cache/scans/voxels-8")[0]["voxels"])
    assert np.ptp(cells, axis=0).max() < 6  # The floor would reach across the grid.


def test_the_recipe_repeats_it_for_a_file_and_its_whole_cloud(cli):
    write_folder(Path("scans"), {"table/on.npy": npy(scan()), "table/off.npy": npy(filled(TABLE))})
    cli("import scans")
    assert "floor" not in cli("resample --points 500")
    before = pcprep.open_shards("cache/scans/points-500")
    plain = before[before.ids.index("off")]["points"]
    assert "floor removed from 1 shape, no floor found in 1 shape" in cli("resample --points 500 --remove-floor")
    output = pcprep.open_output("cache/scans/points-500")
    shards = output.open()
    np.testing.assert_array_equal(shards[shards.ids.index("off")]["points"], plain)
    items, whole = output.lineage.prepare_with_original("scans/table/on.npy")
    np.testing.assert_array_equal(items.arrays["points"], shards[shards.ids.index("on")]["points"])
    np.testing.assert_array_equal(pcprep.open_originals(output)[shards.ids.index("on")].points, whole.points)
    nearest = whole.points[pcprep.knn(whole.points, items.arrays["points"], 1)[:, 0]]
    np.testing.assert_allclose(nearest, items.arrays["points"], atol=1e-6)
