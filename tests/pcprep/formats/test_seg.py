import random

import numpy as np
import pytest

from pcprep import Shape, ShapeError
from pcprep.formats import parse
from pcprep.formats.seg import parse_labels, with_labels
from tests.datasets import box_off


@pytest.mark.parametrize(
    "text",
    [
        "3\n0\n1\n",
        "3\n0\n1",
        "3\r\n0\r\n1\r\n\r\n\r\n",
        "3\r0\r1\r",
        "\ufeff3\n0\n1\n",
        "3.0\n0.0\n1.000000000000000000e+00\n",
        " 3 \n\t0\n+1\n  \n",
        "# parts\n3\n0\n1\n",
        "label\n3\n0\n1\n",
        "3,\n0,\n1,\n",
        "3 0 1\n",
        "\ufeff3, 0, 1",
    ],
)
def test_labels_as_people_save_them(text):
    assert parse_labels(text.encode()).tolist() == [3, 0, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"1\n2.5\n", "label 2 is 2.5, and not a whole number"),
        (b"1\n1e300\n", "label 2 is 1e\\+300"),
        (b"0 1\n1 1\n", "line 1: expected one label on each line"),
        (b"1,0\n2,0\n", "line 1: expected one label on each line"),
        (b"1\n1 2\n", "line 2"),
        (b"1\nleg\n", "line 2"),
        (b"1\nnan\n", "line 2"),
        ("1\n2\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_labels_in_doubt_are_refused(content, cause):
    with pytest.raises(ShapeError, match=cause):
        parse_labels(content)


def test_random_labels_come_back_and_random_bytes_give_labels_or_a_refusal():
    stream = random.Random(0)
    for _ in range(500):
        low, high = stream.choice([(0, 9), (-1, 120)])
        labels = [stream.randint(low, high) for _ in range(stream.randrange(40))]
        end = stream.choice(["\n", "\r\n"])
        assert parse_labels((end.join(map(str, labels)) + end * stream.randrange(3)).encode()).tolist() == labels
        noise = bytes(stream.choices(b'0123\n\n\n\r .,;-e#"x\0', k=stream.randrange(12)))
        try:
            assert parse_labels(noise).dtype == np.int64
        except ShapeError as error:
            assert "expected" in str(error) or "whole" in str(error) or "UTF-16" in str(error)  # noqa: PT017


def test_a_mesh_takes_a_label_for_each_vertex_or_for_each_triangle():
    mesh = parse(box_off(1, 2, 3), "a.off")
    assert with_labels(mesh, np.arange(8)).attributes["segment"].tolist() == list(range(8))
    assert with_labels(mesh, np.arange(12)).face_attributes["segment"].tolist() == list(range(12))
    with pytest.raises(ShapeError, match="6 labels for 8 vertices and 12 triangles"):
        with_labels(mesh, np.arange(6))


def test_labels_replace_only_the_same_ones_or_a_placeholder():
    def labelled(own):
        return with_labels(Shape(np.eye(3), attributes={"segment": np.array(own)}), np.array([1, 2, 2]))

    for own in ([1, 2, 2], [0, 0, 0]):
        assert labelled(own).attributes["segment"].tolist() == [1, 2, 2]
    with pytest.raises(ShapeError, match="differs from the labels that the shape's own file has"):
        labelled([1, 1, 2])
