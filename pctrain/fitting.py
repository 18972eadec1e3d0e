"""Start or resume a run: choose the data, make the model, run the loop, test the result."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch
from torch import nn

from pcprep import Output
from pcprep.errors import InputError
from pcprep.progress import printable
from pcprep.recipe import Recipe
from pcprep.store.lock import holding
from pcprep.store.places import Location
from pcprep.store.reader import Shards
from pctrain.batching import first_loader, resumed_loader
from pctrain.checkpoint import load_weights, require_resumable
from pctrain.classifier import Classifier, module_of, new_module
from pctrain.curves import tensorboard_observer
from pctrain.data.loader import ShardLoader, select_fields
from pctrain.data.order import Purpose, hold_out, seed_for
from pctrain.evaluation import plain_loader, score
from pctrain.hardware import Machine, advice_on_memory, keep_freed_memory
from pctrain.learner import Learner
from pctrain.loop import Metrics, train
from pctrain.models import Takes, architecture
from pctrain.outputs import own_data, training_output
from pctrain.ranks import Ranks
from pctrain.run import PIN, RESULT, PathLike, Run, new_folder
from pctrain.seen import save_shapes
from pctrain.settings import Execution, Hardware, Testing, Training, refuse_idle, refuse_rotated_voxels

log = logging.getLogger(__name__)

Observer = Callable[[Run, Metrics], None]


@advice_on_memory()
def fit(
    model: str | nn.Module,
    shards: Location,
    training: Training | None = None,
    *,
    takes: Takes = "points",
    out: PathLike | None = None,
    recipe: Recipe | None = None,
    execution: Execution | None = None,
    observers: Sequence[Observer] = (),
) -> Classifier:
    """Train a model, and return the classifier of its run. Under torchrun, every rank must call this.

    Args:
        model: A model's name, or a module of your own that turns what it `takes` into logits.
        shards: A cache, a dataset or one output, by path or address. Among several, a `recipe` says which it means.
        out: The run's folder; by default a new one under `runs/`.
        observers: Called after each epoch, on the first rank, with the run and the epoch's metrics.
    """
    execution = execution or Execution()
    machine, observers = Machine.choose(execution, training=True), _with_tensorboard(observers, execution)
    ranks = Ranks.at_work_on(machine.device)
    name, training = model if isinstance(model, str) else type(model).__name__, training or Training()
    if isinstance(model, str):
        if takes not in ("points", architecture(model).takes):
            raise InputError(f"{model} takes {architecture(model).takes}. `takes` is for a module of your own")
        takes = architecture(model).takes
    changed = [setting for setting, value in vars(training).items() if value != getattr(Training, setting)]
    refuse_idle(changed, model if isinstance(model, str) else None, takes)
    data = training_output(takes, shards, recipe).open()
    training = _resolved(training, data)
    loader, record = first_loader(data, training, execution.memory_budget, machine, ranks)
    torch.manual_seed(seed_for(training.seed, Purpose.WEIGHTS))
    module = new_module(model, len(data.classes), training, record.grid) if isinstance(model, str) else model
    run = Run(
        folder=Path(),  # None is made until all has been checked.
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
    live = Classifier(run, module.to(machine.device), machine)
    if run.is_custom and (width := live.batch_logits(next(loader.batches())).shape[-1]) != len(run.classes):
        raise InputError(f"{run.model} gives {width} logits a shape, but {data.path} has {len(run.classes)} classes")
    run = replace(run, folder=ranks.on_first(new_folder, out, name))
    ranks.on_first(run.save)
    ranks.on_first(save_shapes, run, data)
    return _carry_out(replace(live, run=run), loader, ranks, observers)


@advice_on_memory()
def resume(
    run: PathLike,
    model: nn.Module | None = None,
    *,
    shards: Location | None = None,
    execution: Execution | None = None,
    observers: Sequence[Observer] = (),
) -> Classifier:
    """Go on from a run's last checkpoint. `shards` says where its data is, if that has moved."""
    record = Run.open(run)
    require_resumable(record)
    record = replace(record, execution=execution or record.execution)
    machine, observers = Machine.choose(record.execution, training=True), _with_tensorboard(observers, record.execution)
    ranks = Ranks.at_work_on(machine.device)
    loader = resumed_loader(own_data(record, shards), record, machine, ranks)
    torch.manual_seed(seed_for(record.training.seed, Purpose.WEIGHTS))  # For a run that has no checkpoint yet.
    module = module_of(record, model).to(machine.device)
    return _carry_out(Classifier(record, module, machine), loader, ranks, observers)


