"""Scalar arithmetic: one expression node, one table of operations, and the tracer."""
