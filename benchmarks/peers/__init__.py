"""Whole-job scripts that people write today, for `benchmarks.prepare` to time."""
