import numpy as np
import pytest

from pcprep.errors import ShapeError
from pcprep.formats import parse
from tests.pcprep.formats.files import NORMALS, POINTS, TRIANGLES, glb

QUARTER_TURN = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
BIND = np.stack([np.eye(4), np.eye(4)])
BIND[1, 3, :3] = [-1, 0, 0]  # Stored column by column.
JOINTS = np.tile([0, 1, 0, 0], (5, 1))
WEIGHTS = np.array([[255, 0, 0, 0]] * 2 + [[51, 204, 0, 0]] + [[0, 255, 0, 0]] * 2)
MORE = BIND.astype("<f4").tobytes() + np.vstack([JOINTS, WEIGHTS]).astype("u1").tobytes()


def accessor(offset, count=5, kind="VEC3", component=5126):
    return {"bufferView": 0, "byteOffset": offset, "count": count, "type": kind, "componentType": component}


# Moves vertex 1, which is the second index of the first triangle, by the first normal.
SPARSE = {"count": 1, "indices": accessor(124, component=5125), "values": accessor(60)}
ACCESSORS = [
    *(accessor(0), accessor(60), accessor(120, 9, "SCALAR", 5125), accessor(156, 2, "MAT4")),
    *(accessor(284, 5, "VEC4", 5121), accessor(304, 5, "VEC4", 5121) | {"normalized": True}),
    {"count": 5, "type": "VEC3", "componentType": 5126, "sparse": SPARSE},
]
PRIMITIVE = {
    "attributes": {"POSITION": 0, "NORMAL": 1, "JOINTS_0": 4, "WEIGHTS_0": 5},
    "indices": 2,
    "targets": [{"POSITION": 0}, {"POSITION": 6}],
}


def posed(nodes, weights=(0, 0), primitives=1):
    meshes = [{"primitives": [PRIMITIVE] * primitives, "weights": weights}]
    skins = [{"joints": [1, 2], "inverseBindMatrices": 3}]
    return parse(glb(more=MORE, nodes=nodes, meshes=meshes, skins=skins, accessors=ACCESSORS), "a.glb")


@pytest.mark.parametrize("primitives", [1, 2])
def test_default_morph_weights_apply_before_the_node_and_the_nodes_own_come_first(primitives):
    lifted = POINTS * 1.5
    lifted[1, 2] += 2
    shape = posed([{"mesh": 0, "translation": [1, 0, 0]}], [0.5, 2], primitives)
    np.testing.assert_array_equal(shape.points, np.tile(lifted + np.array([1, 0, 0]), (primitives, 1)))
    shape = posed([{"mesh": 0, "weights": [1, 0]}], [0.5, 2], primitives)
    np.testing.assert_array_equal(shape.points, np.tile(POINTS * 2, (primitives, 1)))


def test_a_skin_blends_its_joints_after_morphing_and_ignores_its_nodes_place():
    nodes = [
        {"children": [1, 3]},
        {"name": "hip", "translation": [0, 0, 5], "children": [2]},
        {"name": "hip", "rotation": [0, 0, 0.5**0.5, 0.5**0.5]},
        {"mesh": 0, "skin": 0, "scale": [-9, 9, 9]},
    ]
    shape, share = posed(nodes, [1, 0]), WEIGHTS[:, 1:2] / 255
    expected = (1 - share) * 2 * POINTS + share * ((2 * POINTS - [1, 0, 0]) @ QUARTER_TURN) + [0, 0, 5]
    np.testing.assert_allclose(shape.points, expected, atol=1e-12)
    np.testing.assert_allclose(shape.normals[[1, 4]], [NORMALS[1], NORMALS[4] @ QUARTER_TURN], atol=1e-12)
    assert shape.faces.tolist() == TRIANGLES


def test_a_joint_outside_the_scene_is_refused():
    with pytest.raises(ShapeError, match="node 1 is a joint"):
        posed([{"mesh": 0, "skin": 0}, {}, {}])
