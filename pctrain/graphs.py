"""Training steps as CUDA graphs, which launch all of a step's kernels with one call.

A replay runs no Python: it repeats the captured kernels on the same memory. So all that changes between steps must be
in tensors that stay where they are: the weights, the optimizer's state and rate, and the batch, which is copied into
place here. The seed may change too, since torch hands its generator's state to each replay.
"""

import gc
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pcprep import InputError, PcprepError
from pctrain.data.tables import Batch
from pctrain.models import MODELS, Takes
from pctrain.models.builtin import BUILTIN
from pctrain.run import Run

WARM_UP_STEPS = 2
"""Ordinary steps before a capture. They create the optimizer's state, compile Triton's kernels and set up cuBLAS."""

type Step = Callable[[Batch], tuple[Tensor, ...]]


def require_capturable(takes: Takes, device: torch.device, ranks: int) -> None:
    """Raise unless the steps of such a run can be captured."""
    if cause := _obstacle(takes, device, ranks):
        raise InputError(f"CUDA graphs {cause}. Use --no-cuda-graphs")


def uses_graphs(run: Run, device: torch.device, ranks: int) -> bool:
    """Whether a run's steps are captured: as it asks or, by default, wherever that is known to be safe.

    A user's model may decide things on the host, which a capture would fix with no error. The segmenters have yet
    to be captured on a real GPU.
    """
    if run.execution.cuda_graphs is not None:
        return run.execution.cuda_graphs
    is_tried = run.task == "classify" and not run.is_custom and MODELS[run.architecture] in BUILTIN
    return is_tried and not _obstacle(run.takes, device, ranks)


def _obstacle(takes: Takes, device: torch.device, ranks: int) -> str | None:
    if takes != "points":
        return "need a model of points: the size of a batch of voxels depends on its data"
    if device.type != "cuda":
        return f"need a CUDA GPU, and this run is on {device}"
    return f"work with one rank only, and this run has {ranks}" if ranks > 1 else None


@dataclass
class _Slot:
    """What belongs to one shape of batch: the tensors that its step reads and returns, and its graph."""

    inputs: Batch
    outputs: tuple[Tensor, ...] = ()
    graph: torch.cuda.CUDAGraph | None = None
    steps: int = 0


class StepGraphs:
    """Runs a step as a graph, with one graph for each shape of batch, such as an epoch's last.

    Every call is exactly one step on its batch: the warm-up steps are real ones, and a capture computes nothing.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.slots = device, dict[tuple, _Slot]()
        self.stream = torch.cuda.Stream(device)  # The default stream cannot be captured.
        self.pool = torch.cuda.graph_pool_handle()  # The graphs take turns, so their temporaries can share memory.

    def run(self, step: Step, batch: Batch) -> tuple[Tensor, ...]:
        """Return `step(batch)`, in tensors that the next call may overwrite. `step` must always do the same work."""
        shapes = tuple((name, value.shape, value.dtype) for name, value in batch.items())
        if shapes not in self.slots:
            self.slots[shapes] = _Slot({name: torch.empty_like(value) for name, value in batch.items()})
        slot = self.slots[shapes]
        for name, value in batch.items():
            slot.inputs[name].copy_(value)
        slot.steps += 1
        if slot.steps <= WARM_UP_STEPS:
            return self._warm_up(step, slot.inputs)
        if slot.graph is None:
            slot.graph, slot.outputs = self._capture(step, slot.inputs)
        slot.graph.replay()
        return slot.outputs

    def _warm_up(self, step: Step, inputs: Batch) -> tuple[Tensor, ...]:
        """Run the step on the stream that will capture it, since cuBLAS and autograd keep state for each stream."""
        current = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(current)
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            outputs = step(inputs)
        current.wait_stream(self.stream)
        return outputs

    def _capture(self, step: Step, inputs: Batch) -> tuple[torch.cuda.CUDAGraph, tuple[Tensor, ...]]:
        gc.collect()  # An earlier run's graph that was freed during the capture would spoil it.
        graph = torch.cuda.CUDAGraph()
        # By default CUDA would also refuse what other threads do meanwhile, and the capture would fail for that.
        capture = torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local")
        try:
            # Torch's own context works on the current device, and does not leave the stream if the capture fails.
            with torch.cuda.device(self.device), torch.cuda.stream(self.stream), capture:
                return graph, step(inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # Ending a capture that has failed raises an error of its own, which hides the cause.
            said = str(error.__context__ or error).strip().partition("\n")[0]
            raise PcprepError(
                f"a step of this model cannot be captured as a CUDA graph ({said}). It must not read a value from the "
                "GPU, copy one to it, or set a seed. Resume the run with --no-cuda-graphs"
            ) from error
