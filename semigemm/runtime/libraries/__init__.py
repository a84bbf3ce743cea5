"""Adapters for array libraries. A library is touched only once one of its arrays has been passed."""

from typing import Any

import numpy as np

from semigemm.runtime.forks import imported
from semigemm.runtime.libraries.base import Library
from semigemm.runtime.libraries.numpy import NUMPY

# An array class's package, and its adapter here.
_ADAPTED = {"torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax", "dask": "dask"}
BY_TYPE: dict[type, Library] = {np.ndarray: NUMPY}


def library_of(value: Any) -> Library:
    """The adapter for an array. NumPy's takes whatever no other does, such as lists."""
    if type(value) not in BY_TYPE:
        packages = (base.__module__.partition(".")[0] for base in type(value).__mro__)
        adapter = next((_ADAPTED[package] for package in packages if package in _ADAPTED), None)
        if not adapter:
            return _by_protocol(value)
        BY_TYPE[type(value)] = _module(adapter).LIBRARY
    return BY_TYPE[type(value)]


def _by_protocol(value: Any) -> Library:
    if hasattr(value, "__cuda_array_interface__"):
        return _module("numba" if hasattr(value, "__cuda_ndarray__") else "cuda_interface").LIBRARY
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return _module("dlpack").library_for(value)
    return NUMPY


def _module(adapter: str) -> Any:
    return imported(f"{__name__}.{adapter}")
