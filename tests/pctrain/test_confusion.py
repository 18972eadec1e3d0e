from xml.etree import ElementTree

import numpy as np
import pytest

from pcprep.errors import InputError
from pctrain.tasks.class_scores import MAX_NAMED_CLASSES, Scores

matplotlib = pytest.importorskip("matplotlib")


def scores_of(classes, labels, given):
    return Scores(classes, [str(n) for n in range(len(labels))], np.array(labels), np.eye(len(classes))[given])


def texts(scores, path):
    """What is written on the picture, with the place of each."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        scores.plot(path)
    return {element.text: element.attrib for element in ElementTree.parse(path).iterfind(".//{*}text")}


def test_names_are_plain_text_and_rows_are_true_classes(tmp_path):
    classes = ["<b>=1+1", "größe", "$x$", r"$\bad{$"]
    found = texts(scores_of(classes, [0] * 7 + [1] * 3, [2] * 7 + [1] * 3), tmp_path / "matrix.svg")
    assert set(classes) <= set(found)
    assert float(found["7"]["x"]) > float(found["3"]["x"])
    assert float(found["7"]["y"]) < float(found["3"]["y"])
    assert "accuracy 30.0%, class mean 50.0%, on 10 shapes" in found


def test_too_many_classes_to_read_are_not_named(tmp_path):
    labels = list(range(MAX_NAMED_CLASSES + 1))
    found = texts(scores_of([f"name {n}" for n in labels], labels, labels), tmp_path / "matrix.svg")
    assert "true class" in found
    assert "name 0" not in found


def test_a_picture_that_cannot_be_written_leaves_the_earlier_file(tmp_path, monkeypatch):
    (tmp_path / "matrix.svg").write_text("earlier")
    monkeypatch.setattr("matplotlib.backends.backend_svg.RendererSVG.finalize", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        scores_of(["a"], [0], [0]).plot(tmp_path / "matrix.svg")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.png"):
        scores_of(["a"], [0], [0]).plot(tmp_path / "matrix.txt")
