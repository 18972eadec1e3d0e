"""Training and testing on several processes. Outside torchrun there is one rank, and no process group.

Gradients travel by the device's own back end. Decisions and results travel by gloo between the hosts, so that
agreeing on something never waits for a GPU. Every rank must make the same calls, in the same order.
"""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from joblib import cpu_count
from torch import Tensor, distributed, nn
from tqdm import tqdm

from pcprep import InputError, PcprepError
from pcprep.toolkit import progress_bar


@dataclass(frozen=True)
class Ranks:
    """This process is number `rank` of `count`, and number `local_rank` of the `local_count` on its machine."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1

    @classmethod
    def launched(cls) -> "Ranks":
        """Return the ranks that torchrun's environment describes, or a single one."""
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")))

    @classmethod
    def set_up(cls, device: torch.device) -> "Ranks":
        """Give this process its GPU and its share of the cores, and return the launched ranks."""
        ranks = cls.launched()
        if ranks.count > 1 and device.type != "cpu":
            if device.type != "cuda" or (ranks.local_count > 1 and device.index != ranks.local_rank):
                raise InputError(f"ranks cannot share {device}. Use --device cuda, which gives each its own, or cpu")
            torch.cuda.set_device(device)
        if ranks.local_count > 1 and os.environ.get("OMP_NUM_THREADS") == "1":  # torchrun's default.
            # The fused layer and the kernels take as many threads as torch has.
            torch.set_num_threads(max(1, cpu_count(only_physical_cores=True) // ranks.local_count))
        return ranks

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def replicate(self, module: nn.Module, device: torch.device, *, may_skip_parameters: bool) -> nn.Module:
        """Wrap `module` so that it has the first rank's weights, and gradients that are the mean over the ranks."""
        if self.count == 1:
            return module
        group = _group("nccl" if device.type == "cuda" else "gloo")
        return nn.parallel.DistributedDataParallel(
            module, process_group=group, find_unused_parameters=may_skip_parameters
        )

    def all_reduce(self, values: Tensor) -> Tensor:
        """Return the sum over the ranks, on the host."""
        total = values.to("cpu", copy=self.count > 1)
        if self.count > 1:
            distributed.all_reduce(total, group=_group("gloo"))
        return total

    def sum(self, number: int) -> int:
        return number if self.count == 1 else int(self.all_reduce(torch.tensor(int(number))))

    def any(self, condition: bool) -> bool:
        return self.sum(condition) > 0

    def all_gather[Value](self, value: Value) -> list[Value]:
        """Return every rank's value, in order."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value, _group("gloo"))
        return values

    def on_first[Value](self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Call on the first rank alone. Every rank waits, and gets the result or an error that the user can mend."""
        if self.count == 1:
            return function(*arguments)
        outcome: list[Any] = [None, None]
        if self.is_first:
            try:
                outcome[0] = function(*arguments)
            except (PcprepError, OSError) as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome, 0, _group("gloo"))
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def broadcast_state(self, module: nn.Module) -> None:
        """Copy the first rank's weights and statistics to all, since each rank's batch norm saw only its shapes."""
        if self.count > 1:
            module.load_state_dict(self.on_first(lambda: {name: t.cpu() for name, t in module.state_dict().items()}))

    def progress_bar(self, title: str, total: int, done: int = 0, *, quiet: bool = False) -> tqdm:
        return progress_bar(title, total, " shapes", done) if self.is_first and not quiet else tqdm(disable=True)

    def is_first_to_fail(self) -> bool:
        """True for one rank, whose error is the cause. Later ones repeat it, or have only lost their peer.

        The count is kept in torchrun's store, since the other ranks may be anywhere, or gone.
        """
        if self.count == 1:
            return True
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        try:
            store = distributed.TCPStore(address, port, timeout=timedelta(seconds=3))
            return store.add(f"pctrain/failures/{os.environ['TORCHELASTIC_RESTART_COUNT']}", 1) == 1
        except distributed.DistError:
            return self.local_rank == 0


ALONE = Ranks()


@cache
def _group(backend: str) -> Any:
    """Return a process group of our own, since a script may have started the default one with another back end."""
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
        atexit.register(_leave)
    return distributed.new_group(backend=backend)


def _leave() -> None:
    _group.cache_clear()
    if distributed.is_initialized():
        distributed.destroy_process_group()
