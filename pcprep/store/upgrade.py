"""Manifests that earlier releases wrote, in today's form."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pcprep.store.places import Place


def upgraded(manifest: dict[str, Any], output: Place) -> dict[str, Any]:
    source = manifest["recipe"]["source"]
    if source.pop("in_fps_order", None) is None:
        return manifest
    record = _neighbour(output, "source.json")
    if record.get("digest") == manifest["source_digest"]:
        files = {"." + file.rpartition(".")[2].lower(): file for *_, file in record["entries"]}
        ups = {suffix: record["reading"]["up"] or ("y" if suffix == ".glb" else record["up"]) for suffix in files}
        source["formats"] = {suffix: up for suffix, up in ups.items() if ".h5/" not in files[suffix]}
        manifest["versions"] |= dict.fromkeys(files, 1)
    points = f"points-{manifest['recipe']['resample']['points']}/manifest.json"
    root = manifest if manifest["stage"] == "resample" else _neighbour(output, points)
    shards = [shard for shards in root.get("shards", {}).values() for shard in shards]
    if shards and all(shard["notes"]["meshes"] == len(shard["ids"]) for shard in shards):
        manifest["versions"]["resample"] = 2  # Its first two versions differ only for clouds.
    return manifest


def _neighbour(output: Place, name: str) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(output, Path):
            return json.loads((output.resolve().parent / name).read_bytes())
    return {}
