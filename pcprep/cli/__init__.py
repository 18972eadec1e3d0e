"""The `pcprep` command: options in, one library call, text out.

Each command imports the library when it runs, so that `--help` loads nothing heavy.
"""

import click

from pcprep import __version__
from pcprep.cli import results, sources, stages, upkeep
from pcprep.cli.options import Group, set_up_process


@click.group(cls=Group, epilog="Example: pcprep fetch demo && pcprep fps --npoint 1024")
@click.version_option(__version__, prog_name="pcprep")
def main() -> None:
    """Prepare 3D shapes for training: points, farthest point samples and voxels, in cached shards."""
    set_up_process("pcprep")


for module in (sources, stages, upkeep, results):
    for command in module.COMMANDS:
        main.add_command(command)
