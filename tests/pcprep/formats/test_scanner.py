import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcprep.errors import ShapeError
from pcprep.formats.text import Columns, Text

DECIMALS = st.from_regex(r"[-+]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?0?[0-9]{1,2})?", fullmatch=True)


def assert_read_as_python_does(words):
    expected = [float(word).hex() for word in words]
    for mark in ".,":
        values = Text("\n".join(words).replace(".", mark).encode()).read_rest(Columns([0], 1, decimal_mark=mark))
        assert [value.hex() for value in values[:, 0].tolist()] == expected


@settings(derandomize=True, deadline=None, max_examples=200)
@given(DECIMALS)
def test_any_decimal(word):
    assert_read_as_python_does([word])


@pytest.mark.parametrize("style", ["{!r}", "{:.6f}", "{:g}", "{:.14e}", "{:.18e}", "{:+.25E}", "{:.40f}"])
def test_numbers_as_programs_print_them(style):
    random = np.random.default_rng(0)
    values = random.normal(size=10_000) * 10.0 ** random.integers(-70, 70, 10_000)
    assert_read_as_python_does([style.format(value) for value in values.tolist()])


@pytest.mark.parametrize("digits", [17, 18, 19, 20, 30, 80])
def test_numbers_next_to_halfway_between_two_floats(digits):
    words = []
    for value in np.random.default_rng(digits).uniform(1, 10, 1000).tolist():
        halfway = (Fraction(value) + Fraction(math.nextafter(value, 11))) / 2
        words += [f"{int(halfway * 10 ** (digits - 1)) + step}e-{digits - 1}" for step in (-1, 0, 1)]
    assert_read_as_python_does(words)


def test_extremes():
    assert_read_as_python_does(
        [
            *("-0", "-0.0e5", "0e999999999999999999999999", "1e-999999999999999999999999", "1e22", "1e23"),
            *("5e-324", "2.2250738585072011e-308", "1.7976931348623157e308", "9007199254740993"),
            *("18446744073709551616", "0" * 500 + "1.5", "0." + "0" * 500 + "1e501", "9" * 300),
        ]
    )


@pytest.mark.parametrize(
    "word", ["-", ".", "+-1", "1e", "1e+", "e5", "1.2.3", "1-2", "1_0", "0x10", "1,5", "nan", "inf", "1e309"]
)
def test_anything_else_is_refused(word):
    with pytest.raises(ShapeError, match=r"^line 2: ") as error:
        Text(f"1\n{word}\n3\n".encode()).read_rest(Columns([0], 1))
    assert repr(word) in str(error.value)
