import logging
import re
import shlex
from pathlib import Path

import pytest

import pcprep
from pcprep.advice import for_caller
from tests.datasets import box_off, mesh_files, write_folder


@pytest.fixture(autouse=True)
def _from_python(monkeypatch):
    monkeypatch.setattr("pcprep.advice._is_as_written", False)


@pytest.mark.parametrize(
    ("written", "python"),
    [
        ("Lower --batch-size or --npoint", "Lower batch_size=... or npoint=..."),
        ("add --test-fraction 0.2.", "add test_fraction=0.2."),
        ("or add --skip-bad", "or add skip_bad=True"),
        ("use --device cpu, or --no-test", "use device='cpu', or test=False"),
        ("Give --columns _,x,y,z to read it", "Give columns='_,x,y,z' to read it"),
        (
            "Start with `pcprep fetch NAME` or `pcprep import PATH`",
            "Start with pcprep.fetch(NAME) or pcprep.import_dataset(PATH)",
        ),
        ("Go on with: pctrain fit --resume 'my runs/a'", "Go on with: pctrain.resume('my runs/a')"),
        (
            "Mend it with: pcprep verify --repair --dataset a --cache c",
            "Mend it with: pcprep.open_dataset('c/a').verify(repair=True)",
        ),
        ("`pcprep clean --stale` drops them", "dataset.clean(stale=True) drops them"),
        (
            "scans/--up.off and a--b: this release of pcprep has none",
            "scans/--up.off and a--b: this release of pcprep has none",
        ),
    ],
)
def test_advice_is_given_in_python(written, python):
    assert for_caller(written) == python


@pytest.mark.parametrize("name", ["plain", "it's --up y", "007"])
def test_the_remedy_of_a_stale_output_runs_as_python_and_as_a_command(cli, prepared, name):
    cli(f"import shapes --name {shlex.quote(name)}")
    output = pcprep.open_dataset("cache", name).fps(8, points=64)
    Path("shapes/bed/train/new.off").write_bytes(box_off(1, 2, 3))
    with pytest.raises(pcprep.PcprepError) as refusal:
        pcprep.require_fresh(output.path)
    assert len(eval(str(refusal.value).partition("with: ")[2])) == 19
    assert re.search(
        "Rebuild it with: pcprep fps --npoint 32", cli("pctrain fit pointnet --shards cache/shapes", fails=True)
    )


def test_open_dataset_names_its_own_argument(cli, prepared):
    cli("import shapes --name other")
    with pytest.raises(pcprep.InputError, match=re.escape("Choose one with name=...: other, shapes")):
        pcprep.open_dataset()


def test_files_that_are_left_out_are_warnings_and_nothing_else_is(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pcprep"), "propagate", True)  # An earlier test's command may have set it.
    caplog.set_level("WARNING", "pcprep")
    folder = write_folder(tmp_path / "shapes", mesh_files())
    pcprep.import_dataset(folder, tmp_path / "cache").resample(8)
    assert not caplog.messages
    write_folder(folder, {"bed/train/a.fbx": b"1", "bed/train/b.off": b"OFF"})
    pcprep.import_dataset(folder, tmp_path / "cache").resample(8, skip_bad=True)
    passed_over, skipped = dict.fromkeys(caplog.messages)
    assert "a.fbx" in passed_over
    assert "1 bad file skipped" in skipped
