import shutil
from pathlib import Path

import fsspec
import pytest

from pcprep import PcprepError
from pcprep.recipe import load_recipe
from pctrain.outputs import training_output
from tests.datasets import mesh_files, write_folder

SOURCE = 'path = "a"\ntest_fraction = 0.4'


def recipe(source=SOURCE, pins=""):
    stages = "[resample]\npoints = 32\n[fps]\nnpoint = 8"
    Path("r.toml").write_text(f'[source]\nname = "mine"\n{source}\n{stages}\n[digests]\n{pins}')
    return load_recipe("r.toml")


@pytest.fixture(autouse=True)
def _made(cli):
    for name, count in ("a", 5), ("b", 6):
        write_folder(Path(name), {file.replace("/train", ""): data for file, data in mesh_files(count, 0).items()})
    recipe()
    cli("run r.toml")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('path = "b"\ntest_fraction = 0.4', "not from b"),
        ('path = "a"\ntest_fraction = 0.2', "its test_fraction is 0.4"),
        (f"{SOURCE}\nseed = 7", "its seed is not set"),
        (f'{SOURCE}\nup = "y"', "its up is not set"),
    ],
)
def test_an_edited_source_is_refused_until_the_printed_remedy_is_run(cli, source, cause):
    for shards in "cache", "cache/mine/fps-8":
        with pytest.raises(PcprepError, match=cause) as refusal:
            training_output("points", shards, recipe(source))
    cli(str(refusal.value).rpartition("with: ")[2])
    assert training_output("points", "cache", recipe(source)).path == Path("cache/mine/fps-8")


def test_a_copy_in_an_object_store_is_checked_too(tmp_path):
    fsspec.filesystem("memory").put("cache", place := f"memory://{tmp_path.name}/cache", recursive=True)
    assert training_output("points", place, recipe()).name == "fps-8"
    with pytest.raises(PcprepError, match="its seed is not set"):
        training_output("points", place, recipe(f"{SOURCE}\nseed = 7"))


def test_a_fetched_dataset_passes_for_itself_alone(cli):
    Path("demo.toml").write_text('[source]\nfetch = "demo"\nname = "x"\n[resample]\npoints = 8\n[fps]\nnpoint = 4')
    cli("run demo.toml")
    assert training_output("points", "cache", load_recipe("demo.toml")).path == Path("cache/x/fps-4")
    Path("demo.toml").write_text(Path("demo.toml").read_text().replace('"demo"', '"modelnet10"'))
    with pytest.raises(PcprepError, match="not from modelnet10"):
        training_output("points", "cache", load_recipe("demo.toml"))


def test_imported_files_do_not_pass_for_a_fetched_dataset():
    with pytest.raises(PcprepError, match="not from modelnet10"):
        training_output("points", "cache", recipe('fetch = "modelnet10"'))


@pytest.mark.parametrize("name", ["source", "points-32", "fps-8"])
def test_every_pin_on_the_way_to_the_output_is_checked(name):
    with pytest.raises(PcprepError, match=f"{name} has the digest .* pins 00"):
        training_output("points", "cache", recipe(pins=f'{name} = "00"'))


def test_a_cache_is_accepted_without_its_files_and_a_bare_output_once_it_is_pinned():
    shutil.rmtree("a")
    assert training_output("points", "cache", recipe(f"{SOURCE}\nseed = 0")).path == Path("cache/mine/fps-8")
    shutil.copytree("cache/mine/fps-8", "copy/fps-8")
    with pytest.raises(PcprepError, match="has no record") as refusal:
        training_output("points", "copy", recipe())
    pin = str(refusal.value).partition("add ")[2].partition(" to its")[0]
    assert training_output("points", "copy", recipe(pins=pin)).path == Path("copy/fps-8")
