"""Caches and runs that released versions wrote open whole. See freeze.py."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import pcprep
import pctrain
from pctrain.run import Run
from tests.released.freeze import COMMANDS, Tiny, weight_shapes


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def _unpacked(request, cli):
    shutil.unpack_archive(request.param)


def test_every_output_is_sound_and_can_be_read(cli):
    cli("verify")
    outputs = [manifest.parent for manifest in Path("cache/shapes").glob("*/manifest.json")]
    assert len(outputs) == len(COMMANDS)
    for output in outputs:
        assert [len(pcprep.open_shards(output, split)[:]["label"]) for split in ("train", "test")] == [24, 3]


def test_nothing_is_built_again_from_the_same_files(cli):
    for line in ["import shapes", *COMMANDS]:
        assert "nothing to do" in cli(line)


def test_a_finished_run_gives_its_scores_and_predicts():
    classifier = pctrain.load("finished", Tiny())
    scores = pctrain.evaluate(classifier, "cache")
    stored = Run.open("finished").result()
    assert {name: scores.as_json()[name] for name in stored} == stored
    logits = classifier.logits(f"shapes/{scores.classes[scores.labels[0]]}/test/{Path(scores.ids[0]).name}.off")
    torch.testing.assert_close(logits, torch.from_numpy(scores.logits[0]))


def test_a_run_stopped_within_an_epoch_ends_where_that_release_would_have():
    assert len(Run.open("stopped").history()) == 1
    resumed, finished = pctrain.resume("stopped", Tiny(), shards="cache"), pctrain.load("finished", Tiny())
    torch.testing.assert_close(resumed.model.layer.weight, finished.model.layer.weight, atol=1e-4, rtol=0)


def test_the_models_keep_the_names_and_shapes_of_their_weights():
    stored, now = json.loads(Path("weights.json").read_text()), weight_shapes()
    assert {name: now[name] for name in stored} == stored
