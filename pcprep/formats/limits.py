"""What is refused before memory is spent on it."""

from pcprep.errors import ShapeError

MAX_FILE_BYTES = 2 << 30
MAX_POINTS = 200_000_000
MAX_EXPANSION = 200
_HARMLESS_BYTES = 64 << 20


def require_within_limit(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ShapeError(f"the file has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")


def require_room(count: int, what: str, bytes_each: int, available: int) -> None:
    """Refuse a header that counts more things than the bytes after it can hold."""
    if count * bytes_each > available:
        raise ShapeError(
            f"the file is cut off or its counts are wrong: {max(available, 0):,} bytes cannot hold {count:,} {what}"
        )


def require_modest_count(count: int, what: str, limit: int = MAX_POINTS) -> None:
    if count > limit:
        raise ShapeError(f"the file has {count:,} {what}, and the limit is {limit:,}")


def require_modest_expansion(expanded: int, size: int) -> None:
    limit = min(max(MAX_EXPANSION * size, _HARMLESS_BYTES), MAX_FILE_BYTES)
    if expanded > limit:
        raise ShapeError(f"the file would expand from {size:,} to {expanded:,} bytes, and the limit is {limit:,}")
