"""What a Dask worker does with a task. `cluster.py` is the other end."""

import pickle
from dataclasses import replace

from pcprep import __version__
from pcprep.errors import PcprepError
from pcprep.extras import optional
from pcprep.parameters import STAGES
from pcprep.stages.devices import own_device


class ClusterError(PcprepError):
    """The cluster cannot be reached, or cannot do the work as this machine would."""


def release() -> str:
    """What a worker must share with the client, since its shards are published under the client's keys."""
    return f"pcprep {__version__} ({', '.join(f'{name} {stage.version}' for name, stage in STAGES.items())})"


def serve(expected: str, parcel: bytes) -> bytes:
    """Run a pickled task, and pickle its result. Any release may call this, so its signature stays as it is."""
    try:
        if release() != expected:
            raise ClusterError(f"it has {release()}, not {expected}. Install the same release on every machine")
        task = pickle.loads(parcel)
        return pickle.dumps(replace(task, device=own_device(task.device)).run())
    except (PcprepError, OSError) as error:
        kind = type(error) if isinstance(error, PcprepError) else ClusterError
        raise kind(f"on the worker {optional('distributed').get_worker().address}: {error}") from None
