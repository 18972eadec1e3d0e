"""What --val-fraction holds out: never a part of a group, of an object's frames or of a file's copies."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import pcprep
import pctrain
from pctrain.data.order import hold_out, hold_out_groups
from pctrain.outputs import train_and_held_out
from tests.datasets import CLASSES, cloud, hdf5, lines, npy, write_folder
from tests.pctrain.own_modules import Mean
from tests.pctrain.test_own_model import power_cut

FRAMES = [f"{name}/{name}{number}_frame{frame}" for name in CLASSES for number in range(4) for frame in range(3)]
PLAIN = [f"{name}/{name}_{number}" for name in CLASSES for number in range(12)]


def prepared(names, seed_of=str, **options):
    write_folder(Path("shapes"), {f"{name}.npy": npy(cloud(seed_of(name), 8)) for name in names})
    return pcprep.import_dataset("shapes", **options).resample(8)


def write_table(group_of):
    rows = [f"{name}.npy,{Path(name).parent},{group_of(name)}" for name in PLAIN]
    Path("t.csv").write_bytes(lines(["file,class,group", *rows]))


def number_of(name):
    return int(name.rpartition("_")[2])


def sides(run, output):
    ids = np.array(output.open().ids)
    return [ids[part].tolist() for part in train_and_held_out(output.open(), run.training, run.held_out)]


def fitted(output, **options):
    return pctrain.fit(Mean(), output, **{"epochs": 1, "val_fraction": 0.25, "quiet": True} | options)


def assert_whole(output, group_of):
    run = pctrain.Run.open(fitted(output))
    kept, held = sides(run, output)
    assert not set(map(group_of, kept)) & set(map(group_of, held))
    assert run.history()[0]["val_shapes"] == len(held) == 9


def test_the_frames_of_one_object_stay_together(cli):
    assert_whole(prepared(FRAMES), lambda name: name.partition("_frame")[0])


def test_copies_of_one_file_stay_together(cli):
    def original(name):
        return Path(name).name.rpartition("_")[0] + str(number_of(name) // 3)

    assert_whole(prepared(PLAIN, original), original)


def test_group_by_needs_no_test_fraction(cli):
    names = [f"{name}/{name}-{site}-{take}" for name in CLASSES for site in "abcd" for take in "xyz"]
    assert_whole(prepared(names, group_by="(.*)-"), lambda name: name[:-2])
    assert "matches no file's name" in cli("import shapes --group-by nothing", fails=True)


def test_a_tables_groups_hold_across_classes_and_in_a_copy_of_the_output_alone(cli):
    write_table(lambda name: "")
    output = prepared(PLAIN, labels="t.csv")
    write_table(lambda name: f"site {number_of(name) % 4}")
    assert_whole(output, lambda name: number_of(name) % 4)
    copy = shutil.copytree(pcprep.open_dataset().resample(8), "copy")
    assert_whole(pcprep.open_output(copy), lambda name: number_of(name) % 4)


def test_a_cache_that_recorded_no_groups_reads_them_from_its_table(cli):
    write_table(lambda name: number_of(name) % 4)
    output = prepared(PLAIN, labels="t.csv")
    for path, key in (Path("cache/shapes/source.json"), "table_groups"), (output.path / "manifest.json", "groups"):
        path.write_text(json.dumps({name: one for name, one in json.loads(path.read_text()).items() if name != key}))
    assert_whole(pcprep.open_output(output.path), lambda name: number_of(name) % 4)


def test_namesakes_in_other_classes_and_the_rows_of_tables_are_no_groups(cli):
    assert prepared([f"{name}/{number:03}" for name in CLASSES for number in range(4)]).groups() == []
    clouds, label = np.random.default_rng(0).random((3, 4, 8, 3)), np.zeros((4, 1), int)
    tables = {f"ply_data_train{part}.h5": hdf5(data=clouds[part], label=label) for part in range(3)}
    lists = {"shape_names.txt": lines(CLASSES), "train_files.txt": lines(tables), "test_files.txt": b""}
    assert pcprep.import_dataset(write_folder(Path("rows"), tables | lists)).resample(8).groups() == []


@pytest.mark.parametrize("is_earlier", [False, True])
def test_a_resumed_run_goes_on_with_the_shapes_that_it_held_out(cli, monkeypatch, is_earlier):
    output = prepared(FRAMES)
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
        if is_earlier:
            patch.setattr(pcprep.Output, "groups", lambda *_: [])
        fitted(output, epochs=2, out="run", observers=[power_cut])
    _, held = sides(pctrain.Run.open("run"), output)
    if is_earlier:
        record = json.loads(Path("run/run.json").read_text())
        del record["held_out"]
        Path("run/run.json").write_text(json.dumps(record))
        assert held == [output.open().ids[item] for item in hold_out(output.open().labels, 0.25, 0)[1]]
    pcprep.import_dataset("shapes", group_by="none" if not is_earlier else "auto").resample(8)
    assert sides(pctrain.resume("run", Mean(), quiet=True), output)[1] == held


def test_one_object_in_each_class_leaves_nothing_to_hold_out(cli):
    with pytest.raises(pcprep.InputError, match="--group-by"):
        fitted(prepared(FRAMES, group_by="[a-z]+"))


@pytest.mark.parametrize("seed", range(20))
def test_every_class_keeps_a_shape_and_lone_shapes_are_drawn_as_without_groups(seed):
    random = np.random.default_rng(seed)
    labels, fraction = random.integers(4, size=40), random.uniform(0.05, 0.9)
    alone = hold_out_groups(labels, [[shape] for shape in range(3)], fraction, seed)
    assert alone.tolist() == hold_out(labels, fraction, seed)[1].tolist()
    groups = np.array_split(random.permutation(40)[:30], random.integers(1, 12))
    held = hold_out_groups(labels, [group.tolist() for group in groups], fraction, seed)
    assert all(len(set(np.isin(group, held))) == 1 for group in groups)
    assert (Counter(labels) - Counter(labels[held])).keys() == set(labels)
