"""Whether an OFF file has colours, told without its reader, so that a rerun with nothing to do loads no numba."""

import re

_COLORED_KEYWORD = re.compile(rb"(?:ST)?N?C")
_ROW = re.compile(rb"(?:^|(?<=\r))[ \t]*([^#\s][^#\r\n]*)", re.MULTILINE)
_TAIL_BYTES = 1 << 16


def may_have_colors(mesh: bytes) -> bool:
    """Whether the keyword announces the vertices' colours, or the last face has three or more values to spare."""
    first, last = _ROW.search(mesh.removeprefix(b"\xef\xbb\xbf")), _ROW.findall(mesh[-_TAIL_BYTES:])
    if first and _COLORED_KEYWORD.match(first[1]):
        return True
    size, *rest = last[-1].split() if last else [b""]
    return size.isdigit() and len(rest) >= int(size) + 3
