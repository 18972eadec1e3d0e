"""The vectors of some files, as `pctrain embed` prints and saves them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import pcprep
from pcprep import InputError
from pcprep.toolkit import replacing
from pctrain.report.display import require_writable
from pctrain.report.table_text import csv_text

SUFFIXES = (".npz", ".npy", ".csv", ".json")


@dataclass(frozen=True)
class Embeddings:
    """Each file, or None for a shape in memory, with its (D,) float32 vector."""

    rows: Sequence[tuple[str | None, np.ndarray]]

    @property
    def vectors(self) -> np.ndarray:
        return np.stack([vector for _, vector in self.rows])

    def as_json(self) -> str:
        return json.dumps([{"file": file, "embedding": _numbers(vector)} for file, vector in self.rows])

    def as_csv(self) -> str:
        header = ["file", *(f"e{number}" for number in range(self.vectors.shape[1]))]
        return csv_text([dict(zip(header, [file, *_numbers(vector)], strict=True)) for file, vector in self.rows])

    def save(self, path: Path) -> None:
        """Write the format of the path's suffix, whole or not at all."""
        with replacing(path) as private, private.open("wb") as stream:
            match path.suffix.lower():
                case ".npz":
                    np.savez(stream, files=np.array([file for file, _ in self.rows], str), embeddings=self.vectors)
                case ".npy":
                    np.save(stream, self.vectors)
                case ".csv":
                    stream.write(self.as_csv().encode())
                case _:
                    stream.write(self.as_json().encode())


def check_destination(out: Path, inputs: Iterable[Path]) -> None:
    """Raise unless the vectors can be saved as `out`, and replace none of the shapes."""
    require_writable(out, "a table of vectors", SUFFIXES)
    if out.exists() and any(map(out.samefile, pcprep.find_files(list(inputs))[0])):
        raise InputError(f"{out} is among the files to embed, and would be replaced. Choose another --out")


def _numbers(vector: np.ndarray) -> list[float]:
    """Return the shortest decimals that give these float32 back."""
    return list(map(float, vector.astype(str)))
