"""Decimal numbers from bytes, with the very value that Python's `float` gives.

`text` is a uint8 array that ends in a line feed. Only `find_row` steps over a line end, and it minds the
length, so nothing else needs a bounds check.
"""

from fractions import Fraction
from typing import Any

import numba
import numpy as np
from numpy import uint64

from pcprep.kernels.intrinsics import INLINING

# Without `_nrt=False`, a call counts a reference to `text`, atomically, and that costs as much as the scan.
scanning: Any = numba.njit(**INLINING, _nrt=False)  # type: ignore[call-overload]

_TAB, _LINE_FEED, _RETURN, _SPACE, _HASH, _PLUS, _MINUS, _ZERO, _E = b"\t\n\r #+-0e"
_LOWER_CASE = 0x20

_MAX_DIGITS = 19  # As many as always fit in 64 bits.
_EXACT_DIGITS = 15  # As many as always fit in the 53 bits of a float64.
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_MAX_POWER = 64


def _split_power(power: int) -> tuple[int, float]:
    """10**power as its leading 64 bits, rounded down, and the worth of the place just above them."""
    value = Fraction(10) ** power
    bits = (10**power).bit_length() if power >= 0 else 1 - (10**-power).bit_length()
    return int(value / Fraction(2) ** (bits - 64)), 2.0**bits


_POWERS = [_split_power(power) for power in range(-_MAX_POWER, _MAX_POWER + 1)]
_POWER_BITS = np.array([bits for bits, _ in _POWERS], np.uint64)
_POWER_SCALES = np.array([scale for _, scale in _POWERS])


@scanning
def byte_at(text: np.ndarray, position: int) -> int:
    """An unsigned index spares the test for a negative one."""
    return text[uint64(position)]


@scanning
def _digit_at(text: np.ndarray, position: int) -> uint64:
    """10 or more for any other byte, since the subtraction wraps."""
    return uint64(text[uint64(position)]) - uint64(_ZERO)


@scanning
def ends_row(byte: int) -> bool:
    return (byte == _LINE_FEED) | (byte == _RETURN) | (byte == _HASH)


@scanning
def is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB)


@scanning
def skip_blanks(text: np.ndarray, position: int) -> int:
    while is_blank(byte_at(text, position)):
        position += 1
    return position


@scanning
def skip_line(text: np.ndarray, position: int) -> int:
    """The position of the line's end."""
    while byte_at(text, position) != _LINE_FEED and byte_at(text, position) != _RETURN:
        position += 1
    return position


@scanning
def find_row(text: np.ndarray, position: int) -> int:
    """The first position that is not a blank, a line end or part of a comment; at the end, `len(text)`."""
    while position < len(text):
        byte = byte_at(text, position)
        if byte == _HASH:
            position = skip_line(text, position)
        elif not ends_word(byte):
            break
        position += 1
    return position


@scanning
def ends_word(byte: int) -> bool:
    return is_blank(byte) | ends_row(byte)


@scanning
def skip_word(text: np.ndarray, position: int) -> int:
    while not ends_word(byte_at(text, position)):
        position += 1
    return position


@scanning
def spells(text: np.ndarray, position: int, letters: np.ndarray) -> bool:
    """Whether the lower-case `letters` stand at `position`, in any case."""
    matched = 0
    while matched < len(letters) and byte_at(text, position + matched) | _LOWER_CASE == letters[matched]:
        matched += 1
    return matched == len(letters)


@scanning
def scan_index(text: np.ndarray, start: int) -> tuple[int, int]:
    """The whole number at `start`, or -1 if there is none, and the position after it."""
    value, end = scan_digits(text, start, uint64(0))
    return (int(np.int64(value)) if 0 < end - start < _MAX_DIGITS else -1), end


@scanning
def scan_digits(text: np.ndarray, position: int, value: uint64) -> tuple[uint64, int]:
    """Append a run of digits to `value`, modulo 2**64. Also gives the position after the run."""
    while _digit_at(text, position) < uint64(10):
        value = value * uint64(10) + _digit_at(text, position)
        position += 1
    return value, position


@scanning
def scan_number(text: np.ndarray, start: int, decimal_mark: int) -> tuple[float, int]:
    """The number at `start` and the position after it, which is `start` if there is none.

    The value is NaN for the rare number that 64-bit arithmetic cannot round with certainty.
    """
    sign = byte_at(text, start)
    first = start + ((sign == _MINUS) | (sign == _PLUS))
    mantissa, position = scan_digits(text, first, uint64(0))
    digits, power = position - first, 0
    if byte_at(text, position) == decimal_mark:
        mantissa, end = scan_digits(text, position + 1, mantissa)
        power = position + 1 - end
        digits, position = digits - power, end
    if digits == 0:
        return 0.0, start
    if byte_at(text, position) | _LOWER_CASE == _E:
        exponent, position = _scan_exponent(text, position)
        power += exponent
    if digits <= _EXACT_DIGITS and -len(_EXACT_POWERS) < power <= 0:
        # Both operands are exact, so the one rounding is the right one.
        value = np.int64(mantissa) / _EXACT_POWERS[uint64(-power)]
    else:
        value = _round_long_number(text, first, digits, power)
    return value * (1 - 2 * (sign == _MINUS)), position


@scanning
def _scan_exponent(text: np.ndarray, start: int) -> tuple[int, int]:
    """The exponent whose `e` is at `start`, capped above any file's length, and the position after it."""
    sign = byte_at(text, start + 1)
    first = position = start + 1 + ((sign == _MINUS) | (sign == _PLUS))
    exponent = 0
    while _digit_at(text, position) < uint64(10):
        exponent = min(exponent * 10 + int(np.int64(_digit_at(text, position))), 1 << 40)
        position += 1
    return (-exponent if sign == _MINUS else exponent), (position if position > first else start)


@scanning
def _round_long_number(text: np.ndarray, position: int, digits: int, power: int) -> float:
    """The `digits` digits from `position` on, times 10**power, or NaN. After Eisel and Lemire.

    The top 64 bits of the product bracket the true value. If both ends round to one float64, so does it.
    """
    mantissa = uint64(0)
    while digits > 0 and mantissa < uint64(10 ** (_MAX_DIGITS - 1)):
        if _digit_at(text, position) < uint64(10):
            mantissa = mantissa * uint64(10) + _digit_at(text, position)
            digits -= 1
        position += 1
    power += digits
    if mantissa == 0:
        return 0.0
    if abs(power) > _MAX_POWER:
        return np.nan
    scale = _POWER_SCALES[power + _MAX_POWER]
    while mantissa < uint64(1 << 63):
        mantissa, scale = mantissa << uint64(1), scale * 0.5
    least = _multiply_high(mantissa, _POWER_BITS[power + _MAX_POWER])
    # The power and the product each lost under one unit. Digits left unread are worth under 2**4 more.
    most = least + uint64(2 if digits == 0 else 18)
    return float(least) * scale if float(least) == float(most) else np.nan


@scanning
def _multiply_high(left: uint64, right: uint64) -> uint64:
    """The upper half of the 128-bit product."""
    half, mask = uint64(32), uint64(0xFFFFFFFF)
    middle = (left >> half) * (right & mask) + ((left & mask) * (right & mask) >> half)
    carry = (left & mask) * (right >> half) + (middle & mask)
    return (left >> half) * (right >> half) + (middle >> half) + (carry >> half)
