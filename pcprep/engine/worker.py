"""What a Dask worker does with a task. `cluster.py` is the other end."""

import pickle
from dataclasses import replace

from pcprep import __version__
from pcprep.advice import leave_as_written
from pcprep.engine.devices import own_device
from pcprep.errors import PcprepError
from pcprep.extras import optional
from pcprep.fields import declare_only
from pcprep.stages import STAGES


class ClusterError(PcprepError):
    """The cluster cannot be reached, or cannot do the work as this machine would."""


def release() -> str:
    """What a worker must share with the client, since its shards are published under the client's keys."""
    versions = {stage.name: stage.version for stage in STAGES.values() if stage.__module__.startswith("pcprep.")}
    return f"pcprep {__version__} ({', '.join(f'{name} {version}' for name, version in versions.items())})"


def serve(expected: str, pickled: bytes) -> bytes:
    """Run a pickled task, and pickle its result. Any release may call this, so its signature stays as it is."""
    leave_as_written()  # The client knows who called it.
    try:
        if release() != expected:
            raise ClusterError(f"it has {release()}, not {expected}. Install the same release on every machine")
        task = pickle.loads(pickled)
        declare_only(task.declared)
        return pickle.dumps(replace(task, device=own_device(task.device)).run())
    except (PcprepError, OSError) as error:
        kind = type(error) if isinstance(error, PcprepError) else ClusterError
        raise kind(f"on the worker {optional('distributed').get_worker().address}: {error}") from None
