"""Weights and training state in safetensors files, each with a checksum."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from pcprep.errors import PcprepError
from pcprep.store.hashing import checksum, fingerprint
from pctrain.run import BEST, CHECKPOINT, METRICS, WEIGHTS, Run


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


def save_weights(run: Run, model: nn.Module, history: list[dict[str, float]]) -> None:
    """Publish the weights of the kept epoch. The best one's are set aside, since it may be kept later."""
    last, weights = history[-1], serialize(model.state_dict())
    if run.best_epoch(history) is not last and not (run.folder / BEST).exists():  # Older runs had them as the result.
        run.write(BEST, (run.folder / WEIGHTS).read_bytes())
    if run.best_epoch(history) is last and "val_accuracy" in last:
        run.write(BEST, weights)
    run.write(WEIGHTS, weights if run.kept_epoch(history) is last else (run.folder / BEST).read_bytes())


def load_weights(run: Run, model: nn.Module) -> None:
    path = run.folder / WEIGHTS
    if not path.exists():
        raise PcprepError(f"{run.folder} has no weights, as no epoch has ended. Go on with: {run.resume_command}")
    _fill(model, read_tensors(path)[0], path)


def save_checkpoint(run: Run, model: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
    """One file, so that its parts can never be from different steps."""
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        tensors |= {f"{key}/{name}": value for key, value in optimizer.state.get(parameter, {}).items()}
    run.write(CHECKPOINT, serialize(tensors, {"progress": json.dumps(asdict(progress))}))


def require_resumable(run: Run) -> None:
    """Raise if the run has results but no checkpoint, since starting again would overwrite them."""
    results = [run.folder / WEIGHTS, run.folder / METRICS]
    if not (run.folder / CHECKPOINT).exists() and any(path.exists() and path.stat().st_size for path in results):
        raise PcprepError(
            f"{run.folder} has been trained, but has no {CHECKPOINT} to go on from, so it is left as it is. "
            "Put that file back, or start a new run with another --out"
        )


def load_checkpoint(run: Run, model: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    """Restore the last checkpoint. A run that has none is at its start."""
    path = run.folder / CHECKPOINT
    if not path.exists():
        return Progress()
    tensors, metadata = read_tensors(path)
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


def serialize(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """A safetensors file. The tensors are copied, since it takes neither another layout nor two names for one."""
    plain, metadata = torch.contiguous_format, metadata or {}
    copies = {name: value.to("cpu", memory_format=plain, copy=True) for name, value in tensors.items()}
    return safetensors.torch.save(copies, metadata | {"checksum": _checksum(copies, metadata)})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata of a safetensors file, checked against its checksum if it has one."""
    content = path.read_bytes()  # Safetensors itself opens only paths that are UTF-8.
    try:
        tensors = safetensors.torch.load(content)
    except SafetensorError as error:
        raise PcprepError(f"{path} is damaged ({error})") from None
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    if metadata.pop("checksum", None) not in (None, _checksum(tensors, metadata)):
        raise PcprepError(f"{path} is damaged (it does not match its checksum)")
    return tensors, metadata


def _checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    sums = {name: checksum(value.reshape(-1).view(torch.uint8).numpy()) for name, value in tensors.items()}
    return fingerprint(sums, {name: str(value.dtype) for name, value in tensors.items()}, metadata)


def _fill(model: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise PcprepError(f"{path} is damaged (a weight is not finite)")
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise PcprepError(f"{path} does not fit the model: {error}") from None
