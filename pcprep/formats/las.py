"""LAS and LAZ surveys: whole numbers, which the header's scale and offset turn into float64 coordinates."""

import io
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
# The threads of lazrs do not survive a fork, and a child that asked for them would wait for ever.
PROCESS_WITH_THREADS = os.getpid()


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    with blaming_the_file("LAS"):
        if data.startswith(b"LASF"):  # laspy would loop over any number of records.
            require_room(_RECORD_COUNT.unpack_from(data)[0], "header records", _RECORD_HEADER_BYTES, len(data))
        header = laspy.LasHeader.read_from(io.BytesIO(data), read_evlrs=False)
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
        if not sources:
            return Shape(_joined([_scaled(block, header) for block in blocks]))
        records = _joined(list(blocks))
        columns, zeros = _dimensions(records, header.point_format, names, sources)
    attributes, blank = attributes_of(columns, wanted)
    return Shape(_scaled(records, header), attributes=attributes, blank=(*zeros, *blank))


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
    rows: np.ndarray, point_format: laspy.PointFormat, names: list[str], sources: Mapping[str, tuple[int, ...]]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the columns that `sources` asks for, by name, and the attributes that are all zeros.

    A class of 0 means never classified, so `segment` can be among those. Extra bytes are scaled as in laspy.
    """
    data, masks = rows.reshape(-1), _standard_masks(point_format.id)
    used_bits = int.from_bytes(_used_bits(data, rows.shape[1]).tobytes(), "little")
    zeros, kept = [], list[int]()
    for name, places in sources.items():
        if max(places) < len(masks) and not used_bits & sum(masks[place] for place in places):
            zeros.append(name)
        else:
            kept += places
    if not kept:
        return {}, zeros
    records = data.view(point_format.dtype())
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


@kernel
def _used_bits(data: np.ndarray, size: int) -> np.ndarray:
    """The OR of all records of `size` bytes. One pass finds every blank field, where NumPy would take one for each."""
    lanes = np.zeros(64 * size, np.uint8)  # Many records at once, so that the inner loop is vectorized.
    for start in range(0, len(data), len(lanes)):
        block = data[start : start + len(lanes)]
        for byte in range(len(block)):
            lanes[byte] |= block[byte]
    for byte in range(size, len(lanes)):
        lanes[byte % size] |= lanes[byte]
    return lanes[:size]


def _scaled(records: np.ndarray, header: laspy.LasHeader) -> np.ndarray:
    """The records' coordinates, with NaN for withheld points, which the specification counts as deleted."""
    steps, flags, count = records[:, :12].view("<i4"), records[:, _FLAGS_BYTE], len(records)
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
