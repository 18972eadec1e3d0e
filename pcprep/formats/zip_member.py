"""One member of a zip, inflated by ISA-L, which is three times as fast as the zlib behind `zipfile`."""

import os
import struct
import zipfile
from typing import BinaryIO

from isal import igzip_lib

from pcprep.formats.limits import MAX_FILE_BYTES

METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
DAMAGE = (struct.error, igzip_lib.IsalError)
_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and the extra field.


def read_member(archive: BinaryIO, offset: int, packed_size: int, method: int, size: int) -> bytes:
    """The bytes of the member whose header is at `offset`, unchecked. It never inflates to more than `size`."""
    archive.seek(offset)
    archive.seek(sum(_LOCAL_HEADER.unpack(archive.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    packed = archive.read(min(packed_size, MAX_FILE_BYTES))
    if method == zipfile.ZIP_STORED:
        return packed
    return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE).decompress(packed, size)
