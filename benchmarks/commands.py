"""The time and the peak memory of whole commands."""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

type Command = Sequence[str | Path]
PEERS = Path(__file__).parent / "peers"

# A child's peak memory starts at that of the process that spawns it, so a small process stands in between.
_MEASURE = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([time.perf_counter() - start, peak / 1e6]))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: Command) -> Cost:
    finished = subprocess.run([sys.executable, "-c", _MEASURE, *command], capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(finished.stderr)
    return Cost(*json.loads(finished.stdout))


def pcprep(cache: Path, *commands: Command) -> Cost:
    costs = [measure([sys.executable, "-m", "pcprep", *words, "--cache", cache]) for words in commands]
    return Cost(sum(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def as_recipe(folder: Path, cache: Path, mode: str = "occupancy") -> float:
    """The seconds of the whole job as one command, which starts up once and reads the points once."""
    recipe = folder.with_suffix(".toml")
    recipe.write_text(f'source.path = "{folder.name}"\nfps.npoint = 1024\nvoxelize.mode = "{mode}"\n')
    shutil.rmtree(cache, ignore_errors=True)
    return pcprep(cache, ["run", recipe]).seconds


def peer(script: str, source: Path, out: Path, *arguments: str) -> float:
    """The seconds of a script in `peers/`. Both before and after it, `out` is absent."""
    shutil.rmtree(out, ignore_errors=True)
    seconds = measure([sys.executable, PEERS / script, source, out, *arguments]).seconds
    shutil.rmtree(out)
    return seconds
