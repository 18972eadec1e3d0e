"""The one hash behind keys, digests and checksums: XXH3 with 128 bits, written in hexadecimal."""

from __future__ import annotations

import json
from typing import Any

from xxhash import xxh3_128, xxh3_128_hexdigest

from pcprep.lazy import np

_LEAST_UPDATE = 1 << 13  # Bytes. A tiny cloud is repeated first, since each call costs as much as hashing these.


def fingerprint(*values: Any) -> str:
    """The hash of JSON-able values, whatever the order of their tables' keys."""
    return xxh3_128_hexdigest(json.dumps(values, sort_keys=True, separators=(",", ":")).encode())


def checksum(array: np.ndarray) -> str:
    """The hash of a C-contiguous array's bytes."""
    return xxh3_128_hexdigest(array.data)


def padded_checksum(rows: np.ndarray, counts: np.ndarray, length: int) -> str:
    """The `checksum` that clouds would have with each repeated to `length` rows, without making that array."""
    running, row_bytes, content = xxh3_128(), rows[:1].nbytes, rows.reshape(-1).view(np.uint8).data
    for end, count in zip(counts.cumsum().tolist(), counts.tolist(), strict=True):
        cloud = content[(end - count) * row_bytes : end * row_bytes]
        if len(cloud) < _LEAST_UPDATE:
            cloud = memoryview(bytes(cloud) * (1 + _LEAST_UPDATE // len(cloud)))
        whole, rest = divmod(length * row_bytes, len(cloud))
        for part in [cloud] * whole + [cloud[:rest]]:
            running.update(part)
    return running.hexdigest()
