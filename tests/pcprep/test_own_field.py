"""An output knows how its fields were registered."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import pcprep
from pcprep.engine.plan import nodes_for, tasks_for
from pcprep.fields import ATTRIBUTES, declare_only, declared_fields
from pcprep.sources.record import load_source
from tests.datasets import cloud

TANGENTS = pcprep.Field("tangents", kind="direction", width=3)


@pytest.fixture(autouse=True)
def _scans(cli):
    Path("scans/a").mkdir(parents=True)
    np.savez("scans/a/a.npz", points=cloud(0), tangents=np.tile(np.float32([0, 1, 0]), (64, 1)))
    with patch.dict(ATTRIBUTES):
        yield


@pytest.mark.parametrize(("up", "turned"), [("y", [0, 0, 1]), ("z", [0, 1, 0])])
def test_changing_a_fields_kind_makes_its_outputs_stale(up, turned):
    data = pcprep.import_dataset("scans", up=up)
    data.fps(8, points=16)
    pcprep.register_field(pcprep.Field("unused", kind="class"))
    assert data.fps(8).seconds is None
    pcprep.register_field(TANGENTS)
    assert {row.reason for row in data.status()[1:]} == {"the field 'tangents' is now registered differently"}
    data.resample(16)
    assert [row.state for row in data.status()[1:]] == ["fresh", "stale"]
    output = data.fps(8)
    assert (output.schema["tangents"], output.open()[0]["tangents"][0].tolist()) == (TANGENTS, turned)
    assert data.fps(8).seconds is None


def test_without_its_declaration_an_output_is_read_but_not_made_again(cli):
    pcprep.register_field(TANGENTS)
    data = pcprep.import_dataset("scans", up="y")
    output = data.fps(8, points=16)
    del ATTRIBUTES["tangents"]
    assert data.fps(8).seconds is None
    with pytest.raises(pcprep.PcprepError, match="'tangents' registered as a direction"):
        output.lineage.prepare("scans/a/a.npz")
    advice = cli("resample --points 16 --seed 1", fails=True)
    cli(advice.rpartition("after: ")[2])
    assert data.fps(8, points=16).schema["tangents"].kind == "value"


def test_a_task_carries_the_declarations_to_a_worker():
    pcprep.register_field(TANGENTS)
    source = load_source(pcprep.import_dataset("scans").path)
    [task] = tasks_for(nodes_for(source, [(pcprep.Resample(16),)], pcprep.Work()))
    del ATTRIBUTES["tangents"]
    pcprep.register_field(pcprep.Field("of_another_client"))
    declare_only(task.declared)
    assert declared_fields() == [TANGENTS]
