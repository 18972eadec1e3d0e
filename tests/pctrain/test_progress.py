"""What `fit` says while it runs."""

import re

import numba
import pytest

import pctrain
from pctrain import train
from pctrain.report.compiling import on_triton_compiling
from tests.pctrain.own_modules import Mean, Penalized


def test_each_epoch_but_the_last_gives_the_time_left_at_the_pace_after_the_first_step(boxes, cli, capsys, monkeypatch):
    now = [1.0]
    monkeypatch.setattr(train, "perf_counter", lambda: now[0])
    model = Penalized(before_step=lambda step: now.__setitem__(0, now[0] + (30 if step else 500)))
    pctrain.fit(model, boxes, epochs=3, batch_size=9)
    assert re.findall(r"shapes/s(.*)\nepoch|shapes/s$", capsys.readouterr().err) == [", 02:00 left", ", 01:00 left", ""]


def test_compiling_is_told_once_and_only_when_it_happens(boxes, cli, capsys):
    kernels = [numba.njit(lambda: 1), numba.njit(lambda: 2)]
    pctrain.fit(Mean(), boxes, epochs=1)  # Any kernel of our own is ready after this.
    capsys.readouterr()
    for expected in 1, 0:
        pctrain.fit(Penalized(before_step=lambda step: kernels[step]()), boxes, epochs=2)
        assert capsys.readouterr().err.count("compiling") == expected


def test_a_triton_kernel_is_told_of_unless_it_was_cached():
    triton = pytest.importorskip("triton")
    told = []
    with on_triton_compiling(lambda: told.append(True)):
        for cache_hit in True, False:
            triton.knobs.compilation.listener(src=None, metadata={}, metadata_group={}, times=None, cache_hit=cache_hit)
    assert (told, triton.knobs.compilation.listener) == ([True], None)
