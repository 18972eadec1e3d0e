import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pcprep
from pcprep import Shape
from pcprep.formats import las
from pcprep.report import overview
from pcprep.report.coloring import legend_palette
from pcprep.report.views import Views
from pcprep.sources.layouts.semantic_kitti import LEGEND

FAR = np.array([770_500, 6_277_500, 0])


def yard(seed=0, count=3000, origin=FAR):
    """Flat ground of 40 by 30, with a roof at a height of 6 over its north-east quarter."""
    points = (np.random.default_rng(seed).random((count, 3)) * (40, 30, 0.1)).round(2)
    is_roof = (points[:, 0] > 20) & (points[:, 1] > 15)
    points[is_roof, 2] += 6
    return Shape(points + origin, attributes={"segment": np.where(is_roof, 6, 2)})


def redness(image):
    red, green, _ = np.asarray(image, int).transpose(2, 0, 1)
    return red > 2 * green + 20


def key_of(picture, color_by=None):
    return [name for name, _ in picture.figure.coloring(color_by).key]


@pytest.mark.parametrize(("scale", "corner"), [((1, 1, 1), (0, 1)), ((1, 3, 1), (1, 1))])
def test_a_roof_is_drawn_where_it_is_and_a_long_scene_lies_across(scale, corner):
    scene = yard(origin=0)
    points, colors = scene.points * scale, np.where(scene.attributes["segment"][:, None] == 6, (1, 0, 0), (0, 0.5, 0))
    above, side = Views.of(points, 200, 200).draw(points, colors)
    assert above.width == side.width > above.height
    rows, columns = np.nonzero(redness(above))
    assert (rows.mean() / above.height, columns.mean() / above.width) == pytest.approx(
        np.add(corner, 0.5) / 2, abs=0.05
    )
    rows, columns = np.nonzero(redness(side))
    assert rows.max() < side.height / 3
    assert columns.min() > 0.45 * side.width


def test_a_scene_looks_the_same_far_from_the_origin_and_with_a_stray():
    near, colors = yard(origin=0, count=6000).points, np.full((6000, 3), 0.5)
    pictures = [np.asarray(Views.of(points, 200, 200).draw(points, colors)[0], int) for points in (near, near + FAR)]
    assert abs(pictures[0] - pictures[1]).mean() < 0.1
    assert Views.of(np.vstack([near, [5000, 0, 900]]), 200, 200).high == pytest.approx([40, 30, 6], abs=2)


def test_a_room_is_drawn_without_its_ceiling():
    points = np.random.default_rng(0).random((8000, 3)) * (5, 4, 0.01)
    points[::2, 2] += 3
    views = Views.of(points, 100, 100)
    above, _ = views.draw(points, np.where(points[:, 2:] > 1, (1, 0, 0), (0, 0.5, 0)))
    assert not redness(above).any()
    assert views.captions[0].startswith("From below the ceiling")
    assert not Views.of(yard().points, 100, 100).is_room


@pytest.mark.parametrize("points", [[[1, 2, 3]], [[0, 0, 0], [0, 0, 9]], [[0, 0, 0], [0, 7, 0]]])
def test_a_scene_with_no_extent_is_drawn(points):
    assert (np.asarray(pcprep.show(Shape(np.array(points, float)), scene=True).image)[70:-60] < 200).any()


def test_a_survey_is_streamed_and_drawn_from_an_even_sample(cli, monkeypatch):
    scene = yard(count=20_000)
    pcprep.write("big.las", scene.take(scene.points[:, 0].argsort()))
    monkeypatch.setattr(las, "CHUNK_POINTS", 1000)
    monkeypatch.setattr(overview, "MAX_DRAWN_POINTS", 3000)
    monkeypatch.setattr("pcprep.formats.limits.MAX_FILE_BYTES", 1000)
    picture = pcprep.show("big.las")
    [panel] = picture.figure.panels
    assert panel.note == "20,000 points"
    assert 1500 < len(panel.cloud.points) <= 3000
    assert panel.cloud.points[:, 0].mean() - FAR[0] == pytest.approx(20, abs=1)
    assert key_of(picture) == ["ground", "building"]


