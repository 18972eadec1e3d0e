"""What a stage did, as its closing line tells it."""

from dataclasses import dataclass
from pathlib import Path

from pcprep.progress import counted, printable, size_text, some_of
from pcprep.store.manifest import Manifest


@dataclass(frozen=True)
class Outcome:
    output: Path
    manifest: Manifest
    seconds: float | None = None  # None where there was nothing to do.
    reused: int = 0  # Shards that were found finished.

    def __str__(self) -> str:
        manifest = self.manifest
        shapes = counted(manifest.shape_count, "shape")
        if manifest.stage != "resample":
            shapes += f" from {manifest.resampling.output}"
        done = f"nothing to do; {shapes}" if self.seconds is None else f"{shapes} in {self.seconds:.1f} s"
        facts = [
            done,
            f"{size_text(manifest.nbytes)} of {manifest.format}",
            f"digest {manifest.digest}",
        ]
        if self.reused:
            facts.append(f"{self.reused} of {counted(len(manifest.all_shards), 'shard')} reused")
        return f"{self.output}: {', '.join(facts + remarks(manifest))}"


def remarks(manifest: Manifest) -> list[str]:
    """What a user would not expect of this output."""
    found = []
    if short := manifest.total("short"):
        found.append(f"{counted(short, 'short cloud')} padded by repetition")
    if dropped := manifest.total("dropped"):
        found.append(f"{counted(dropped, 'hole or withheld point', 'holes or withheld points')} left out")
    if strays := manifest.total("strays"):
        found.append(f"{counted(strays, 'stray point')} left out")
    if estimated := manifest.total("estimated"):
        found.append(f"normals estimated for {counted(estimated, 'cloud')}")
    if (with_normals := manifest.total("with_normals")) and not manifest.has_normals:
        without = manifest.shape_count - with_normals
        found.append(f"no normals, since {without:,} of the shapes have none (see --estimate-normals)")
    if unfilled := manifest.total("unfilled"):
        found.append(f"nothing to fill in {counted(unfilled, 'open or thin mesh', 'open or thin meshes')}")
    if manifest.skipped:
        found.append(
            f"{counted(len(manifest.skipped), 'bad file')} skipped ({printable(some_of(list(manifest.skipped)))})"
        )
    return found
