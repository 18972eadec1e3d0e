"""LAS and LAZ surveys: whole numbers, which the header's scale and offset turn into float64 coordinates."""

import io
import math
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import accumulate, pairwise
from typing import BinaryIO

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

type Sources = Mapping[str, tuple[int, ...]]

_RECORD_COUNT = struct.Struct("<100xI")
_RECORD_HEADER_BYTES = 54
# Point formats from 6 on compress each of these layers by itself, so the unwanted ones cost nothing.
_XYZ_AND_FLAGS = lazrs.SELECTIVE_DECOMPRESS_Z | lazrs.SELECTIVE_DECOMPRESS_FLAGS
_LAYER_OF = {
    "colors": lazrs.SELECTIVE_DECOMPRESS_RGB,
    "intensity": lazrs.SELECTIVE_DECOMPRESS_INTENSITY,
    "nir": lazrs.SELECTIVE_DECOMPRESS_NIR,
    "number_of_returns": lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL,
    "return_number": lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL,
    "segment": lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION,
}
_NAME_OF = {"X": "_", "Y": "_", "Z": "_", "withheld": "_", "classification": "segment"}
_USUAL_RATIO = 30  # Real surveys compress less than this.
_FLAGS_BYTE = 15
_UNCHUNKED = b"\1\0"
CHUNK_POINTS = 1 << 19
_RECORDS_AT_ONCE = 64  # So many are ORed side by side, so that the loop is vectorized.
# The threads of lazrs do not survive a fork, and a child that asked for them would wait for ever.
PROCESS_WITH_THREADS = os.getpid()


class _Header(laspy.LasHeader):
    """A header to read into. laspy's own starts from a deep copy of a point format: half the time of a small file."""

    def __init__(self) -> None:
        super().__init__(point_format=0)


