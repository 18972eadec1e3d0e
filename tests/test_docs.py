import re
import shlex
from pathlib import Path
from unittest.mock import patch

import click
import pytest

import pcprep.cli
import pctrain.cli
from pcprep.fields import ATTRIBUTES
from pcprep.recipe import load_recipe
from pcprep.stages import STAGES
from tests.datasets import box_off, mesh_files, write_folder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {"pcprep": pcprep.cli.main, "pctrain": pctrain.cli.main}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    """Those that are set off as code, but for synopses, which have brackets."""
    return re.findall(r"^    (?:torchrun .* -m )?((?:pcprep|pctrain) [^[#\n]*)(?:#.*)?$", page.read_text("utf-8"), re.M)


@pytest.fixture
def demo(cli):
    """Stands in for the demo set, with fewer shapes."""
    write_folder(Path("demo"), mesh_files())
    Path("chair.off").write_bytes(box_off(2, 3, 4))
    for line in ("import demo", "fps", "voxelize"):
        cli(line)
    with patch.dict(STAGES), patch.dict(ATTRIBUTES):  # Examples register their own.
        yield


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem)
def test_the_python_examples_run(demo, page):
    script = (
        "\n".join(blocks(page, "python")).replace("cache/modelnet40/", "cache/demo/").replace("epochs=20", "epochs=1")
    )
    exec(re.sub(r"pcprep\.fetch\(.*?\)", 'pcprep.import_dataset("demo")', script), {})


def test_the_commands_of_the_training_page_run(demo, cli):
    write_folder(Path("scans"), {"table.off": box_off(4, 4, 1), "README.txt": b"Mine", ".old/a.off": b""})
    fit, *others = commands(ROOT / "docs/training.md")
    cli(f"{fit} --epochs 1 --npoint 32")
    printed = [cli(line.replace("runs/*", "runs/pointnet2-1")) for line in others]
    assert "table.off" in printed[1]
    assert Path("curves.png").is_file()


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_every_command_has_only_options_that_exist(page):
    for line in commands(page):
        program, name, *words = shlex.split(line)
        command = PROGRAMS[program].commands[name]
        command.make_parser(click.Context(command)).parse_args(words)


def test_the_recipe_of_the_stages_page_loads(tmp_path):
    [recipe] = blocks(ROOT / "docs/stages.md", "toml")
    (tmp_path / "recipe.toml").write_text(recipe)
    assert "voxels-32-occupancy-r12" in load_recipe(tmp_path / "recipe.toml").outputs


def test_every_link_leads_to_a_page_and_a_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w/.#-]+)\)", page.read_text("utf-8"))]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (page, link)
