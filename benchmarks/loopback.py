"""A real Dask cluster that only this machine can reach, for the benchmarks and the tests."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

_START_SECONDS = 120


class LoopbackCluster(ExitStack):
    """A `dask scheduler` and `dask worker` processes of one thread each, which work and log in `folder`."""

    def __init__(self, folder: Path, workers: int) -> None:
        super().__init__()
        self.folder, self._size = folder, workers

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def kill_worker(self) -> None:
        self.workers.pop().kill()

    def _start(self) -> None:
        from distributed import Client

        self._dask("scheduler", "--port", "0")
        self.workers = [self._dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(self._size)]
        self.address = self._await_address()
        self.client = self.enter_context(Client(self.address, set_as_default=False))
        self.client.wait_for_workers(self._size, _START_SECONDS)

    def _await_address(self) -> str:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with suppress(FileNotFoundError, ValueError):
                return json.loads((self.folder / "scheduler.json").read_text())["address"]
            time.sleep(0.05)
        raise RuntimeError((self.folder / "log.txt").read_text())

    def _dask(self, *words: str) -> subprocess.Popen:
        # Even without a dashboard, each process serves health checks over HTTP.
        quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *words, *quiet, "--scheduler-file", "scheduler.json"]
        log = self.enter_context((self.folder / "log.txt").open("a"))
        environment = os.environ | {"TMPDIR": str(self.folder)}
        process = self.enter_context(subprocess.Popen(command, cwd=self.folder, env=environment, stderr=log))
        self.callback(process.kill)
        return process
