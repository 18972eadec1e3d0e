"""Weights that were trained before: those of another run, or of another project's checkpoint."""
