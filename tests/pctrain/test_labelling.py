"""A segmenter's `predict`."""

import json
from pathlib import Path

import numpy as np
import pytest

import pcprep
import pctrain
from pcprep import InputError
from tests.datasets import box_off
from tests.pctrain.objects import cloud
from tests.pctrain.own_modules import Labeller

POST = cloud("post", 100).points


@pytest.fixture
def run(cli, mlp, objects):
    """In `run`, with `post.xyz` and `post.ply` beside it."""
    np.savetxt("post.xyz", POST)
    pcprep.write("post.ply", pcprep.Shape(POST))
    return pctrain.fit(mlp, objects, out="run", device="cpu", precision="fp32", test=False, val_fraction=0)


def test_an_array_gets_a_label_for_each_row_whatever_its_axes_and_holes(run):
    [answer] = run.predict(POST)
    assert answer.category == "post"
    assert np.mean(np.asarray(answer) == (POST[:, 2] > 10)) > 0.85
    y_up = np.insert(POST[:, [0, 2, 1]] * (1, 1, -1), [3, len(POST)], np.nan, axis=0)
    assert run.predict(y_up, up="y")[0].labels.tolist() == np.insert(answer.labels, [3, len(POST)], -1).tolist()
    assert set(run.predict(POST, category="SLAB")[0].labels) <= {2, 3, 5}


def test_a_shape_cut_from_a_scan_with_holes_gets_a_label_for_each_of_its_own_points(run):
    np.save("scan.npy", np.insert(POST, [0, 3], np.nan, axis=0))
    cut = pcprep.read("scan.npy").take(np.arange(10, len(POST)))
    assert run.predict(cut)[0].labels.tolist() == run.predict(POST[10:])[0].labels.tolist()


def test_the_command_labels_clouds_and_vertices_and_names_what_it_cannot_use(cli, run):
    Path("box.off").write_bytes(box_off(0.1, 0.1, 1))
    Path("empty.obj").touch()
    assert "empty.obj: the file is empty" in cli("pctrain predict run post.xyz box.off empty.obj --out out", fails=True)
    labelled, mesh = pcprep.read("out/post.ply"), pcprep.read("out/box.ply")
    assert (labelled.points == POST).all()
    assert (labelled.attributes["segment"] == run.predict(POST)[0].labels).all()
    assert (mesh.faces == pcprep.read("box.off").faces).all()
    [printed] = json.loads(cli("pctrain predict run box.off --out out --category post --json"))
    assert printed == {"file": "box.off", "category": "post", "parts": {"0": 4, "1": 4}, "out": "out/box.ply"}


def test_no_input_is_replaced_and_no_output_shared(cli, run):
    before = Path("post.ply").read_bytes()
    Path("linked").mkdir()
    Path("linked/post.ply").symlink_to("../post.ply")
    for line, message in {
        "post.ply --out .": "would replace post.ply",
        "post.xyz --out .": "would replace post.ply",
        "linked/post.ply --out .": "would replace post.ply",
        "post.xyz post.ply --out out": "post.xyz and post.ply would both be written to out/post.ply",
        "post.ply --out post.xyz": "must be a folder",
        "post.ply": "with --out",
        "post.ply --out out --top 2": "--top would have no effect",
        "post.ply --out out --category pole": "no category 'pole'. Its categories are ball, post, slab",
    }.items():
        assert message in cli(f"pctrain predict run {line}", fails=True)
    assert Path("post.ply").read_bytes() == before
    assert not Path("out").exists()
    with pytest.raises(InputError, match="--out is for files"):
        run.predict(POST, out="out")


def test_a_run_with_no_finder_asks_for_the_category(objects, tmp_path):
    run = pctrain.fit(Labeller(), objects, out=tmp_path, epochs=1, find_category=False)
    assert run.result()["category_accuracy"] is None
    with pytest.raises(InputError, match="give it with --category"):
        run.predict(POST)


def test_a_classifier_refuses_a_segmenters_options(mlp, boxes, tmp_path):
    with pytest.raises(InputError, match="--category and --out would have no effect"):
        pctrain.fit(mlp, boxes, out=tmp_path).predict(POST, out=tmp_path)


def test_a_format_that_a_y_up_source_lacked_needs_its_up_axis(run, objects, cli, mlp):
    y_up = pcprep.import_dataset(objects.path.parents[2] / "objects", cache="cache", up="y").fps(64)
    turned = pctrain.fit(mlp, y_up, out="turned", epochs=4, find_category=False, test=False)
    with pytest.raises(pctrain.PredictionError, match="its up axis is not known"):
        turned.predict("post.xyz", category="post")
    y, z = (turned.predict("post.xyz", category="post", up=up)[0].labels.tolist() for up in ("y", "z"))
    assert y != z


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_far_stray_gets_a_label_and_spoils_no_other(run):
    labels = run.predict(np.vstack([POST / 100, [np.finfo(np.float32).max] * 3]), category="post")[0].labels
    assert set(labels) == {0, 1}
    assert np.mean(labels[:-1] == (POST[:, 2] > 10)) > 0.85
