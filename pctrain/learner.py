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
from pctrain.settings import Training

GRADIENT_CLIP = 1.0


class Learner:
    """AdamW, with a linear warm-up and then a cosine decay to zero over `steps` steps."""

    def __init__(self, model: nn.Module, takes: Takes, settings: Training, machine: Machine, steps: int) -> None:
        self.model, self.takes, self.settings, self.machine, self.steps = (
            model,
            takes,
            settings,
            machine,
            steps,
        )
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

    def step(self, batch: Batch, step: int) -> Tensor:
        """Learn from a batch. Returns its summed loss and its count of right answers, without waiting for them."""
        inputs, labels = model_input(batch, self.takes), batch["label"]
        with self.machine.autocast():
            with_penalty = getattr(self.model, "logits_and_penalty", None)
            logits, penalty = with_penalty(inputs) if with_penalty else (self.model(inputs), 0)
        loss = functional.cross_entropy(logits.float(), labels, label_smoothing=self.settings.label_smoothing)
        (loss + penalty).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), GRADIENT_CLIP)
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack([loss.detach() * len(labels), (logits.argmax(1) == labels).sum()])


def model_input(batch: Batch, takes: Takes) -> Tensor | SparseVoxels:
    """From a batch whose voxels, if it has any, are still sparse."""
    if takes == "points":
        return torch.cat([batch[name] for name in ("points", "normals") if name in batch], 2)
    return batch["voxels"] if takes == "sparse" else batch["voxels"].dense()
