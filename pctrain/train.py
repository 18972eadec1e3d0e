"""The training loop.

Every rank runs it. A clock or a signal is one rank's own, so what rests on either goes through `ranks.any`.
"""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from pcprep import PcprepError
from pctrain.checkpoint import Progress, load_checkpoint, save_checkpoint, save_weights
from pctrain.data.crops import Loader
from pctrain.data.order import Purpose, seed_for
from pctrain.data.tables import Batch
from pctrain.graphs import StepGraphs
from pctrain.network import DivergedError, Network
from pctrain.ranks import ALONE, Ranks
from pctrain.run import Metrics, Run
from pctrain.settings import Training

if TYPE_CHECKING:  # A task may train a network of its own with this loop.
    from pctrain.tasks.task import Task

SMALLEST_BATCH = 8
"""Batch norm's statistics of fewer shapes are mostly noise, and of one shape undefined. Each rank has its own."""
GRADIENT_CLIP = 1.0
SYNC_EVERY_S = 1
"""Reading the loss makes the host wait for the device, so it is not done at every step."""
CHECKPOINT_EVERY_S = 600


class InterruptedRunError(PcprepError):
    """A signal stopped the run, after a checkpoint was saved."""


class Clock:
    """Tells the time that a run's `steps` will still take, from their pace so far with all that comes between them.

    It starts when this process has made its first step, since that one loads or compiles the kernels.
    """

    def __init__(self, steps: int) -> None:
        self.steps, self.done, self.timed, self.started = steps, 0, -1, 0.0

    def tick(self, done: int) -> None:
        self.done, self.timed, self.started = done, self.timed + 1, self.started or perf_counter()

    def left(self) -> str:
        """Return words such as "1:02:03 left", or none before the pace is known and at the end."""
        if self.timed < 1 or self.done == self.steps:
            return ""
        return f"{tqdm.format_interval((perf_counter() - self.started) / self.timed * (self.steps - self.done))} left"


class Trainer:
    """AdamW, with a linear warm-up and then a cosine decay to zero over `steps` steps."""

    def __init__(
        self,
        network: Network,
        task: "Task",
        settings: Training,
        steps: int,
        ranks: Ranks = ALONE,
        *,
        graphs: bool = False,
        frozen: Sequence[nn.Module] = (),
    ) -> None:
        self.task, self.settings, self.steps, self.ranks = task, settings, steps, ranks
        self.model, self.machine, self.frozen = network.model, network.machine, frozen
        is_foreign = not type(self.model).__module__.startswith("pctrain.")
        self.network = ranks.replicate(network, self.machine.device, may_skip_parameters=is_foreign)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.model.parameters() if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in self.model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        _shorten_memory(self.model, steps)
        self.rate = self.machine.new_rate()
        self.optimizer = torch.optim.AdamW(groups, self.rate, fused=True, capturable=graphs)
        self.clock = Clock(steps)
        self.graphs = StepGraphs(self.machine.device) if graphs else None

    def finish_epoch(self, loader: Loader, progress: Progress, log: "EpochLog") -> None:
        """Train on the rest of the epoch that `progress` stands in."""
        self.model.train()
        for module in self.frozen:
            module.eval()
        with closing(loader.batches(progress.epoch, progress.step)) as batches:
            for batch in log.timed(batches):
                shapes = self.ranks.sum(len(batch["index"]))
                seed = seed_for(self.settings.seed, Purpose.DROPOUT, progress.epoch, progress.step)
                self.machine.seed(seed ^ self.ranks.rank)
                loss, counts = self.step(batch, progress.epoch * len(loader) + progress.step, shapes)
                progress.step += 1
                self.clock.tick(progress.epoch * len(loader) + progress.step)
                log.add(shapes, loss * len(batch["index"]), counts, is_last=progress.step == len(loader))

    def step(self, batch: Batch, number: int, shapes: int) -> tuple[Tensor, ...]:
        """Learn from this rank's part of a batch of `shapes`. Return its loss and counts, with no wait for either."""
        self.rate.fill_(self.learning_rate(number))
        learn = partial(self._learn, weight=len(batch["index"]) / shapes * self.ranks.count)
        return self.graphs.run(learn, batch) if self.graphs else learn(batch)

    def _learn(self, batch: Batch, weight: float) -> tuple[Tensor, Tensor]:
        """The part of a step that a CUDA graph can hold. `weight` makes up for the ranks' gradients being averaged."""
        logits, penalty = self.network(self.task.for_training(batch))
        loss, counts = self.task.loss(logits, batch, self.settings)
        ((loss + penalty) * weight).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), GRADIENT_CLIP)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach(), counts

    def learning_rate(self, step: int) -> float:
        peak, warm_up = self.settings.learning_rate, round(self.settings.warm_up * self.steps)
        if step < warm_up:
            return peak * (step + 1) / warm_up
        return peak * (1 + math.cos(math.pi * (step - warm_up) / (self.steps - warm_up))) / 2


