"""`pctrain embed`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import pctrain
from tests.datasets import box_off


@pytest.fixture
def vectors(mlp, boxes, cli):
    """Those that `run` gives the files `=a.off` and `b.off`."""
    for side, name in enumerate(["=a.off", "b.off"], 2):
        Path(name).write_bytes(box_off(1, side, 5))
    return pctrain.fit(mlp, boxes, out="run").embed("=a.off", "b.off")


def test_every_format_has_the_vectors_of_python_and_tells_their_files(vectors, cli):
    command = "pctrain embed run =a.off b.off"
    for suffix in "npz", "NPY", "csv", "json":
        assert cli(f"{command} --out out.{suffix}") == "=a.off\nb.off\n"
    assert (cli(command), cli(f"{command} --json").strip()) == tuple(
        Path(f"out.{one}").read_text() for one in ("csv", "json")
    )
    _, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    records, archive = json.loads(Path("out.json").read_text()), np.load("out.npz")
    assert [row[0] for row in rows] == ["'=a.off", "b.off"]
    assert [one["file"] for one in records] == archive["files"].tolist() == ["=a.off", "b.off"]
    for found in (
        archive["embeddings"],
        np.load("out.NPY"),
        [row[1:] for row in rows],
        [one["embedding"] for one in records],
    ):
        np.testing.assert_array_equal(np.array(found, np.float32), vectors)


def test_a_bad_file_is_named_and_the_others_are_saved(vectors, cli):
    Path("bad.off").write_text("OFF")
    assert "bad.off: " in cli("pctrain embed run bad.off b.off --out out.npz", fails=True)
    assert np.load("out.npz")["files"].tolist() == ["b.off"]


def test_an_input_is_never_replaced_and_the_format_must_be_known(cli):
    np.save("scan.npy", np.eye(3))
    assert "would be replaced" in cli("pctrain embed run . --out scan.npy", fails=True)
    assert "must end in" in cli("pctrain embed run scan.npy --out vectors.txt", fails=True)
