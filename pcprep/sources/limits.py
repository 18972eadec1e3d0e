"""How much an archive may hold. The readers here refuse before `zipfile` or `tarfile` has spent the memory."""

import io
import os
import tarfile
from pathlib import Path

from isal import igzip

from pcprep.errors import InputError
from pcprep.lazy import np

MAX_MEMBERS = 1_000_000
MAX_EXPANSION = 100  # Meshes and clouds as text shrink to between a third and a tenth.
ANY_EXPANSION_BYTES = 1 << 30  # Up to this size, the ratio does not matter.
ANY_TABLE_BYTES = 64 << 20  # The same for HDF5 tables, whose real clouds hardly shrink at all.
MAX_DIRECTORY_BYTES = 256 << 20
BLOCK_BYTES = 1 << 20

_EXTENDED_HEADERS = (b"L", b"K", b"x", b"X", b"g")  # Long names and links, and the kinds of pax header.
_ADVICE = "If it is sound, unpack it and import the folder"


def require_few_members(count: int) -> None:
    if count > MAX_MEMBERS:
        raise InputError(f"it has more than {MAX_MEMBERS:,} members, which is the limit. {_ADVICE}")


def require_modest_expansion(unpacked: int, packed: int) -> None:
    if unpacked > (limit := max(ANY_EXPANSION_BYTES, MAX_EXPANSION * packed)):
        raise InputError(
            f"it expands to at least {unpacked:,} bytes, and the limit for an archive of its size is {limit:,}. "
            + _ADVICE
        )


def require_modest_tables(table: str, rows: int, unpacked: int, packed: int) -> None:
    """Refuse HDF5 tables, counted up to and with `table`, by the sizes that they declare."""
    if unpacked > (limit := max(ANY_TABLE_BYTES, MAX_EXPANSION * packed)):
        raise InputError(
            f"with {table}, its tables expand to {unpacked:,} bytes, and the limit for tables of their size is "
            f"{limit:,}. If they are sound, save them without compression"
        )
    if rows > MAX_MEMBERS:
        raise InputError(f"with {table}, its tables have more than {MAX_MEMBERS:,} rows, which is the limit")


class LimitedZip(io.BufferedReader):
    """A zip's file, which refuses a directory past the limits. `zipfile` takes the whole of it in one read."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))

    def read(self, size: int | None = -1) -> bytes:
        if size and size > MAX_DIRECTORY_BYTES:
            raise InputError(f"its directory has {size:,} bytes, and the limit is {MAX_DIRECTORY_BYTES:,}. {_ADVICE}")
        data = super().read(size)
        require_few_members(data.count(b"PK\x01\x02"))
        return data


class LimitedTar(igzip.IGzipFile):
    """A gzip stream that stops inflating at the limit, whatever the members declare."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.packed_size = path.stat().st_size

    @property
    def packed_position(self) -> int:
        return os.lseek(self.fileno(), 0, os.SEEK_CUR)

    def read(self, size: int | None = -1) -> bytes:
        require_modest_expansion(self.tell(), self.packed_size)
        return super().read(size)


class LimitedMember(tarfile.TarInfo):
    """A tar's member, which refuses a long extended header. `tarfile` would hold it whole, whatever its size."""

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in _EXTENDED_HEADERS and self.size > BLOCK_BYTES:
            raise InputError(f"a member's header has {self.size:,} bytes, and the limit is {BLOCK_BYTES:,}. {_ADVICE}")
        return super()._proc_member(tar)  # type: ignore[misc]


def require_few_tar_members(path: Path) -> None:
    """Refuse a tar.gz of too many tiny members at once, where `tarfile` would take a minute to reach the limit.

    Headers are counted only while they are dense, which in real data is not past the first block.
    """
    count = 0
    with LimitedTar(path) as stream:
        while len(block := stream.read(BLOCK_BYTES)) == BLOCK_BYTES:
            records = np.frombuffer(block, np.uint8).reshape(-1, 512)
            is_header = (records[:, 257:262] == list(b"ustar")).all(axis=1)
            if is_header.mean() < 1 / 8:
                return
            count += int((is_header & np.isin(records[:, 156], list(b"0125"))).sum())  # Files, links and folders.
            require_few_members(count)
