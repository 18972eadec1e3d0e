"""Which shapes of plain class folders are held out for testing.

A shape's split follows from its own name, the fraction and the seed. Any rule that looked at the other files would
move a shape when they come or go, or would have to remember the order in which they came.

Such a rule can still be stratified where names are numbered. The numbers are cut into runs of about 1 / fraction,
and one of each run is drawn. Taking every fifth number instead would take all of 10, 20, 30 or none of them.
"""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

from xxhash import xxh3_64_intdigest

_LAST_NUMBER = re.compile(r"([0-9]{1,18})([^0-9]*)\Z")


def splitter(fraction: float, seed: int) -> Callable[[str], str]:
    """The function from a file's stem to "train" or "test"."""
    share = Fraction(str(fraction))  # As typed: the float 0.2 is not a fifth.
    drawn, left = ("test", "train") if share <= 0.5 else ("train", "test")
    ratio = min(share, 1 - share).as_integer_ratio()
    return lambda stem: drawn if share and _is_drawn(stem, *ratio, seed) else left


def _is_drawn(stem: str, runs: int, length: int, seed: int) -> bool:
    """Every `length` numbers of a series, counted from 1, make `runs` runs."""
    series, number = _series_and_number(stem)

    def random(purpose: object) -> int:
        return xxh3_64_intdigest(f"{series}/{purpose}".encode(errors="surrogatepass"), seed)

    # Where runs differ in length, this decides which are the long ones, anew for every `length` numbers.
    phase = random(f"phase {max(number - 1, 0) // length}") % runs

    def start(run: int) -> int:
        return 1 - (phase - run * length) // runs

    number = number or start(1) - 1  # 0 goes with the end of the first run, so that 0 to 4 is as whole as 1 to 5.
    run = ((number - 1) * runs + phase) // length
    return number == start(run) + random(run) % (start(run + 1) - start(run))


def _series_and_number(stem: str) -> tuple[str, int]:
    """`chair_07b` is number 7 of the series `chair_/b`. A name with no number is a series of its own."""
    stem = unicodedata.normalize("NFC", stem)  # macOS and Linux spell an accent differently.
    if match := _LAST_NUMBER.search(stem):
        return f"{stem[: match.start()]}/{match[2]}", int(match[1])
    return stem, xxh3_64_intdigest(stem.encode(errors="surrogatepass"))
