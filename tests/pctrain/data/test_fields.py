"""Per-point fields reach a batch still attached to their points, whatever their names."""

import importlib

import numpy as np
import pytest
import torch
from torch.nn import functional

import pcprep
from pcprep.fields import ATTRIBUTES
from pcprep.formats.memory import as_shape
from pctrain import Augmentation, ShardLoader
from pctrain.data import batches_of
from tests.stand_in import stand_in_gpu

MOVES = Augmentation(scale=(0.5, 2), shift=0.5, rotate="so3", point_dropout=0.5)
TETRAHEDRON = np.array([[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]], np.int32)


@pytest.fixture
def _registered():
    pcprep.register_field(importlib.import_module("tests.plugins.anchor").ANCHOR)
    yield
    del ATTRIBUTES["anchor"]


def scan(seed, count):
    """A synthetic cloud whose attributes are functions of its positions."""
    points = np.random.default_rng(seed).random((count, 3))
    attributes = {"colors": points, "intensity": points[:, 0], "segment": (points[:, 2] * 3).astype(np.int32)}
    return pcprep.Shape(points, attributes=attributes)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Long and short clouds."""
    clouds = [scan(seed, count) for seed, count in enumerate([200, 20, 64, 7, 100, 31])]
    dataset = pcprep.from_arrays(clouds, [0, 1] * 3, cache=tmp_path_factory.mktemp("scans"), splits="train")
    return {"points": dataset.resample(64), "voxels": dataset.voxelize(6, rotations=2), "clouds": clouds}


@pytest.mark.usefixtures("_registered", "small_shards")
@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_a_field_of_ones_own_stays_with_its_point_from_the_source_to_an_augmented_batch(tmp_path, format):
    """Each anchor is halfway from its point to the origin, so `2 * anchor - point` is one place for a whole shape."""
    random = np.random.default_rng(0)
    sources = [(500, None), (20, None), (4, TETRAHEDRON)] * 4  # Thinned, short, and a mesh.
    shapes = [
        pcprep.Shape(points := random.random((count, 3)), faces, attributes={"anchor": points / 2})
        for count, faces in sources
    ]
    dataset = pcprep.from_arrays(shapes, [0, 1] * 6, cache=tmp_path, splits="train", up="y")
    output = dataset.fps(32, points=128, format=format)
    plain = output.open()[:]
    origins = np.broadcast_to((-plain["center"] / plain["scale"][:, None])[:, None], (12, 32, 3))
    np.testing.assert_allclose(2 * plain["anchor"] - plain["points"], origins, atol=1e-5)

    loader = ShardLoader(output, batch_size=3, augmentation=MOVES, window=1)
    assert (loader.order, len(loader.shards.shard_sizes) > 1) == ("streamed", True)
    for batch in loader:
        origins = 2 * batch["anchor"] - batch["points"]
        torch.testing.assert_close(origins, origins[:, :1].expand(-1, 32, -1), atol=1e-4, rtol=0)
        assert not np.allclose(batch["anchor"], plain["anchor"][batch["index"]], atol=0.01)


@pytest.mark.parametrize("window", [0, 1])
@pytest.mark.parametrize("npoint", [None, 24])
def test_all_per_point_fields_come_by_default_as_they_are_stored(scans, window, npoint):
    [batch] = ShardLoader(scans["points"], npoint=npoint, window=window)
    stored = scans["points"].open()[batch["index"].numpy()]
    assert batch.keys() == {"label", "index", "points", "count", "colors", "intensity", "segment"}
    assert batch["segment"].dtype == torch.int64
    for name in ("points", "colors", "intensity", "segment"):
        np.testing.assert_array_equal(batch[name], stored[name][:, :npoint])


def test_values_and_classes_follow_the_shuffle_and_are_not_moved(scans):
    [plain], [moved] = (ShardLoader(scans["points"], augmentation=moves) for moves in (None, MOVES))
    is_same = (moved["colors"][:, :, None] == plain["colors"][:, None]).all(3)
    assert is_same.any(2).all()
    source = is_same.byte().argmax(2)
    assert not torch.equal(moved["colors"], plain["colors"])
    for name in ("intensity", "segment"):
        assert torch.equal(moved[name], plain[name].gather(1, source))
    before = functional.pad(plain["points"].gather(1, source[..., None].expand(-1, -1, 3)), (0, 1), value=1).double()
    affine = torch.linalg.lstsq(before, moved["points"].double(), driver="gelsd").solution
    torch.testing.assert_close((before @ affine).float(), moved["points"], atol=1e-4, rtol=0)


def test_fields_are_chosen_by_name(scans):
    [batch] = ShardLoader(scans["points"], shuffle=False, fields=["intensity", "scale", "center", "label"])
    assert batch.keys() == {"label", "index", "points", "count", "intensity", "scale", "center"}
    places = batch["points"] * batch["scale"][:, None, None] + batch["center"][:, None]
    torch.testing.assert_close(places[..., 0].float(), batch["intensity"])
    assert next(iter(ShardLoader(scans["points"], fields=[]))).keys() == {"label", "index", "points", "count"}


@pytest.mark.parametrize("output", ["points", "voxels"])
def test_an_absent_field_is_refused_with_those_that_there_are(scans, output):
    with pytest.raises(pcprep.InputError, match=r"no field 'colour'.* colors, .*scale"):
        ShardLoader(scans[output], fields=["colour"])


@pytest.mark.parametrize("window", [0, 1])
def test_dense_voxels_come_with_their_fields_as_indexing_gives_them(scans, window):
    [batch] = ShardLoader(scans["voxels"], shuffle=False, window=window).batches(view=1)
    stored = scans["voxels"].open()[:]
    assert batch["segment"].dtype == torch.int64
    for name in ("voxels", "colors", "intensity", "segment"):
        np.testing.assert_array_equal(batch[name], stored[name][:, 1])


def test_cells_keep_their_fields_as_they_are_mirrored_and_pushed_off_the_grid(scans):
    moves = Augmentation(shift=0.7)
    [plain], [sparse] = (ShardLoader(scans["voxels"], sparse=True, augmentation=one) for one in (None, moves))
    [dense], voxels = ShardLoader(scans["voxels"], augmentation=moves), sparse["voxels"]
    is_kept = voxels.values != 0
    assert 0 < is_kept.sum() < len(is_kept)
    for name, empty in (("colors", 0), ("segment", -1)):
        assert torch.equal(dense[name][tuple(voxels.cells[:, is_kept])], plain["voxels"].attributes[name][is_kept])
        assert (dense[name][dense["voxels"] == 0] == empty).all()


def test_a_solids_cells_come_with_their_fields(tmp_path):
    corners = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    mesh = pcprep.Shape(corners, TETRAHEDRON, attributes={"colors": (corners + 2) / 4})
    output = pcprep.from_arrays([mesh, mesh], [0, 1], cache=tmp_path, splits="train").voxelize(16, mode="solid")
    [batch], stored = ShardLoader(output, shuffle=False), output.open()[:]
    assert 0 < stored["colors"].any(4).sum() < stored["voxels"].sum()
    np.testing.assert_array_equal(batch["colors"], stored["colors"])


@pytest.mark.parametrize("output", ["points", "voxels"])
@pytest.mark.parametrize("window", [0, 1])
def test_fields_reach_a_gpu_without_a_wait(scans, output, window):
    with stand_in_gpu() as gpu:
        fields = ["colors", "segment", "scale"]
        loader = ShardLoader(scans[output], fields=fields, augmentation=MOVES, device="cuda", window=window)
        gpu.waits.clear()
        [batch] = loader
        assert {batch[name].device.type for name in fields} == {"cuda"}
        assert gpu.waits == []


def test_clouds_in_memory_are_batched_as_stored_ones_are(scans):
    output, fields = scans["points"], ["colors", "segment", "scale"]
    [stored] = ShardLoader(output, shuffle=False, fields=fields, npoint=24)
    items = [output.lineage.prepare(scans["clouds"][int(name)]) for name in output.open().ids]
    batches = list(batches_of(items, fields, 24, batch_size=4))
    assert [len(batch["index"]) for batch in batches] == [4, 2]
    for name in stored.keys() - {"label"}:
        assert torch.equal(torch.cat([batch[name] for batch in batches]), stored[name])


def test_voxels_in_memory_are_batched_with_every_view(scans):
    output = scans["voxels"]
    items = [output.lineage.prepare(scans["clouds"][int(name)]) for name in output.open().ids]
    batches = list(batches_of(items, ["colors", "scale"], None, batch_size=5))
    assert torch.cat([batch["index"] for batch in batches]).tolist() == np.arange(6).repeat(2).tolist()
    colors = torch.cat([batch["voxels"].dense("colors") for batch in batches])
    np.testing.assert_array_equal(colors.unflatten(0, (6, 2)), output.open()[:]["colors"])


def test_open_shards_keep_their_split(tmp_path):
    data = pcprep.from_arrays(
        [scan(n, 16) for n in range(5)], [0] * 5, cache=tmp_path, splits=["train"] * 2 + ["test"] * 3
    )
    loader = ShardLoader(pcprep.open_shards(data.resample(8).path, "test"))
    assert [batch["index"].tolist() for batch in loader] == [[0, 1, 2]]


def test_colours_in_memory_are_scaled_as_those_of_a_file():
    shape = pcprep.Shape(np.eye(3), attributes={"colors": np.eye(3, dtype=np.uint8) * 255})
    np.testing.assert_allclose(as_shape(shape).attributes["colors"], np.eye(3))


def test_a_missing_value_leaves_the_mean_of_its_cell(tmp_path):
    shape = pcprep.Shape(scan(0, 64).points, attributes={"intensity": np.resize([np.nan, 2, 2, 2], 64)})
    data = pcprep.from_arrays([shape], [0], cache=tmp_path, splits="train")
    data.resample(64)
    (batch,) = ShardLoader(data.voxelize(2), sparse=True)
    assert set(batch["voxels"].attributes["intensity"].tolist()) == {2}
