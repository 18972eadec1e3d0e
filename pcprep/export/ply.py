"""One shape's points as a binary PLY file."""

from pathlib import Path

import numpy as np

from pcprep.errors import InputError
from pcprep.export.target import creating
from pcprep.progress import counted
from pcprep.stages.stored import Stored, unknown_id

_PROPERTIES = {"points": ("x", "y", "z"), "normals": ("nx", "ny", "nz")}


def export_shape(output: Stored, name: str, npoint: int, target: Path) -> str:
    """Write up to `npoint` points as they are stored, without padding, and tell what was written."""
    if name in output.manifest.skipped:
        raise InputError(f"{name} was skipped: {output.manifest.skipped[name]}")
    if name not in output.places:
        raise unknown_id(name, output.places, output.folder.parent)
    vectors = output.vectors
    arrays = output.read_shape(name, *vectors, "count", "center", "scale")
    rows = np.hstack([arrays[vector][: min(npoint, arrays["count"])] for vector in vectors]).astype("<f4")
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
    return f"{target}: {counted(len(rows), 'point')}{normals} from {output.folder.name}; Z is up"
