"""Timings of every stage beside its peers. Run `python -m benchmarks --help`."""
