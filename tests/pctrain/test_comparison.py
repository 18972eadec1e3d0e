from statistics import median

import pytest

from pctrain.comparison import _median


@pytest.mark.parametrize("speeds", [[7], [9, 2], [5, 900, 1], [8.5, 1, 300, 4]])
def test_a_runs_speed_is_the_median_of_its_epochs(speeds):
    assert _median(iter(speeds)) == median(speeds)
