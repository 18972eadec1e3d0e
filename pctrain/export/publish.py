"""Trace a run's graph, write it, check the file against `predict`, and only then give it its name."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram

from pcprep import InputError, PcprepError, Shape
from pcprep.toolkit import creating, printable
from pctrain.export.files import FORMATS, nodes_of
from pctrain.export.graph import Graph, graph_of
from pctrain.export.probes import probes_for
from pctrain.network import Network
from pctrain.run import Run
from pctrain.settings import Exporting

_TORCHS_OWN = ("aten", "prims", "higher_order")
_ADVICE = "A model must be tensor code that draws no random numbers, and does not branch on its input's values"


@dataclass(frozen=True, repr=False)
class Exported:
    """A file that `export` wrote, and the `metadata` that it holds. It stands for its `path`."""

    path: Path
    metadata: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return printable(f"<Exported {self.path}>")

    def text(self) -> str:
        lines = [f"{self.path}: {self.path.stat().st_size / 1e6:.1f} MB, checked against predict"]
        for verb, key in ("takes", "inputs"), ("gives", "outputs"):
            lines += [f"  {verb} {name}: {meaning}" for name, meaning in self.metadata[key].items()]
        return "\n".join(map(printable, lines))


def publish(run: Run, network: Network, predict: Callable[..., Any], out: Path, settings: Exporting) -> Exported:
    """Write a run's file. `predict` is the run's own, with this `network`, which is on the CPU and in float32."""
    if out.suffix.lower() not in FORMATS:
        raise InputError(printable(f"the name of --out must end in {' or '.join(FORMATS)}, and {out} does not"))
    graph, kind = graph_of(run, network, settings), FORMATS[out.suffix.lower()]()
    with creating(out) as private, torch.no_grad():
        trials = [_trial(graph, predict, probe, number) for number, probe in enumerate(probes_for(graph))]
        with _tracers_quiet(run):
            kind.write(_traced(graph, trials[0][0]), graph.description(), private)
            answer = kind.open(private)
            answers = [answer(inputs) for inputs, _ in trials]
        for outputs, (inputs, expected) in zip(answers, trials, strict=True):
            if how := graph.disagreement(outputs, expected):
                raise PcprepError(
                    f"{out} was not written, since it would not answer as `predict` does: for a cloud of "
                    f"{len(inputs[0]):,} points, {how}. {_ADVICE}"
                )
    return Exported(out, graph.description())


def _trial(graph: Graph, predict: Callable[..., Any], probe: Shape, number: int) -> tuple[list[np.ndarray], Any]:
    """Return a file's inputs for a cloud, and the answer of `predict`."""
    inputs, category = [probe.points, *probe.attributes.values()], None
    if len(inputs) < len(graph.inputs):
        inputs.append(np.array(number % len(graph.run.classes), np.int64))
        category = graph.run.classes[inputs[-1]]
    return inputs, predict(probe, up=graph.up, category=category)[0]


def _traced(graph: Graph, inputs: list[np.ndarray]) -> ExportedProgram:
    example, size = tuple(map(torch.from_numpy, inputs)), Dim("N")
    graph.rehearse(*example)
    shapes = torch.export.ShapesCollection()
    for tensor in example:
        shapes[tensor] = {0: size} if tensor.ndim else {}
    program = torch.export.export(graph, example, dynamic_shapes=shapes)
    for node in nodes_of(program):
        if getattr(node.target, "namespace", "aten") not in _TORCHS_OWN:
            raise InputError(f"{graph.run.architecture} calls {node.target}, and a file holds no custom operator")
    return program


@contextmanager
def _tracers_quiet(run: Run) -> Iterator[None]:
    """Turn what tracing, converting or loading raises into one message, and drop the pages that they print and log."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    except (PcprepError, OSError, MemoryError):
        raise
    except Exception as error:  # A user's model may raise anything on a tracer's tensors.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise PcprepError(f"{run.architecture} cannot be exported. {_ADVICE}. Torch says: {cause}") from error
    finally:
        logging.disable(level)
