"""Weights and training state in safetensors files, each with a checksum."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from xxhash import xxh3_128_hexdigest

from pcprep import DamagedError, PcprepError
from pctrain.run import BEST, CHECKPOINT, METRICS, WEIGHTS, Metrics, Run, best_epoch, validation_score


@dataclass
class Progress:
    """Where a run stands. No random state is kept: every step seeds itself.

    Attributes:
        step: Within the epoch that is under way.
        tally: That epoch's sums: `samples`, `loss`, `seconds`, `data_wait_s` and the task's counters.
    """

    history: list[Metrics] = field(default_factory=list)
    step: int = 0
    tally: dict[str, Any] = field(default_factory=Counter)

    @property
    def epoch(self) -> int:
        return len(self.history)


def save_weights(run: Run, model: nn.Module, history: list[Metrics]) -> None:
    """Publish the weights of the kept epoch. The best one's are set aside, since it may be kept later."""
    last, weights = history[-1], serialize(model.state_dict())
    if best_epoch(history) is last and validation_score(last) is not None:
        run.write(BEST, weights)
    if run.kept_epoch(history) is last:
        run.write(WEIGHTS, weights)
    elif run.keeps == "last":  # Otherwise the best is published already.
        run.write(WEIGHTS, (run.folder / BEST).read_bytes())


def load_weights(run: Run, model: nn.Module) -> None:
    _set_state(model, read_weights(run), run.folder / WEIGHTS)


def read_weights(run: Run) -> dict[str, Tensor]:
    path = run.folder / WEIGHTS
    if not path.exists():
        raise PcprepError(f"{run.folder} has no weights, as no epoch has ended. Go on with: {run.resume_command}")
    return read_tensors(path)[0]


def load_state(model: nn.Module, path: Path) -> None:
    _set_state(model, read_tensors(path)[0], path)


def save_checkpoint(run: Run, model: nn.Module, optimizer: torch.optim.Optimizer | None, progress: Progress) -> None:
    """Save the model, the optimizer and the progress in one file, so that they can never be from different steps."""
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    moments = optimizer.state if optimizer else {}
    for name, parameter in model.named_parameters():
        tensors |= {f"{key}/{name}": value for key, value in moments.get(parameter, {}).items()}
    run.write(CHECKPOINT, serialize(tensors, {"progress": json.dumps(vars(progress))}))


def require_resumable(run: Run) -> None:
    """Raise if the run has no checkpoint, and starting again would lose its results or its first weights."""
    if run.is_imported:
        raise PcprepError(f"{run.folder} holds imported weights, and cannot be resumed. Start from them with --from")
    results = [run.folder / WEIGHTS, run.folder / METRICS]
    is_trained = run.start or any(path.exists() and path.stat().st_size for path in results)
    if is_trained and not (run.folder / CHECKPOINT).exists():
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
    _set_state(model, parts.pop("model"), path)
    for key, values in parts.items():
        for name, value in values.items():
            parameter = model.get_parameter(name)
            # The fused optimizer walks memory in order, so its moments need their parameter's layout.
            moment = torch.empty_like(parameter if value.ndim else value, device=parameter.device)
            optimizer.state[parameter][key] = moment.copy_(value)
    saved = json.loads(metadata["progress"])
    return Progress(saved["history"], saved["step"], Counter(saved["tally"]))


def serialize(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return a safetensors file. Tensors are copied, since it takes neither another layout nor two names for one."""
    plain, metadata = torch.contiguous_format, metadata or {}
    copies = {name: value.to("cpu", memory_format=plain, copy=True) for name, value in tensors.items()}
    return safetensors.torch.save(copies, metadata | {"checksum": _checksum(copies, metadata)})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata of a safetensors file, checked against its checksum if it has one."""
    content = path.read_bytes()  # Safetensors itself opens only paths that are UTF-8.
    try:
        tensors = safetensors.torch.load(content)
    except SafetensorError as error:
        raise DamagedError(f"{path} is damaged ({error})") from None
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    if metadata.pop("checksum", None) not in (None, _checksum(tensors, metadata)):
        raise DamagedError(f"{path} is damaged (it does not match its checksum)")
    return tensors, metadata


def _checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    sums = {name: xxh3_128_hexdigest(one.reshape(-1).view(torch.uint8).numpy().data) for name, one in tensors.items()}
    types = {name: str(one.dtype) for name, one in tensors.items()}
    return xxh3_128_hexdigest(json.dumps([sums, types, metadata], sort_keys=True, separators=(",", ":")).encode())


def _set_state(model: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise DamagedError(f"{path} is damaged (a weight is not finite)")
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise PcprepError(f"{path} does not fit the model: {error}") from None
