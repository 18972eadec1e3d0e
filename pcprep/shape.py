"""One mesh or point cloud, as its file holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pcprep.lazy import np
from pcprep.progress import counted


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Shape:
    """A mesh if it has faces, and a cloud otherwise.

    Attributes:
        points: (N, 3) float64, finite, in the file's own units and axes.
        faces: (F, 3) int32 triangles that index `points`, or None.
        attributes: Arrays with a row for each point, by name: `normals` (N, 3), `colors` (N, 3) from 0 to 1,
            `intensity`, `segment` and any other.
        face_attributes: The same with a row for each face.
        dropped: How many of the file's points were holes or withheld, and are left out.
        dropped_faces: How many faces went with them.
        blank: The attributes that the file has with nothing but zeros, and that are left out.
        rows: Where some points were dropped, (N,) the row in the file of each that is left. Otherwise None.
    """

    points: np.ndarray
    faces: np.ndarray | None
    dropped: int
    attributes: dict[str, np.ndarray]
    face_attributes: dict[str, np.ndarray]
    blank: tuple[str, ...]
    dropped_faces: int
    rows: np.ndarray | None

    def __init__(
        self,
        points: np.ndarray,
        faces: np.ndarray | None = None,
        normals: np.ndarray | None = None,
        dropped: int = 0,
        attributes: Mapping[str, np.ndarray] | None = None,
        face_attributes: Mapping[str, np.ndarray] | None = None,
        blank: tuple[str, ...] = (),
        dropped_faces: int = 0,
        rows: np.ndarray | None = None,
    ) -> None:
        """`normals` is short for that entry of `attributes`."""
        vars(self).update(
            points=points,
            faces=faces,
            dropped=dropped,
            attributes=dict(attributes) if attributes else {},
            face_attributes=dict(face_attributes) if face_attributes else {},
            blank=blank,
            dropped_faces=dropped_faces,
            rows=rows,
        )
        if normals is not None:
            self.attributes["normals"] = normals

    def __repr__(self) -> str:
        faces = [] if self.faces is None else [counted(len(self.faces), "face")]
        return f"<Shape: {', '.join([counted(len(self.points), 'point'), *faces, *self.attributes])}>"

    @property
    def normals(self) -> np.ndarray | None:
        return self.attributes.get("normals")

    def take(self, index: np.ndarray) -> Shape:
        """Return the points at `index`, which may be a mask, each with its attributes.

        A mesh keeps the faces that keep all their corners.
        """
        index = np.asarray(index)
        if index.dtype == np.bool_:
            index = np.flatnonzero(index)
        attributes = {name: array.take(index, axis=0) for name, array in self.attributes.items()}
        rows = None if self.rows is None else self.rows.take(index)
        taken = replace(self, points=self.points.take(index, axis=0), attributes=attributes, rows=rows)
        if self.faces is None:
            return taken
        new_index = np.full(len(self.points), -1, np.int32)
        new_index[index] = np.arange(len(index))
        faces = new_index[self.faces]
        is_whole = (faces >= 0).all(axis=1)
        face_attributes = {name: array[is_whole] for name, array in self.face_attributes.items()}
        return replace(taken, faces=faces[is_whole], face_attributes=face_attributes)


def joined(clouds: Sequence[Shape]) -> Shape:
    """Return the points of several clouds as one. An attribute that some lack, as a blank one, is zero in those."""
    examples = {name: array for cloud in clouds for name, array in cloud.attributes.items()}

    def array_of(cloud: Shape, name: str) -> np.ndarray:
        shape = (len(cloud.points), *examples[name].shape[1:])
        return cloud.attributes[name] if name in cloud.attributes else np.zeros(shape, examples[name].dtype)

    attributes = {name: np.concatenate([array_of(cloud, name) for cloud in clouds]) for name in examples}
    return Shape(np.concatenate([cloud.points for cloud in clouds]), attributes=attributes)
