"""Removing the shards that an output no longer needs."""

import re
from contextlib import suppress
from pathlib import Path

from pcprep.store.atomic import UNFINISHED, remove
from pcprep.store.manifest import Manifest
from pcprep.store.pins import pinned_manifests
from pcprep.store.places import SHARDS, receipt_path

_SHARD_NAME = re.compile(r"\w+-[0-9a-f]{16}\.(zarr|h5|json)")


def sweep(output: Path, manifest: Manifest | None) -> None:
    """Remove what pcprep wrote into an output's folder and neither `manifest` nor a run's pin names."""
    manifests = [*([manifest] if manifest else []), *pinned_manifests(output, tidy=True)]
    named = [one.place_of(shard, output) for one in manifests for shard in one.all_shards]
    kept = {*named, *map(receipt_path, named)}
    written = [path for path in (output / SHARDS).glob("*") if _SHARD_NAME.fullmatch(path.name)]
    for path in [*written, *output.glob(UNFINISHED), *(output / SHARDS).glob(UNFINISHED)]:
        if path not in kept:
            remove(path)
    with suppress(OSError):  # Only empty folders can be removed.
        (output / SHARDS).rmdir()
        output.rmdir()
