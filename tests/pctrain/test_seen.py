from pathlib import Path

import pytest

import pctrain
from pcprep import PcprepError
from pcprep.store.reader import Shards
from pctrain import Testing, Training
from tests.datasets import box_off, mesh_files, write_folder
from tests.pctrain.own_modules import Mean

FILES = mesh_files(4, 2)


@pytest.fixture
def output(cli):
    """Prepares files as a dataset of this name, and returns its output."""

    def prepare(name, files):
        cli(f"import {write_folder(Path(name), files)}")
        cli(f"resample --points 16 --dataset {name}")
        cli(f"fps --npoint 8 --dataset {name}")
        return f"cache/{name}/fps-8"

    return prepare


def fit(shards):
    return pctrain.fit(Mean(), shards, Training(epochs=1), out="run")


def resplit(suffix=""):
    """Each class's first training shape moves to the test split."""
    moved = {name.replace("/train/", "/test/") if "0000" in name else name: data for name, data in FILES.items()}
    return {name.replace(".off", f"{suffix}.off"): data for name, data in moved.items()}


def test_shapes_that_were_trained_on_are_left_out_under_any_name_and_counted(output):
    run, other = fit(output("first", FILES)), output("second", resplit("b"))
    Path("cache/first").rename("gone")
    scores = pctrain.evaluate(run, other)
    assert (scores.samples, scores.as_json()["left_out"]) == (6, 3)
    assert not any("0000" in name for name in scores.ids)
    assert "left out 3 shapes" in scores.text()
    assert pctrain.evaluate(run, other, Testing(split="train")).samples == 9


def test_a_split_that_came_with_copies_of_training_shapes_stays_whole(output):
    files = FILES | {"bed/test/copy.off": FILES["bed/train/bed_0000.off"]}
    run = fit(output("first", files))
    assert pctrain.evaluate(run, output("second", files | {"bed/test/new.off": box_off(9, 9, 1)})).samples == 8


def test_other_shapes_that_reuse_ids_are_all_tested(output):
    others = {name: box_off(1, 2, 30 + number) for number, name in enumerate(resplit())}
    assert pctrain.evaluate(fit(output("first", FILES)), output("second", others)).samples == 9


def test_a_split_of_nothing_but_training_shapes_gets_no_score(output):
    swapped = {
        name.replace("/train/", "/test/") if "/train/" in name else name.replace("/test/", "/train/"): data
        for name, data in FILES.items()
    }
    with pytest.raises(PcprepError, match="trained on every shape"):
        pctrain.evaluate(fit(output("first", FILES)), output("second", swapped))


def test_a_run_with_no_record_goes_by_its_data_and_says_so_when_that_is_gone(output, monkeypatch):
    run, other = fit(output("first", FILES)), output("second", resplit())
    Path("run/shapes.safetensors").unlink()
    monkeypatch.setattr(Shards, "origins", property(lambda _: [], lambda *_: None), raising=False)  # As in old caches.
    assert pctrain.evaluate(run, other).left_out == 3
    Path("cache/first").rename("gone")
    scores = pctrain.evaluate(run, other)
    assert (scores.samples, scores.left_out) == (9, None)
    assert "may have been trained on" in scores.text()
