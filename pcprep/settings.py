"""A setting is declared once, as a field of a frozen dataclass.

Its default, its command-line option, its recipe entry and its share of a cache key all come from there.
"""

import dataclasses
import math
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pcprep.errors import InputError

Declared = TypeVar("Declared")

_NOUNS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    dict: "a table",
    NoneType: "absent",
}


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
        kinds = get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value = _checked(getattr(self, field.name), kinds[field.name], field)
            object.__setattr__(self, field.name, value)


def from_table(cls: type[Declared], table: Mapping[str, Any], where: str) -> Declared:
    """Build a dataclass from a TOML or JSON table. Every error starts with `where` and names the key."""
    try:
        return cls(**_arguments(cls, table))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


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
    kinds = get_type_hints(cls)
    return {key: _checked(value, kinds[key], fields[key]) for key, value in table.items()}


def _checked(value: Any, kind: Any, field: dataclasses.Field) -> Any:
    """The value as the field holds it: a list as a tuple, and a whole number as a float where one is due."""
    if not _fits(value, kind):
        raise InputError(f"{field.name} must be {_describe(kind)}, not {value!r}")
    lowest, highest = field.metadata.get("minimum"), field.metadata.get("maximum")
    for item in value if isinstance(value, list | tuple) else [value]:
        if item is not None and lowest is not None and item < lowest:
            raise InputError(f"{field.name} must be at least {lowest}, not {item!r}")
        if item is not None and highest is not None and item > highest:
            raise InputError(f"{field.name} must be at most {highest}, not {item!r}")
    if isinstance(value, list):
        return tuple(value)
    return float(value) if type(value) is int and float in alternatives(kind) else value


def _fits(value: Any, kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, member) for member in arguments)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if origin is tuple:
        if not isinstance(value, list | tuple):
            return False
        items = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return len(items) == len(value) and all(map(_fits, value, items))
    if isinstance(value, bool):  # Python counts a bool as an int; a recipe must not.
        return kind is bool
    if kind is float:
        return isinstance(value, int | float) and math.isfinite(value)
    return isinstance(value, origin or kind)


def _describe(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(_describe(member) for member in arguments if member is not NoneType)
    if origin is Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if origin is tuple:
        size = "" if arguments[-1] is Ellipsis else f" of {len(arguments)}"
        return f"a list{size}, each {_describe(arguments[0])}"
    return _NOUNS.get(origin or kind, f"a {kind.__name__}")
