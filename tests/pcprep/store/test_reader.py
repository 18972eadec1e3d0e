import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

from pcprep import PcprepError, from_arrays, open_shards
from tests.datasets import cloud, flip_a_byte, shard_paths


def data_of(shard):
    """The file that holds a shard's points, and where they start."""
    if shard.is_dir():
        return shard / "points" / "c.0.0.0", 0
    with h5py.File(shard) as file:
        return shard, file["points"].id.get_offset()


SPOILERS = {
    "deleted": lambda path, _: path.unlink(),
    "cut": lambda path, offset: path.write_bytes(path.read_bytes()[: offset + 8]),
    "altered": lambda path, offset: flip_a_byte(path, offset + 8),
}


@pytest.mark.parametrize("output", ["fps-32", "voxels-8"])
@pytest.mark.parametrize("indices", [5, -1, slice(2, 11, 3), [11, 0, 0, 7], [[1, 9], [4, 2]], [], np.arange(12) > 4])
def test_indexing_is_numpys(prepared, output, indices):
    shards = open_shards(prepared / output)
    everything = shards[:]
    for name, array in shards[indices].items():
        np.testing.assert_array_equal(array, everything[name][indices], strict=True)


@pytest.mark.usefixtures("small_shards")
@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_a_whole_split_with_a_short_cloud_is_its_shapes_one_by_one(tmp_path, format):
    clouds = [cloud(seed, count=10 if seed == 3 else 40) for seed in range(20)]
    shards = from_arrays(clouds, [0] * 20, cache=tmp_path, splits="train").resample(32, format=format).open()
    assert len(shards.shard_sizes) > 1
    for name, array in shards[:].items():
        np.testing.assert_array_equal(array, np.stack([one[name] for one in shards]), strict=True)


def test_a_split_describes_itself(prepared):
    shards = open_shards(str(prepared / "fps-32"), split="train")
    parts = [shards.read_shard(index) for index in range(len(shards.shard_sizes))]
    assert len(shards) == len(list(shards)) == 12
    assert shards.shard_sizes == [len(part["points"]) for part in parts]
    assert shards.nbytes == sum(array.nbytes for part in parts for array in part.values())
    np.testing.assert_array_equal(shards[:]["points"], np.concatenate([part["points"] for part in parts]))
    np.testing.assert_array_equal(shards[:]["label"], shards.labels, strict=True)
    with pytest.raises(PcprepError, match="no split 'val'; it has train, test"):
        open_shards(prepared / "fps-32", "val")


def test_changing_a_result_does_not_change_the_next(prepared):
    shards = open_shards(prepared / "fps-32")
    shards[0]["points"][:] = 9
    assert shards[0]["points"].max() <= 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("format", "start"), [("zarr", "fork"), ("hdf5", "fork"), ("hdf5", "spawn"), ("zarr", "forkserver")]
)
def test_workers_read_what_the_parent_did(cli, prepared, format, start):
    cli(f"fps --npoint 32 --format {format}")
    shards = open_shards(prepared / "fps-32")
    shards[0]
    [batch] = DataLoader(shards, batch_size=12, num_workers=1, multiprocessing_context=start, timeout=120)
    for name, array in shards[:].items():
        np.testing.assert_array_equal(batch[name], array)


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
@pytest.mark.parametrize("fault", SPOILERS)
def test_a_damaged_shard_is_named_with_the_command_that_mends_it(cli, prepared, format, fault):
    cli(f"fps --npoint 32 --format {format}")
    expected, shard = open_shards(prepared / "fps-32")[:], shard_paths(prepared / "fps-32")[1]
    SPOILERS[fault](*data_of(shard))
    shards = open_shards(prepared / "fps-32")
    with pytest.raises(PcprepError, match=shard.name) as refusal:
        shards[:]
    cli(str(refusal.value).partition("with: ")[2])
    np.testing.assert_array_equal(shards[:]["points"], expected["points"])


def test_an_altered_manifest_is_refused(prepared):
    path = prepared / "fps-32" / "manifest.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"classes": manifest["classes"][::-1]}))
    with pytest.raises(PcprepError, match=r"damaged.*verify --repair"):
        open_shards(path.parent)


def test_a_newer_format_is_neither_read_nor_overwritten(cli, prepared):
    path = prepared / "fps-32" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(PcprepError, match="newer pcprep"):
        open_shards(path.parent)
    assert "newer pcprep" in cli("fps --npoint 32", fails=True)


def test_a_reader_never_gets_the_data_of_a_rebuild(cli, prepared):
    shards = open_shards(prepared / "points-128")
    first = shards[0]["points"]
    cli("resample --points 128 --seed 1")
    np.testing.assert_array_equal(shards[0]["points"], first)
    with pytest.raises(PcprepError, match="was rebuilt while it was being read"):
        shards[-1]


def test_hdf5_opens_where_it_cannot_be_locked(cli, prepared):
    fcntl = pytest.importorskip("fcntl")
    cli("fps --npoint 32 --format hdf5")
    with shard_paths(prepared / "fps-32")[0].open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert open_shards(prepared / "fps-32")[0]["points"].shape == (32, 3)


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_the_docs_read_shards_with_the_plain_libraries(cli, prepared, format):
    cli(f"fps --npoint 32 --format {format}")
    cli(f"voxelize --grid 8 --format {format}")
    for made, documented in (("fps-32", "fps-1024"), ("voxels-8", "voxels-32")):
        shutil.copytree(prepared / made, f"cache/modelnet40/{documented}")
    page = (Path(__file__).parents[3] / "docs" / "shard-format.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    np.testing.assert_array_equal(names["points"], open_shards(prepared / "fps-32")[:]["points"])
    np.testing.assert_array_equal(names["labels"], open_shards(prepared / "fps-32").labels)
    np.testing.assert_array_equal(names["voxels"], open_shards(prepared / "voxels-8")[:]["voxels"])
