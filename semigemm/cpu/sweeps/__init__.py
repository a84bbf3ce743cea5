"""Kernels for recurrences: `choice` picks a `Variant`, `emit` writes it and `launch` runs it."""
