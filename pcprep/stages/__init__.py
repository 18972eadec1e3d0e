"""Resample, FPS and voxelize: each is a class of parameters and a function of one batch, under one runner."""

from pcprep.stages.single import prepare_shape

__all__ = ["prepare_shape"]
