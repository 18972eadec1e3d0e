import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pcprep
from pcprep import Shape, formats
from pcprep.report.coloring import OWN_COLORS, choose_coloring
from pcprep.report.picture import PANEL_PIXELS
from pcprep.report.render import render_colored
from pcprep.report.subjects import Camera, Cubes

RED, GREEN, BLUE = np.eye(3, dtype=np.float32)
WALL = np.array([[0, 0, 0], [1, 0, 0], [1, 0, 2], [0, 0, 2]], float), np.array([[0, 1, 2], [0, 2, 3]], np.int32)


def post(**attributes):
    """An upright cloud, with each attribute's first value in its lower half and its second in the upper."""
    points = np.random.default_rng(0).random((3000, 3)) * [0.3, 0.3, 2]
    is_upper = (points[:, 2] > 1).astype(int)
    return Shape(points, attributes={name: np.array(pair)[is_upper] for name, pair in attributes.items()})


def ends(image):
    """The mean colour of the lowest and of the highest fifth of what is drawn."""
    pixels = np.asarray(image.convert("RGB"))
    drawn = pixels[pixels.min(2) < 230]
    return np.array([drawn[-len(drawn) // 5 :].mean(0), drawn[: len(drawn) // 5].mean(0)])


def panels(picture):
    lefts = range(0, picture.image.width, PANEL_PIXELS)
    return [ends(picture.image.crop((left, 68, left + PANEL_PIXELS, 68 + PANEL_PIXELS))) for left in lefts]


@pytest.mark.parametrize(
    "shape",
    [
        post(colors=[RED, GREEN]),
        Shape(*WALL, attributes={"colors": np.array([RED, RED, GREEN, GREEN])}),
        Shape(*WALL, face_attributes={"colors": np.array([RED, GREEN])}),
    ],
    ids=["cloud", "vertices", "faces"],
)
def test_a_shape_its_sample_and_its_voxels_are_drawn_in_their_own_colours(shape):
    picture = pcprep.show(shape, mode="occupancy" if shape.faces is None else "solid")
    assert [found.argmax(1).tolist() for found in panels(picture)] == [[0, 1]] * 3


def test_each_cell_is_drawn_in_its_own_colour():
    occupied = np.zeros((4, 4, 4), bool)
    occupied[1, 2] = True
    cubes = Cubes(occupied, np.zeros(3), 1.0, {"colors": np.array([BLUE, BLUE, RED, RED])})
    camera = Camera.around([cubes], np.full(3, 2.0), 2.0, 200)
    assert ends(render_colored(cubes, camera, OWN_COLORS)).argmax(1).tolist() == [2, 0]


def test_colours_can_be_turned_off():
    assert pcprep.show(post(colors=[RED, GREEN]), color_by="none").image == pcprep.show(post()).image


def test_a_value_gets_a_ramp_and_a_class_a_palette_from_file_and_cache_alike(cli):
    Path("shapes/a/train").mkdir(parents=True)
    formats.write("shapes/a/train/post.ply", post(intensity=[10, 900], segment=[6, 1], colors=[RED, GREEN]))
    data = pcprep.import_dataset("shapes")
    data.fps(256)
    data.voxelize(16, rotations=2)
    for name, channels in {"Intensity": [2, 0], "segment": [0, 2]}.items():
        for picture in (data.show("post", color_by=name), pcprep.show("shapes/a/train/post.ply", color_by=name)):
            assert [found.argmax(1).tolist() for found in panels(picture)] == [channels] * 3
    cli("show post --color-by segment")
    assert Image.open("post.png").tobytes() == data.show("post", color_by="segment").image.tobytes()


@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        ("segment", [40, -1, 2, 2], ["none", "2", "40"]),
        ("intensity", [0, 0, np.nan, np.inf, 100, 100], ["0", "25", "50", "75", "100"]),
        ("time", [1e6, 1e6, 1e6 + 4, 1e6 + 4], [f"1,000,00{n}" for n in range(5)]),
        ("intensity", [7, 7], ["7"]),
    ],
)
def test_the_key_says_what_the_colours_stand_for(name, values, labels):
    coloring = choose_coloring([{name: np.array(values)}], name, "scan")
    assert [label for label, _ in coloring.key] == labels
    assert len({tuple(color) for _, color in coloring.key}) == len(labels)
    assert np.isfinite(coloring.colors_of(np.array(values))).all()


def test_the_report_has_colours_and_says_which_fields_were_left_out(cli):
    Path("shapes/a/train").mkdir(parents=True)
    formats.write("shapes/a/train/one.ply", post(colors=[RED, GREEN], intensity=[1, 2]))
    formats.write("shapes/a/train/two.ply", post(colors=[RED, GREEN]))
    page = pcprep.import_dataset("shapes").report().html
    assert "<td>points, colors, count, center, scale" in page
    assert "no intensity, since 1 of the shapes have none" in page
    png = base64.b64decode(re.search(r"png;base64,([^\"]+)", page)[1])
    assert ends(Image.open(io.BytesIO(png))).argmax(1).tolist() == [0, 1]
