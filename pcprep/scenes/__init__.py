"""Scenes of any size, in bounded memory: thinned on a grid, cut into blocks, and labelled point by point."""
