import threading

import pytest

from pcprep.threads import run_in_threads


def test_items_run_at_once_and_come_back_in_order():
    together = threading.Barrier(3, timeout=30)

    def double(item):
        together.wait()
        return 2 * item

    assert run_in_threads(double, range(6), jobs=3) == [0, 2, 4, 6, 8, 10]


def test_one_job_runs_inline():
    assert run_in_threads(lambda _: threading.get_ident(), "ab", jobs=1) == [threading.get_ident()] * 2


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_in_threads(lambda item: 1 / item, [1, 0, 2], jobs=2)
