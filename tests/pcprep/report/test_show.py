import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from pcprep.parameters import Reading
from pcprep.report.panels import figure_of_file, figure_of_id
from pcprep.report.picture import PANEL_PIXELS
from tests.datasets import box_off, cloud, npy, snapshot


def outlines(path):
    """The top, bottom, left and right of what each panel of a single row shows."""
    drawn = np.asarray(Image.open(path).convert("L"))[68 : 68 + PANEL_PIXELS] < 250
    places = [np.nonzero(panel) for panel in np.hsplit(drawn, drawn.shape[1] // PANEL_PIXELS)]
    return np.array([(rows.min(), rows.max(), columns.min(), columns.max()) for rows, columns in places])


def test_every_panel_has_the_same_place_and_scale(cli, prepared):
    for options in ("--grid 64 --rotations 3", "--grid 128 --voxel-size 0.1 --mode solid"):
        cli(f"voxelize {options}")
    cli("clean voxels-8")
    cli("fps --npoint 128")
    cli("clean fps-32")
    before = snapshot(prepared)
    assert cli("show bed_0003") == "bed_0003.png: source, fps-128, voxels-64-r3, voxels-128-solid-size0.1\n"
    source, sample, *voxels = outlines("bed_0003.png")
    assert np.abs(np.array(voxels) - source).max() <= 12  # A cell is up to 12 pixels from corner to corner.
    assert np.abs(sample - source).max() <= 50  # So few points miss the corners.
    assert snapshot(prepared) == before


def test_a_file_needs_no_cache_and_stands_upright(cli):
    Path("post.npy").write_bytes(npy(cloud(0, 2000) + 4e6))  # Long along Y, at survey coordinates.
    assert cli("show post.npy --up y") == "post.png: source, fps-1024, voxels-32\n"
    cli("show post.npy --grid 8 --grid 16 --out lying/post.png")
    for path, panels, is_tall in ("post.png", 3, True), ("lying/post.png", 4, False):
        assert [bottom - top > right - left for top, bottom, left, right in outlines(path)] == [is_tall] * panels
    assert not Path("cache").exists()


def test_a_file_is_drawn_as_the_cache_would_hold_it(prepared):
    stored = figure_of_id("table_0004", prepared).panels
    made = figure_of_file(Path("shapes/table/test/table_0004.off"), Reading(), prepared).panels
    assert [panel[:2] for panel in made] == [panel[:2] for panel in stored]
    assert np.array_equal(made[1].subject.points, stored[1].subject.points)
    assert np.array_equal(made[2].subject.occupied, stored[2].subject.occupied)


def test_a_stray_vertex_does_not_shrink_the_shape(cli):
    Path("stray.off").write_bytes(box_off(1, 1, 1).replace(b"8 6 0", b"9 6 0").replace(b"4 0 1", b"1e9 0 0\n4 0 1"))
    cli("show stray.off")
    top, bottom, *_ = outlines("stray.png")[0]
    assert bottom - top > PANEL_PIXELS / 2


def test_the_points_stand_in_for_a_source_that_is_gone(cli, prepared):
    shutil.rmtree("shapes")
    assert cli("show bed_0000") == "bed_0000.png: points-128, fps-32, voxels-8\n"
    (prepared / "source.json").unlink()
    assert figure_of_id("bed_0000", prepared).note == "bed, train; no source"
    assert "which is gone" in cli("show bed_0000 --grid 4", fails=True)


def test_stale_outputs_are_not_drawn(cli, prepared):
    Path("shapes/bed/train/bed_0001.off").write_bytes(box_off(1, 1, 9))
    assert [panel.note.endswith("not cached") for panel in figure_of_id("bed_0000", prepared).panels[1:]] == [True] * 2


def test_voxels_that_cannot_be_made_are_left_out(cli):
    Path("post.npy").write_bytes(npy(cloud(0)))
    assert cli("show post.npy --mode solid") == "post.png: source, fps-1024\n"


def test_names_are_drawn_as_text_in_letters_that_the_font_has(cli, monkeypatch):
    drawn = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda _, place, text, *style: drawn.append(text))
    Path("<b>=1+1 größe стул $x$.off").write_bytes(box_off(1, 2, 3))
    cli("show '<b>=1+1 größe стул $x$.off'")
    assert drawn[0] == "<b>=1+1 grosse stul $x$.off"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show tabel_0004", "Near ones are table_0004"),
        ("show BED_0001", "Near ones are bed_0001"),
        ("show zzz", "Its ids are like bed_0000"),
        ("show absent.off --cache none", "absent.off is not a file"),
        ("show bed_0000 --color-by intensity", "bed_0000 has no 'intensity' for --color-by. It has normals"),
        ("show bed_0000 --up y", "--up is only for files"),
        ("show bed_0000 --out shapes/bed/train/bed_0000.off", "must end in .png"),
    ],
)
def test_a_mistake_is_one_line(cli, prepared, line, message):
    [error] = cli(line, fails=True).splitlines()
    assert message in error


@pytest.mark.parametrize(
    ("line", "name", "other"), [("show a.off", "a.png", "a-2.png"), ("report", "report.html", "report-2.html")]
)
def test_a_default_name_replaces_our_own_file_and_never_the_users(cli, prepared, line, name, other):
    Path("a.off").write_bytes(box_off(1, 2, 3))
    assert [cli(line).split(":")[0] for _ in range(2)] == [name, name]
    Path(name).write_text("mine")
    assert [cli(line).split(":")[0] for _ in range(2)] == [other, other]
    assert Path(name).read_text() == "mine"


def test_a_report_on_points_that_were_never_made_is_refused(cli, prepared):
    assert "nothing made from points-7. Leave out --points" in cli("report --points 7", fails=True)
    assert "18 shapes" in cli("report --points 128")