class LasStream:
    """A survey that is read in chunks, in bounded memory and with no limit on its size. The file must be seekable.

    Attributes:
        header: As laspy reads it, with the VLRs and without the EVLRs.
        count: Its points, with the withheld ones.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.length = file, file.seek(0, os.SEEK_END)
        with blaming_the_file("LAS"):
            if (start := self.bytes_at(0, _RECORD_COUNT.size)).startswith(b"LASF"):  # laspy loops over any number.
                require_room(_RECORD_COUNT.unpack(start)[0], "header records", _RECORD_HEADER_BYTES, self.length)
            file.seek(0)
            self.header = _Header.read_from(file, read_evlrs=False)
        self.count, self._size = self.header.point_count, self.header.point_format.size
        if self.count == 0:
            raise ShapeError("the file has no points")
        self._names = [_NAME_OF.get(one.name, one.name) for one in self.header.point_format.dimensions]

    @property
    def corner(self) -> np.ndarray:
        """(3,) the lowest x, y and z, if the header is right about them."""
        header = self.header
        with np.errstate(all="ignore"):
            return np.nan_to_num(
                np.rint((header.mins - header.offsets) / header.scales) * header.scales + header.offsets
            )

    def bytes_at(self, start: int, size: int) -> bytes:
        self.file.seek(start)
        return self.file.read(size)

    def chunks(self, wanted: Wanted = None) -> Iterator[Shape]:
        """Yield the points in order, less the withheld ones. Each chunk has its own `blank`, `dropped` and `rows`."""
        sources = sources_of(self._names, wanted)
        for records in self.records(sources):
            shape, is_finite = self._shape([records], sources, wanted)
            yield shape if is_finite else without_holes(shape, may_be_empty=True)

    def records(self, sources: Sources | None = None, at_once: bool = False) -> Iterator[np.ndarray]:
        """Yield the records as (points, size) bytes, in chunks, so that memory is spent only on points that are there.

        With `sources`, only those attributes and the coordinates are sure to be filled in.
        """
        with blaming_the_file("LAS"):
            if self.header.are_points_compressed:
                fill, step = self._decompressor(sources)
            else:
                self._require_room()
                self.file.seek(self.header.offset_to_point_data)
                fill, step = self.file.readinto, CHUNK_POINTS  # type: ignore[attr-defined]
        step = self.count if at_once else step
        for start in range(0, self.count, step):
            records = np.zeros((min(step, self.count - start), self._size), np.uint8)
            with blaming_the_file("LAS"):
                fill(records.reshape(-1))
            yield records

    def require_all_counted(self) -> None:
        """Raise if the file plainly has more points than its header counts. A copy would lose the others."""
        header = self.header
        with blaming_the_file("LAS"):
            if header.are_points_compressed:
                has_more = self.count < sum(self._checked_chunks(self._laszip_settings)[:-1])
            else:
                start = header.offset_to_point_data + self.count * self._size
                places = header.start_of_first_evlr, header.start_of_waveform_data_packet_record, self.length
                rest = min((place for place in places if place >= start), default=start) - start
                has_more = rest > 0 and rest % self._size == 0 and any(self.bytes_at(start, self._size))
        if has_more:
            raise ShapeError(f"the counts are wrong: it holds more points than the {self.count:,} of its header")

    @property
    def _laszip_settings(self) -> bytes:
        return bytes(self.header.vlrs[self.header.vlrs.index("LasZipVlr")].record_data)

    def _require_room(self) -> None:
        require_room(self.count, "points", self._size, self.length - self.header.offset_to_point_data)

    def _shape(self, blocks: Iterable[np.ndarray], sources: Sources, wanted: Wanted) -> tuple[Shape, bool]:
        """Return some records as a shape with NaN where a point is withheld, and whether it surely has none."""
        with blaming_the_file("LAS"):
            if sources:
                blocks = [records := _joined(list(blocks))]
            points, used_bits, is_finite = _scaled(blocks, self.header)
            point_format = self.header.point_format
            columns, zeros = (
                _dimensions(records, used_bits, point_format, self._names, sources) if sources else ({}, [])
            )
        attributes, blank = attributes_of(columns, wanted)
        return Shape(points, attributes=attributes, blank=(*zeros, *blank)), is_finite

    def _decompressor(self, sources: Sources | None) -> tuple[Callable[[np.ndarray], object], int]:
        """Return a function that fills an array with the next records, and how many it is best asked for."""
        header, settings = self.header, self._laszip_settings
        chunks = self._checked_chunks(settings)
        threads = len(chunks) > 1 and max(chunks) <= CHUNK_POINTS and may_use_threads()
        layers = lazrs.SELECTIVE_DECOMPRESS_ALL if sources is None else _XYZ_AND_FLAGS
        for name, places in (sources or {}).items():
            is_own_layer = name in _LAYER_OF and header.point_format.dimensions[places[0]].is_standard
            layers |= _LAYER_OF[name] if is_own_layer else lazrs.SELECTIVE_DECOMPRESS_ALL
        self.file.seek(header.offset_to_point_data)
        decompressor = lazrs.ParLasZipDecompressor if threads else lazrs.LasZipDecompressor
        points = decompressor(self.file, settings, lazrs.DecompressionSelection(layers))
        return points.decompress_many, CHUNK_POINTS // chunks[0] * chunks[0] if threads else CHUNK_POINTS

    def _checked_chunks(self, settings: bytes) -> list[int]:
        """The most points that each compressed chunk holds. Checked, since lazrs allocates what the table says."""
        coding, start = lazrs.LazVlr(settings), self.header.offset_to_point_data
        if coding.item_size() != self._size:
            raise ShapeError("the header and the compressed points disagree about the size of a point")
        if settings.startswith(_UNCHUNKED):
            return [self.count]
        [table] = struct.unpack("<q", self.bytes_at(start, 8))
        if table == -1:  # A writer that could not seek puts the table's place at the very end.
            [table] = struct.unpack("<q", self.bytes_at(self.length - 8, 8))
        if not start < table <= self.length - 8:
            raise ShapeError("the file is cut off: its table of compressed chunks is missing")
        require_room(struct.unpack("<I", self.bytes_at(table + 4, 4))[0], "compressed chunks", 4, self.length)
        self.file.seek(start)
        chunks = lazrs.read_chunk_table(self.file, coding)
        require_room(sum(size for _, size in chunks), "compressed bytes", 1, self.length)
        counts = [count for count, _ in chunks if count]
        if self.count > sum(counts):
            raise ShapeError(f"the counts are wrong: the compressed chunks cannot hold {self.count:,} points")
        return counts

    def whole(self, data: bytes, wanted: Wanted) -> Shape:
        """Return all the points, less the withheld ones. `data` is the file's content, and is not copied."""
        require_modest_count(self.count, "points")
        sources = sources_of(self._names, wanted)
        if self.header.are_points_compressed:
            # If attributes are wanted, all records are kept anyway, so a file of a usual length is one chunk.
            at_once = bool(sources) and self.count * self._size <= _USUAL_RATIO * self.length
            blocks: Iterable[np.ndarray] = self.records(sources, at_once)
        else:
            self._require_room()
            blocks = [np.ndarray((self.count, self._size), np.uint8, data, self.header.offset_to_point_data)]
        shape, is_finite = self._shape(blocks, sources, wanted)
        return shape if is_finite else without_holes(shape)


def parse(data: bytes, wanted: Wanted = None) -> Shape:
    """Read a survey, less its withheld points, which the specification counts as deleted."""
    return LasStream(io.BytesIO(data)).whole(data, wanted)


def may_use_threads() -> bool:
    return os.getpid() == PROCESS_WITH_THREADS


def laz_backend() -> laspy.LazBackend:
    """Return the fastest back end that laspy can use in this process."""
    return laspy.LazBackend.LazrsParallel if may_use_threads() else laspy.LazBackend.Lazrs


def _joined(blocks: list[np.ndarray]) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _dimensions(
    rows: np.ndarray,
    used_bits: int,
    point_format: laspy.PointFormat,
    names: list[str],
    sources: Sources,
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
