"""Binds a `Contraction` to the shapes, strides and dtypes of a call."""
