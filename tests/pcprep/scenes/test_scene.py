"""Scenes that go out as blocks and come back as labels."""

import struct

import laspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pcprep
from pcprep import InputError, Shape, ShapeError
from pcprep.formats import las, limits
from pcprep.scenes import thinned
from tests.surveys import FAR, save, survey

pytestmark = pytest.mark.usefixtures("small_chunks")


def blocks_of(given, cell=0.2, npoint=400, **options):
    with pcprep.open_scene(given, cell, **options) as scene:
        return list(scene.blocks(npoint))


def contents(blocks):
    return [[one.tobytes() for one in (block.points, block.own, *block.attributes.values())] for block in blocks]


def labelled_by(scene, name, **cutting):
    """Give each kept point its own attribute as its label, last block first, and return those of all raw points."""
    for block in reversed(list(scene.blocks(**cutting))):
        scene.label(block, block.attributes[name][block.own].astype(int))
    return np.concatenate([part.labels for part in scene.results()])


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    count=st.integers(1, 2500),
    size=st.tuples(*[st.sampled_from([1, 30, 3000])] * 2, st.sampled_from([1, 30, 900])),
    npoint=st.sampled_from([40, 500, 5000]),
    margin=st.sampled_from([0, 3, 300]),
    holes=st.sampled_from([0, 0.4]),
)
def test_every_point_gets_the_label_of_the_point_nearest_the_centre_of_its_cell(count, size, npoint, margin, holes):
    random = np.random.default_rng(count)
    whole = random.integers(0, size, (count, 3))
    is_real = random.random(count) >= holes
    is_real[0] = True
    cloud = Shape(np.where(is_real[:, None], whole / 10 + FAR, np.nan), attributes={"row": np.arange(count)})
    with pcprep.open_scene(cloud, 0.3, attributes=["row"]) as scene:
        labels, blocks = labelled_by(scene, "row", npoint=npoint, margin=margin), list(scene.blocks(npoint, margin))
    assert (labels[~is_real] == -1).all()
    cells, offsets = np.divmod(whole - whole[is_real].min(0), 3)
    distances = np.square(offsets - 1.5).sum(1)
    assert_array_equal(cells[labels[is_real]], cells[is_real])
    assert (distances[labels] <= distances)[is_real].all()
    own = np.concatenate([block.attributes["row"][block.own] for block in blocks])
    assert sorted(own) == sorted(set(labels[is_real]))
    assert len(own) == len(np.unique(cells[is_real], axis=0)) == scene.thinned
    for block in blocks:
        assert len(block.points) <= npoint
        assert_allclose(block.points + block.center, cloud.points[block.attributes["row"].astype(int)], 0, 1e-4)


def test_a_margin_has_all_the_neighbours_of_a_blocks_own_points():
    whole = np.random.default_rng(0).integers(0, (900, 600, 2), (4000, 3))
    with pcprep.open_scene(Shape(whole, attributes={"row": np.arange(4000)}), 1, attributes=["row"]) as scene:
        blocks = list(scene.blocks(600, margin=9))
    kept = np.concatenate([block.attributes["row"][block.own] for block in blocks]).astype(int)
    assert len(blocks) > 8
    for block in blocks:
        own, places = whole[block.attributes["row"][block.own].astype(int), :2], whole[kept, :2]
        is_near = ((own.min(0) - 9 <= places) & (places <= own.max(0) + 9)).all(1)
        assert sorted(block.attributes["row"]) == sorted(kept[is_near])


def test_a_survey_gives_the_same_blocks_moved_shuffled_compressed_or_with_a_wrong_header(tmp_path):
    made = survey(size=(70, 4, 1))
    blocks = blocks_of(path := save(made, tmp_path / "a.las"))
    assert len(blocks) > 5
    assert list(blocks[0].attributes) == ["colors", "intensity", "segment", "return_number"]
    assert contents(blocks_of(pcprep.read(path))) == contents(blocks)
    for lowest in (0, FAR[0] + 33.33, np.nan, -1e300):
        data = bytearray(path.read_bytes())
        struct.pack_into("<d", data, 187, lowest)
        (tmp_path / "b.las").write_bytes(data)
        assert contents(blocks_of(tmp_path / "b.las")) == contents(blocks)
    made.points = made.points[np.random.default_rng(0).permutation(len(made.points))]
    made.X, made.Y, made.Z = made.X + 300_000_007, made.Y - 900_000_001, made.Z + 12_345
    moved = blocks_of(save(made, tmp_path / "c.laz"))
    assert contents(moved) == contents(blocks)
    assert_allclose(moved[3].center - blocks[3].center, [3_000_000.07, -9_000_000.01, 123.45], 0, 1e-6)


def test_intensity_is_a_rank_whatever_the_sensors_range():
    points, raw = np.arange(3000.0).reshape(-1, 3), np.random.default_rng(0).integers(0, 200, 1000)
    expected = ((raw[:, None] > raw).mean(1) + (raw[:, None] >= raw).mean(1)) / 2
    for values in raw.astype(np.uint8), (raw * 300).astype(np.uint16), np.log(raw + 0.5), raw - 2000:
        [block] = blocks_of(Shape(points, attributes={"intensity": values}), 1, 1000)
        assert_allclose(block.attributes["intensity"], expected, 1e-6)


