"""How an export says what it wrote."""

from pcprep.fields import Schema


def with_fields(schema: Schema) -> str:
    """Return words such as ` with normals, colors` for the attributes of a schema's points, if it has any."""
    names = [field.name for field in schema.attributes]
    return f" with {', '.join(names)}" if names else ""
