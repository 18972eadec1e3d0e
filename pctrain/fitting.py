"""Start or resume a run: choose the data, make the model, train it, and test the result."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from pcprep import InputError, Output, Recipe, Shards, load_recipe
from pcprep.toolkit import Location, backend_for, divide, holding, printable
from pctrain.checkpoint import Progress, load_weights, require_resumable, save_checkpoint
from pctrain.data.crops import Loader
from pctrain.data.dense import resampled
from pctrain.data.order import Purpose, seed_for
from pctrain.evaluation.seen import save_shapes, trained_on
from pctrain.evaluation.tester import Tester, tester_for
from pctrain.graphs import require_capturable, uses_graphs
from pctrain.hardware import Machine, advice_on_memory, keep_freed_memory
from pctrain.models import Architecture, Takes
from pctrain.network import Network, new_model
from pctrain.outputs import held_out_groups, own_output, training_output, validation_items
from pctrain.own_model import Model, Own, architecture_for, module_for, require_usable
from pctrain.pretrained.fine_tuning import FirstRun
from pctrain.pretrained.transfer import freezing
from pctrain.ranks import Ranks
from pctrain.report.compiling import on_numba_compiling, on_triton_compiling
from pctrain.report.display import epoch_text, tensorboard_observer
from pctrain.run import PIN, Metrics, PathLike, Run, new_folder
from pctrain.settings import Execution, Hardware, Testing, Training, defaults_of, training_for
from pctrain.tasks import TASKS, task_for
from pctrain.tasks.scene_scores import SceneTester, is_unlabelled
from pctrain.train import Trainer, train
from pctrain.trained import TrainedRun
from pctrain.training_data import Loaders, checked_against, measured
from pctrain.upgrade import with_up_axes

type Observer = Callable[[Run, Metrics], None]


@advice_on_memory()
def fit(
    model: Model | None,
    shards: Location,
    training: Training | None = None,
    *,
    takes: Takes = "points",
    from_run: PathLike | None = None,
    out: PathLike | None = None,
    recipe: Recipe | PathLike | None = None,
    execution: Execution | None = None,
    observers: Sequence[Observer] = (),
    quiet: bool = False,
    **settings: Any,
) -> TrainedRun:
    """Train a model, and return its run. Under torchrun, every rank must call this.

    Args:
        model: A model's name, or one of your own that turns what it `takes` into logits: a module, its class,
            or "file.py:Class". None is that of `from_run`.
        shards: An output, a dataset or a cache, as an object, a path or an address.
        from_run: A run whose backbone, model settings and features this one starts with.
        out: The run's folder; by default a new one under `runs/`.
        recipe: It says which output is meant, and its `[train]` table gives settings.
        observers: Called after each epoch, on the first rank, with the run and the epoch's metrics.
        quiet: Show no progress. Otherwise a line for each epoch goes to standard error.
        settings: Those of `Training`, of `Execution` and of the model. They override `training` and `execution`.
    """
    recipe = recipe if recipe is None or isinstance(recipe, Recipe) else load_recipe(recipe)
    how = {key: settings.pop(key) for key in defaults_of(Execution) if key in settings}
    first = None if from_run is None else FirstRun.open(from_run)
    architecture = first.architecture if first and model is None else architecture_for(model)
    name, is_custom = architecture.name, issubclass(architecture, Own)
    if takes == "points":
        takes = architecture.takes
    elif takes != architecture.takes and not is_custom:
        raise InputError(f"{name} takes {architecture.takes}. `takes` is for a module of your own")
    request = _Request(architecture, takes, _training_in(recipe), training or Training(), settings, first)
    stated_task = request.usual(None).task  # So the settings are checked before the data, which decides defaults.
    execution = replace(execution or Execution(), **how)
    session = _Session.start(execution, takes, observers, quiet)

    output = training_output(takes, shards, recipe)
    task = session.ranks.on_first(task_for, stated_task, architecture, output)
    training = request.settled(task, output)
    if execution.precision == "auto" and (precision := TASKS[task].precision(architecture)) != "auto":
        execution = replace(execution, precision=precision)
        session = replace(session, machine=Machine.choose(execution, training=True))
    if training.train_on_val and "val" not in output.splits:
        raise InputError(f"{output.path} has no val split, so --train-on-val would have no effect. Leave that out")
    held_out = session.ranks.on_first(held_out_groups, output, training)
    training = checked_against(output, training, held_out)
    features = TASKS[task].features(training, output)
    fields = TASKS[task].fields(features)
    loader, data = session.loaders.first(output, training, held_out, fields, execution.memory_budget)
    features = session.ranks.on_first(measured, features, loader, data)
    run = Run(
        folder=Path(),  # None is made until all has been checked.
        architecture=name,
        is_custom=is_custom,
        model_source=model if isinstance(model, str) and model != name else None,
        takes=takes,
        task=task,
        parameters=0,
        classes=output.classes,
        features=first.features(features) if first else features,
        start=first.start if first else None,
        training=replace(training, npoint=loader.schema.npoint, unstated=()),
        execution=execution,
        data=data,
        precision=session.machine.precision,
        libraries={library: version(library) for library in ("pcprep", "torch", "numpy")},
        held_out=held_out,
        **session.ranks.on_first(TASKS[task].recorded, output),
    )
    torch.manual_seed(seed_for(training.seed, Purpose.WEIGHTS))
    module = new_model(run, architecture)
    network = Network.of(run, module, session.machine)
    if is_custom:
        require_fit, batch = TASKS[task].of(run, session.machine.device).require_fit, next(loader.batches())
        with session.telling_of_compilation(takes):
            require_usable(network, takes, lambda one: require_fit(one, batch, output.path))
    start = first.load_into(module, run) if first else None
    parameters = sum(parameter.numel() for parameter in module.parameters())
    run = replace(run, start=start, parameters=parameters, folder=session.ranks.on_first(new_folder, out, name))
    session.ranks.on_first(save_shapes, run, output, first.shapes if first else {})
    if first:  # Before the record, so that no run can be resumed without these weights.
        session.ranks.on_first(save_checkpoint, run, module, None, Progress())
    session.ranks.on_first(run.save)
    return session.finish(run, network, output, loader, first.remarks(run) if first else [])


@advice_on_memory("Free some, or give another --device. The size of its batches can change only in a new run")
def resume(
    run: PathLike,
    model: Model | None = None,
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
    loader = session.loaders.resumed(output, record, execution.memory_budget)
    torch.manual_seed(seed_for(record.training.seed, Purpose.WEIGHTS))  # For a run that has no checkpoint yet.
    network = Network.of(record, module_for(record, model), session.machine)
    session.ranks.on_first(record.save)  # In today's format, which is that of the epochs to come.
    return session.finish(replace(record, execution=execution), network, output, loader)


@dataclass(frozen=True)
class _Request:
    """The settings that a caller of `fit` has stated, from the weakest source to the strongest."""

    architecture: type[Architecture]
    takes: Takes
    recipe: Training
    training: Training
    keywords: dict[str, Any]
    first: FirstRun | None

    def usual(self, task: str | None, **defaults: Any) -> Training:
        """Return all settings, with these defaults in place of the model's."""
        inherited = self.first.model_settings(self.architecture) if self.first else {}
        weakest = Training(**inherited | defaults | self.recipe.stated)
        training = training_for(self.architecture, self.takes, weakest, self.training, self.keywords, task)
        if training.freeze and not self.first:
            raise InputError("--freeze keeps the backbone of another run, so name one with --from")
        return training

    def settled(self, task: str, output: Output) -> Training:
        """Return all settings, with the defaults for fine-tuning on this data if there is a run to start from."""
        usual, stated = self.usual(task), {*self.recipe.stated, *self.training.stated, *self.keywords}
        return self.usual(task, **self.first.defaults(usual, stated, task, output)) if self.first else usual


