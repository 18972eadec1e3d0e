"""The training loop.

Every rank runs it. A clock or a signal is one rank's own, so what rests on either goes through `ranks.any`.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from time import perf_counter

import torch

from pcprep.errors import PcprepError
from pctrain.checkpoint import Progress, Tally, load_checkpoint, save_checkpoint, save_weights
from pctrain.data.loader import ShardLoader
from pctrain.data.order import Purpose, seed_for
from pctrain.data.tables import Batch
from pctrain.interrupts import stop_request
from pctrain.learner import Learner
from pctrain.run import DivergedError, Run

LOOK_EVERY_S = 1
"""Looking at the loss makes the host wait for the device, so it is not done at every step."""
CHECKPOINT_EVERY_S = 600

Metrics = dict[str, float]


class InterruptedRunError(PcprepError):
    """A signal stopped the run, after a checkpoint was saved."""


def train(run: Run, learner: Learner, loader: ShardLoader, validate: Callable[[], Metrics] | None) -> Iterator[Metrics]:
    """Train from the run's last checkpoint to its end, and yield each epoch's metrics once it is saved."""
    ranks, progress = learner.ranks, load_checkpoint(run, learner.model, learner.optimizer)
    ranks.on_first(run.write_history, progress.history)
    with stop_request() as stop:
        while progress.epoch < run.training.epochs:
            _finish_epoch(run, learner, loader, progress, stop)
            _require_finite(run, learner, progress)
            metrics = _metrics(learner, len(loader), progress)
            if validate:
                ranks.follow_first(learner.model)
                metrics |= validate()
            progress = Progress(history=[*progress.history, metrics])
            ranks.on_first(save_weights, run, learner.model, progress.history)
            ranks.on_first(save_checkpoint, run, learner.model, learner.optimizer, progress)
            ranks.on_first(run.write_history, progress.history)
            yield metrics


def _finish_epoch(run: Run, learner: Learner, loader: ShardLoader, progress: Progress, stop: threading.Event) -> None:
    learner.model.train()
    ranks, epoch, tally = learner.ranks, progress.epoch, progress.tally
    sums = torch.tensor([tally.loss, tally.correct] if ranks.is_first else [0.0, 0.0], device=loader.device)
    looked = saved = perf_counter()
    title = f"epoch {epoch + 1}/{run.training.epochs}"
    batches = loader.batches(epoch, progress.step)
    with closing(batches), ranks.progress_bar(title, len(loader.indices), tally.samples) as bar:
        for batch in _timed(batches, tally):
            shapes = ranks.total(len(batch["label"]))
            learner.machine.seed(seed_for(run.training.seed, Purpose.DROPOUT, epoch, progress.step) ^ ranks.rank)
            sums += learner.step(batch, epoch * len(loader) + progress.step, len(batch["label"]) / shapes)
            progress.step += 1
            tally.samples += shapes
            if progress.step < len(loader) and not ranks.any(stop.is_set() or perf_counter() - looked >= LOOK_EVERY_S):
                continue

            tally.loss, tally.correct = ranks.add_up(sums).tolist()
            now = perf_counter()
            tally.seconds, looked = tally.seconds + now - looked, now
            bar.set_postfix(loss=f"{tally.loss / tally.samples:.3f}", refresh=False)
            bar.update(tally.samples - bar.n)
            stopping = ranks.any(stop.is_set())
            if stopping or ranks.any(looked - saved > CHECKPOINT_EVERY_S) or not math.isfinite(tally.loss):
                _require_finite(run, learner, progress)
                ranks.on_first(save_checkpoint, run, learner.model, learner.optimizer, progress)
                saved = looked
            if stopping:
                raise InterruptedRunError(f"stopped in {title}, and saved. Go on with: {run.resume_command}")


def _timed(batches: Iterator[Batch], tally: Tally) -> Iterator[Batch]:
    asked = perf_counter()
    for batch in batches:
        tally.data_wait_s += perf_counter() - asked
        yield batch
        asked = perf_counter()


def _require_finite(run: Run, learner: Learner, progress: Progress) -> None:
    weights = learner.model.state_dict().values()
    is_finite = math.isfinite(progress.tally.loss) and all(weight.isfinite().all() for weight in weights)
    if learner.ranks.any(not is_finite):
        raise DivergedError(
            f"the loss or a weight is not finite by step {progress.step} of epoch {progress.epoch + 1}. "
            f"{run.folder} keeps the last good checkpoint, if there was one. Try a lower --learning-rate"
        )


def _metrics(learner: Learner, steps_per_epoch: int, progress: Progress) -> Metrics:
    tally = progress.tally
    return {
        "epoch": progress.epoch + 1,
        "loss": tally.loss / tally.samples,
        "train_accuracy": tally.correct / tally.samples,
        "learning_rate": learner.learning_rate((progress.epoch + 1) * steps_per_epoch - 1),
        "seconds": tally.seconds,
        "samples_per_s": tally.samples / tally.seconds,
        "data_wait_s": max(learner.ranks.gather(tally.data_wait_s)),
        "peak_memory_bytes": max(learner.ranks.gather(learner.machine.peak_memory())),
    }
