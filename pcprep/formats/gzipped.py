"""The content of a gzipped file, within the limit on expansion."""

import io

from isal import igzip

from pcprep.formats.library import blaming_the_file
from pcprep.formats.limits import MAX_EXPANSION, MAX_FILE_BYTES, require_modest_expansion

_BLOCK_BYTES = 1 << 20


def decompress(data: bytes) -> bytes:
    """No memory is spent on content that is past the limit.

    The file ends with the size of its content, but only modulo 4 GiB and only of its last member. Where that is too
    large or proves wrong, the content is measured first.
    """
    size = int.from_bytes(data[-4:], "little")
    with blaming_the_file("gzip"):
        if size <= min(MAX_EXPANSION * len(data), MAX_FILE_BYTES):
            content = igzip.GzipFile(fileobj=io.BytesIO(data)).read(size + 1)
            if len(content) <= size:
                return content
        stream, size = igzip.GzipFile(fileobj=io.BytesIO(data)), 0
        while block := stream.read(_BLOCK_BYTES):
            size += len(block)
            require_modest_expansion(size, len(data))
        return igzip.GzipFile(fileobj=io.BytesIO(data)).read(size)
