"""A model as the trainer calls it: from a batch, on a device, in a precision."""

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pcprep import InputError, PcprepError
from pctrain.calibration import Calibration
from pctrain.data.tables import Batch
from pctrain.features import Encoder
from pctrain.hardware import Machine
from pctrain.models import Architecture, Inputs, Takes
from pctrain.run import Run

CATEGORY = "one-hot category"
"""The key in a batch of a segmenter's second input. No field's name has a blank."""


class DivergedError(PcprepError):
    """The loss, a weight or a logit is not finite."""


class Network(nn.Module):
    """A model with the encoder of its input. Its voxel batches must be sparse.

    A classifier gets its `calibration` when its training ends, or when its run is loaded.
    """

    def __init__(self, model: nn.Module, takes: Takes, machine: Machine, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.takes_category = category_parameter(model) is not None
        self.model, self.machine = model.to(machine.device), machine
        self.encode: Callable[[Batch], Any] = getattr(encoder or Encoder([], None, machine.device), takes)
        self.calibration: Calibration | None = None
        self._layers = list(model.modules())  # Walking them takes a twentieth of a small model's prediction.
        self._linears = [module for module in self._layers if isinstance(module, nn.Linear)]
        self._head_serves = False  # Once it has, the linear layers get no hooks, which are slow for a single cloud.

    @classmethod
    def of(cls, run: Run, model: nn.Module, machine: Machine) -> "Network":
        """Return a run's network around `model`."""
        return cls(model, run.takes, machine, Encoder(run.features, run.data.voxel_size, machine.device))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """Return the logits of a training step, and the model's penalty for the loss, if it has one."""
        inputs, with_penalty = self._inputs(batch), getattr(self.model, "logits_and_penalty", None)
        with self.machine.autocast():
            return with_penalty(*inputs) if with_penalty else (self._tensor(self.model(*inputs)), 0)

    def logits(self, batch: Batch) -> Tensor:
        """Return (B, classes) or, for a segmenter, (B, N, parts) float32, in evaluation mode."""
        return self._infer(self.model, batch)

    def embed(self, batch: Batch) -> Tensor:
        """Return (B, D) float32: what the model's `embed` gives or, if it has none, its last linear layer takes."""
        return self._infer(getattr(self.model, "embed", self._last_linear_input), batch)

    def logits_and_embeddings(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Return the logits and, from the same pass, (B, D): what the model's `head` or else last linear layer takes.

        A model that has neither, with one row for each shape, gives None.
        """
        heads = [head] if isinstance(head := getattr(self.model, "head", None), nn.Sequential) else []
        with _inputs_of(heads) as of_head, _inputs_of([] if self._head_serves else self._linears) as others:
            logits = self._infer(self._uncompiled, batch)
        usable = [rows for rows in others[-1:] + of_head if rows.ndim == 2 and len(rows) == len(logits)]
        self._head_serves = bool(usable and of_head) and usable[-1] is of_head[-1]
        return logits, usable[-1].float() if usable else None

    def logits_and_novelty(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Return the logits, and each shape's `Calibration.novelty` if the run can tell it."""
        if self.calibration is None or not self.calibration.knows_novelty:
            return self.logits(batch), None
        logits, embeddings = self.logits_and_embeddings(batch)
        return logits, self.calibration.novelty(embeddings, batch)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the softmax of (..., classes) logits, which is calibrated if the run is."""
        temperature = 1.0 if self.calibration is None else self.calibration.temperature.to(logits.device)
        return (logits / temperature).softmax(-1)

    def calibrated(self, calibration: Calibration | None) -> "Network":
        """Take a calibration to the network's device, and return the network."""
        self.calibration = None if calibration is None else calibration.to(self.machine.device)
        return self

    @property
    def _uncompiled(self) -> nn.Module:
        """The model, or the one that `torch.compile` has wrapped: a compiled graph ignores hooks that come later."""
        return getattr(self.model, "_orig_mod", self.model)

    def _infer(self, function: Callable[..., Tensor], batch: Batch) -> Tensor:
        if any(module.training for module in self._layers):
            self.model.eval()
        inputs = self._inputs(batch)
        with torch.no_grad(), self.machine.autocast(), self.machine.exact_convolutions():
            return self._tensor(function(*inputs)).float()

    def _tensor(self, result: object) -> Tensor:
        if isinstance(result, Tensor):
            return result
        raise InputError(
            f"{type(self.model).__name__} returns a {type(result).__name__}, and must return one tensor: the logits. "
            "To add a term to the loss, also give it a method `logits_and_penalty`"
        )

    def _inputs(self, batch: Batch) -> list[Any]:
        return [self.encode(batch), *([batch[CATEGORY]] if self.takes_category and CATEGORY in batch else [])]

    def _last_linear_input(self, inputs: Any) -> Tensor:
        with _inputs_of(self._linears) as taken:
            self._uncompiled(inputs)
        if not taken or taken[-1].ndim != 2:
            raise InputError(f"{type(self.model).__name__} does not end in a linear layer. Give it a method `embed`")
        return taken[-1]


@contextmanager
def _inputs_of(modules: Iterable[nn.Module]) -> Iterator[list[Tensor]]:
    """Yield a list that gets the input of each call of these modules, on this thread alone: a service may have many."""
    taken, thread = list[Tensor](), threading.get_ident()

    def take(_: nn.Module, given: tuple[Any, ...]) -> None:
        if threading.get_ident() == thread:
            taken.extend(one for one in given[:1] if isinstance(one, Tensor))

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(take))
        yield taken


def new_model(run: Run, model: type[Architecture]) -> nn.Module:
    """Return a model for a run's settings, data and task, with fresh weights."""
    schema, architecture = run.data.schema, model(**run.training.model_settings)
    channels = (1 if schema.grid else 3) + sum(one.width for one in run.features)
    inputs = Inputs(
        channels, 1 + sum(one.is_vector for one in run.features), schema.grid or 0, len(run.parts), run.backbone
    )
    if run.task == "scene":
        return architecture.build_scene_segmenter(len(run.known_parts), inputs)
    if run.task == "segment":
        return architecture.build_segmenter(len(run.known_parts), inputs)
    return architecture.build(len(run.classes), inputs)


def category_parameter(model: nn.Module | type[nn.Module]) -> inspect.Parameter | None:
    """Return the second positional parameter of a module's `forward`, by which a segmenter is told the category."""
    parameters = [*inspect.signature(model.forward).parameters.values()][isinstance(model, type) :]  # Less `self`.
    return next(iter([one for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD][1:]), None)
