"""The JSON files of a cache or a run: dataclasses with a format version, whose types are checked as they are read."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pcprep.errors import PcprepError
from pcprep.store.atomic import write_json
from pcprep.store.places import Place

type Upgrade = Callable[[dict[str, Any], Any], dict[str, Any]]

FORMAT_VERSION = 2
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)
"""What reading a damaged record raises."""


def save_record(path: Path, record: Any, version: int = FORMAT_VERSION, *, sync: bool = True) -> None:
    import msgspec

    write_json(path, {"format_version": version, **msgspec.to_builtins(record)}, sync=sync)


def load_record[Record](
    path: Place, kind: type[Record], upgrade: Upgrade | None = None, version: int = FORMAT_VERSION
) -> Record:
    return as_record(read_record(path, upgrade, version), kind)


def as_record[Record](table: dict[str, Any], kind: type[Record]) -> Record:
    """Return a table as a dataclass, or raise a `ValueError` that names what does not fit."""
    import msgspec

    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def read_record(path: Place, upgrade: Upgrade | None = None, version: int = FORMAT_VERSION) -> dict[str, Any]:
    """A record's table, less its format version. One of an earlier format goes through `upgrade`, with its folder."""
    table = json.loads(path.read_bytes(), object_hook=_sharing_ids)
    if (written := table.pop("format_version")) > version:
        raise PcprepError(f"{path} has format version {written}, from a newer pcprep. Upgrade to read it")
    return upgrade(table, path.parent) if upgrade and written < version else table


def _sharing_ids(table: dict[str, Any]) -> dict[str, Any]:
    """Return a shard's table with one copy of its ids, where its owners are the same.

    The copies go as each shard is parsed. Freed at the end, they would leave holes that the process never gives back.
    """
    if "owners" in table and table["owners"] == table.get("ids"):
        table["owners"] = table["ids"]
    return table