def test_a_scene_is_coloured_by_class_or_else_by_its_colours_or_by_height(cli):
    scene, colors = yard(), np.full((3000, 3), 0.5)
    for attributes, name in [
        (scene.attributes | {"colors": colors}, "segment"),
        ({"colors": colors}, "colors"),
        ({}, "height"),
    ]:
        pcprep.write("scan.las", Shape(scene.points, attributes=attributes))
        figure = overview.scene_of_file("scan.las", pcprep.Reading(), None, None)
        assert figure.coloring(None).name == name
    assert "has no 'intensity' for --color-by. It has height" in cli("show scan.las --color-by intensity", fails=True)
    assert "drawn without voxels" in cli("show scan.las --scene --grid 8", fails=True)


def test_each_of_many_classes_has_a_colour_of_its_own():
    assert len(np.unique(legend_palette(LEGEND, range(19)), axis=0)) == 19


@pytest.fixture
def tiles(cli):
    for name, seed in {"train/a": 1, "train/<b>": 2, "test/c": 3, "test/copy": 1}.items():
        Path("tiles", name).parent.mkdir(parents=True, exist_ok=True)
        (scene := yard(seed)).attributes["intensity"] = np.arange(3000)
        pcprep.write(f"tiles/{name}.las", scene)
    Path("map.toml").write_text("roof = [6]\nlawn = [2]\npond = [9]")
    data = pcprep.import_dataset("tiles", segments="map.toml")
    data.blocks(0.05, npoint=1500)
    return data


def test_a_scene_is_drawn_beside_its_blocks_which_outlive_the_source(cli, tiles):
    picture = tiles.show("c")
    source, blocks = picture.figure.panels
    assert key_of(picture) == key_of(pcprep.show("tiles/test/c.las", tiles)) == ["roof", "lawn"]
    assert len(blocks.outlines) > 1
    assert 2950 < len(blocks.cloud.points) <= 3000  # No margin is drawn twice.
    assert blocks.cloud.points.mean(axis=0) == pytest.approx(source.cloud.points.mean(axis=0), abs=0.1, rel=0)
    assert np.array_equal(blocks.cloud.attributes["segment"] == 0, blocks.cloud.points[:, 2] > 3)
    source, blocks = (panel.cloud.attributes["intensity"] for panel in tiles.show("c", "intensity").figure.panels)
    assert np.sort(blocks)[::100] == pytest.approx(np.sort(source)[::100], abs=20)
    assert "Near ones are copy" in cli("show cop", fails=True)
    shutil.rmtree("tiles")
    assert cli("show 'c#1' --color-by height --out one.png") == "one.png: blocks-0.05\n"
    assert Image.open("one.png").mode == "RGB"


def test_the_report_counts_points_and_finds_a_tile_in_two_splits(tiles):
    report = tiles.report()
    assert report.summary == "4 scenes with 3 classes; 0 skipped, 1 in more than one split"
    assert report.findings.balance == pytest.approx(np.array([[1500, 1500], [4500, 4500], [0, 0]]), abs=100)
    assert "a (train), copy (test)" in report.html
    assert "&lt;b&gt;: train" in report.html
    assert report.html.count("<img") == 8


def test_commands_for_shapes_say_what_to_do_with_scenes(cli, tiles):
    assert "pcprep blocks --dataset tiles" in cli("fps", fails=True)
    assert "only shapes are exported" in cli("export", fails=True)
    assert cli("verify").count("fresh") == 2


def test_the_areas_of_one_file_are_no_copies_of_each_other(cli):
    pcprep.write("big.las", yard())
    data = pcprep.import_dataset("big.las", test_fraction=0.3)
    data.blocks(0.05)
    assert data.report().summary == "2 scenes with 2 classes; 0 skipped, 0 in more than one split"


def test_objects_that_were_also_cut_into_blocks_are_still_drawn_as_shapes(cli):
    for name in ("oak", "birch"):
        Path("trees", name).mkdir(parents=True)
        pcprep.write(f"trees/{name}/{name}.las", yard(count=300))
    data = pcprep.import_dataset("trees")
    data.blocks(1)
    assert pcprep.show("trees/oak/oak.las", data).summary == "source, fps-1024, voxels-32"
    assert data.report().summary.startswith("2 shapes in 2 classes")
