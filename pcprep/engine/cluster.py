"""Running tasks on a Dask cluster, whose workers share this machine's storage. `worker.py` is the other end."""

import logging
import pickle
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, as_completed
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pcprep.engine.task import Finished, Task, UnreadError
from pcprep.engine.worker import ClusterError, release
from pcprep.errors import ShapeError
from pcprep.extras import optional
from pcprep.sources.files import require_as_listed
from pcprep.store.atomic import private_path

CONNECT_SECONDS = 4
WORKERLESS_SECONDS = 60  # Long enough for workers that were started with the command, or are being restarted.
_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


def run_on_cluster(
    queue: dict[int, Task], dataset: Path, address: str
) -> Generator[tuple[int, list[Finished]], None, None]:
    """Yield each task's number and result as it arrives. Leaving early, as by Ctrl-C, cancels the tasks that remain."""
    dask, function = optional("distributed"), _remote_function(release())
    with _without_tracebacks(), _connect(dask, address) as client, _leased(dataset) as lease:
        executor = client.get_executor(pure=False)
        indices = {executor.submit(function, _pickled(task, lease)): index for index, task in queue.items()}
        try:
            for future in _completed(set(indices), client, address):
                yield indices[future], _result(future, queue[indices[future]], dask)
        except (CancelledError, dask.comm.CommClosedError):
            raise ClusterError(f"lost the Dask scheduler at {address}. Finished shards are kept: run again") from None


@contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Dask logs a page of them on losing its scheduler, which our error says in a line."""
    theirs = logging.getLogger("distributed.client")
    theirs.addFilter(is_plain := lambda record: not record.exc_info)
    try:
        yield
    finally:
        theirs.removeFilter(is_plain)


def _connect(dask: Any, address: str) -> Any:
    try:
        return dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="pcprep")
    except OSError:
        advice = "Start one with `dask scheduler`, or leave out --scheduler to work on this machine"
        raise ClusterError(f"no Dask scheduler answered at {address} in {CONNECT_SECONDS} s. {advice}") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(f"--scheduler {address} cannot be used ({error}). Give tcp://HOST:PORT") from None


@contextmanager
def _leased(dataset: Path) -> Iterator[Path]:
    """A new file that lasts as long as the pass. Seeing it proves that a worker has this cache, and may write."""
    lease = private_path(dataset.resolve())
    lease.touch()
    try:
        yield lease
    finally:
        lease.unlink(missing_ok=True)


def _pickled(task: Task, lease: Path) -> bytes:
    """The task with absolute paths. It is opened only by a worker whose release is known to be this one."""
    targets = tuple(target._replace(path=target.path.parent.resolve() / target.path.name) for target in task.targets)
    return pickle.dumps(replace(task, container=task.container.resolve(), targets=targets, lease=lease))


def _remote_function(expected: str) -> Callable[[bytes], bytes]:
    """The function that workers call. It travels as its code, so the scheduler needs no pcprep."""

    def prepare_shard(pickled: bytes) -> bytes:
        from pcprep.engine.worker import serve

        return serve(expected, pickled)

    return prepare_shard


def _completed(pending: set[Future], client: Any, address: str) -> Iterator[Future]:
    """Dask waits for workers silently and for ever, so they are counted as it goes."""
    deadline = None
    while pending:
        with suppress(TimeoutError):
            for future in as_completed(pending, _POLL_SECONDS):
                pending.remove(future)
                yield future
        if not pending or _has_workers(client):
            deadline = None
        elif deadline is None:
            log.warning("The cluster at %s has no workers. Waiting up to %d s for one", address, WORKERLESS_SECONDS)
            deadline = time.monotonic() + WORKERLESS_SECONDS
        elif time.monotonic() > deadline:
            raise ClusterError(f"the cluster at {address} has no workers. Start some with: dask worker {address}")


def _has_workers(client: Any) -> bool:
    try:
        return bool(client.nthreads())
    except (OSError, RuntimeError):
        raise CancelledError from None


def _result(future: Future, task: Task, dask: Any) -> list[Finished]:
    try:
        return pickle.loads(future.result())
    except UnreadError as error:
        if _is_readable(task):
            advice = "Every worker needs the same source, at the same path"
            raise ClusterError(f"{error}, though this machine can. {advice}") from None
        return replace(task, device="cpu").run()  # The fault is the source's, and is dealt with as without a cluster.
    except ImportError as error:
        raise ClusterError(f"a worker cannot run pcprep ({error}). Install {release()} on every worker") from None
    except dask.KilledWorker as error:
        shard, worker = task.targets[-1].path, error.last_worker.address
        advice = "See its log; it may need a higher --memory-limit"
        raise ClusterError(f"every worker that tried to make {shard} died, the last at {worker}. {advice}") from None


def _is_readable(task: Task) -> bool:
    try:
        for member in task.members:
            for part in member.file.parts:
                require_as_listed(task.container, part)
    except (OSError, ShapeError):
        return False
    return True
