"""Start or resume a run: choose the data, make the model, run the loop, test the result."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import nn

from pcprep.errors import InputError
from pcprep.recipe import Recipe
from pcprep.store.reader import Shards, open_shards
from pctrain.classifier import Classifier, load, module_of, new_module
from pctrain.curves import tensorboard_observer
from pctrain.data.loader import ShardLoader, form_of
from pctrain.data.order import Purpose, hold_out, seed_for
from pctrain.evaluation import plain_loader, score
from pctrain.hardware import Machine, keep_freed_memory
from pctrain.learner import Learner
from pctrain.loop import Metrics, train
from pctrain.models import Takes, architecture
from pctrain.outputs import own_output, training_output
from pctrain.run import RESULT, Data, PathLike, Run, new_folder
from pctrain.settings import Execution, Hardware, Testing, Training, refuse_rotated_voxels

log = logging.getLogger(__name__)

SMALLEST_BATCH = 8
"""Batch norm's statistics of fewer shapes are mostly noise, and of one shape undefined."""

Observer = Callable[[Run, Metrics], None]


def fit(
    model: str | nn.Module,
    shards: PathLike,
    training: Training | None = None,
    *,
    takes: Takes = "points",
    out: PathLike | None = None,
    recipe: Recipe | None = None,
    execution: Execution | None = None,
    observers: Sequence[Observer] = (),
) -> Classifier:
    """Train a model, and return the classifier of its run.

    Args:
        model: A model's name, or a module of your own that turns what it `takes` into logits.
        shards: A cache, a dataset or one output. Where there are several, a `recipe` says which it means.
        out: The run's folder; by default a new one under `runs/`.
        observers: Called after each epoch, with the run and the epoch's metrics.
    """
    execution = execution or Execution()
    machine, observers = Machine.choose(execution, training=True), _with_tensorboard(observers, execution)
    name, takes = (model, architecture(model).takes) if isinstance(model, str) else (type(model).__name__, takes)
    data = open_shards(training_output(takes, shards, recipe))
    training = _resolved(training or Training(), data)
    record = Data(str(data.path.resolve()), data.digest, data.manifest.recipe)
    torch.manual_seed(seed_for(training.seed, Purpose.WEIGHTS))
    module = new_module(model, len(data.classes), training, record.grid) if isinstance(model, str) else model
    run = Run(
        folder=new_folder(out, name),
        model=name,
        is_custom=module is model,
        takes=takes,
        parameters=sum(parameter.numel() for parameter in module.parameters()),
        classes=data.classes,
        training=training,
        execution=execution,
        data=record,
        precision=machine.precision,
        libraries={library: version(library) for library in ("pcprep", "torch", "numpy")},
    )
    run.save()
    return _carry_out(run, module, data, machine, observers)


def resume(
    run: PathLike,
    model: nn.Module | None = None,
    *,
    shards: PathLike | None = None,
    execution: Execution | None = None,
    observers: Sequence[Observer] = (),
) -> Classifier:
    """Go on from a run's last checkpoint. `shards` says where its data is, if that has moved."""
    record = Run.open(run)
    record = replace(record, execution=execution or record.execution)
    machine, observers = Machine.choose(record.execution, training=True), _with_tensorboard(observers, record.execution)
    data = open_shards(own_output(record, shards))
    torch.manual_seed(seed_for(record.training.seed, Purpose.WEIGHTS))  # For a run that has no checkpoint yet.
    return _carry_out(record, module_of(record, model), data, machine, observers)


def _resolved(training: Training, data: Shards) -> Training:
    """The settings, checked against the data before a folder is made, and with nothing left open."""
    form = form_of(data, training.npoint, training.normals)
    if form.grid:
        refuse_rotated_voxels(training.rotate)
    kept, held = hold_out(data.labels, training.val_fraction, training.seed)
    if len(kept) < 2:
        raise InputError(f"{data.path} has only one shape to train on, and batch norm needs two")
    if training.val_fraction and len(held) == 0:
        raise InputError(f"a val_fraction of {training.val_fraction} holds out no shape of {data.path}. Raise it")
    return replace(training, npoint=form.npoint)


def _with_tensorboard(observers: Sequence[Observer], execution: Execution) -> Sequence[Observer]:
    return [*observers, tensorboard_observer()] if execution.tensorboard else observers


def _carry_out(run: Run, model: nn.Module, data: Shards, machine: Machine, observers: Sequence[Observer]) -> Classifier:
    log.info("run: %s (%s on %s, in %s)", run.folder, run.model, machine.device, machine.precision)
    keep_freed_memory()
    settings = run.training
    kept, held = hold_out(data.labels, settings.val_fraction, settings.seed)
    loader = ShardLoader(
        data.path,
        "train",
        settings.batch_size,
        settings.seed,
        augmentation=settings,
        npoint=settings.npoint,
        normals=settings.normals,
        sparse=True,
        subset=kept,
        smallest_batch=SMALLEST_BATCH,
        device=machine.device,
    )
    learner = Learner(model.to(machine.device), run.takes, settings, machine, settings.epochs * len(loader))
    live = Classifier(run, model, machine)
    if run.is_custom and (width := live.batch_logits(next(loader.batches())).shape[-1]) != len(run.classes):
        raise InputError(f"{run.model} gives {width} logits a shape, but {data.path} has {len(run.classes)} classes")
    is_tested = run.execution.test and "test" in data.manifest.splits
    # Read now, so that damaged test data is found before the training and not after it.
    test_loader = plain_loader(live, data.path, Testing()) if is_tested else None
    with _lock(run.folder):
        for metrics in train(run, learner, loader, _validation(live, data, held)):
            for observe in observers:
                observe(run, metrics)
    classifier = load(run.folder, model, Hardware(str(machine.device)))
    if test_loader:
        run.write_json(RESULT, score(classifier, test_loader, Testing()).as_json())
    return classifier


def _validation(live: Classifier, data: Shards, held: np.ndarray) -> Callable[[], float] | None:
    """Measures the accuracy on the held-out shapes, if there are any."""
    if len(held) == 0:
        return None
    testing = Testing(split="train")
    loader = plain_loader(live, data.path, testing, held)
    return lambda: score(live, loader, testing).accuracy


def _lock(folder: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder} is being trained by another process") from None
