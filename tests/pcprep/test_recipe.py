from pathlib import Path

import pytest

from pcprep import PcprepError
from pcprep.recipe import load_recipe
from pcprep.sources.catalogue import CATALOGUE
from pcprep.store.manifest import load_manifest
from tests.datasets import digests

PIPELINES = Path(__file__).parents[2] / "pipelines"
SHAPES = 'source = { path = "shapes" }\nresample = { points = 128 }\nfps = { npoint = 32 }\n'


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("demo", "points-10000 fps-1024 voxels-32"),
        ("modelnet10", "points-10000 fps-1024 voxels-32"),
        ("modelnet40", "points-10000 fps-1024 voxels-16 voxels-32 voxels-64"),
        ("modelnet40-resampled", "points-1024 fps-1024"),
        ("modelnet40-h5", "points-1024 fps-1024"),
    ],
)
def test_the_shipped_recipes_load(name, outputs):
    recipe = load_recipe(PIPELINES / f"{name}.toml")
    assert recipe.dataset in CATALOGUE
    assert (recipe.dataset, recipe.outputs) == (name, outputs.split())
    assert recipe.train["epochs"] > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[fps]", "the key 'source' is missing"),
        (SHAPES + "[voxels]", "unknown key 'voxels'"),
        (SHAPES + "voxelize = 32", "voxelize cannot be 32"),
        (SHAPES + "[voxelize]\ngrids = [8]", r"\[voxelize\]: unknown key 'grids'"),
        (SHAPES + "[voxelize]\ngrid = [8, '16']", "grid cannot be '16'"),
        (SHAPES + "[voxelize]\ngrid = []", r"grid cannot be \[\]"),
        (SHAPES + "[work]\nformat = 'h5'", "format must be one of 'zarr', 'hdf5'"),
        (SHAPES + "[digests]\nfps-64 = 'abc'", "unknown key 'fps-64'"),
        (SHAPES + "[digests]\nfps-32 = 1", "fps-32 must be a string"),
        ("source = {}", "either `fetch` or `path`"),
        ("source = { fetch = 'demo', up = 'y' }", "`up` does not go with `fetch`"),
        ("[source", "line 1|end of document"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    (tmp_path / "wrong.toml").write_text(text)
    with pytest.raises(PcprepError, match=rf"wrong\.toml: .*({message})"):
        load_recipe(tmp_path / "wrong.toml")


def test_a_recipe_depends_on_nothing_that_is_there(cli, prepared):
    expected = digests(prepared)["fps-32"]
    cli("resample --points 128 --seed 5 --format hdf5")
    cli("resample --points 64")
    Path("recipes").mkdir()
    Path("recipes/mine.toml").write_text(SHAPES.replace("shapes", "../shapes"))
    cli("run recipes/mine.toml")
    assert digests(prepared)["fps-32"] == expected
    assert load_manifest(prepared / "points-128").format == "zarr"


@pytest.mark.parametrize("name", ["points-128", "fps-32"])
def test_a_pinned_digest_must_match(cli, prepared, name):
    Path("pinned.toml").write_text(f'{SHAPES}[digests]\n{name} = "{digests(prepared)[name]}"')
    cli("run pinned.toml")
    Path("shapes/bed/train/bed_0000.off").unlink()
    for _ in range(2):
        assert f"{name} has the digest" in cli("run pinned.toml", fails=True)


def test_a_pinned_source_fails_before_any_work(cli, prepared):
    Path("pinned.toml").write_text(f'{SHAPES}[digests]\nsource = "0"')
    assert "source has the digest" in cli("run pinned.toml --cache anew", fails=True)
    assert digests(Path("anew/shapes")) == {}
