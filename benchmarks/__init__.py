"""Measurements of semigemm beside its peers. Run `python -m benchmarks --help`."""
