"""Start or resume a run: choose the data, make the model, train it, and test the result."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pcprep import InputError, Output, Recipe, load_recipe
from pcprep.toolkit import Location, counted, divide, for_caller, holding, printable
from pctrain import finder
from pctrain.checkpoint import load_weights, require_resumable, serialize
from pctrain.data.loader import ShardLoader
from pctrain.data.order import Purpose, batch_slices, seed_for
from pctrain.data.settings import DEFAULT_BUDGET, bytes_in
from pctrain.display import epoch_text, tensorboard_observer
from pctrain.evaluation import Tester, save_shapes
from pctrain.features import Encoder, choose_features, fields_of
from pctrain.graphs import require_capturable, uses_graphs
from pctrain.hardware import Machine, advice_on_memory, keep_freed_memory
from pctrain.models import Architecture, Takes, architecture_of
from pctrain.network import Network, category_parameter, new_model
from pctrain.outputs import held_out_groups, own_output, train_and_held_out, training_output, why_unsegmentable
from pctrain.ranks import Ranks
from pctrain.run import FINDER, PIN, Data, Feature, Metrics, PathLike, Run, new_folder
from pctrain.settings import Execution, Hardware, Testing, Training, defaults_of, refuse_rotated_voxels, training_for
from pctrain.tasks import TASKS
from pctrain.tasks.classify import Classify
from pctrain.train import Trainer, train
from pctrain.trained import TrainedRun
from pctrain.upgrade import with_up_axes

log = logging.getLogger(__name__)

SMALLEST_BATCH = 8
"""Batch norm's statistics of fewer shapes are mostly noise, and of one shape undefined. Each rank has its own."""

type Observer = Callable[[Run, Metrics], None]


@advice_on_memory()
def fit(
    model: str | nn.Module,
    shards: Location,
    training: Training | None = None,
    *,
    takes: Takes = "points",
    out: PathLike | None = None,
    recipe: Recipe | PathLike | None = None,
    execution: Execution | None = None,
    observers: Sequence[Observer] = (),
    quiet: bool = False,
    **settings: Any,
) -> TrainedRun:
    """Train a model, and return its run. Under torchrun, every rank must call this.

    Args:
        model: A model's name, or a module of your own that turns what it `takes` into logits.
        shards: An output, a dataset or a cache, as an object, a path or an address.
        out: The run's folder; by default a new one under `runs/`.
        recipe: It says which output is meant, and its `[train]` table gives settings.
        observers: Called after each epoch, on the first rank, with the run and the epoch's metrics.
        quiet: Show no progress. Otherwise a line for each epoch goes to standard error.
        settings: Those of `Training`, of `Execution` and of the model. They override `training` and `execution`.
    """
    if isinstance(model, str):
        name, architecture = model, architecture_of(model)
        if takes not in ("points", architecture.takes):
            raise InputError(f"{model} takes {architecture.takes}. `takes` is for a module of your own")
        takes = architecture.takes
    elif isinstance(model, nn.Module):
        name, architecture = type(model).__name__, Architecture
    else:
        raise InputError(f"the model must be a name or an nn.Module, not {model!r}")
    recipe = recipe if recipe is None or isinstance(recipe, Recipe) else load_recipe(recipe)
    how = {key: settings.pop(key) for key in defaults_of(Execution) if key in settings}
    settle = partial(training_for, architecture, takes, _training_in(recipe), training or Training(), settings)
    stated_task = settle("segment").task  # So the settings are checked before the data, which decides the defaults.
    execution = replace(execution or Execution(), **how)
    session = _Session.start(execution, takes, observers, quiet)

    output = training_output(takes, shards, recipe)
    task = session.ranks.on_first(_task_for, stated_task, model, output)
    training = settle(task)
    if training.train_on_val and "val" not in output.splits:
        raise InputError(f"{output.path} has no val split, so --train-on-val would have no effect. Leave that out")
    held_out = session.ranks.on_first(held_out_groups, output, training)
    training = _checked_against(output, training, held_out)
    features = choose_features(training.feature_names, output.schema, output.path)
    loader, data = session.first_loader(output, training, held_out, _fields(task, features), execution.memory_budget)
    features = session.ranks.on_first(_measured, features, loader, data)
    run = Run(
        folder=Path(),  # None is made until all has been checked.
        architecture=name,
        is_custom=not isinstance(model, str),
        takes=takes,
        task=task,
        parameters=0,
        classes=output.classes,
        features=features,
        training=replace(training, npoint=loader.schema.npoint, unstated=()),
        execution=execution,
        data=data,
        precision=session.machine.precision,
        libraries={library: version(library) for library in ("pcprep", "torch", "numpy")},
        held_out=held_out,
        parts=session.ranks.on_first(_parts_of, output) if task == "segment" else {},
    )
    torch.manual_seed(seed_for(training.seed, Purpose.WEIGHTS))
    module = new_model(run) if isinstance(model, str) else model
    network = Network.of(run, module, session.machine)
    if run.is_custom:
        TASKS[task].of(run, session.machine.device).require_fit(network, next(loader.batches()), output.path)
    parameters = sum(parameter.numel() for parameter in module.parameters())
    run = replace(run, parameters=parameters, folder=session.ranks.on_first(new_folder, out, name))
    session.ranks.on_first(run.save)
    session.ranks.on_first(save_shapes, run, output)
    return session.finish(run, network, output, loader)


