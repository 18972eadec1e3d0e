"""A LAS or LAZ file copied chunk by chunk, with new classes.

The header and its records are copied as bytes and patched, where laspy would parse them and write them anew. So a
coordinate system, a vendor's record or stored waveforms come through exactly, in every version of the format.
"""

import struct
from collections.abc import Iterator
from itertools import count
from typing import BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from pcprep.errors import ShapeError
from pcprep.export.labels import CONFIDENCE, Labels
from pcprep.formats.las import LasStream, may_use_threads
from pcprep.formats.limits import require_room

# Where the public header has its fields.
_MINOR, _SOFTWARE, _HEADER_SIZE, _FORMAT, _OLD_COUNTS, _WAVEFORMS, _EVLRS, _COUNTS = 25, 58, 94, 104, 107, 227, 235, 247
_HEADER_BYTES = 375  # Of LAS 1.4.
_COMPRESSED = 0xC0  # Bits of the format's number.
_VLR, _EVLR = struct.Struct("<2s16sHH32s"), struct.Struct("<2s16sHQ32s")
_LASZIP, _EXTRA_BYTES = (b"laszip encoded", 22204), (b"LASF_Spec", 4)
_COPC = b"copc"  # Its index would not fit the new chunks.
_DIMENSION = struct.Struct("<2xBB32s124x32s")  # Of extra bytes: the type, the options, the name and a description.
_FLOAT, _TYPE_BYTES = 9, (1, 1, 2, 2, 4, 4, 8, 8, 4, 8)
_WIDER_FORMAT = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}  # Point formats, from classes up to 31 to those up to 255.
_DEGREES_A_STEP = 0.006  # Of the wider formats' scan angle. The others count whole degrees.
_COPIED_BYTES = 1 << 20


class _Record(NamedTuple):
    """A variable-length record."""

    reserved: bytes
    user: bytes
    number: int
    description: bytes
    content: bytes

    @property
    def kind(self) -> tuple[bytes, int]:
        return _text(self.user), self.number

    def __bytes__(self) -> bytes:
        return _VLR.pack(self.reserved, self.user, self.number, len(self.content), self.description) + self.content


def copy_survey(survey: LasStream, labels: Labels, copy: BinaryIO, signature: str) -> None:
    """Write a survey with these classes to a seekable file. A point with no class keeps its own.

    The header is written last, so that no reader opens a copy that was cut short.
    """
    labels.require_count(survey.count)
    if labels.highest > 255:
        raise ShapeError(f"LAS holds classes up to 255, and not {labels.highest}. Save the file as PLY")
    header, records, padding = _front_of(survey)
    extended, before = list(_extended_records(survey, header)), survey.header.point_format
    after = laspy.PointFormat(_WIDER_FORMAT.get(before.id, before.id) if labels.highest > 31 else before.id)
    extra_bytes = before.size - before.num_standard_bytes
    if labels.has_confidence:
        records, extra_bytes = _with_confidence(records, extra_bytes), extra_bytes + 4
    if after.id != before.id:
        header = _as_version_4(header)
    coding = survey.header.are_points_compressed and lazrs.LazVlr.new_for_compression(after.id, extra_bytes)
    if coding:
        records = [one._replace(content=coding.record_data()) if one.kind == _LASZIP else one for one in records]
    copy.write(bytes(len(header)) + b"".join(map(bytes, records)) + padding)
    struct.pack_into("32s", header, _SOFTWARE, signature.encode())
    layout = len(header), copy.tell(), len(records), header[_FORMAT] & _COMPRESSED | after.id, after.size + extra_bytes
    struct.pack_into("<HIIBH", header, _HEADER_SIZE, *layout)

    chunks = _labelled_chunks(survey, labels, after)
    if coding:
        compressor = (lazrs.ParLasZipCompressor if may_use_threads() else lazrs.LasZipCompressor)(copy, coding)
        for chunk in chunks:
            compressor.compress_many(chunk)
        compressor.done()
    else:
        copy.writelines(chunk.data for chunk in chunks)
    _copy_extended_records(survey, extended, header, copy)
    copy.seek(0)
    copy.write(header)


def _front_of(survey: LasStream) -> tuple[bytearray, list[_Record], bytes]:
    """Return all that comes before the points: the public header, the records but COPC's, and any padding."""
    front = survey.bytes_at(0, survey.header.offset_to_point_data)
    size, _, number = struct.unpack_from("<HII", front, _HEADER_SIZE)
    records, place = [], size
    for _ in range(number):
        require_room(1, "header record", _VLR.size, len(front) - place)
        reserved, user, kind, length, description = _VLR.unpack_from(front, place)
        start, place = place + _VLR.size, place + _VLR.size + length
        if _text(user) != _COPC:
            records.append(_Record(reserved, user, kind, description, front[start:place]))
    return bytearray(front[:size]), records, front[place:]


