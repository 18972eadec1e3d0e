"""One step of training: the loss, the optimizer and its schedule."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pctrain.data.tables import Batch
from pctrain.data.voxels import SparseVoxels
from pctrain.hardware import Machine
from pctrain.models import Takes
from pctrain.ranks import ALONE, Ranks
from pctrain.settings import Training

GRADIENT_CLIP = 1.0


class Learner:
    """AdamW, with a linear warm-up and then a cosine decay to zero over `steps` steps."""

    def __init__(
        self, model: nn.Module, takes: Takes, settings: Training, machine: Machine, steps: int, ranks: Ranks = ALONE
    ) -> None:
        self.model, self.takes, self.settings = model, takes, settings
        self.machine, self.steps, self.ranks = machine, steps, ranks
        is_foreign = not type(model).__module__.startswith("pctrain.")
        self._with_penalty = ranks.replicate(_WithPenalty(model), machine.device, may_skip_parameters=is_foreign)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, fused=True)

    def learning_rate(self, step: int) -> float:
        peak, warm_up = self.settings.learning_rate, round(self.settings.warm_up * self.steps)
        if step < warm_up:
            return peak * (step + 1) / warm_up
        return peak * (1 + math.cos(math.pi * (step - warm_up) / (self.steps - warm_up))) / 2

    def step(self, batch: Batch, step: int, share: float = 1.0) -> Tensor:
        """Learn from a batch. Returns its summed loss and its count of right answers, without waiting for them.

        `share` is this rank's part of the global batch, by which the ranks' gradients are weighted.
        """
        inputs, labels = model_input(batch, self.takes), batch["label"]
        with self.machine.autocast():
            logits, penalty = self._with_penalty(inputs)
        loss = functional.cross_entropy(logits.float(), labels, label_smoothing=self.settings.label_smoothing)
        ((loss + penalty) * (share * self.ranks.count)).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), GRADIENT_CLIP)
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack([loss.detach() * len(labels), (logits.argmax(1) == labels).sum()])


class _WithPenalty(nn.Module):
    """Makes `logits_and_penalty` a `forward`, which is the only method that DistributedDataParallel follows."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor | SparseVoxels) -> tuple[Tensor, Tensor | float]:
        with_penalty = getattr(self.model, "logits_and_penalty", None)
        return with_penalty(inputs) if with_penalty else (self.model(inputs), 0)


def model_input(batch: Batch, takes: Takes) -> Tensor | SparseVoxels:
    """From a batch whose voxels, if it has any, are still sparse."""
    if takes == "points":
        return torch.cat([batch[name] for name in ("points", "normals") if name in batch], 2)
    return batch["voxels"] if takes == "sparse" else batch["voxels"].dense()
