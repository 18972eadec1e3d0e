"""Start or resume a run: choose the data, make the model, run the loop, test the result."""

import logging
import os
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
from pctrain.data.loader import ShardLoader, form_of
from pctrain.data.order import Purpose, hold_out, seed_for
from pctrain.evaluation import plain_loader, score
from pctrain.hardware import Machine, keep_freed_memory
from pctrain.learner import Learner
from pctrain.loop import Metrics, train
from pctrain.models import LEARNING_RATE, Takes, architecture
from pctrain.outputs import output_for, own_output, recipe_output
from pctrain.run import RESULT, Data, Run, new_folder
from pctrain.settings import Hardware, Testing, Training, refuse_rotated_voxels

log = logging.getLogger(__name__)

SMALLEST_BATCH = 8
"""Batch norm's statistics of fewer shapes are mostly noise, and of one shape undefined."""

PathLike = str | os.PathLike[str]
Observer = Callable[[Run, Metrics], None]


def fit(
    model: str | nn.Module,
    shards: PathLike,
    training: Training | None = None,
    *,
    takes: Takes = "points",
    out: PathLike | None = None,
    recipe: Recipe | None = None,
    hardware: Hardware | None = None,
    test: bool = True,
    observers: Sequence[Observer] = (),
) -> Classifier:
    """Train a model, and return the classifier of its run.

    Args:
        model: A model's name, or a module of your own that turns what it `takes` into logits.
        shards: A cache, a dataset or one output. Where there are several, a `recipe` says which it means.
        out: The run's folder; by default a new one under `runs/`.
        test: Classify the test split at the end, if there is one, and store the scores in the run.
        observers: Called after each epoch, with the run and the epoch's metrics.
    """
    machine = Machine.choose(hardware or Hardware(), training=True)
    is_named = isinstance(model, str)
    name = model if isinstance(model, str) else type(model).__name__
    takes, rate = (architecture(name).takes, architecture(name).learning_rate) if is_named else (takes, LEARNING_RATE)
    data = open_shards(recipe_output(takes, shards, recipe) if recipe else output_for(takes, shards))
    training = _resolved(training or Training(), data, rate)
    record = Data(str(data.path.resolve()), data.digest, data.manifest.recipe)
    torch.manual_seed(seed_for(training.seed, Purpose.WEIGHTS))
    module = new_module(model, len(data.classes), training, record.grid) if isinstance(model, str) else model
    run = Run(
        folder=new_folder(out, name),
        model=name,
        is_custom=not is_named,
        takes=takes,
        parameters=sum(parameter.numel() for parameter in module.parameters()),
        classes=data.classes,
        training=training,
        data=record,
        precision=machine.precision,
        libraries={library: version(library) for library in ("pcprep", "torch", "numpy")},
    )
    run.save()
    return _carry_out(run, module, data, machine, test, observers)


def resume(
    run: PathLike,
    model: nn.Module | None = None,
    *,
    shards: PathLike | None = None,
    hardware: Hardware | None = None,
    test: bool = True,
    observers: Sequence[Observer] = (),
) -> Classifier:
    """Go on from a run's last checkpoint. `shards` says where its data is, if that has moved."""
    record, hardware = Run.open(run), hardware or Hardware()
    if hardware.precision == "auto" and record.precision == "fp32":
        hardware = replace(hardware, precision="fp32")
    machine, data = Machine.choose(hardware, training=True), open_shards(own_output(record, shards))
    torch.manual_seed(seed_for(record.training.seed, Purpose.WEIGHTS))
    return _carry_out(record, module_of(record, model), data, machine, test, observers)


def _resolved(training: Training, data: Shards, learning_rate: float) -> Training:
    """The settings, checked against the data before a folder is made, and with nothing left open."""
    form = form_of(data, training.npoint, training.normals)
    if form.grid:
        refuse_rotated_voxels(training.rotate)
    kept, held = hold_out(data.labels, training.val_fraction, training.seed)
    if len(kept) < 2:
        raise InputError(f"{data.path} has only one shape to train on, and batch norm needs two")
    if training.val_fraction and len(held) == 0:
        raise InputError(f"a val_fraction of {training.val_fraction} holds out no shape of {data.path}. Raise it")
    rate = learning_rate if training.learning_rate is None else training.learning_rate
    return replace(training, npoint=form.npoint, learning_rate=rate)


def _carry_out(
    run: Run, model: nn.Module, data: Shards, machine: Machine, test: bool, observers: Sequence[Observer]
) -> Classifier:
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
    # Read now, so that damaged test data is found before the training and not after it.
    test_loader = plain_loader(live, data.path, Testing()) if test and "test" in data.manifest.splits else None
    with _lock(run.folder):
        for metrics in train(run, learner, loader, _validation(live, data, held)):
            for observe in observers:
                observe(run, metrics)
    classifier = load(run.folder, model, Hardware(str(machine.device)))
    if test_loader:
        run.write_json(RESULT, score(classifier, test_loader, Testing()).as_json())
    return classifier


def _validation(live: Classifier, data: Shards, held: np.ndarray) -> Callable[[], float] | None:
    """Measures the accuracy on the held-out shapes or, with none, on a `val` split that the dataset has."""
    if len(held) == 0 and "val" not in data.manifest.splits:
        return None
    testing = Testing(split="train" if len(held) else "val")
    loader = plain_loader(live, data.path, testing, held if len(held) else None)
    return lambda: score(live, loader, testing).accuracy


def _lock(folder: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder} is being trained by another process") from None
