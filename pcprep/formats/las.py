"""LAS and LAZ surveys: whole numbers, which the header's scale and offset turn into float64 coordinates."""

import io
import math
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import accumulate, pairwise

import laspy
import lazrs
import numpy as np
from laspy.point.dims import COMPOSED_FIELDS

from pcprep.errors import ShapeError
from pcprep.formats.attributes import Wanted, attributes_of, sources_of
from pcprep.formats.columns import UNREAD
from pcprep.formats.holes import without_holes
from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import require_modest_count, require_room
from pcprep.kernels.jit import kernel
from pcprep.shape import Shape

_RECORD_COUNT = struct.Struct("<100xI")
_RECORD_HEADER_BYTES = 54
# Point formats from 6 on compress each of these layers by itself, so the unwanted ones cost nothing.
_XYZ_AND_FLAGS = lazrs.SELECTIVE_DECOMPRESS_Z | lazrs.SELECTIVE_DECOMPRESS_FLAGS
_LAYER_OF = {
    "colors": lazrs.SELECTIVE_DECOMPRESS_RGB,
    "intensity": lazrs.SELECTIVE_DECOMPRESS_INTENSITY,
    "segment": lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION,
}
_NAME_OF = {"X": "_", "Y": "_", "Z": "_", "withheld": "_", "classification": "segment"}
_USUAL_RATIO = 30  # Real surveys compress less than this.
_FLAGS_BYTE = 15
_UNCHUNKED = b"\1\0"
_BLOCK_POINTS = 1 << 20
_RECORDS_AT_ONCE = 64  # So many are ORed side by side, so that the loop is vectorized.
# The threads of lazrs do not survive a fork, and a child that asked for them would wait for ever.
PROCESS_WITH_THREADS = os.getpid()


class _Header(laspy.LasHeader):
    """A header to read into. laspy's own starts from a deep copy of a point format: half the time of a small file."""

    def __init__(self) -> None:
        super().__init__(point_format=0)


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    """Read a survey, less its withheld points, which the specification counts as deleted."""
    with blaming_the_file("LAS"):
        if data.startswith(b"LASF"):  # laspy would loop over any number of records.
            require_room(_RECORD_COUNT.unpack_from(data)[0], "header records", _RECORD_HEADER_BYTES, len(data))
        header = _Header.read_from(io.BytesIO(data), read_evlrs=False)
        require_modest_count(header.point_count, "points")
        if header.point_count == 0:
            raise ShapeError("the file has no points")
        names = [_NAME_OF.get(dimension.name, dimension.name) for dimension in header.point_format.dimensions]
        sources, size = sources_of(names, wanted), header.point_format.size
        if header.are_points_compressed:
            blocks: Iterable[np.ndarray] = _decompress(data, header, size, sources)
        else:
            start = header.offset_to_point_data
            require_room(header.point_count, "points", size, len(data) - start)
            blocks = [np.ndarray((header.point_count, size), np.uint8, data, start)]
        if sources:
            blocks = [records := _joined(list(blocks))]
        points, used_bits, is_finite = _scaled(blocks, header)
        columns, zeros = _dimensions(records, used_bits, header.point_format, names, sources) if sources else ({}, [])
    attributes, blank = attributes_of(columns, wanted)
    shape = Shape(points, attributes=attributes, blank=(*zeros, *blank))
    return shape if is_finite else without_holes(shape)


def laz_backend() -> laspy.LazBackend:
    """Return the fastest back end that laspy can use in this process."""
    return laspy.LazBackend.LazrsParallel if os.getpid() == PROCESS_WITH_THREADS else laspy.LazBackend.Lazrs


def _decompress(
    data: bytes, header: laspy.LasHeader, size: int, sources: Mapping[str, tuple[int, ...]]
) -> Iterator[np.ndarray]:
    """Yield the records as (points, size) bytes, in blocks, so that memory is spent only on points that are there.

    If attributes are wanted, all records are kept anyway, so a file of a usual length for its count is one block.
    """
    settings = header.vlrs[header.vlrs.index("LasZipVlr")].record_data
    chunks = _checked_chunks(data, header, settings)
    threads = len(chunks) > 1 and max(chunks) <= _BLOCK_POINTS and os.getpid() == PROCESS_WITH_THREADS
    layers = _XYZ_AND_FLAGS
    for name, places in sources.items():
        is_own_layer = name in _LAYER_OF and header.point_format.dimensions[places[0]].is_standard
        layers |= _LAYER_OF[name] if is_own_layer else lazrs.SELECTIVE_DECOMPRESS_ALL
    stream = io.BytesIO(data)
    stream.seek(header.offset_to_point_data)
    decompressor = lazrs.ParLasZipDecompressor if threads else lazrs.LasZipDecompressor
    points = decompressor(stream, settings, lazrs.DecompressionSelection(layers))
    step = _BLOCK_POINTS // chunks[0] * chunks[0] if threads else _BLOCK_POINTS
    if sources and header.point_count * size <= _USUAL_RATIO * len(data):
        step = header.point_count
    for start in range(0, header.point_count, step):
        block = np.zeros((min(step, header.point_count - start), size), np.uint8)
        points.decompress_many(block.reshape(-1))
        yield block


