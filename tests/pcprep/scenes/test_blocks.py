"""The `blocks` stage."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import pcprep
from pcprep import Shape
from pcprep.formats import VERSIONS, limits
from pcprep.scenes import spacing
from pcprep.scenes.reading import chunks_of_shape
from tests.datasets import flip_a_byte, shard_paths
from tests.surveys import FAR, FEET, METRES, save, survey, with_wkt

pytestmark = pytest.mark.usefixtures("small_chunks")
BLOCKS = "blocks --cell 0.5 --npoint 400"


@pytest.fixture
def tiles(cli):
    for seed, name in enumerate(["train/a.laz", "train/b.las", "test/c.las"]):
        save(survey(size=(40, 30, 1), seed=seed), f"tiles/{name}")
    cli("import tiles")
    return pcprep.open_dataset()


def cell_of(points):
    return spacing.cell_for(chunks_of_shape(Shape(points), ()))


def test_shards_hold_the_blocks_that_a_new_file_gets_with_the_names_of_their_classes(cli, tiles, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    assert "blocks of 3 scenes at a cell of 0.5" in cli(BLOCKS)
    output = tiles.outputs["blocks-0.5"]
    shards = output.open("test")
    assert len(shards.shard_sizes) > 2
    assert shards.ids == [f"c#{number}" for number in range(len(shards))]
    with output.lineage.open_scene("tiles/test/c.las") as scene:
        blocks = list(scene.blocks(400))
    for index, block in zip(range(len(shards)), blocks, strict=True):
        stored = shards.unpadded(index)
        for name, array in (block.attributes | {"points": block.points, "own": block.own}).items():
            assert_array_equal(stored[name], array)
        assert_array_equal(stored["center"], block.center)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1 << 20)
    assert_array_equal(output.lineage.prepare("tiles/test/c.las").arrays["center"], shards[:]["center"])
    assert output.schema["segment"].classes[2::4] == ("ground", "building")
    assert shards.notes["class:6"] == sum((one.attributes["segment"][one.own] == 6).sum() for one in blocks)
    assert output.digest == "7bd97463d2f6e57cef810ac57ad73683"


def test_a_split_is_scored_over_every_raw_point_by_the_indices_of_the_map(cli, tiles):
    Path("map.toml").write_text("built = [6]\nground = [2]")
    cli("import tiles --segments map.toml")
    output = tiles.blocks(0.05)
    assert [output.lineage.legend.number(index) for index in (0, 1)] == [6, 2]
    for scene, seed in zip(pcprep.open_scenes(output, "test"), [2], strict=True):
        scene.classify(lambda block: np.eye(3)[block.attributes["segment"]])
        labels, _, truth = map(np.concatenate, zip(*scene.results(), strict=True))
        numbers = np.array(survey(size=(40, 30, 1), seed=seed).classification)
        assert_array_equal(truth, np.select([numbers == 6, numbers == 2], [0, 1], -1))
        assert_array_equal(labels, truth % 3)


def test_other_tools_read_both_formats_and_a_damaged_shard_is_rebuilt(cli, tiles):
    cli(BLOCKS)
    output = tiles.outputs["blocks-0.5"]
    shard, *_ = output.manifest.all_shards
    segment, path = output.read(shard).arrays["segment"], output.manifest.place_of(shard, output.path)
    assert_array_equal(zarr.open_array(path / "segment")[...], segment)
    assert (path / "segment" / "c.0").stat().st_size < segment.nbytes / 4
    flip_a_byte(path / "segment" / "c.0", 40)
    assert "did not pass the checksums" in cli("verify", fails=True)
    assert output.digest in cli("verify --repair")
    count = len(output.manifest.all_shards)
    assert f"{output.digest}, {count} of {count} shards reused" in cli(f"{BLOCKS} --format hdf5")
    with h5py.File(path.with_suffix(".h5")) as file:
        assert_array_equal(file["segment"], segment)
    assert output.digest in cli("verify")
    assert "removed" in cli("clean blocks-0.5")
    assert not tiles.outputs


def test_a_changed_scene_is_made_again_alone_and_a_bad_one_can_be_skipped(cli, tiles):
    before = tiles.blocks(0.5, npoint=400)
    assert "nothing to do" in cli(BLOCKS)
    Path("tiles/train/a.laz").write_bytes(Path("tiles/train/a.laz").read_bytes()[:-99])
    assert "stale" in cli("status")
    assert "a.laz: the file is cut off" in cli(BLOCKS, fails=True)
    after = tiles.blocks(0.5, npoint=400, skip_bad=True)
    assert after.reused == len(after.manifest.all_shards) == len(shard_paths(after.path))
    assert after.open("test").ids == before.open("test").ids
    assert list(after.manifest.skipped) == ["a"]


def test_blocks_stay_fresh_when_a_new_reader_gives_the_same(cli, tiles, monkeypatch):
    tiles.blocks(npoint=400)
    monkeypatch.setitem(VERSIONS, ".las", VERSIONS[".las"] + 1)
    assert tiles.status()[1].state == "fresh"


def test_the_cell_is_chosen_from_the_training_scenes_alone_and_remembered(cli, tiles):
    Path("job.toml").write_text('source.path = "tiles"\n[blocks]\nnpoint = 400')
    [(name, output)] = pcprep.run("job.toml").outputs.items()
    assert name == "blocks-auto"
    save(survey(size=(900, 900, 1)), "tiles/test/c.las")
    assert tiles.blocks(npoint=400).lineage.cell == output.lineage.cell == 0.6
    shutil.move("tiles", "elsewhere")
    assert "nothing to do" in cli("blocks --npoint 400")


def test_attributes_can_be_named_and_a_scene_without_classes_is_told_of(cli, tiles):
    assert "'gps', which no file" in cli("blocks --cell 1 --attributes gps", fails=True)
    pcprep.write("tiles/test/d.ply", Shape(np.eye(3), attributes={"user_data": np.ones(3)}))
    Path("map.toml").write_text("ground = [2]")
    cli("import tiles --segments map.toml")
    output = tiles.blocks(1, attributes="user_data")
    assert sorted(one.name for one in output.schema.attributes) == ["own", "segment", "user_data"]
    assert "1 scene with no labelled point" in output.remarks


def test_the_cell_follows_the_spacing_outdoors_and_the_height_indoors_in_any_units(monkeypatch):
    monkeypatch.setattr("pcprep.formats.las.CHUNK_POINTS", 9000)
    monkeypatch.setattr(spacing, "_SAMPLE_POINTS", 12_000)
    random = np.random.default_rng(0)
    ground = (random.random((27_000, 3)) * [40, 40, 0.05]).round(2)
    assert cell_of(ground) == cell_of(ground + FAR) == cell_of(ground[ground[:, 0].argsort()]) == 0.15
    assert cell_of(np.vstack([ground + FAR, ground + FAR, [[0, 0, 0]]])) == 0.15
    assert_allclose(cell_of(ground / 0.3048) * 0.3048, 0.15, 0.25)
    wall = random.random((12_000, 3)) * [0.5, 0.001, 3]
    assert (cell_of(wall), cell_of(wall * 1000)) == (0.04, 40)


def test_tiles_in_feet_beside_tiles_in_metres_are_refused(cli):
    for name, text in {"a": METRES, "b": FEET}.items():
        save(with_wkt(survey(50), text), f"tiles/{name}.las")
    cli("import tiles")
    assert "b is in feet" in cli("blocks --cell 1", fails=True)


def test_a_new_text_file_may_lack_the_column_of_classes(cli):
    Path("rows").mkdir()
    for name, row in {"rows/a.xyz": "1 2 3 9 4 0", "bare.xyz": "1 2 3 9", "short.xyz": "1 2 3"}.items():
        Path(name).write_text(row)
    lineage = pcprep.import_dataset("rows", columns="x,y,z,intensity,segment,_").blocks(1).lineage
    with lineage.open_scene("bare.xyz") as scene:
        assert scene.attributes == ["intensity"]
    with pytest.raises(pcprep.ShapeError, match="names 6 columns, and the file has 3"):
        lineage.open_scene("short.xyz")
