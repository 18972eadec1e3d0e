import dataclasses
import json
from typing import Literal

import click
import pytest
from click.testing import CliRunner

from pcprep.errors import InputError
from pcprep.options import Group, options_from
from pcprep.settings import Settings, from_table, setting


@dataclasses.dataclass(frozen=True)
class Example(Settings):
    size: int = setting(8, "How many.", minimum=1, maximum=64)
    rate: float = setting(0.5, "How fast.")
    mode: Literal["near", "far"] = setting("near", "Which way.")
    limit: int | None = setting(None, "At most.", minimum=0)
    with_normals: bool = setting(False, "Whether.")
    grids: tuple[int, ...] = setting((32,), "Several.", minimum=1)
    span: tuple[float, float] = setting((0.0, 1.0), "From and to.")


@click.group(cls=Group)
def program():
    pass


@program.command()
@options_from(Example)
@click.argument("name")
def show(name, given):
    Example(**given)
    click.echo(json.dumps([name, given]))


def test_a_table_gives_the_same_settings_as_python():
    built = from_table(Example, {"rate": 1, "grids": [16, 64], "limit": 3}, "recipe")
    assert built == Example(rate=1.0, grids=(16, 64), limit=3)
    assert type(built.rate) is float


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"sise": 3}, "unknown key 'sise'"),
        ({"size": "3"}, "size cannot be '3'. Expected `int`, got `str`"),
        ({"size": True}, "size cannot be True"),
        ({"size": 0}, "size must be at least 1"),
        ({"size": 65}, "size must be at most 64"),
        ({"rate": float("nan")}, "rate must be a number"),
        ({"mode": "up"}, "mode must be one of 'near', 'far'"),
        ({"with_normals": 1}, "with_normals cannot be 1. Expected `bool`"),
        ({"grids": 32}, "grids cannot be 32. Expected `array`"),
        ({"grids": [32, 0]}, "grids must be at least 1"),
        ({"span": [1.0]}, "span cannot be .*Expected `array` of length 2"),
    ],
)
def test_a_wrong_entry_is_named(table, message):
    with pytest.raises(InputError, match=f"^recipe: {message}"):
        from_table(Example, table, "recipe")


def test_a_command_gets_only_what_was_typed():
    typed = "show x --size 8 --no-with-normals --grids 4 --grids 5 --span 1 2"
    given = {"size": 8, "with_normals": False, "grids": [4, 5], "span": [1.0, 2.0]}
    assert json.loads(CliRunner().invoke(program, typed).stdout) == ["x", given]
    assert json.loads(CliRunner().invoke(program, "show x").stdout) == ["x", {}]


def test_a_mistake_is_one_message():
    result = CliRunner().invoke(program, "show x --size 0")
    assert (result.exit_code, result.stderr) == (1, "Error: size must be at least 1, not 0\n")
