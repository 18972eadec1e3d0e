"""The two kinds of file: how a traced program is written, and how it is opened again as a service would open it."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch.export import ExportedProgram

from pcprep.toolkit import optional

OPSET = 18
METADATA = "metadata.json"

type Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class Format(Protocol):
    def write(self, program: ExportedProgram, description: Mapping[str, Any], path: Path) -> None: ...

    def open(self, path: Path) -> Runner: ...


class Onnx:
    def __init__(self) -> None:
        self.script, self.runtime = optional("onnxscript"), optional("onnxruntime")

    def write(self, program: ExportedProgram, description: Mapping[str, Any], path: Path) -> None:
        inputs, outputs = list(description["inputs"]), list(description["outputs"])
        converted: Any = torch.onnx.export(
            program, input_names=inputs, output_names=outputs, opset_version=OPSET, verbose=False
        )
        model = converted.model
        converted.rename_axes({model.graph.inputs[0].shape[0]: "N"})
        for graph in model.graph, *model.graph.subgraphs():
            for part in graph, *graph:  # Torch notes the source line of each node, with the paths of this machine.
                part.metadata_props.clear()
        model.metadata_props.update({key: json.dumps(value) for key, value in description.items()})
        proto = converted.model_proto
        self.script.optimizer.remove_unused_nodes(proto)  # onnxruntime would warn of constants that loops left behind.
        path.write_bytes(proto.SerializeToString())

    def open(self, path: Path) -> Runner:
        session = self.runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [one.name for one in session.get_inputs()]
        return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


class Pt2:
    def write(self, program: ExportedProgram, description: Mapping[str, Any], path: Path) -> None:
        program.example_inputs = None  # They would be pickled.
        for node in nodes_of(program):
            node.meta.pop("stack_trace", None)  # It has the paths of this machine.
        with path.open("wb") as file:
            torch.export.save(program, file, extra_files={METADATA: json.dumps(description)})

    def open(self, path: Path) -> Runner:
        with path.open("rb") as file:
            module = torch.export.load(file).module()

        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            results = module(*map(torch.from_numpy, arrays))
            return [one.numpy() for one in (results if isinstance(results, tuple) else [results])]

        return run


def nodes_of(program: ExportedProgram) -> list[torch.fx.Node]:
    """Return those of its loops too."""
    modules = [one for one in program.graph_module.modules() if isinstance(one, torch.fx.GraphModule)]
    return [node for module in modules for node in module.graph.nodes]


FORMATS: dict[str, Callable[[], Format]] = {".onnx": Onnx, ".pt2": Pt2}
