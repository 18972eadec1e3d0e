"""Voxel outputs have their points' attributes, and their shapes' sizes."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import pcprep
from pcprep.engine import task

CORNERS = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
FACES = np.array([[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]], np.int32)


def dataset(shapes, name="mine"):
    return pcprep.from_arrays(shapes, [0] * len(shapes), name, splits="train")


def painted(size=1):
    """A mesh whose colour is its position, from 0.25 to 0.75, and whose faces are classes."""
    colors, segment = (CORNERS + 2) / 4, np.arange(4, dtype=np.int32)
    return pcprep.Shape(CORNERS * size, FACES, attributes={"colors": colors}, face_attributes={"segment": segment})


@pytest.mark.parametrize("mode", ["surface", "occupancy", "density", "solid"])
@pytest.mark.parametrize("voxel_size", [None, 0.2])
def test_each_cell_has_the_colour_of_its_place_in_every_view(cli, mode, voxel_size):
    data = dataset([painted()])
    center = data.resample(2000).open()[0]["center"]
    shards = data.voxelize(24, mode=mode, rotations=4, voxel_size=voxel_size).open()
    grids, side = shards[0], voxel_size or shards.read_shard(0)["scale"][0] / 12
    assert grids.keys() == {"voxels", "colors", "segment", "label"}
    is_surface = data.voxelize(24, rotations=4, voxel_size=voxel_size).open()[0]["voxels"] > 0
    has_fields = is_surface if mode == "solid" else grids["voxels"] > 0
    np.testing.assert_array_equal(grids["segment"] >= 0, has_fields)
    np.testing.assert_array_equal(grids["colors"].any(4), has_fields)
    assert mode != "solid" or grids["voxels"].sum() > is_surface.sum()
    for turns, colors in enumerate(grids["colors"]):
        unturned = np.rot90(colors, -turns)
        cells = np.argwhere(unturned.any(3))
        errors = (cells - 11.5) * side + center - (4 * unturned[tuple(cells.T)] - 2)
        assert np.abs(errors).max() < 2 * side
        assert np.abs(errors).mean() < side / 2


@pytest.mark.parametrize("mode", ["surface", "solid"])
def test_attributes_change_no_voxel(cli, mode):
    outputs = [
        dataset([shape], name).voxelize(16, mode=mode, points=64)
        for name, shape in {"painted": painted(), "plain": pcprep.Shape(CORNERS, FACES)}.items()
    ]
    with_fields, plain = (output.open()[0] for output in outputs)
    assert plain.keys() == {"voxels", "label"}
    np.testing.assert_array_equal(with_fields["voxels"], plain["voxels"])


def test_a_value_that_is_declared_as_integers_is_averaged(cli, monkeypatch):
    monkeypatch.setitem(pcprep.fields.ATTRIBUTES, "returns", pcprep.Field("returns", dtype="uint8"))
    cloud = pcprep.Shape(CORNERS, attributes={"returns": np.array([1, 1, 1, 2], np.uint8)})
    assert dataset([cloud]).voxelize(1).open()[0]["returns"].item() == 1.25


def test_sizes_are_stored_and_checked_but_no_part_of_the_digest(cli):
    small, large = (dataset([painted(size)], f"size{size}").voxelize(8, points=64) for size in (1, 4))
    scale = pcprep.open_shards("cache/size4/points-64")[0]["scale"]
    assert large.open().read_shard(0)["scale"][0] == scale
    assert small.digest == large.digest
    [chunk] = [path for path in large.path.glob("shards/*/scale/**/*") if path.is_file() and path.suffix != ".json"]
    chunk.write_bytes(bytes(8))
    with pytest.raises(pcprep.DamagedError, match="scale"):
        large.open().read_shard(0)


def test_a_solid_is_the_same_made_in_one_pass_or_two_where_only_some_shapes_have_colours(cli, monkeypatch):
    monkeypatch.setattr(task, "_KEPT_FILE_BYTES", 1)
    one, two = (dataset([painted(), pcprep.Shape(CORNERS, FACES)], name) for name in ("one", "two"))
    two.resample(64)
    solids = [data.voxelize(16, mode="solid", points=64) for data in (one, two)]
    assert solids[0].digest == solids[1].digest


def test_the_commands_that_are_advised_give_a_released_output_its_sizes(cli):
    shutil.unpack_archive(Path(__file__).parents[2] / "released/format-1.zip")
    before = pcprep.open_shards(path := "cache/shapes/voxels-4-density-r2")
    with pytest.raises(pcprep.InputError, match="without its shapes' sizes") as refusal:
        before.read_shard(0, ["scale"])
    for line in re.findall(r"^  (pcprep .*)", str(refusal.value), re.MULTILINE):
        cli(line)
    after = pcprep.open_shards(path)
    assert after.digest == before.digest
    assert after.read_shard(0, ["scale"])["scale"].min() > 0
