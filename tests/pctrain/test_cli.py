import json
import shutil
import sys
from pathlib import Path

import fsspec
import pytest
import torch

from pctrain import Prediction
from pctrain.report.display import Table
from pctrain.run import Run
from tests.datasets import box_off, cloud, mesh_files, npy, shard_paths, write_folder

FIT = "pctrain fit pointnet2 --epochs 1 --npoint 16 --shards cache/"


def test_the_main_job_learns_and_its_run_needs_no_cache(prepared, cli):
    printed = cli("pctrain fit sparsevoxnet --shards cache/ --epochs 12 --batch-size 4 --shift 0 --no-mirror")
    run = Path("runs/sparsevoxnet-1")
    epochs = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [epoch["epoch"] for epoch in epochs] == list(range(1, 13))
    assert epochs[-1]["loss"] < 0.7 * epochs[0]["loss"]
    assert all(epoch["samples_per_s"] > 0 and epoch["data_wait_s"] > 0 for epoch in epochs)

    result = json.loads(cli(f"pctrain eval {run} --json"))
    assert result["samples"] == 6
    assert f"test accuracy {result['accuracy']:.2%}, class mean {result['class_accuracy']:.2%}" in printed
    assert json.loads(cli(f"pctrain eval {run} --split train --json"))["accuracy"] > 0.8
    table = cli(f"pctrain eval {run} --votes 2 --confusion")
    assert all(part in table for part in ("| night_stand | 2 ", "true / predicted", "voted accuracy"))

    shutil.rmtree("cache")
    answers = json.loads(cli(f"pctrain predict {run} shapes/bed/train shapes/table/train/table_0001.off --json"))
    assert [answer["class"] for answer in answers] == ["bed"] * 4 + ["table"]
    assert sum(answers[0]["probabilities"].values()) == pytest.approx(1)
    assert cli(f"pctrain predict {run} {answers[0]['file']} --top 1").startswith(f"{answers[0]['file']}: bed ")


def test_compare_names_a_record_that_is_cut_anywhere(prepared, cli):
    cli("pctrain fit sparsevoxnet --epochs 1 --out run")
    for path in (Path("run", name) for name in ("run.json", "metrics.jsonl", "test.json")):
        whole = path.read_bytes()
        for damaged in whole[:1], whole[:-5], bytes(len(whole)), b"{}", b"[]", b"\xff":
            path.write_bytes(damaged)
            assert f"{path} is damaged" in cli("pctrain compare run", fails=True)
        path.write_bytes(whole)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names are always Unicode")
def test_a_run_in_a_folder_whose_name_is_not_utf8_works(prepared, cli):
    assert "r\\udce9n: " in cli("pctrain fit sparsevoxnet --epochs 1 --out r\udce9n")
    assert "r\\udce9n" in cli("pctrain compare r\udce9n --plot curves.png")
    assert "accuracy" in cli("pctrain eval r\udce9n")


def test_compare_tabulates_and_draws_and_names_stay_text(prepared, cli):
    cli(f"{FIT} --normals --val-fraction 0.25 --out '_$\\bad|name$'")
    cli("pctrain fit sparsevoxnet --epochs 2 --no-test --out plain")
    rows = cli("pctrain compare '_$\\bad|name$' plain --plot curves.png").splitlines()
    assert "16 points with normals" in rows[2]
    assert "bad\\|name" in rows[2]
    assert [cell.strip() for cell in rows[3].split("|")][1:7:2] == ["plain", "voxels-8", "2"]
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


def test_class_names_stay_text_in_tables_and_in_the_picture(cli):
    names = {"bed": "<b>=1+1", "night_stand": "größe|a", "table": "$\\x$"}
    files = {f"{names[file.split('/')[0]]}/{file.split('/', 1)[1]}": data for file, data in mesh_files().items()}
    write_folder(Path("odd"), files)
    cli("import odd")
    cli("fps --npoint 16")
    cli(f"{FIT} --out run")
    table = cli("pctrain eval run --confusion --plot confusion.png")
    assert all(f"| {name} " in table for name in ("&lt;b>=1+1", "größe\\|a", r"\$\\x\$"))
    assert Path("confusion.png").read_bytes().startswith(b"\x89PNG")


def test_line_breaks_terminal_codes_and_markup_in_names_are_escaped():
    rows = str(Table(["class"], [["a\nb\x1b[2J"], ["![x](y) *z* &lt; _u_"], ["R&D night_stand"]])).splitlines()
    assert [row.strip("| ") for row in rows[2:]] == [r"a\nb\x1b\[2J", r"!\[x](y) \*z\* \&lt; \_u\_", "R&D night_stand"]
    assert Prediction("a\n.off", {"b\x1b\udce9": 1.0}).text(1) == r"a\n.off: b\x1b\udce9 100.0%"


