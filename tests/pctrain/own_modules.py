"""Modules of a user's own. With no batch norm and no dropout, they learn alike on any number of ranks."""

import torch
from torch import nn


class Mean(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, points):
        return self.linear(points.abs().mean(1))


class Labeller(nn.Module):
    """A segmenter. `told` gets the categories of each training batch."""

    def __init__(self, parts=7, categories=3, before_step=lambda step: None):
        super().__init__()
        torch.manual_seed(0)
        self.lift, self.tell, self.head = nn.Linear(3, 32), nn.Linear(32 + categories, 32), nn.Linear(32, parts)
        self.told, self.before_step = [], before_step

    def forward(self, points, category):
        if self.training:
            self.before_step(len(self.told))
            self.told.append(category)
        own = self.lift(points)
        return self.head((own + self.tell(torch.cat([own.amax(1), category], 1))[:, None]).relu())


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


class Normed(nn.Module):
    """A backbone with batch norm, and so unlike the others here."""

    def __init__(self, num_classes):
        super().__init__()
        self.lift, self.norm, self.head = nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Linear(8, num_classes)

    def forward(self, points):
        return self.head(self.norm(self.lift(points).amax(1)))