def test_chunks_that_are_blank_or_withheld_and_a_stray_at_zero_cost_the_rest_nothing(tmp_path):
    made = survey()
    made.classification[:700] = made.intensity[:700] = 0
    made.withheld[700:1400] = True
    made.x[-1] = made.y[-1] = 0
    with pcprep.open_scene(save(made, tmp_path / "a.las"), 0.05) as scene:
        labels = labelled_by(scene, "segment")
        assert_array_equal(np.concatenate([part.truth for part in scene.results()]), labels)
    assert_array_equal(labels, np.where(made.withheld, -1, np.array(made.classification, int)))


def test_a_survey_past_the_limit_on_a_files_size_is_streamed_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    path = save(made := survey(), tmp_path / "in" / "a.laz")
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(las, "parse", None)

    def probabilities(block):
        return np.eye(7)[block.attributes["segment"]] * 0.75

    with pcprep.open_scene(path, 0.05, scratch=tmp_path) as scene:
        scene.classify(probabilities, npoint=300, jobs=3)
        assert [one.name for one in tmp_path.iterdir()] == ["in"]
        copy = laspy.read(scene.write(tmp_path / "out", numbers=range(10, 17), confidence=True))
    assert_array_equal(copy.classification, made.classification + 10)
    assert set(copy.confidence) == {0.75}


def test_a_text_scene_with_y_up_and_holes_is_written_as_ply_in_its_own_axes(tmp_path):
    points = np.random.default_rng(0).integers(0, (99, 2, 99), (1500, 3)).astype(float)
    points[[0, 700, 1499]] = np.nan
    np.savetxt(tmp_path / "a.xyz", points)
    with pcprep.open_scene(tmp_path / "a.xyz", 0.5, up="y") as scene:
        scene.classify(lambda block: np.eye(2)[block.points[:, 2].astype(int)])
        copy = pcprep.read(scene.write(tmp_path, confidence=True))
    assert_array_equal(copy.points, points[copy.rows])
    assert_array_equal(copy.attributes["segment"], copy.points[:, 1])
    assert set(copy.attributes["confidence"]) == {1}


def test_mistakes_are_named(tmp_path, monkeypatch):
    with pcprep.open_scene(np.eye(3), 0.1) as scene:
        [block] = scene.blocks()
        with pytest.raises(InputError, match="have not been labelled"):
            list(scene.results())
        for labels, message in ([1, 2], "3 own points"), ([1, -1, 1], "from 0 to"), ([0.5] * 3, "whole numbers"):
            with pytest.raises(InputError, match=message):
                scene.label(block, labels)
        with pytest.raises(InputError, match="opened from a file"):
            scene.write(tmp_path)
    with pytest.raises(InputError, match="cell must be"):
        pcprep.open_scene(np.eye(3), 0)
    with pytest.raises(ShapeError, match="Remove the stray points"):
        pcprep.open_scene(np.eye(3) * 1e30, 1)
    made = survey()
    (cut := tmp_path / "cut.laz").write_bytes(save(made, cut).read_bytes()[:-500])
    with pytest.raises(ShapeError, match=r"cut\.laz: the file is cut off"):
        pcprep.open_scene(cut, 1)
    with pytest.raises(ShapeError, match="over 50 cells apart"):
        pcprep.open_scene(np.random.default_rng(0).random((5000, 3)), 1e-6)
    monkeypatch.setattr(thinned, "MAX_BUCKETS", 100)
    with pytest.raises(ShapeError, match=r"a\.las: .* larger --cell"):
        pcprep.open_scene(save(made, tmp_path / "a.las"), 0.001)
    made.withheld[:] = True
    with pytest.raises(ShapeError, match=r"a\.las: it has no points"):
        pcprep.open_scene(save(made, tmp_path / "a.las"), 1)


@pytest.mark.parametrize("stray", [[0, 0, 0], [*FAR[:2], -1e7]])
def test_a_far_stray_point_costs_the_others_no_precision(stray):
    points = np.vstack([np.random.default_rng(0).integers(0, 3000, (300, 3)) / 100 + FAR, stray])
    blocks = blocks_of(Shape(points, attributes={"row": np.arange(301)}), attributes=["row"])
    assert sorted(len(block.points) for block in blocks) == [1, 300]
    for block in blocks:
        assert_allclose(block.points + block.center, points[block.attributes["row"].astype(int)], 0, 1e-4)


@pytest.mark.parametrize(("name", "count"), [("a.las", 900), ("a.laz", 51_000)])
def test_a_header_that_counts_too_few_points_is_refused(tmp_path, name, count):
    data = bytearray(save(survey(count), tmp_path / name).read_bytes())
    struct.pack_into("<Q", data, 247, 500)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ShapeError, match="more points than the 500 of its header"):
        pcprep.open_scene(tmp_path / name, 1)
