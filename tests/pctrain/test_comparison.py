import csv
import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median, stdev

import pytest

import pctrain
from pcprep import InputError, Schema
from pctrain.report.comparison import _median
from pctrain.run import SCORES, Data

RECIPE = {"source": {}, "resample": {"points": 128}, "fps": {"npoint": 32}}
DATA = Data("cache/boxes/fps-32", "d1", Schema({}, 32), RECIPE, {}, "global", 0, 1)
VOXELS = replace(DATA, path="cache/boxes/voxels-8", digest="d2", recipe={"source": {}, "voxelize": {"grid": 8}})


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made_up(name, score=0.9, *, data=DATA, task="classify", done=2, samples=9, model="pointnet", **settings):
    """Writes the records of a run that never took place."""
    takes = "voxels" if "voxelize" in data.recipe else "points"
    training = pctrain.Training(**{"epochs": 2, "npoint": 32} | settings)
    facts = model, False, takes, task, 1234, ["a", "b"], [], training, pctrain.Execution(), data, "fp32", {}
    run = pctrain.Run(*facts, folder=Path(name))
    run.folder.mkdir()
    run.save()
    metrics = {"loss": 1.0, "seconds": 1.0, "samples_per_s": 50.0, "peak_memory_bytes": 10**9}
    run.write_history([{"epoch": epoch + 1} | metrics for epoch in range(done)])
    if done == training.epochs:
        run.write_result(dict.fromkeys(SCORES[task], score) | {"samples": samples})
    return name


def rows(comparison):
    header, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in str(comparison).splitlines())
    return [dict(zip(header, line, strict=True)) for line in lines]


def test_seeds_share_a_row_with_their_mean_and_deviation():
    scores = [0.90, 0.92, 0.97]
    runs = [made_up(f"run-{9 + seed}", score, seed=seed) for seed, score in enumerate(scores)]
    [row], [record] = rows(pctrain.compare(runs)), pctrain.compare(runs).as_json()
    assert (row["run"], row["seeds"], row["accuracy"]) == ("run-{9,10,11}", "0 1 2", "93.0 ± 3.6%")
    assert (record["accuracy"], record["accuracy_std"]) == pytest.approx((0.93, stdev(scores)))
    assert [row["accuracy"] for row in rows(pctrain.compare(runs, group=False))] == ["90.0%", "92.0%", "97.0%"]


def test_a_repeated_seed_an_unfinished_run_and_another_setting_each_have_their_own_row():
    runs = [made_up("a"), made_up("copy"), made_up("early", done=1, seed=1), made_up("b", seed=2, jitter=0.01)]
    table = rows(pctrain.compare(runs, made_up("unstarted", done=0)))
    assert [(row["run"], row["epochs"], row["jitter"], row["accuracy"]) for row in table] == [
        ("a", "2", "0.0", "90.0%"),
        ("copy", "2", "0.0", "90.0%"),
        ("early", "1/2", "0.0", "-"),
        ("b", "2", "0.01", "90.0%"),
        ("unstarted", "0/2", "0.0", "-"),
    ]


def test_only_the_settings_that_differ_are_shown():
    denser = replace(DATA, digest="d3", recipe=RECIPE | {"resample": {"points": 256}})
    runs = [made_up("a", size="small"), made_up("b", size="large"), made_up("c", data=denser, neighbors=4)]
    assert [record["settings"] for record in pctrain.compare(runs).as_json()] == [
        {"size": "small", "resample.points": 128},
        {"size": "large", "resample.points": 128},
        {"resample.points": 256},
    ]


def test_a_stages_setting_is_shown_though_a_recipe_has_it_only_when_it_is_on():
    floorless = replace(DATA, digest="d3", recipe=RECIPE | {"resample": {"points": 128, "remove_floor": True}})
    table = rows(pctrain.compare(made_up("a"), made_up("b", data=floorless), made_up("c", data=VOXELS)))
    assert [row["resample.remove_floor"] for row in table] == ["no", "yes", "-"]


@pytest.mark.parametrize(
    ("other", "tables"),
    [
        ({"data": VOXELS}, 1),
        ({"data": replace(DATA, path="s3://bucket/copy/fps-32")}, 1),
        ({"data": replace(VOXELS, path="cache/chairs/voxels-8")}, 2),
        ({"data": replace(DATA, digest="imported again")}, 2),
        ({"data": VOXELS, "samples": 10}, 2),
        ({"samples": 8}, 2),  # As when --from leaves out a shape that the first run saw.
        ({"data": replace(DATA, digest="d3", recipe=RECIPE | {"source": {"legend": {"classes": []}}})}, 2),
        ({"data": replace(DATA, path="", digest="")}, 2),
        ({"task": "segment"}, 2),
    ],
)
def test_datasets_and_tasks_are_kept_apart(other, tables):
    comparison = pctrain.compare(made_up("a"), made_up("b", seed=1, **other))
    assert str(comparison).count("| run ") == comparison.latex().count(r"\begin{tabular}") == tables


def test_names_stay_text_in_csv_latex_and_json():
    names = ["=1+1", " @SUM(A1)", '-a,"b"\nc', "[x]_50%&$#\\input{y}--~^\udce9"]
    comparison = pctrain.compare([made_up(name, jitter=number / 10) for number, name in enumerate(names)])
    for suffix in ("csv", "json", "TEX"):
        comparison.save(f"table.{suffix}")
    table = list(csv.DictReader(io.StringIO(Path("table.csv").read_text("utf-8"))))
    assert [row["runs"] for row in table[:3]] == ["'=1+1", "' @SUM(A1)", '\'-a,"b"\\nc']
    assert [(float(row["jitter"]), float(row["accuracy"])) for row in table[:2]] == [(0, 0.9), (0.1, 0.9)]
    assert [record["runs"] for record in json.loads(Path("table.json").read_bytes())] == [[name] for name in names]
    escaped = r"{[}x]\_50\%\&\$\#\textbackslash{}input\{y\}-{}-\textasciitilde{}\textasciicircum{}\textbackslash{}udce9"
    assert f"\n{escaped} & pointnet & " in Path("table.TEX").read_text("utf-8")


@pytest.mark.parametrize(
    ("path", "cause"), [("a.xlsx", "must end in"), ("no/a.csv", "folder that exists"), ("a/test.json", "own record")]
)
def test_a_table_is_not_written_to_a_wrong_place(path, cause):
    with pytest.raises(InputError, match=cause):
        pctrain.compare(made_up("a")).save(path)


def test_the_command_writes_a_file_and_loads_neither_torch_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "pctrain", "compare", made_up("a"), made_up("b", seed=1)]
    done = subprocess.run([*command, "--json", "--out", "a.md"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)[0]["seeds"] == [0, 1]
    assert "90.0 ± 0.0%" in Path("a.md").read_text("utf-8")
    assert not {"torch", "numpy"} & set(done.stderr.split())


@pytest.mark.parametrize("speeds", [[7], [9, 2], [5, 900, 1], [8.5, 1, 300, 4]])
def test_a_runs_speed_is_the_median_of_its_epochs(speeds):
    assert _median(iter(speeds)) == median(speeds)
