"""Whether this release prepares files as an earlier output was prepared."""

from collections.abc import Mapping

from pcprep import formats
from pcprep.errors import PcprepError
from pcprep.parameters import STAGES


def current_version(name: str) -> int | None:
    """This release's version of a stage, or of the reader of a suffix such as `.ply`."""
    return STAGES[name].version if name in STAGES else formats.VERSIONS.get(name)


def require_reproducible(versions: Mapping[str, int]) -> None:
    """Raise unless a sound file gives the arrays that it gave under these versions of the stages and the readers.

    A reader's new version always does: it mends what was misread or refused.
    """
    for name, version in versions.items():
        current = current_version(name) or 0
        oldest = current - STAGES[name].mends if name in STAGES else 1
        if not oldest <= version <= current:
            what = f"the {name} stage" if name in STAGES else f"the reader of {name}"
            advice = "Upgrade pcprep" if version > current else "Use the release that made the run, or train again"
            raise PcprepError(
                f"the run's data was prepared by version {version} of {what}, and this release has version "
                f"{current}, which would prepare files differently. {advice}"
            )
