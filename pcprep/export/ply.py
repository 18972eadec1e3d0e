"""One shape's points, with all their fields, as a PLY file."""

from pathlib import Path

from pcprep import formats
from pcprep.errors import InputError
from pcprep.export.classes import as_in_source
from pcprep.export.summary import with_fields
from pcprep.fields import CENTER, SCALE
from pcprep.output import Output, unknown_id
from pcprep.progress import counted
from pcprep.shape import Shape
from pcprep.store.target import make_way


def export_shape(output: Output, name: str, npoint: int, target: Path) -> str:
    """Write up to `npoint` points as they are stored, without padding, and return a line that says so."""
    if name in output.manifest.skipped:
        raise InputError(f"{name} was skipped: {output.manifest.skipped[name]}")
    if name not in output.places:
        raise unknown_id(name, output.places, output.path.parent)
    _, shard, row = output.places[name]
    items, schema = output.read(shard), output.schema
    stored = items.shape(row)
    attributes = {key: as_in_source(schema[key], array[:npoint]) for key, array in stored.attributes.items()}
    cloud = Shape(stored.points[:npoint], attributes=attributes)
    named = [field for field in schema.per("point") if not field.is_numbered]
    comments = [
        "Z is up. point * scale + center is in the units of the source",
        f"scale {items.arrays[SCALE.name][row]}",
        "center " + " ".join(map(str, items.arrays[CENTER.name][row])),
        *(f"{field.name} {index} is {label}" for field in named for index, label in enumerate(field.classes)),
    ]
    make_way(target)
    formats.write(target.resolve(), cloud, comments=comments)
    return f"{target}: {counted(len(cloud.points), 'point')}{with_fields(schema)} from {output.name}; Z is up"
