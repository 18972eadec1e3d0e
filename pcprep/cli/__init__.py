"""The `pcprep` command: options in, one library call, text out. `--help` loads nothing heavy."""

import click

from pcprep import __version__
from pcprep.cli.commands import COMMANDS, command_of
from pcprep.options import Group, set_up_process
from pcprep.stages import STAGES


class _WithStages(Group):
    """Also has a command for each stage that was registered after this module was imported."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *STAGES})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or (command_of(STAGES[cmd_name]) if cmd_name in STAGES else None)


@click.group(
    cls=_WithStages,
    commands=[*COMMANDS, *map(command_of, STAGES.values())],
    epilog="Example: pcprep fetch demo && pcprep fps --npoint 1024",
)
@click.version_option(__version__, prog_name="pcprep")
def main() -> None:
    """Prepare 3D shapes for training: points, farthest point samples and voxels, in cached shards."""
    set_up_process("pcprep")
