"""Files that may crash a library or exhaust memory, read in a process of their own."""

import json
import random
import subprocess
import sys

import pytest

from tests.pcprep.formats.test_limits import CAPPED

CAPPABLE = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")


def damaged(data, count, start=0):
    """Seeded copies, cut off or with up to three bytes changed after `start`."""
    choose = random.Random(0)
    for number in range(count):
        copy = bytearray(data)
        for _ in range(choose.randint(1, 3)):
            copy[choose.randrange(start, len(copy))] ^= choose.randrange(1, 256)
        yield bytes(copy) if number % 10 else data[: choose.randrange(len(data))]


def causes_under_a_cap(folder, files):
    """For each suffix and content, the ShapeError's message or `read N points`, within two gigabytes."""
    paths = [folder / f"{number}.{suffix}" for number, (suffix, _) in enumerate(files)]
    for path, (_, data) in zip(paths, files, strict=True):
        path.write_bytes(data)
    result = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)
