"""The one hash behind keys, digests and checksums: XXH3 with 128 bits, written in hexadecimal."""

import json
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest


def fingerprint(*values: Any) -> str:
    """The hash of JSON-able values, whatever the order of their tables' keys."""
    return xxh3_128_hexdigest(json.dumps(values, sort_keys=True, separators=(",", ":")).encode())


def checksum(array: np.ndarray) -> str:
    """The hash of a C-contiguous array's bytes."""
    return xxh3_128_hexdigest(array.data)
