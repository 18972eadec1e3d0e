"""LAS and LAZ surveys: whole numbers, which the header's scale and offset turn into float64 coordinates."""

import io
import os
import struct

import laspy
import lazrs
import numpy as np

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_count, require_room
from pcprep.kernels.jit import kernel
from pcprep.shape import Shape

_RECORD_COUNT = struct.Struct("<100xI")
_RECORD_HEADER_BYTES = 54
_XYZ_AND_FLAGS = laspy.DecompressionSelection.base().decompress_z().decompress_flags()
_FLAGS_BYTE = 15
_UNCHUNKED = b"\1\0"
_BLOCK_POINTS = 1 << 20
# The threads of lazrs do not survive a fork, and a child that asked for them would wait for ever.
_PROCESS_WITH_THREADS = os.getpid()


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    """Points are read block by block, so memory is spent only on those that are really there."""
    with blaming_the_file("LAS"):
        if data.startswith(b"LASF"):  # laspy would loop over any number of records.
            require_room(_RECORD_COUNT.unpack_from(data)[0], "header records", _RECORD_HEADER_BYTES, len(data))
        reader = laspy.LasReader(io.BytesIO(data), read_evlrs=False, decompression_selection=_XYZ_AND_FLAGS)
        header = reader.header
        require_modest_count(header.point_count, "points")
        if header.point_count == 0:
            raise ShapeError("the file has no points")
        if not header.are_points_compressed:
            start = header.offset_to_point_data
            require_room(header.point_count, "points", header.point_format.size, len(data) - start)
            return Shape(_scaled(data, start, header.point_count, header))
        chunks = _checked_chunks(data, header)
        threads = len(chunks) > 1 and max(chunks) <= _BLOCK_POINTS and os.getpid() == _PROCESS_WITH_THREADS
        reader.laz_backend = laspy.LazBackend.LazrsParallel if threads else laspy.LazBackend.Lazrs
        whole_chunks = _BLOCK_POINTS // chunks[0] * chunks[0] if threads else _BLOCK_POINTS
        blocks = [_scaled(block.array, 0, len(block), header) for block in reader.chunk_iterator(whole_chunks)]
    return Shape(blocks[0] if len(blocks) == 1 else np.concatenate(blocks))


def _scaled(records: bytes | np.ndarray, start: int, count: int, header: laspy.LasHeader) -> np.ndarray:
    """The records' coordinates, with NaN for withheld points, which the specification counts as deleted."""
    steps = np.ndarray((count, 3), "<i4", records, start, (header.point_format.size, 4))
    flags = np.ndarray(count, np.uint8, records, start + _FLAGS_BYTE, (header.point_format.size,))
    # LAS 1.0 has no such flag, and the point formats from 6 on keep it in another bit.
    withheld = 0 if header.version.minor == 0 else 0x80 if header.point_format.id < 6 else 0x04
    points = np.empty((count, 3))
    _scale(steps, flags, withheld, header.scales, header.offsets, points)
    return points


@kernel
def _scale(
    steps: np.ndarray, flags: np.ndarray, withheld: int, scales: np.ndarray, offsets: np.ndarray, points: np.ndarray
) -> None:
    (scale_x, scale_y, scale_z), (offset_x, offset_y, offset_z) = scales, offsets
    for row in range(len(points)):
        points[row, 0] = np.nan if flags[row] & withheld else steps[row, 0] * scale_x + offset_x
        points[row, 1] = steps[row, 1] * scale_y + offset_y
        points[row, 2] = steps[row, 2] * scale_z + offset_z


def _checked_chunks(data: bytes, header: laspy.LasHeader) -> list[int]:
    """The most points that each compressed chunk holds. lazrs allocates on the word of the table of chunks."""
    settings = header.vlrs[header.vlrs.index("LasZipVlr")].record_data
    coding = lazrs.LazVlr(settings)
    if coding.item_size() != header.point_format.size:
        raise ShapeError("the header and the compressed points disagree about the size of a point")
    if settings.startswith(_UNCHUNKED):
        return [header.point_count]
    [table] = struct.unpack_from("<q", data, header.offset_to_point_data)
    if table == -1:  # A writer that could not seek puts the table's place at the very end.
        [table] = struct.unpack("<q", data[-8:])
    if not header.offset_to_point_data < table <= len(data) - 8:
        raise ShapeError("the file is cut off: its table of compressed chunks is missing")
    require_room(struct.unpack_from("<I", data, table + 4)[0], "compressed chunks", 4, len(data))
    stream = io.BytesIO(data)
    stream.seek(header.offset_to_point_data)
    chunks = lazrs.read_chunk_table(stream, coding)
    require_room(sum(size for _, size in chunks), "compressed bytes", 1, len(data))
    counts = [count for count, _ in chunks if count]
    if header.point_count > sum(counts):
        raise ShapeError(f"the counts are wrong: the compressed chunks cannot hold {header.point_count:,} points")
    return counts
