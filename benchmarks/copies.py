"""Datasets of any size, made of links to real shapes."""

from pathlib import Path


def spread(paths: list[Path], count: int) -> list[Path]:
    """`count` paths, evenly from all of them: some, or each several times."""
    return [paths[index * len(paths) // count] for index in range(count)]


def link(original: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.symlink_to(original.resolve())


def repeat_meshes(meshes: list[Path], count: int, folder: Path) -> Path:
    for number, mesh in enumerate(spread(meshes, count)):
        link(mesh, folder.joinpath(*mesh.parts[-3:-1], f"{mesh.stem}_{number}.off"))
    return folder