@dataclass(frozen=True)
class _Session:
    """One call of `fit` or `resume`: its device and ranks, and where its progress goes."""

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

    @property
    def loaders(self) -> Loaders:
        return Loaders(self.machine.device, self.ranks)

    def telling_of_compilation(self, takes: Takes) -> AbstractContextManager[None]:
        """Say so when kernels are compiled. A model of dense voxels has none, and need not load a compiler."""
        listeners = {"numba": on_numba_compiling, "triton": on_triton_compiling}
        listen = listeners.get(backend_for(torch.empty(0, device=self.machine.device)))
        return listen(self._tell_of_compilation) if listen and takes != "voxels" else nullcontext()

    @cached_property
    def _tell_of_compilation(self) -> Callable[[], None]:
        """A function that says that kernels are being compiled, at its first call only."""
        return cache(partial(self._say, "compiling kernels, which can take a minute. Later runs will find them cached"))

    def finish(
        self, run: Run, network: Network, output: Output, loader: Loader, remarks: Sequence[str] = ()
    ) -> TrainedRun:
        """Train to the run's last epoch, and test the weights that are kept."""
        ranks, device = self.ranks, self.machine.device
        place = device if ranks.count == 1 else f"{ranks.count} ranks of {device.type}"
        self._say(f"run: {run.folder} ({run.architecture} on {output.name}, {place}, {self.machine.precision})")
        task = TASKS[run.task].of(run, device)
        for remark in *task.remarks(), *remarks:
            self._say(remark)
        if loader.order == "streamed":
            self._say("the data is larger than the memory budget, and is streamed")
        keep_freed_memory()
        # Opened now, so that damaged test data is found before the training and not after it.
        test = self._test(run, output) if run.execution.test else None
        steps, graphs = run.training.epochs * len(loader), uses_graphs(run, device, ranks.count)
        with ExitStack() as stack, self.telling_of_compilation(run.takes):
            frozen = stack.enter_context(freezing(network.model, run.start.frozen if run.start else ()))
            trainer = Trainer(network, task, run.training, steps, ranks, graphs=graphs, frozen=frozen)
            ranks.on_first(stack.enter_context, holding(run.folder / ".lock", wait=False))
            for needed in (output, resampled(output, ("fps",), "--scan")) if run.training.scan else (output,):
                ranks.on_first(needed.pin, run.folder / PIN)
            ranks.on_first(task.before_training, loader)
            for metrics in train(run, trainer, loader, self._validation(run, network, output), quiet=self.quiet):
                self._say(epoch_text(run, metrics, trainer.clock.left()))
                for observe in self.observers if ranks.is_first else ():
                    observe(run, metrics)

            ranks.on_first(load_weights, run, network.model)
            ranks.broadcast_state(network.model)
            network = Network.of(run, network.model, Machine.choose(Hardware(str(device)), training=False)).eval()
            task.after_training(network, output, loader, ranks)
        if test:
            ranks.on_first(run.write_result, test(network).as_json())
        ranks.on_first((run.folder / PIN).unlink, True)
        return TrainedRun(**vars(run), network=network)

    def _test(self, run: Run, output: Output) -> Callable[[Network], Any] | None:
        """Return a function that scores the test shapes that no earlier run was trained on, if there are any."""
        if "test" not in output.splits:
            cause = "the data has no test split"
        elif is_unlabelled(shards := output.open("test")):
            cause = "the test scenes have no labelled point"
        elif (seen := self.ranks.on_first(trained_on, run, shards)).items.all():
            cause = "the first run was trained on every test shape"
        else:
            tester = self._tester(run, shards, ~seen.items)
            return lambda network: replace(tester.score(network, quiet=self.quiet), left_out=seen.shapes)
        self._say(f"{cause}, so the run will end without a test")
        return None

    def _validation(self, run: Run, network: Network, output: Output) -> Callable[[], Metrics] | None:
        """Return a function that measures the score on the val split or the held-out shapes, if there are any."""
        if not (validation := validation_items(run, output)):
            return None
        if run.training.val_fraction is None:
            self._say("validation: the val split. The last epoch is kept, unless another is better on it beyond chance")
        tester = self._tester(run, *validation)
        if run.start:
            seen = self.ranks.on_first(partial(trained_on, before=True), run, tester.shards)
            if share := seen.items[tester.indices].mean():
                self._say(
                    f"the first run was trained on {share:.0%} of the validation shapes, so that score reads high"
                )

        def validate() -> Metrics:
            scores = tester.score(network, quick=True, quiet=self.quiet)
            return {f"val_{run.score_name}": getattr(scores, run.score_name), "val_shapes": scores.samples}

        return validate

    def _tester(self, run: Run, shards: Shards, subset: Any) -> Tester | SceneTester:
        testing = Testing(batch_size=Testing.batch_size * self.ranks.count, memory_budget=run.execution.memory_budget)
        return tester_for(run)(run, shards, testing, self.machine.device, subset, self.ranks)

    def _say(self, line: str) -> None:
        if self.ranks.is_first and not self.quiet:
            tqdm.write(printable(line), sys.stderr)  # Above the progress bar, if one is shown.


def _training_in(recipe: Recipe | None) -> Training:
    try:
        return Training(**recipe.train if recipe else {})
    except InputError as error:
        raise InputError(f"{recipe and recipe.path}: [train]: {error}") from None
