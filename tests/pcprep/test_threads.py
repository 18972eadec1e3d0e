import threading
import time

import pytest

from pcprep.threads import run_in_threads


def test_items_run_at_once_and_come_back_in_order():
    together = threading.Barrier(3, timeout=30)

    def double(item):
        together.wait()
        return 2 * item

    assert list(run_in_threads(double, range(6), jobs=3)) == [0, 2, 4, 6, 8, 10]


def test_one_job_runs_inline():
    assert list(run_in_threads(lambda _: threading.get_ident(), "ab", jobs=1)) == [threading.get_ident()] * 2


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(run_in_threads(lambda item: 1 / item, [1, 0, 2], jobs=2))


def test_no_call_is_still_running_when_an_error_reaches_the_caller():
    together, ended = threading.Barrier(2, timeout=30), []

    def write(fails):
        together.wait()
        if fails:
            raise OSError("full")
        time.sleep(0.3)
        ended.append(True)

    with pytest.raises(OSError, match="full"):
        list(run_in_threads(write, [False, True], jobs=2))
    assert ended