@advice_on_memory("Free some, or give another --device. The size of its batches can change only in a new run")
def resume(
    run: PathLike,
    model: nn.Module | None = None,
    *,
    shards: Location | None = None,
    execution: Execution | None = None,
    observers: Sequence[Observer] = (),
    quiet: bool = False,
    **settings: Any,
) -> TrainedRun:
    """Go on from a run's last checkpoint. `shards` says where its data is, if that has moved.

    `settings` are those of `Execution`. The other arguments are as in `fit`.
    """
    record = Run.open(run)
    require_resumable(record)
    if fixed := settings.keys() & record.training.stated:
        raise InputError(f"a resumed run goes on with its own settings, so leave out {', '.join(sorted(fixed))}")
    execution = replace(execution or record.execution, **divide(settings, Execution)[0])
    session, output = _Session.start(execution, record.takes, observers, quiet), own_output(record, shards)
    record = replace(record, data=replace(record.data, recipe=with_up_axes(record.data.recipe, output)))
    loader = session.resumed_loader(output, record, execution.memory_budget)
    torch.manual_seed(seed_for(record.training.seed, Purpose.WEIGHTS))  # For a run that has no checkpoint yet.
    network = Network.of(record, model, session.machine)
    session.ranks.on_first(record.save)  # In today's format, which is that of the epochs to come.
    return session.finish(replace(record, execution=execution), network, output, loader)


