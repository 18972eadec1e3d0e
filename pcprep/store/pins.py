"""Pins, by which an unfinished run keeps the shards that it trains on through a rebuild of their output.

A pin is a copy of the manifest in the output's folder, and names a holder: a file in the run's folder. It lapses once
that file is gone, so finishing the run or deleting it frees the shards.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pcprep.store.hashing import fingerprint
from pcprep.store.manifest import Manifest
from pcprep.store.places import Place, exists
from pcprep.store.records import UNREADABLE, load_record, save_record

_PINS = ".pin-*.json"


@dataclass(frozen=True)
class _Pin:
    holders: list[str]
    manifest: Manifest


def pin(output: Place, manifest: Manifest, holder: Path) -> None:
    if not isinstance(output, Path):
        return
    output, holder = output.resolve(), holder.resolve()
    path = output / _PINS.replace("*", fingerprint(str(holder))[:16])
    holder.touch()
    holders = [str(holder), os.path.relpath(holder, output)]  # The second, for a run that moves with its cache.
    with suppress(OSError):
        save_record(path, _Pin(holders, manifest))


def pinned_manifest(output: Place, digest: str) -> Manifest | None:
    """The version of an output that has this digest, if a run has pinned it."""
    pinned = pinned_manifests(output) if isinstance(output, Path) else []
    return next((manifest for manifest in pinned if manifest.digest == digest), None)


def pinned_manifests(output: Path, *, tidy: bool = False) -> list[Manifest]:
    """The versions of an output that runs still need. With `tidy`, pins that have lapsed are removed."""
    manifests = []
    for path in sorted(output.glob(_PINS)):
        with suppress(OSError, *UNREADABLE):
            record = load_record(path, _Pin)
            if any(_may_exist(output.resolve() / holder) for holder in record.holders):
                manifests.append(record.manifest)
            elif tidy:
                path.unlink()
    return manifests


def _may_exist(holder: Path) -> bool:
    """Whether a holder is there or cannot be seen, as in the private folder of a colleague who shares the cache."""
    try:
        return exists(holder)
    except OSError:
        return True
