"""The record of a run of format 1, in today's form. No other code knows of that format."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pcprep
from pcprep.toolkit import place_of

type Table = dict[str, Any]


def upgraded_run(record: Table, folder: Path) -> Table:
    """Add the task, the features and the schema, and set the model's settings apart. The other files need no change."""
    training, data = record["training"], {"order": "global", "window": 0, "ranks": 1} | record["data"]
    transforms = {name: training.pop(name) for name in ("input_transform", "feature_transform")}
    training["model_settings"] = transforms if record["model"] == "pointnet" and not record["is_custom"] else {}

    recipe, normals = data["recipe"], training["normals"]
    vectors = {"points": "position"} | ({"normals": "direction"} if normals else {})
    fields = {name: {"name": name, "kind": kind, "width": 3} for name, kind in vectors.items()}
    grid = recipe.get("voxelize", {}).get("grid")
    data["schema"] = {"grid": grid} if grid else {"fields": fields, "npoint": training["npoint"]}
    if "formats" not in recipe["source"] and isinstance(place_of(data["path"]), Path):
        with suppress(pcprep.PcprepError, OSError):
            if output := pcprep.open_version(data["path"], data["digest"]):
                data["recipe"] = with_up_axes(recipe, output)
    data["versions"] = data.get("versions") or dict.fromkeys(recipe.keys() - {"source"}, 1)

    # A run that did not count its validation shapes kept the best epoch by any margin.
    metrics = folder / "metrics.jsonl"
    last = b"".join(metrics.read_bytes().splitlines()[-1:]) if metrics.exists() else b""
    return record | {
        "architecture": record["model"],
        "task": "classify",
        "features": [{"name": "normals", "width": 3, "is_vector": True}] if normals else [],
        "data": data,
        "keeps": "best" if b"val_accuracy" in last and b"val_shapes" not in last else "last",
    }


def with_up_axes(recipe: Table, output: "pcprep.Output") -> Table:
    """Return a run's recipe with the up axis of each format. Format 1 has those only in the run's own `output`."""
    return recipe if "formats" in recipe["source"] else recipe | {"source": output.lineage.recipe["source"]}