@dataclass(frozen=True)
class _Session:
    """One call of `fit` or `resume`: where it computes, and whom it tells."""

    machine: Machine
    ranks: Ranks
    observers: Sequence[Observer]
    quiet: bool

    @classmethod
    def start(cls, execution: Execution, takes: Takes, observers: Sequence[Observer], quiet: bool) -> "_Session":
        machine = Machine.choose(execution, training=True)
        if execution.cuda_graphs:
            require_capturable(takes, machine.device, Ranks.launched().count)
        observers = [*observers, tensorboard_observer()] if execution.tensorboard else observers
        return cls(machine, Ranks.set_up(machine.device), observers, quiet)

    def finish(self, run: Run, network: Network, output: Output, loader: ShardLoader) -> TrainedRun:
        """Train to the run's last epoch, and test the weights that are kept."""
        ranks, device = self.ranks, self.machine.device
        place = device if ranks.count == 1 else f"{ranks.count} ranks of {device.type}"
        self._say(f"run: {run.folder} ({run.architecture} on {output.name}, {place}, {self.machine.precision})")
        if run.task == "segment":
            parts, advice = (
                counted(len(set().union(*run.parts.values())), "part"),
                "For a classifier, use --task classify",
            )
            why = "" if run.training.task else f", since the points have labels. {for_caller(advice)}"
            self._say(f"task: segment into {parts} of {counted(len(run.classes), 'category', 'categories')}{why}")
        if loader.order == "streamed":
            self._say("the data is larger than the memory budget, and is streamed")
        keep_freed_memory()
        # Opened now, so that damaged test data is found before the training and not after it.
        tester = self._tester(run, output, "test") if run.execution.test and "test" in output.splits else None
        if run.execution.test and not tester:
            self._say("the data has no test split, so the run will end without a test")
        task, steps = TASKS[run.task].of(run, device), run.training.epochs * len(loader)
        trainer = Trainer(network, task, run.training, steps, ranks, graphs=uses_graphs(run, device, ranks.count))
        with ExitStack() as lock:
            ranks.on_first(lock.enter_context, holding(run.folder / ".lock", wait=False))
            ranks.on_first(output.pin, run.folder / PIN)
            if len(run.parts) > 1 and run.training.find_category:
                ranks.on_first(_train_finder, run, loader)
            for metrics in train(run, trainer, loader, self._validation(run, network, output), quiet=self.quiet):
                self._say(epoch_text(run, metrics))
                for observe in self.observers if ranks.is_first else ():
                    observe(run, metrics)

        ranks.on_first(load_weights, run, network.model)
        ranks.broadcast_state(network.model)
        network = Network.of(run, network.model, Machine.choose(Hardware(str(device)), training=False)).eval()
        if tester:
            ranks.on_first(run.write_result, tester.score(network, quiet=self.quiet).as_json())
        ranks.on_first((run.folder / PIN).unlink, True)
        return TrainedRun(**vars(run), network=network)

    def first_loader(
        self,
        output: Output,
        training: Training,
        held_out: list[str] | None,
        fields: list[str],
        budget: str | int | None,
    ) -> tuple[ShardLoader, Data]:
        """Return the loader of a new run, and what the run must record of its data."""
        ranks, lineage = self.ranks, output.lineage
        if len(set(ranks.all_gather(output.digest))) > 1:
            raise InputError(f"{output.path} holds other data on another rank's machine. Give all the same shards")
        least = min(ranks.all_gather(bytes_in(budget) or DEFAULT_BUDGET))  # So that all choose one order.
        loader = self._loader(output, training, held_out, fields, ranks.count, memory_budget=least)
        made = loader.shards.address, output.digest, output.schema, lineage.recipe, lineage.versions
        return loader, Data(*made, loader.order, loader.window, ranks.count)

    def resumed_loader(self, output: Output, run: Run, budget: str | int | None) -> ShardLoader:
        """Return a loader with the batches that the run would have had, whatever the budget is now."""
        data = run.data
        if data.order == "streamed" and self.ranks.count != data.ranks:
            raise InputError(
                f"{run.folder} streams its data, so its batches depend on the number of ranks. "
                f"Go on with {counted(data.ranks, 'rank')}, not {self.ranks.count}"
            )
        window = None if data.order == "global" and budget else data.window  # None asks whether the data still fits.
        loader = self._loader(
            output,
            run.training,
            run.held_out,
            _fields(run.task, run.features),
            data.ranks,
            memory_budget=budget,
            window=window,
        )
        if loader.order != data.order:
            raise InputError(
                f"{run.folder} began with its data in memory, and streaming would change its batches. "
                f"Raise --memory-budget from {budget}"
            )
        return loader

    def _loader(
        self,
        output: Output,
        training: Training,
        held_out: list[str] | None,
        fields: list[str],
        first_ranks: int,
        **memory: Any,
    ) -> ShardLoader:
        """Return a training loader. The number of ranks at the run's start decides how an epoch is cut."""
        shards, smallest = output.open(training.split), SMALLEST_BATCH * first_ranks
        kept, _ = train_and_held_out(shards, training, held_out)
        _require_enough(len(kept), training.batch_size, smallest, self.ranks.count)
        return ShardLoader(
            shards,
            shards.split,
            training.batch_size,
            training.seed,
            augmentation=training,
            npoint=training.npoint,
            fields=fields,
            sparse=True,
            subset=kept,
            smallest_batch=smallest,
            device=self.machine.device,
            rank=self.ranks.rank,
            ranks=self.ranks.count,
            **memory,
        )

    def _validation(self, run: Run, network: Network, output: Output) -> Callable[[], Metrics] | None:
        """Return a function that measures the score on the val split or the held-out shapes, if there are any."""
        if run.training.val_fraction == 0:
            return None
        if run.training.val_fraction is None:
            self._say("validation: the val split. The last epoch is kept, unless another is better on it beyond chance")
            tester = self._tester(run, output, "val")
        else:
            _, held = train_and_held_out(output.open(run.training.split), run.training, run.held_out)
            tester = self._tester(run, output, run.training.split, held)

        def validate() -> Metrics:
            scores = tester.score(network, quick=True, quiet=self.quiet)
            return {f"val_{run.score_name}": getattr(scores, run.score_name), "val_shapes": scores.samples}

        return validate

    def _tester(self, run: Run, output: Output, split: str, subset: Any = None) -> Tester:
        testing = Testing(batch_size=Testing.batch_size * self.ranks.count, memory_budget=run.execution.memory_budget)
        return Tester(run, output.open(split), testing, self.machine.device, subset, self.ranks)

    def _say(self, line: str) -> None:
        if self.ranks.is_first and not self.quiet:
            print(printable(line), file=sys.stderr, flush=True)


def _training_in(recipe: Recipe | None) -> Training:
    try:
        return Training(**recipe.train if recipe else {})
    except InputError as error:
        raise InputError(f"{recipe and recipe.path}: [train]: {error}") from None