def test_a_val_split_is_used_unless_told_otherwise_and_no_test_split_is_needed(cli):
    write_folder(Path("shapes"), {name.replace("/test/", "/val/"): data for name, data in mesh_files().items()})
    cli("import shapes")
    cli("voxelize --grid 8")
    printed = cli("pctrain fit sparsevoxnet --epochs 4 --batch-size 4 --out run")
    last = Run.open("run").history()[-1]["val_accuracy"]
    assert f"kept epoch 4, the last, with {last:.2%} in validation" in printed
    assert "test accuracy" not in printed
    result = json.loads(cli("pctrain eval run --split val --json"))
    assert (result["accuracy"], result["samples"]) == (last, 6)
    assert "has no test split" in cli("pctrain eval run", fails=True)
    assert "validation" not in cli("pctrain fit sparsevoxnet --epochs 1 --val-fraction 0")


def test_a_memory_budget_streams_and_leaves_the_scores_as_they_are(prepared, cli):
    cli(f"{FIT} --batch-size 4 --memory-budget 2kB --out run")
    assert Run.open("run").data.order == "streamed"
    test = "pctrain eval run --split train --confusion"
    assert cli(f"{test} --memory-budget 2kB") == cli(test)


def test_a_run_records_an_address_and_finds_its_data_there_again(prepared, cli, tmp_path):
    place = f"memory://{tmp_path.name}/cache"
    fsspec.filesystem("memory").put("cache", place, recursive=True)
    shutil.rmtree("cache")
    cli(f"pctrain fit sparsevoxnet --epochs 1 --shards {place} --out run")
    assert Run.open("run").data.path == f"{place}/shapes/voxels-8"
    assert json.loads(cli("pctrain eval run --json"))["confusion"] == Run.open("run").result()["confusion"]


@pytest.mark.parametrize("address", ["file://cache", "zip://cache::cache.zip", "zip://cache::file://cache.zip"])
def test_a_run_on_a_relative_address_finds_its_data_from_another_folder(prepared, cli, monkeypatch, address):
    shutil.make_archive("cache", "zip", base_dir="cache")
    cli(f"pctrain fit sparsevoxnet --epochs 1 --shards {address} --out run")
    monkeypatch.chdir("run")
    assert "on 6 shapes" in cli("pctrain eval .")


def test_tensorboard_gets_each_epoch(prepared, cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli("pctrain fit sparsevoxnet --epochs 3 --tensorboard --out run")
    events = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    expected = {epoch["epoch"]: epoch["loss"] for epoch in Run.open("run").history()}
    assert {event.step: event.value for event in events} == pytest.approx(expected)


def test_a_missing_extra_gives_the_install_command_before_any_training(prepared, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert "pip install tensorboard" in cli(f"{FIT} --tensorboard", fails=True)
    assert not Path("runs").exists()


def test_a_recipe_gives_the_settings_and_the_output_and_options_win(prepared, cli):
    recipe = '[source]\npath = "shapes"\n[resample]\npoints = 128\n[fps]\nnpoint = 16\n[train]\nepochs = 7\nseed = 3\n'
    Path("recipe.toml").write_text(recipe)
    fit = "pctrain fit pointnet2 --config recipe.toml --epochs 1 --out run"
    assert "pcprep run recipe.toml" in cli(fit, fails=True)
    cli("run recipe.toml")
    cli(fit)
    run = Run.open("run")
    assert (run.training.epochs, run.training.seed, Path(run.data.path).name) == (1, 3, "fps-16")
    for addition, cause in [
        ("epoks = 2", "recipe.toml: [train]: there is no setting 'epoks'"),
        ('batch_size = "big"', "batch_size cannot be 'big'"),
        ('[digests]\nfps-16 = "0123"', "pins 0123"),
    ]:
        Path("recipe.toml").write_text(recipe + addition)
        assert cause in cli(fit, fails=True)
    assert "pins 0123" in cli(f"{fit} --shards cache/shapes/fps-16", fails=True)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("pipelines/*.toml")), ids=lambda path: path.stem)
