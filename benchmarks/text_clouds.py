"""Whole commands on text clouds, in a folder and in archives, against a script in `peers/`.

The real clouds are repeated under new names. Both sides read the same files from the page cache, on all cores, and
numba's cache is warm.
"""

import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from isal import igzip

from benchmarks.commands import pcprep, peer
from benchmarks.copies import link
from benchmarks.harness import Row


def run(data: Path, clouds: int = 2_000) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        yield from _in_each_form(data / "modelnet40_normal_resampled", Path(scratch), clouds)


def _in_each_form(source: Path, scratch: Path, clouds: int) -> Iterator[Row]:
    folder, out = _repeat_clouds(source, clouds, scratch / "clouds"), scratch / "out"
    pcprep(out, ["import", source], ["fps"])
    for form, path in {"folder": folder, "zip": _zip(folder), "tar.gz": _tar(folder)}.items():
        theirs = peer("loadtxt_job.py", path, out)
        ours = pcprep(out, ["import", path], ["fps", "--npoint", "1024"]).seconds
        script = "np.loadtxt and fpsample under joblib" + ("" if form == "folder" else ", after unpacking")
        yield Row(f"{clouds:,} normal_resampled clouds, as a {form} -> FPS", "s", ours, script, theirs)


def _repeat_clouds(source: Path, count: int, folder: Path) -> Path:
    names = []
    for number, cloud in enumerate(islice(cycle(sorted(source.glob("*/*.txt"))), count)):
        names.append(f"{cloud.parent.name}_{number:05}")
        link(cloud, folder / cloud.parent.name / f"{names[-1]}.txt")
    shutil.copy(source / "modelnet40_shape_names.txt", folder)
    (folder / "modelnet40_test.txt").write_text("\n".join(names[: count // 5]))
    (folder / "modelnet40_train.txt").write_text("\n".join(names[count // 5 :]))
    return folder


def _zip(folder: Path) -> Path:
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in folder.rglob("*.txt"):
            archive.writestr(file.relative_to(folder).as_posix(), file.read_bytes())
    return path


def _tar(folder: Path) -> Path:
    path = folder.with_suffix(".tar.gz")
    with (
        igzip.open(path, "wb") as stream,
        tarfile.open(fileobj=stream, mode="w", dereference=True) as archive,
    ):
        archive.add(folder, ".")
    return path
