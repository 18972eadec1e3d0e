"""Meshes of ModelNet40's mean size, made by subdividing ModelNet10's smaller ones."""

from pathlib import Path

import numpy as np

import pcprep

MEAN_BYTES = 800_000


def write_subdivided(meshes: list[Path], folder: Path) -> list[Path]:
    """Write a finer copy of each mesh, and return their paths.

    Each is subdivided once, and a second time whenever that keeps the mean size so far nearer to `MEAN_BYTES`. So
    the sizes stay as uneven as the originals'.
    """
    copies, total = list[Path](), 0
    for mesh in meshes:
        shape = pcprep.read(mesh)
        assert shape.faces is not None
        text = _off(*(finer := _subdivided(shape.points, shape.faces)))
        if total + 2.5 * len(text) < MEAN_BYTES * (len(copies) + 1):
            text = _off(*_subdivided(*finer))
        copies.append(copy := folder.joinpath(*mesh.parts[-3:]))
        copy.parent.mkdir(parents=True, exist_ok=True)
        total += copy.write_bytes(text)
    return copies


def _subdivided(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each triangle into four, at the midpoints of its edges."""
    ends = np.sort(np.stack([faces, np.roll(faces, -1, axis=1)]).astype(np.int64), axis=0)  # (2, F, 3)
    edges, places = np.unique(ends[0] * len(vertices) + ends[1], return_inverse=True)
    midpoints = (vertices[edges // len(vertices)] + vertices[edges % len(vertices)]) / 2
    (a, b, c), (ab, bc, ca) = faces.T, places.reshape(-1, 3).T + len(vertices)
    finer = np.stack([a, ab, ca, ab, b, bc, ca, bc, c, ab, bc, ca], axis=1).reshape(-1, 3)
    return np.concatenate([vertices, midpoints]), finer


def _off(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    """A file as ModelNet10 writes them, with six decimals."""
    rows = b"%f %f %f\n" * len(vertices) + b"3 %d %d %d\n" * len(faces)
    return b"OFF\n%d %d 0\n" % (len(vertices), len(faces)) + rows % (
        *vertices.ravel().tolist(),
        *faces.ravel().tolist(),
    )
