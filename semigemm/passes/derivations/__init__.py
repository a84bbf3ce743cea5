"""Adds to a graph the `Walk` that gives `.arg` and `sample` their paths through recurrences.

`links` reads from an expression which cells it is derived from, `best` and `drawn` hold the rules for arg
and for samples, `stops` turns tables and statements into a walk's stops, and `tracing` is the pass.
"""
