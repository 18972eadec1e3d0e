"""The packages' imports go one way, and pctrain uses only what is public in pcprep."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pcprep

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("pcprep", "pctrain")
    for path in (ROOT / package).rglob("*.py")
}


def imports(module):
    """The full name of all that a module imports, in functions and for type checking too."""
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules_imported_by(module):
    named = (name if name in FILES else name.rpartition(".")[0] for name in imports(module))
    return {name for name in named if name in FILES and name != module}


def test_there_are_no_cycles():
    assert len(list(TopologicalSorter({name: modules_imported_by(name) for name in FILES}).static_order())) == len(
        FILES
    )


def test_pctrain_imports_only_public_names():
    public = {"pcprep", "pcprep.__version__", *(f"pcprep.{name}" for name in pcprep.__all__)}
    public |= {f"pcprep.{name}.{one}" for name in ("simd", "toolkit") for one in getattr(pcprep, name).__all__}
    used = {name for module in FILES if module.startswith("pctrain") for name in imports(module)}
    assert {name for name in used if name.startswith("pcprep")} - public == set()


def test_pcprep_knows_no_trainer_and_its_store_no_stage_or_command():
    for module in (module for module in FILES if module.startswith("pcprep")):
        barred = ("pctrain", *["pcprep.stage", "pcprep.engine", "pcprep.cli"] * module.startswith("pcprep.store"))
        assert not [name for name in imports(module) if name.startswith(barred)], module
