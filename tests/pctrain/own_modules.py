"""Modules of a user's own. With no batch norm and no dropout, they learn alike on any number of ranks."""

from torch import nn


class Mean(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, points):
        return self.linear(points.abs().mean(1))


class Penalized(Mean):
    """It also has a parameter that it never uses. `seen` gets each training batch's size."""

    def __init__(self, before_step=lambda step: None):
        super().__init__()
        self.spare, self.seen, self.before_step = nn.Linear(1, 1), [], before_step
        for parameter in self.parameters():
            nn.init.constant_(parameter, 0.1)

    def logits_and_penalty(self, points):
        self.before_step(len(self.seen))
        self.seen.append(len(points))
        logits = self(points)
        return logits, logits.square().mean()
