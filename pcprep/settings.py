"""A setting is declared once, as a field of a frozen dataclass.

Its default, its command-line option, its recipe entry and its share of a cache key all come from there.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pcprep.errors import InputError

_types_of: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def setting(
    default: Any, help: str, *, minimum: float | None = None, maximum: float | None = None, metavar: str = ""
) -> Any:
    """Declare a field. The bounds are inclusive, and hold for each item of a tuple.

    A setting that must be given has `dataclasses.MISSING` as its default.
    """
    metadata = {"help": help, "minimum": minimum, "maximum": maximum, "metavar": metavar}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Settings:
    """A base for settings, which checks the type and the bounds of every field when they are built."""

    def __post_init__(self) -> None:
        kinds = _types_of(type(self))
        for field in dataclasses.fields(self):
            value = _checked(getattr(self, field.name), kinds[field.name], field)
            object.__setattr__(self, field.name, value)


def from_table[Declared](cls: type[Declared], table: Mapping[str, Any], where: str) -> Declared:
    """Build a dataclass from a TOML or JSON table. Every error starts with `where` and names the key."""
    try:
        return cls(**_arguments(cls, table))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def divide(keywords: Mapping[str, Any], *classes: Any) -> list[dict[str, Any]]:
    """Deal keyword arguments out to the dataclasses that declare them. One that none declares is an error."""
    names = [[field.name for field in dataclasses.fields(cls)] for cls in classes]
    known = list(dict.fromkeys(name for own in names for name in own))
    if unknown := [name for name in keywords if name not in known]:
        raise InputError(f"there is no setting {unknown[0]!r}; the settings are {', '.join(known)}")
    return [{name: value for name, value in keywords.items() if name in own} for own in names]


def alternatives(kind: Any) -> tuple[Any, ...]:
    """The members of a union, or else the type itself."""
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _arguments(cls: Any, table: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise InputError(f"must be a table, not {table!r}")
    fields = {field.name: field for field in dataclasses.fields(cls)}
    for key in table:
        if key not in fields:
            raise InputError(f"unknown key {key!r}; the keys are {', '.join(fields)}")
    for key, field in fields.items():
        if key not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"the key {key!r} is missing")
    kinds = _types_of(cls)
    return {key: _checked(value, kinds[key], fields[key]) for key, value in table.items()}


def _checked(value: Any, kind: Any, field: dataclasses.Field) -> Any:
    """The value as the field holds it: a list as a tuple, and a whole number as a float where one is due."""
    import msgspec

    try:
        value = msgspec.convert(value.item() if hasattr(value, "item") else value, kind)  # NumPy's numbers will do.
    except (msgspec.ValidationError, ValueError) as error:
        choices = [choice for one in alternatives(kind) if get_origin(one) is Literal for choice in get_args(one)]
        if choices:
            raise InputError(f"{field.name} must be one of {', '.join(map(repr, choices))}, not {value!r}") from None
        raise InputError(f"{field.name} cannot be {value!r}. {error}") from None
    lowest, highest = field.metadata.get("minimum"), field.metadata.get("maximum")
    for item in value if isinstance(value, tuple) else [value]:
        if isinstance(item, float) and not math.isfinite(item):
            raise InputError(f"{field.name} must be a number, not {item!r}")
        if item is not None and lowest is not None and item < lowest:
            raise InputError(f"{field.name} must be at least {lowest}, not {item!r}")
        if item is not None and highest is not None and item > highest:
            raise InputError(f"{field.name} must be at most {highest}, not {item!r}")
    return value