def _task_for(stated: str | None, model: str | nn.Module, output: Output) -> str:
    """Return the task that is stated or else, if the points have labels and the model can segment, that one.

    A module of the user's shows that it can by a `forward` that needs the category. For a named model, one label
    throughout each class is no reason: scans that nobody has classified have that, and would score 100%.
    """
    if stated == "segment" and (cause := why_unsegmentable(output)):
        raise InputError(f"{output.path} cannot be segmented: {cause}")
    if stated or why_unsegmentable(output):
        return stated or "classify"
    if isinstance(model, str):
        can_segment = architecture_of(model).build_segmenter is not Architecture.build_segmenter
        segments = can_segment and any(len(parts) > 1 for parts in output.parts.values())
    else:
        segments = (category := category_parameter(model)) is not None and category.default is category.empty
    return "segment" if segments else "classify"


def _parts_of(output: Output) -> dict[str, list[int]]:
    if not any(output.parts.values()):
        raise InputError(f"the training shapes of {output.path} have no labelled point")
    return output.parts


def _fields(task: str, features: list[Feature]) -> list[str]:
    return [*fields_of(features), *TASKS[task].point_targets]


def _checked_against(output: Output, training: Training, held_out: list[str] | None) -> Training:
    """Check the settings against the data, and return them with no validation if the data has none to offer."""
    if output.schema.grid:
        refuse_rotated_voxels(training.rotate)
    if training.val_fraction is None and (training.train_on_val or "val" not in output.splits):
        training = replace(training, val_fraction=0.0)
    kept, held = train_and_held_out(output.open(training.split), training, held_out)
    if len(kept) < 2:
        raise InputError(f"{output.path} has only one shape to train on, and batch norm needs two")
    if training.val_fraction and len(held) == 0:
        cause = f"a val_fraction of {training.val_fraction} holds out no shape of {output.path}. Raise it"
        grouped = ". If each class is one group or one object's frames, import the data with another --group-by"
        raise InputError(cause + grouped * (held_out is not None))
    return training


def _measured(features: list[Feature], loader: ShardLoader, data: Data) -> list[Feature]:
    """Return the features with their statistics over the items that `loader` trains on, before augmentation."""
    if all(one.is_vector for one in features):
        return features
    plain = ShardLoader(
        loader.shards,
        shuffle=False,
        npoint=loader.schema.npoint,
        fields=fields_of(features),
        sparse=True,
        subset=loader.indices,
        memory_budget=loader.memory_budget,
        window=1,  # Streamed, so that no second copy of the data is held.
    )
    return Encoder(features, data.voxel_size, plain.device).measured(plain.batches())


def _train_finder(run: Run, main: ShardLoader) -> None:
    """Give a run its finder of categories, unless it has one, from the shapes and the augmentation of `main`."""
    if (run.folder / FINDER).exists():
        return
    torch.manual_seed(seed_for(run.training.seed, Purpose.WEIGHTS))
    network = finder.new_finder(len(run.classes))
    loader = ShardLoader(
        main.shards,
        seed=run.training.seed,
        augmentation=run.training,
        npoint=min(finder.NPOINT, main.shards.schema.npoint or 0),
        fields=(),
        subset=main.indices,
        smallest_batch=SMALLEST_BATCH,
        memory_budget=main.memory_budget,
    )
    steps = min(finder.MOST_STEPS, finder.MOST_EPOCHS * len(loader))
    trainer = Trainer(network, Classify(run.classes), Training(learning_rate=finder.LEARNING_RATE), steps)
    for number, batch in zip(range(steps), chain.from_iterable(repeat(loader)), strict=False):
        trainer.step(batch, number, len(batch["index"]))
    run.write(FINDER, serialize(network.model.state_dict()))


def _require_enough(shapes: int, batch_size: int, smallest: int, ranks: int) -> None:
    """Raise if some batch would give a rank too few shapes for batch norm."""
    least = min(part.stop - part.start for part in batch_slices(shapes, batch_size, smallest))
    if ranks == 1 or min(least, batch_size) >= SMALLEST_BATCH * ranks:
        return
    cause = f"batch norm needs {SMALLEST_BATCH} shapes on each of {ranks} ranks"
    if batch_size < SMALLEST_BATCH * ranks:
        raise InputError(
            f"{cause}, and --batch-size {batch_size} is shared among them. "
            f"Use fewer ranks, or start a run with --batch-size {SMALLEST_BATCH * ranks} or more"
        )
    most = counted(max(1, least // SMALLEST_BATCH), "rank")
    raise InputError(f"{cause}, and an epoch's last batch has {least}. Use at most {most}")
