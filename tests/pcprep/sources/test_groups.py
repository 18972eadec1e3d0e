"""`--test-fraction` keeps copies of a file, and frames of an object, on one side."""

from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner

from pcprep.cli import main
from pcprep.sources import holdout
from pcprep.sources.holdout import splitter
from pcprep.sources.record import load_source
from tests.datasets import box_off, write_folder

CLASSES = ("bed", "cup")


def write(pattern, objects, frames):
    """Distinct files, named by `pattern`. Returns the stems of each object."""
    stems = {
        (kind, number): [
            pattern.format(kind=kind, n=number, a="abcdefghij"[number], f=frame) for frame in range(frames)
        ]
        for kind, number in product(CLASSES, range(objects))
    }
    files = [f"{kind}/{stem}.off" for (kind, _), names in stems.items() for stem in names]
    write_folder(Path("data"), {name: box_off(1, 2, 3) + f"# {name}".encode() for name in files})
    return stems


def splits():
    return {entry.id: entry.split for entry in load_source(Path("cache/data")).entries}


def assert_objects_are_whole(stems):
    found = splits()
    for kind in CLASSES:
        sides = {frozenset(found[stem] for stem in names) for key, names in stems.items() if key[0] == kind}
        assert sides == {frozenset({"train"}), frozenset({"test"})}


@pytest.mark.parametrize("objects", [3, 10])
@pytest.mark.parametrize(
    "pattern",
    [
        "{kind}{n}_frame{f:03}",
        "{kind}-{a}-view-{f}",
        "{kind}{n}Scan{f}_left",
        "{kind}_scan{n}_frame{f}",
        "frame{f}_{kind}{n}",
        "{kind}{n}_v{f}",
        "{kind}_{n:02}_{f:03}",
    ],
)
def test_the_frames_of_an_object_stay_together(cli, pattern, objects):
    stems = write(pattern, objects, 6)
    assert f"frames of {2 * objects} objects" in cli("import data --test-fraction 0.2")
    assert_objects_are_whole(stems)


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("{kind}_{n}{f}", ""),
        ("{kind}_scan_{n}{f}", ""),
        ("{kind}_{a}_{f}", ""),
        ("{kind}_{n}{f}_v1", ""),
        ("{kind}_overview{n}{f}", ""),
        ("{kind}_2024-0{n}-0{f}", ""),
        ("{kind}{n}_frame{f}", "--group-by none"),
    ],
)
def test_other_names_are_split_file_by_file(cli, pattern, options):
    write(pattern, 4, 5)
    cli(f"import data --test-fraction 0.2 {options}")
    cli("import data")
    assert splits() == {stem: splitter(0.2, 0)(stem) for stem in splits()}


def test_a_pattern_of_the_users_names_the_objects(cli):
    stems = write("{kind}_{a}_{f}", 4, 5)
    for pattern, message in (("(", "regular expression"), ("absent", "matches no file's name")):
        assert message in cli(f"import data --test-fraction 0.2 --group-by '{pattern}'", fails=True)
    cli("import data --test-fraction 0.2 --group-by '(.*)_'")
    assert_objects_are_whole(stems)


def test_copies_join_their_originals_and_move_nothing(cli):
    write("{kind}_{n}", 10, 1)
    cli("import data --test-fraction 0.5")
    before = splits()
    for number, path in enumerate(sorted(Path("data").glob("*/*"))):
        Path(f"data/bed/{number}.off").write_bytes(path.read_bytes())
    cli("resample --points 16")
    assert splits() == before | {str(number): before[stem] for number, stem in enumerate(sorted(before))}
    cli("clean --all")
    cli("import data --test-fraction 0.5")
    assert all(splits()[str(number)] == splits()[stem] for number, stem in enumerate(sorted(before)))


def test_a_recorded_split_that_leaks_stays_until_an_import_says_that_it_moves(cli, monkeypatch):
    stems = write("{kind}{n}_frame{f}", 5, 5)
    with monkeypatch.context() as earlier:
        earlier.setattr("pcprep.sources.scan.__version__", "0.1")
        earlier.setattr(holdout, "object_names", lambda entries, stems, _: stems)
        cli("import data --test-fraction 0.2")
    leaking = splits()
    cli("resample --points 16")
    assert splits() == leaking
    assert "shapes changed split" in CliRunner().invoke(main, ["import", "data"]).stderr
    assert_objects_are_whole(stems)
    assert "stale" in cli("status")
