import math
import random
from fractions import Fraction

import pytest

from pcprep.sources.holdout import splitter

FRACTIONS = [0.05, 0.1, 0.2, 0.25, 0.3, 1 / 3, 0.45, 0.5, 0.7, 0.9]


def held_out(stems, fraction, seed=0):
    split_of = splitter(fraction, seed)
    return [stem for stem in stems if split_of(stem) == "test"]


@pytest.mark.parametrize("fraction", FRACTIONS)
def test_a_numbered_class_of_any_size_gets_its_share(fraction):
    for seed in range(10):
        split_of = splitter(fraction, seed)
        for start, slack in ((1, 0), (0, 2), (627 + seed, 2)):
            count = 0
            for size in range(1, 60):
                count += split_of(f"chair_{start + size - 1:04}") == "test"
                share = size * Fraction(str(fraction))
                assert math.floor(share) - slack <= count <= math.ceil(share) + slack


def test_five_files_numbered_from_zero_have_one_to_test():
    assert {len(held_out("01234", 0.2, seed)) for seed in range(50)} == {1}


@pytest.mark.parametrize("fraction", [0.2, 0.3, 0.7])
@pytest.mark.parametrize("pattern", ["{hex}", "{word}", "{word}_1", "scan_{number}0", "{number}_v2", "\udcff{word}"])
def test_other_names_get_their_share_on_average(fraction, pattern):
    stream = random.Random(0)
    stems = [
        pattern.format(hex=stream.randbytes(8).hex(), word="".join(stream.choices("abcdefgh", k=9)), number=number)
        for number in range(3000)
    ]
    assert len(held_out(stems, fraction)) / len(stems) == pytest.approx(fraction, abs=0.03)


def test_the_draw_is_pinned_and_follows_the_seed():
    stems = [*(f"chair_{number}" for number in range(1, 16)), *"abcdefgh"]
    assert held_out(stems, 0.2) == ["chair_4", "chair_7", "chair_11", "c", "g", "h"]
    assert held_out(stems, 0.2, seed=1) != held_out(stems, 0.2)
    assert held_out(stems, 0) == []


def test_an_accent_splits_alike_however_it_is_spelt():
    for seed in range(20):
        assert splitter(0.5, seed)("gr\u00f6\u00dfe") == splitter(0.5, seed)("gro\u0308\u00dfe")