def _joined(blocks: list[np.ndarray]) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _dimensions(
    rows: np.ndarray,
    used_bits: int,
    point_format: laspy.PointFormat,
    names: list[str],
    sources: Mapping[str, tuple[int, ...]],
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the columns that `sources` asks for, by name, and the attributes that are all zeros.

    A class of 0 means never classified, so `segment` can be among those. Extra bytes are scaled as in laspy.
    `used_bits` is the OR of all records, each read as one little-endian number.
    """
    masks = _standard_masks(point_format.id)
    zeros, kept = [], list[int]()
    for name, places in sources.items():
        if max(places) < len(masks) and not used_bits & sum(masks[place] for place in places):
            zeros.append(name)
        else:
            kept += places
    if not kept:
        return {}, zeros
    records = rows.reshape(-1).view(point_format.dtype())
    columns = {names[place]: _column(records, point_format, place) for place in kept}
    return dict.fromkeys(names, UNREAD) | columns, zeros


@cache
def _standard_masks(point_format: int) -> tuple[int, ...]:
    """The bits of each standard dimension, in a record that is read as one little-endian number."""
    ends = accumulate((one.num_bits for one in laspy.PointFormat(point_format).dimensions), initial=0)
    return tuple((1 << end) - (1 << start) for start, end in pairwise(ends))


@cache
def _bit_fields(point_format: int) -> dict[str, tuple[str, int]]:
    """For each dimension that shares a byte with others: that byte's field, and its own bits there."""
    return {one.name: (field, one.mask) for field, ones in COMPOSED_FIELDS[point_format].items() for one in ones}


def _column(records: np.ndarray, point_format: laspy.PointFormat, place: int) -> np.ndarray:
    dimension = point_format.dimensions[place]
    if packed := _bit_fields(point_format.id).get(dimension.name):
        field, mask = packed
        bits: np.ndarray = records[field] & mask
        return bits if mask & 1 else np.right_shift(bits, (mask & -mask).bit_length() - 1, out=bits)
    if dimension.is_standard or not dimension.is_scaled:
        return records[dimension.name]
    return np.asarray(records[dimension.name] * dimension.scales + dimension.offsets)


def _scaled(blocks: Iterable[np.ndarray], header: laspy.LasHeader) -> tuple[np.ndarray, int, bool]:
    """Return the records' coordinates, NaN where withheld; the OR of all records; and whether all are surely finite.

    The three come from one pass, since a large survey's time goes in fetching memory.
    """
    # LAS 1.0 has no such flag, and the point formats from 6 on keep it in another bit.
    withheld = 0 if header.version.minor == 0 else 0x80 if header.point_format.id < 6 else 0x04
    parts, total, lanes = [], 0.0, np.zeros((_RECORDS_AT_ONCE, header.point_format.size), np.uint8)
    for records in blocks:
        parts.append(points := np.empty((len(records), 3)))
        total += _scale(records, records[:, :12].view("<i4"), withheld, header.scales, header.offsets, points, lanes)
    return _joined(parts), int.from_bytes(np.bitwise_or.reduce(lanes).tobytes(), "little"), math.isfinite(total)


@kernel
def _scale(
    records: np.ndarray,
    steps: np.ndarray,
    withheld: int,
    scales: np.ndarray,
    offsets: np.ndarray,
    points: np.ndarray,
    lanes: np.ndarray,
) -> float:
    """Fill `points`, OR each run of `len(lanes)` records into `lanes`, and return the sum of all coordinates."""
    (scale_x, scale_y, scale_z), (offset_x, offset_y, offset_z) = scales, offsets
    lane_bytes, total = lanes.ravel(), 0.0
    for start in range(0, len(records), len(lanes)):
        end = min(start + len(lanes), len(records))
        run = records[start:end].ravel()
        for byte in range(len(run)):
            lane_bytes[byte] |= run[byte]
        for row in range(np.uint64(start), np.uint64(end)):  # An unsigned index spares the test for a negative one.
            x = np.nan if records[row, _FLAGS_BYTE] & withheld else steps[row, 0] * scale_x + offset_x
            y, z = steps[row, 1] * scale_y + offset_y, steps[row, 2] * scale_z + offset_z
            points[row, 0], points[row, 1], points[row, 2] = x, y, z
            total += x + y + z
    return total


def _checked_chunks(data: bytes, header: laspy.LasHeader, settings: bytes) -> list[int]:
    """The most points that each compressed chunk holds. Checked, since lazrs allocates what the table says."""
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