def _resolved(training: Training, data: Shards) -> Training:
    """The settings, checked against the data before a folder is made, and with nothing left open but a val split."""
    schema = select_fields(data, training.npoint, normals=training.normals)
    if schema.grid:
        refuse_rotated_voxels(training.rotate)
    if training.val_fraction is None and "val" not in data.manifest.splits:
        training = replace(training, val_fraction=0.0)
    kept, held = hold_out(data.labels, training.val_fraction or 0, training.seed)
    if len(kept) < 2:
        raise InputError(f"{data.path} has only one shape to train on, and batch norm needs two")
    if training.val_fraction and len(held) == 0:
        raise InputError(f"a val_fraction of {training.val_fraction} holds out no shape of {data.path}. Raise it")
    return replace(training, npoint=schema.npoint)


def _with_tensorboard(observers: Sequence[Observer], execution: Execution) -> Sequence[Observer]:
    return [*observers, tensorboard_observer()] if execution.tensorboard else observers


def _carry_out(live: Classifier, loader: ShardLoader, ranks: Ranks, observers: Sequence[Observer]) -> Classifier:
    run, model, machine, data = live.run, live.model, live.machine, loader.shards
    place = machine.device if ranks.count == 1 else f"{ranks.count} ranks of {machine.device.type}"
    log.info("run: %s (%s on %s, in %s)", printable(str(run.folder)), run.model, place, machine.precision)
    if loader.order == "streamed":
        log.info("the data is larger than the memory budget, and is streamed")
    keep_freed_memory()
    testing = Testing(batch_size=Testing.batch_size * ranks.count, memory_budget=run.execution.memory_budget)
    is_tested = run.execution.test and "test" in data.manifest.splits
    if run.execution.test and not is_tested:
        log.info("the data has no test split, so the run will end without a test")
    # Opened now, so that damaged test data is found before the training and not after it.
    test_loader = plain_loader(live, data, testing, ranks=ranks) if is_tested else None

    learner = Learner(model, run.takes, run.training, machine, run.training.epochs * len(loader), ranks)
    with _lock(run.folder, ranks):
        ranks.on_first(Output(data.path, data.manifest).pin, run.folder / PIN)
        for metrics in train(run, learner, loader, _validation(live, data, testing, ranks)):
            for observe in observers if ranks.is_first else ():
                observe(run, metrics)

    ranks.on_first(load_weights, run, model)
    ranks.follow_first(model)
    classifier = Classifier(run, model.eval(), Machine.choose(Hardware(str(machine.device)), training=False))
    if test_loader is not None:
        ranks.on_first(run.write_json, RESULT, score(classifier, test_loader, testing, ranks).as_json())
    ranks.on_first((run.folder / PIN).unlink, True)
    return classifier


def _validation(live: Classifier, data: Shards, testing: Testing, ranks: Ranks) -> Callable[[], Metrics] | None:
    """Measures the accuracy on the val split or the held-out shapes, if there are any."""
    settings = live.run.training
    if settings.val_fraction == 0:
        return None
    if settings.val_fraction is None:
        log.info("validation: the val split. The last epoch is kept, unless another is better on it beyond chance")
        split, held = "val", None
    else:
        split, held = "train", hold_out(data.labels, settings.val_fraction, settings.seed)[1]
    loader = plain_loader(live, data, replace(testing, split=split), held, ranks)
    return lambda: {"val_accuracy": score(live, loader, testing, ranks).accuracy, "val_shapes": len(loader.indices)}


@contextmanager
def _lock(folder: Path, ranks: Ranks) -> Iterator[None]:
    with ExitStack() as held:
        ranks.on_first(held.enter_context, holding(folder / ".lock", wait=False))
        yield
