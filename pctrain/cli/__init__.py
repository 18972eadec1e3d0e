"""The `pctrain` command, and what it sets up in its process."""

import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import click

from pcprep import __version__
from pcprep.toolkit import Group, set_up_process
from pctrain.cli.commands import compare, embed, evaluate, export, fit_command, import_weights, predict


class _Program(Group):
    """Under torchrun every rank runs the command. The first one prints, and the first to fail gives the error."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] == "fit":  # Models may have been registered since this module was imported.
            own = [word for word in args[1:2] if ".py:" in word]  # It may declare options of its own.
            self.add_command(fit_command([*args, *map(_registered, own)]))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        shorten_openmp_spin()
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return super().invoke(ctx)

        from pctrain.ranks import Ranks

        ranks = Ranks.launched()
        try:
            if ranks.is_first:
                return super().invoke(ctx)
            with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
                return super().invoke(ctx)
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, click.exceptions.Exit) or ranks.is_first_to_fail():
                raise
            ctx.exit(1)


@click.group(
    cls=_Program,
    commands=[fit_command([]), evaluate, predict, embed, export, compare, import_weights],
    epilog="Example: pctrain fit pointnet2 --shards cache/",
)
@click.version_option(__version__, prog_name="pctrain")
def main() -> None:
    """Train, test and use models that classify shapes or label their points, on the shards that pcprep writes."""
    set_up_process("pcprep", "pctrain")


def _registered(model: str) -> str:
    from pctrain.own_model import architecture_for

    return architecture_for(model).name


def shorten_openmp_spin() -> None:
    """Make torch's threads sleep soon after a parallel loop, and not spin on the cores that the fused layer needs.

    OpenMP reads this setting when torch is imported.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
