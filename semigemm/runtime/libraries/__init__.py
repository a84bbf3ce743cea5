"""Adapters for array libraries. A library is touched only once one of its arrays has been passed."""

from importlib import import_module
from typing import Any

import numpy as np

from semigemm.runtime.libraries.base import Library
from semigemm.runtime.libraries.numpy import NUMPY

_ADAPTED = {"torch": "torch", "cupy": "cupy"}  # an array class's package, and its adapter here
BY_TYPE: dict[type, Library] = {np.ndarray: NUMPY}


def library_of(value: Any) -> Library:
    """The adapter for an array. NumPy's takes whatever no other does, such as lists."""
    if type(value) not in BY_TYPE:
        packages = (base.__module__.partition(".")[0] for base in type(value).__mro__)
        adapter = next((_ADAPTED[package] for package in packages if package in _ADAPTED), None)
        if adapter:
            BY_TYPE[type(value)] = import_module(f"{__name__}.{adapter}").LIBRARY
        else:
            on_device = hasattr(value, "__cuda_array_interface__")
            return import_module(f"{__name__}.cuda_interface").LIBRARY if on_device else NUMPY
    return BY_TYPE[type(value)]
