"""Weights and training state in safetensors files."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from pcprep.errors import PcprepError
from pctrain.run import CHECKPOINT, WEIGHTS, Run


@dataclass
class Tally:
    """The sums of the epoch that is under way."""

    samples: int = 0
    loss: float = 0.0
    correct: float = 0.0
    seconds: float = 0.0
    data_wait_s: float = 0.0


@dataclass
class Progress:
    """Where a run stands. No random state is kept: every step seeds itself."""

    step: int = 0
    tally: Tally = field(default_factory=Tally)
    history: list[dict[str, float]] = field(default_factory=list)

    @property
    def epoch(self) -> int:
        return len(self.history)


def save_weights(run: Run, model: nn.Module) -> None:
    run.write(WEIGHTS, _serialize(model.state_dict()))


def load_weights(run: Run, model: nn.Module) -> None:
    path = run.folder / WEIGHTS
    if not path.exists():
        raise PcprepError(f"{run.folder} has no weights, as no epoch has ended. Go on with: {run.resume_command}")
    _fill(model, _read(path)[0], path)


def save_checkpoint(run: Run, model: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
    """One file, so that its parts can never be from different steps."""
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        tensors |= {f"{key}/{name}": value for key, value in optimizer.state.get(parameter, {}).items()}
    run.write(CHECKPOINT, _serialize(tensors, {"progress": json.dumps(asdict(progress))}))


def load_checkpoint(run: Run, model: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    """Restore the last checkpoint. A run that has none is at its start."""
    path = run.folder / CHECKPOINT
    if not path.exists():
        return Progress()
    tensors, metadata = _read(path)
    parts: dict[str, dict[str, Tensor]] = {}
    for full_name, value in tensors.items():
        key, name = full_name.split("/", 1)
        parts.setdefault(key, {})[name] = value
    _fill(model, parts.pop("model"), path)
    for key, values in parts.items():
        for name, value in values.items():
            parameter = model.get_parameter(name)
            # The fused optimizer walks memory in order, so its moments need their parameter's layout.
            home = torch.empty_like(parameter if value.ndim else value, device=parameter.device)
            optimizer.state[parameter][key] = home.copy_(value)
    saved = json.loads(metadata["progress"])
    return Progress(saved["step"], Tally(**saved["tally"]), saved["history"])


def _serialize(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Copies, since the format takes neither another layout nor two names for one tensor."""
    plain = torch.contiguous_format
    copies = {name: value.to("cpu", memory_format=plain, copy=True) for name, value in tensors.items()}
    return safetensors.torch.save(copies, metadata)


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    except SafetensorError as error:
        raise PcprepError(f"{path} is damaged ({error})") from None


def _fill(model: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise PcprepError(f"{path} does not fit the model: {error}") from None