def _extended_records(survey: LasStream, header: bytearray) -> Iterator[range]:
    """Yield the place of each record after the points, but COPC's. LAS 1.3 has at most one, with waveforms."""
    place = _waveforms_at(header)
    place, number = struct.unpack_from("<QI", header, _EVLRS) if header[_MINOR] >= 4 else (place, int(place > 0))
    for _ in range(number):
        require_room(1, "extended record", _EVLR.size, survey.length - place)
        _, user, _, length, _ = _EVLR.unpack(survey.bytes_at(place, _EVLR.size))
        require_room(length, "bytes of an extended record", 1, survey.length - place - _EVLR.size)
        start, place = place, place + _EVLR.size + length
        if _text(user) != _COPC:
            yield range(start, place)


def _copy_extended_records(survey: LasStream, places: list[range], header: bytearray, copy: BinaryIO) -> None:
    """Append these parts of the survey to the copy, and say in its header where they are."""
    end, waveforms = copy.seek(0, 2), _waveforms_at(header)
    if header[_MINOR] >= 4:
        struct.pack_into("<QI", header, _EVLRS, end if places else 0, len(places))
    for place in places:
        if place.start == waveforms:
            struct.pack_into("<Q", header, _WAVEFORMS, copy.tell())
        for start in place[::_COPIED_BYTES]:
            copy.write(survey.bytes_at(start, min(_COPIED_BYTES, place.stop - start)))


def _waveforms_at(header: bytearray) -> int:
    """Return where the file's own waveforms start, or 0 if it holds none."""
    is_internal = header[_MINOR] >= 3 and header[6] & 2
    return int.from_bytes(header[_WAVEFORMS:_EVLRS], "little") if is_internal else 0


def _as_version_4(header: bytearray) -> bytearray:
    """Return a header as LAS 1.4 has it for the point formats from 6 on, which count their points in wider fields."""
    if header[_MINOR] < 4:
        header = header[: _EVLRS if header[_MINOR] == 3 else _WAVEFORMS].ljust(_HEADER_BYTES, b"\0")
        header[_MINOR] = 4
        struct.pack_into("<6Q", header, _COUNTS, *struct.unpack_from("<6I", header, _OLD_COUNTS))
    struct.pack_into("24x", header, _OLD_COUNTS)
    return header


def _with_confidence(records: list[_Record], extra_bytes: int) -> list[_Record]:
    """Return the records with one more dimension described: a float after all extra bytes, under a free name."""
    table = next((one for one in records if one.kind == _EXTRA_BYTES), None)
    described = table.content[: len(table.content) // _DIMENSION.size * _DIMENSION.size] if table else b""
    taken = set()
    for kind, options, name, _ in _DIMENSION.iter_unpack(described):
        taken.add(_text(name).lower())
        extra_bytes -= (1 + (kind - 1) // 10) * _TYPE_BYTES[(kind - 1) % 10] if kind else options
    if extra_bytes < 0:
        raise ShapeError("its header describes extra bytes that its points lack, so no confidence can follow them")
    for start in range(0, extra_bytes, 255):  # A reader finds a dimension by the sizes of all before it.
        described += _DIMENSION.pack(0, min(255, extra_bytes - start), b"undescribed_%d" % start, b"")
    names = (f"{CONFIDENCE}_{number}".removesuffix("_1").encode() for number in count(1))
    described += _DIMENSION.pack(_FLOAT, 0, next(name for name in names if name not in taken), b"Of the class, 0 to 1")
    if table is None:
        return [_Record(b"", *_EXTRA_BYTES, b"Extra bytes", described), *records]
    return [one._replace(content=described) if one is table else one for one in records]


def _labelled_chunks(survey: LasStream, labels: Labels, after: laspy.PointFormat) -> Iterator[np.ndarray]:
    """Yield the bytes of the new point records, which have the standard dimensions of `after`."""
    before, start = laspy.PointFormat(survey.header.point_format.id), 0
    place, others = (16, 0) if after.id >= 6 else (15, 0xE0)  # The class's byte, and the flags that share it.
    for records in survey.records():
        segment, confidence = labels.between(start, start := start + len(records))
        if after.id != before.id:
            records = np.hstack([_widened(records[:, : before.size], before, after), records[:, before.size :]])
        np.copyto(records[:, place], records[:, place] & others | segment.astype(np.uint8), where=segment >= 0)
        if confidence is not None:
            records = np.hstack([records, confidence.astype("<f4")[:, None].view(np.uint8)])
        yield records.reshape(-1)


def _widened(records: np.ndarray, before: laspy.PointFormat, after: laspy.PointFormat) -> np.ndarray:
    points = laspy.PackedPointRecord(np.ascontiguousarray(records).view(before.dtype())[:, 0], before)
    widened = laspy.PackedPointRecord.from_point_record(points, after)
    widened["scan_angle"] = np.rint(points["scan_angle_rank"] / _DEGREES_A_STEP).astype(np.int16)
    return np.asarray(widened.array[:, None].view(np.uint8))


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]
