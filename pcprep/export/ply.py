"""One shape's points as a binary PLY file."""

from pathlib import Path

import numpy as np

from pcprep.errors import InputError
from pcprep.export.target import creating
from pcprep.output import Output, unknown_id
from pcprep.progress import counted

_PROPERTIES = {"points": ("x", "y", "z"), "normals": ("nx", "ny", "nz")}


def export_shape(output: Output, name: str, npoint: int, target: Path) -> str:
    """Write up to `npoint` points as they are stored, without padding, and tell what was written."""
    if name in output.manifest.skipped:
        raise InputError(f"{name} was skipped: {output.manifest.skipped[name]}")
    if name not in output.places:
        raise unknown_id(name, output.places, output.path.parent)
    _, shard, row = output.places[name]
    items, vectors = output.read(shard), [vector for vector in _PROPERTIES if vector in output.schema]
    cloud, arrays = items.shape(row), {key: items.arrays[key][row] for key in ("scale", "center")}
    rows = np.hstack([cloud.points, *([] if cloud.normals is None else [cloud.normals])])[:npoint].astype("<f4")
    header = [
        "ply",
        "format binary_little_endian 1.0",
        "comment Z is up. point * scale + center is in the units of the source",
        f"comment scale {arrays['scale']}",
        "comment center " + " ".join(map(str, arrays["center"])),
        f"element vertex {len(rows)}",
        *(f"property float {column}" for vector in vectors for column in _PROPERTIES[vector]),
        "end_header\n",
    ]
    with creating(target) as file:
        file.write_bytes("\n".join(header).encode() + rows.tobytes())
    normals = " with normals" if "normals" in vectors else ""
    return f"{target}: {counted(len(rows), 'point')}{normals} from {output.name}; Z is up"
