"""Scoring a run on a split: which of its shapes may count, and how each is shown to the network."""