def test_the_shipped_recipes_have_valid_training_settings(cli, path):
    assert "Make it with: pcprep run" in cli(f"pctrain fit pointnet2 --config '{path}'", fails=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit", "name a MODEL"),
        ("fit pointnet2 --shards nowhere", "pcprep fetch"),
        ("fit pointnet2 --shards cache/shapes/voxels-8", "`pcprep fps` is needed"),
        ("fit pointnet2 --npoint 64", "pcprep fps --npoint 64"),
        ("fit pointnet2 --batch-size 1", "batch_size must be at least 2"),
        ("fit pointnet2 --scale 2 1", "scale"),
        ("fit pointnet2 --val-fraction 0.01", "holds out no shape"),
        ("fit pointnet2 --device tpu", "unknown device"),
        ("fit voxnet", "a grid of at least 9"),
        ("fit sparsevoxnet --npoint 8", "apply to points"),
        ("fit sparsevoxnet --rotate z", "--rotations 12"),
        ("fit voxnet --jitter 0.1 --scale 1 2", "--jitter, --scale would have no effect on voxnet"),
        ("fit pointnet2 --no-input-transform", "--input-transform would have no effect"),
        ("fit pointnet --mirror", "--mirror would have no effect"),
        ("predict cache shapes --json --top 3", "--top would have no effect"),
        ("eval cache --seed 0", "--votes"),
        ("fit pointnet2 --memory-budget plenty", "a size such as 8GB"),
        ("fit --resume cache", "not a run of pctrain"),
        ("fit --resume cache --epochs 3", "own settings"),
        ("eval cache", "not a run of pctrain"),
    ],
)
def test_a_mistake_gives_one_message_and_starts_no_run(prepared, cli, line, cause):
    assert cause in cli(f"pctrain {line}", fails=True)
    assert not Path("runs").exists()


def test_one_recipe_serves_both_kinds_of_model_and_a_run_records_only_what_applies(prepared, cli):
    tables = "[resample]\npoints = 128\n[fps]\nnpoint = 32\n[voxelize]\ngrid = 8\n"
    train = "[train]\nepochs = 1\njitter = 0.5\nmirror = false\ninput_transform = false\n"
    Path("recipe.toml").write_text(f'[source]\npath = "shapes"\n{tables}{train}')
    for model, expected in ("pointnet2", (0.5, True, {})), ("sparsevoxnet", (0, False, {})):
        cli(f"pctrain fit {model} --config recipe.toml --out {model}")
        settings = Run.open(model).training
        assert (settings.jitter, settings.mirror, settings.model_settings) == expected


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_is_an_error(prepared, cli):
    assert "--device cpu" in cli(f"{FIT} --device cuda", fails=True)


def test_a_missing_output_is_an_error_with_the_command_that_makes_it(prepared, cli):
    shutil.rmtree(prepared / "voxels-8")
    assert "pcprep voxelize --grid 32" in cli("pctrain fit voxnet --shards cache/", fails=True)


def test_stale_or_incomplete_data_is_never_trained_on(prepared, cli):
    shutil.rmtree(shard_paths(prepared / "voxels-8")[-1])
    assert "pcprep verify --repair" in cli("pctrain fit sparsevoxnet", fails=True)
    Path("shapes/bed/train/bed_0000.off").write_bytes(box_off(10, 20, 30))
    assert "Rebuild it with: pcprep fps --npoint 32" in cli(FIT, fails=True)


def test_other_data_is_tested_only_when_named_and_only_with_classes_of_the_run(prepared, cli):
    cli(f"{FIT} --out run")
    cli("resample --points 128 --seed 1")
    cli("fps --npoint 32")
    assert "is not the data that run was trained on" in cli("pctrain eval run", fails=True)
    assert "is not the data that run was trained on" in cli("pctrain fit --resume run", fails=True)
    write_folder(Path("other"), {name.replace("bed/", "sofa/"): data for name, data in mesh_files().items()})
    cli("import other")
    cli("fps --npoint 32 --dataset other")
    assert json.loads(cli("pctrain eval run --shards cache --json"))["samples"] == 6
    assert "the run does not know: sofa" in cli("pctrain eval run --shards cache/other", fails=True)


def test_normals_that_are_not_there_are_an_error(prepared, cli):
    cli(f"{FIT} --normals --out run")
    write_folder(Path("clouds"), {name.replace(".off", ".npy"): npy(cloud(name)) for name in mesh_files()})
    cli("import clouds --cache bare")
    cli("fps --npoint 32 --cache bare")
    assert "has no feature 'normals'" in cli("pctrain fit pointnet2 --normals --shards bare", fails=True)
    assert "has no feature 'normals'" in cli("pctrain eval run --shards bare", fails=True)
