"""Pins, by which an unfinished run keeps the shards that it trains on through a rebuild of their output.

A pin is a copy of the manifest in the output's folder, and names a holder: a file in the run's folder. It lapses once
that file is gone, so finishing the run or deleting it frees the shards.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pcprep.store.atomic import write_json
from pcprep.store.hashing import fingerprint
from pcprep.store.manifest import Manifest
from pcprep.store.places import Place

if TYPE_CHECKING:
    from pcprep.store.reader import Shards

_PINS = ".pin-*.json"


def pin(shards: "Shards", holder: Path) -> None:
    """Keep this version of an output for as long as the file `holder`, which is made here, exists.

    A cache that cannot be written, on a disk or in an object store, is passed over.
    """
    if not isinstance(shards.path, Path):
        return
    output, holder = shards.path.resolve(), holder.resolve()
    path = output / _PINS.replace("*", fingerprint(str(holder))[:16])
    holder.touch()
    holders = [str(holder), os.path.relpath(holder, output)]  # The second, for a run that moves with its cache.
    with suppress(OSError):
        write_json(path, {"holders": holders, "manifest": shards.manifest.as_json()})


def unpin(holder: Path) -> None:
    """Let the pin lapse. The next command that writes to its output removes it, and any shards that it kept."""
    holder.unlink(missing_ok=True)


def pinned_manifest(output: Place, digest: str) -> Manifest | None:
    """The version of an output that has this digest, if a run has pinned it."""
    pinned = pinned_manifests(output) if isinstance(output, Path) else []
    return next((manifest for manifest in pinned if manifest.digest == digest), None)


def pinned_manifests(output: Path, *, tidy: bool = False) -> list[Manifest]:
    """The versions of an output that runs still need. With `tidy`, pins that have lapsed are removed."""
    manifests = []
    for path in sorted(output.glob(_PINS)):
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(path.read_bytes())
            if any((output.resolve() / holder).exists() for holder in record["holders"]):
                manifests.append(Manifest.from_json(record["manifest"]))
            elif tidy:
                path.unlink()
    return manifests
