"""Kill `pcprep run` with SIGKILL at random moments, and check that nothing is lost.

Each round starts from an empty cache, or from one that holds the outputs of another seed or format. After the
kill, every output that was published must still read in full, with its old digest or its new one. A rerun
must then end on the digests of a run that was never killed, and leave no litter.

The victims are forked with the kernels loaded, so the kills land in the work and not in start-up.
"""

import io
import multiprocessing
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from pcprep import open_shards
from pcprep.cache import published_outputs
from pcprep.cli import main as pcprep

RECIPE = """
source = {{ fetch = "demo" }}
resample = {{ points = 512, seed = {seed} }}
fps = {{ npoint = 128 }}
voxelize = {{ grid = [8, 16] }}
work = {{ format = "{format}" }}
"""
# The recipe that is killed has seed 0 and zarr. These are what it may find in the cache.
STARTS = {"nothing": None, "another seed": (1, "zarr"), "another format": (0, "hdf5")}


def run(cache: Path, seed: int = 0, format: str = "zarr") -> float:
    """Run the recipe to its end, and return the seconds that it took."""
    recipe = cache.with_suffix(".toml")
    recipe.write_text(RECIPE.format(seed=seed, format=format))
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        pcprep(["run", str(recipe), "--cache", str(cache)], standalone_mode=False)
    return time.perf_counter() - start


def digests(cache: Path) -> dict[str, str]:
    """Of each published output, once all its shards have been read against their checksums."""
    found = {}
    for output in published_outputs(cache / "demo"):
        for split in ("train", "test"):
            shards = open_shards(output, split)
            for index in range(len(shards.shard_sizes)):
                shards.read_shard(index)
            found[output.name] = shards.digest
    return found


def files(cache: Path) -> set[Path]:
    return {path.relative_to(cache) for path in cache.rglob("*")}


def is_killed(cache: Path, delay: float) -> bool:
    """Whether the run was still going after `delay` seconds."""
    victim = multiprocessing.get_context("fork").Process(target=run, args=(cache,))
    victim.start()
    victim.join(delay)
    victim.kill()
    victim.join()
    require(victim.exitcode in (0, -signal.SIGKILL), f"the run failed by itself, with status {victim.exitcode}")
    return victim.exitcode != 0


def require(condition: bool, failure: str) -> None:
    if not condition:
        raise click.ClickException(failure)


def check_round(cache: Path, old: dict[str, str], reference: Path, expected: dict[str, str]) -> None:
    left = digests(cache)
    require(old.keys() <= left.keys(), f"outputs were lost: {sorted(old.keys() - left.keys())}")
    for name, digest in left.items():
        require(digest in (old.get(name), expected[name]), f"{name} is neither the old output nor the new")
    run(cache)
    require(digests(cache) == expected, "the rerun ended on other digests")
    require(files(cache) == files(reference), f"the files differ: {sorted(files(cache) ^ files(reference))}")


@click.command(help=__doc__)
@click.option("--kills", default=100, show_default=True, help="How many runs to kill.")
@click.option("--seed", default=0, show_default=True, help="Seed of the moments.")
def main(kills: int, seed: int) -> None:
    with TemporaryDirectory() as scratch:
        reference, cache = Path(scratch, "reference"), Path(scratch, "cache")
        run(reference)
        expected = digests(reference)

        def start_from(name: str) -> None:
            shutil.rmtree(cache, ignore_errors=True)
            shutil.copytree(Path(scratch, name), cache)

        seconds, old = {}, {}
        for name, settings in STARTS.items():
            Path(scratch, name).mkdir()
            if settings:
                run(Path(scratch, name), *settings)
            start_from(name)
            old[name], seconds[name] = digests(cache), run(cache)

        moments, landed = random.Random(seed), Counter[str]()
        while landed.total() < kills:
            start_from(name := list(STARTS)[landed.total() % len(STARTS)])
            if is_killed(cache, moments.uniform(0, seconds[name])):
                check_round(cache, old[name], reference, expected)
                landed[name] += 1
    starts = ", ".join(f"{count} from {name}" for name, count in landed.items())
    click.echo(f"{kills} kills ({starts}): nothing was lost, and every rerun ended on the same digests")


if __name__ == "__main__":
    main()
