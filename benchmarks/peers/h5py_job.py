"""An output's zarr shards -> the tables of modelnet40_ply_hdf5_2048, uncompressed and unchecked: OUTPUT OUT."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import zarr

output, out = map(Path, sys.argv[1:])
manifest = json.loads((output / "manifest.json").read_text())
out.mkdir()
for split, shards in manifest["shards"].items():
    groups = [zarr.open_group(output / manifest["folder"] / shard["file"], mode="r") for shard in shards]
    arrays = {name: np.concatenate([group[name][...] for group in groups]) for name in ("points", "normals", "label")}
    for number, start in enumerate(range(0, len(arrays["label"]), 2048)):
        with h5py.File(out / f"ply_data_{split}{number}.h5", "w") as file:
            for theirs, ours in ("data", "points"), ("normal", "normals"):
                x, y, z = np.moveaxis(arrays[ours][start : start + 2048], -1, 0)
                file[theirs] = np.stack([x, z, -y], axis=-1)
            file["label"] = arrays["label"][start : start + 2048, None].astype(np.uint8)