def train(
    run: Run, trainer: Trainer, loader: Loader, validate: Callable[[], Metrics] | None, *, quiet: bool
) -> Iterator[Metrics]:
    """Train from the run's last checkpoint to its end, and yield each epoch's metrics once it is saved."""
    ranks, model, progress = trainer.ranks, trainer.model, load_checkpoint(run, trainer.model, trainer.optimizer)
    ranks.on_first(run.write_history, progress.history)
    with _stop_request() as stop:
        while progress.epoch < run.training.epochs:
            title = f"epoch {progress.epoch + 1}/{run.training.epochs}"
            with ranks.progress_bar(title, loader.samples, progress.tally["samples"], quiet=quiet) as bar:
                trainer.finish_epoch(loader, progress, log := EpochLog(run, trainer, progress, stop, bar))
            metrics = log.metrics()
            if validate:
                ranks.broadcast_state(model)
                metrics |= validate()
            progress = Progress([*progress.history, metrics])
            ranks.on_first(save_weights, run, model, progress.history)
            ranks.on_first(save_checkpoint, run, model, trainer.optimizer, progress)
            ranks.on_first(run.write_history, progress.history)
            yield metrics


class EpochLog:
    """Sums an epoch's loss and counts on the device. Now and then it reads them, saves a checkpoint or stops."""

    def __init__(self, run: Run, trainer: Trainer, progress: Progress, stop: threading.Event, bar: Any) -> None:
        self.run, self.trainer, self.progress, self.stop, self.bar = run, trainer, progress, stop, bar
        self.ranks, self.tally, device = trainer.ranks, progress.tally, trainer.machine.device
        saved = self.tally if self.ranks.is_first else dict.fromkeys(["loss", *trainer.task.counters], 0)
        self.loss = torch.tensor(float(saved["loss"]), device=device)
        self.counts = torch.tensor([int(saved[name]) for name in trainer.task.counters], device=device)
        self.synced_at = self.saved_at = perf_counter()

    def timed(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Yield the batches, and add up the time spent waiting for them."""
        asked = perf_counter()
        for batch in batches:
            self.tally["data_wait_s"] += perf_counter() - asked
            yield batch
            asked = perf_counter()

    def add(self, shapes: int, loss: Tensor, counts: Tensor, *, is_last: bool) -> None:
        self.loss += loss
        self.counts += counts
        self.tally["samples"] += shapes
        if is_last or self.ranks.any(self.stop.is_set() or perf_counter() - self.synced_at >= SYNC_EVERY_S):
            self._sync()
            self._save_if_due()

    def metrics(self) -> Metrics:
        """Return the metrics of the finished epoch."""
        self._require_finite()
        trainer, tally, epoch = self.trainer, self.tally, self.progress.epoch + 1
        return {
            "epoch": epoch,
            "loss": tally["loss"] / tally["samples"],
            "train_accuracy": trainer.task.accuracy(tally),
            "learning_rate": trainer.learning_rate(epoch * self.progress.step - 1),
            "seconds": tally["seconds"],
            "samples_per_s": tally["samples"] / tally["seconds"],
            "data_wait_s": max(self.ranks.all_gather(tally["data_wait_s"])),
            "peak_memory_bytes": max(self.ranks.all_gather(trainer.machine.peak_memory())),
        }

    def _sync(self) -> None:
        tally = self.tally
        tally["loss"] = self.ranks.all_reduce(self.loss).item()
        for name, count in zip(self.trainer.task.counters, self.ranks.all_reduce(self.counts).tolist(), strict=True):
            tally[name] = count
        now = perf_counter()
        tally["seconds"], self.synced_at = tally["seconds"] + now - self.synced_at, now
        facts = f"loss {tally['loss'] / tally['samples']:.3f}", self.trainer.clock.left()
        self.bar.set_postfix_str(", ".join(filter(None, facts)), refresh=False)
        self.bar.update(tally["samples"] - self.bar.n)

    def _save_if_due(self) -> None:
        run, is_stopping = self.run, self.ranks.any(self.stop.is_set())
        is_due = self.ranks.any(self.synced_at - self.saved_at > CHECKPOINT_EVERY_S)
        if is_stopping or is_due or not math.isfinite(self.tally["loss"]):
            self._require_finite()
            self.ranks.on_first(save_checkpoint, run, self.trainer.model, self.trainer.optimizer, self.progress)
            self.saved_at = self.synced_at
        if is_stopping:
            place = f"epoch {self.progress.epoch + 1}/{run.training.epochs}"
            raise InterruptedRunError(f"stopped in {place}, and saved. Go on with: {run.resume_command}")

    def _require_finite(self) -> None:
        weights = self.trainer.model.state_dict().values()
        if self.ranks.any(not (math.isfinite(self.tally["loss"]) and all(one.isfinite().all() for one in weights))):
            raise DivergedError(
                f"the loss or a weight is not finite by step {self.progress.step} of epoch {self.progress.epoch + 1}. "
                f"{self.run.folder} keeps the last good checkpoint, if there was one. Try a lower --learning-rate"
            )


def _shorten_memory(model: nn.Module, steps: int) -> None:
    """Make each batch norm's running statistics look back over at most a tenth of the run.

    With the usual momentum, a run of under 100 steps would be tested with those of weights that it has long left.
    """
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d) and norm.momentum:
            norm.momentum = min(1.0, max(norm.momentum, 10 / steps))


@contextmanager
def _stop_request() -> Iterator[threading.Event]:
    """Yield an event that Ctrl-C or SIGTERM sets. A second Ctrl-C stops at once. Only the main thread gets signals."""
    requested = threading.Event()

    def request(number: int, frame: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
