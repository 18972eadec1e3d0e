"""Records of cache format 1, in today's form. No other code knows of that format."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pcprep.store.places import Place

type Table = dict[str, Any]

_PER_AND_KIND = {
    "points": ("point", "position"),
    "normals": ("point", "direction"),
    "cells": ("cell", "position"),
    "runs": ("cell", "position"),
    "values": ("cell", "value"),
    "label": ("item", "class"),
}
_NOTES = {"longest": "most_points", "with_normals": "with:normals"}


def upgraded_manifest(manifest: Table, output: Place) -> Table:
    """Add the schema and the readers. The shards stay as they are: padded clouds are a case of format 2 as well."""
    settings, shards = manifest["recipe"][manifest["stage"]], _shards(manifest)
    npoint = settings.get("points", settings.get("npoint"))
    for shard in shards:
        notes = {_NOTES.get(name, name): value for name, value in shard["notes"].items()}
        shard |= {"notes": ({"most_points": npoint} if npoint else {}) | notes, "owners": shard["ids"], "origins": []}
    fields = {name: _field(name, spec) for shard in shards for name, spec in shard["arrays"].items()}
    fields["label"]["classes"] = manifest["classes"]
    partial = [fields.pop(name) for name in list(fields) if any(name not in shard["arrays"] for shard in shards)]
    source = _neighbour(output, "source.json")
    _add_readers(manifest, upgraded_source(source, output) if source.get("format_version") == 1 else source)
    points = f"points-{manifest['recipe']['resample']['points']}/manifest.json"
    resampled = shards if manifest["stage"] == "resample" else _shards(_neighbour(output, points))
    if resampled and all(shard["notes"]["meshes"] == len(shard["ids"]) for shard in resampled):
        manifest["versions"]["resample"] = 2  # Its first two versions differ only for clouds.
        if ".off" in manifest["versions"] and not manifest["skipped"]:
            manifest["versions"][".off"] = 2  # It accepts more files, and gives the same triangles for the rest.
            manifest["has_unread_colors"] = True
    return manifest | {"schema": {"fields": fields, "npoint": npoint, "grid": settings.get("grid")}, "partial": partial}


def upgraded_source(source: Table, dataset: Place) -> Table:
    """Add what format 1 left out, and key the files by name. With no identity, each file is hashed once more."""
    layout = source["layout"]
    return source | {
        "archive_check": source["receipt"] and [*source["receipt"], 0],
        "saved_in": None,
        "layout": "folders" if "/" in layout else layout,
        "pattern": layout,
        "has_splits": layout != "<class>/<file>",
        "formats": sorted({"." + entry[3].rpartition(".")[2].lower() for entry in source["entries"]}),
        "files": {file[0]: file for file in source["files"]},
        "labels_checksum": None,
        "suffixes": source.get("suffixes", [".npy", ".off", ".txt"]),
        "repacked_files": {file[0]: file for file in source["repacked_files"]},
        "unused": source.get("not_repacked", []),
        "release": "",
        "notes": [],
    }


def is_unmarked_dataset(folder: Path) -> bool:
    """Whether a folder with no marker and no sound record is a dataset of format 1, which wrote no marker.

    That is a first download that never ended, or a cache whose records were all lost in a power cut.
    """
    if not (folder / ".lock").is_file():
        return False
    outputs = (path for path in folder.iterdir() if re.fullmatch(r"(points|fps|voxels)-\d+(-\w+)*", path.name))
    return any((output / "shards").is_dir() for output in outputs) or all(map(_is_leftover, folder.iterdir()))


def _is_leftover(path: Path) -> bool:
    if path.name == "source.json" and path.is_file():
        with path.open("rb") as file:
            return not file.read(64).strip(b"\0")
    return bool(
        re.fullmatch(r"\..*|download\.(zip|tar\.gz)|download-[0-9a-f]{16}\.part|repacked-[0-9a-f]{8}\.zip", path.name)
    )


def _shards(manifest: Table) -> list[Table]:
    return [shard for shards in manifest.get("shards", {}).values() for shard in shards]


def _field(name: str, spec: Table) -> Table:
    per, kind = _PER_AND_KIND.get(name, ("item", "value"))
    row = spec["shape"][2 if per == "point" else 1 :]
    return {"name": name, "per": per, "kind": kind, "dtype": spec["dtype"], "width": row[0] if row else None}


def _add_readers(manifest: Table, source: Table) -> None:
    """Note the source's formats, their up axes and each shape's file, if its record is still that of this output."""
    reading = manifest["recipe"]["source"]
    del reading["in_fps_order"]
    if source.get("digest") == manifest["source_digest"]:
        files = {"." + entry[3].rpartition(".")[2].lower(): entry[3] for entry in source["entries"]}
        ups = {suffix: source["reading"]["up"] or ("y" if suffix == ".glb" else source["up"]) for suffix in files}
        reading["formats"] = {suffix: up for suffix, up in ups.items() if ".h5/" not in files[suffix]}
        manifest["versions"] |= dict.fromkeys(files, 1)
        listed = {
            file[0]: f"{file[2]:08x}{file[1]:x}" for file in (source["repacked_files"] or source["files"]).values()
        }
        origins = {entry[0]: listed[entry[3]] for entry in source["entries"]}
        for shard in _shards(manifest):
            shard["origins"] = [origins[name] for name in shard["ids"]]


def _neighbour(output: Place, name: str) -> Table:
    with suppress(OSError, ValueError):
        if isinstance(output, Path):
            return json.loads((output.resolve().parent / name).read_bytes())
    return {}
