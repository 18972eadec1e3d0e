"""The commands that look after a cache."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pcprep.cli.options import options_from
from pcprep.cli.places import cache_option, dataset_option
from pcprep.errors import PcprepError
from pcprep.parameters import Work
from pcprep.store.cache import choose_dataset, dataset_folder, datasets, is_ours, require_datasets

if TYPE_CHECKING:
    from pcprep.stages.status import Status


@click.command(epilog="Example: pcprep status --json")
@click.option("--json", "as_json", is_flag=True, help="Print a list, with an object for each source and output.")
@dataset_option
@cache_option
def status(as_json: bool, dataset: str | None, cache: Path) -> None:
    """Show what is cached, and what is stale and why."""
    from pcprep.stages.status import dataset_status
    from pcprep.store.manifest import DamagedError

    found, damage = {}, []
    for folder in datasets(cache, dataset):
        try:
            found[folder] = dataset_status(folder)
        except DamagedError as error:  # The other datasets are still shown.
            damage.append(str(error))
    if as_json:
        click.echo(json.dumps([vars(row) for rows in found.values() for row in rows], indent=2))
    elif found or not damage:
        click.echo("\n\n".join(_table(*pair) for pair in found.items()) or f"{cache} has no dataset")
    if damage:
        raise DamagedError("\n".join(damage))


@click.command(epilog="Example: pcprep verify --repair")
@click.option("--repair", "mend", is_flag=True, help="Rebuild the shards that are damaged or stale.")
@options_from(Work, "given", only=("jobs",))
@dataset_option
@cache_option
def verify(mend: bool, given: dict[str, Any], dataset: str | None, cache: Path) -> None:
    """Hash every source file and shard again. Fails if anything is damaged or stale."""
    from pcprep.stages.verify import repair, verify

    work, faulty = Work(**given), []
    for folder in require_datasets(cache, dataset):
        found = verify(folder, work)
        if mend and any(row.is_faulty for row in found):
            for outcome in repair(folder, found, work):
                click.echo(outcome)
            found = verify(folder, work)
        click.echo(_table(folder, found))
        faulty += [f"{row.dataset}/{row.name} is {row.state}" for row in found if row.is_faulty]
    if faulty:
        raise PcprepError(", ".join(faulty))


@click.command(epilog="Example: pcprep clean points-10000")
@click.argument("outputs", nargs=-1)
@click.option("--stale", is_flag=True, help="Only what is stale or unfinished.")
@click.option("--all", "everything", is_flag=True, help="The whole dataset, with its download.")
@dataset_option
@cache_option
def clean(outputs: tuple[str, ...], stale: bool, everything: bool, dataset: str | None, cache: Path) -> None:
    """Remove a dataset's outputs, or those named. Your own files are never touched."""
    from pcprep.stages.clean import clean, forget

    if bool(outputs) + stale + everything > 1:
        raise click.UsageError("Give only one of OUTPUTS, --stale and --all.")
    # A first download that was never finished has a folder, but is not yet a dataset.
    is_begun = everything and dataset and is_ours(dataset_folder(cache, dataset))
    folder = cache / str(dataset) if is_begun else choose_dataset(cache, dataset)
    lines = list(forget(folder) if everything else clean(folder, outputs, stale=stale))
    click.echo("\n".join(lines) or f"{folder}: nothing to do")


def _table(dataset: Path, rows: list["Status"]) -> str:
    from pcprep.progress import printable

    cells = [[str(dataset), "settings", "shapes", "size", "digest", "state"], *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    body = [text for row, line in zip(rows, lines, strict=True) for text in (printable(line), *_notes(row))]
    return "\n".join([printable(heading), *body])


def _cells(row: "Status") -> list[str]:
    from pcprep.progress import size_text

    settings = " ".join(f"{name}={value}" for name, value in row.settings.items())
    shapes = "" if row.shapes is None else f"{row.shapes:,}"
    size = "" if row.bytes is None else f"{size_text(row.bytes)} {row.format or ''}"
    return [f"  {row.name}", settings, shapes, size, row.digest or "", row.state]


def _notes(row: "Status") -> list[str]:
    from pcprep.progress import printable

    notes = [printable(row.reason or ""), row.remedy and f"mend it with: {row.remedy}", *map(printable, row.remarks)]
    return [f"      {note}" for note in notes if note]


COMMANDS = (status, verify, clean)
