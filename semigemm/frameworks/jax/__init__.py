"""Calls on JAX's tracers, as one primitive."""
