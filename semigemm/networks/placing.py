"""Finds where a tree runs, and how much memory it has there."""

from collections.abc import Iterable
from contextlib import suppress
from math import inf

import numpy as np

from semigemm.backends import backend_for
from semigemm.errors import DeviceError
from semigemm.networks import tables
from semigemm.networks.tables import NUMBERS, Table
from semigemm.runtime.libraries.base import TRACED
from semigemm.runtime.options import Options
from semigemm.runtime.placement import backend_of, common_device


def device_of(examples: Iterable[Table]) -> str:
    arrays = (x for table in examples for x in tables.fields_of(table) if not isinstance(x, NUMBERS))
    by_device = {signature.device: signature for signature in map(tables.signature_of, arrays)}
    return (
        TRACED
        if TRACED in by_device
        else common_device(dict(zip(("one", "another"), by_device.values(), strict=False)))
    )


def is_resident(examples: Iterable[Table], options: Options) -> bool:
    """Whether the tables are NumPy's and `device=` names a GPU, which then keeps them between steps."""
    fields = (field for table in examples for field in tables.fields_of(table))
    is_for_gpu = isinstance(options.device, str) and options.device != "cpu" and options.executor is None
    return is_for_gpu and all(isinstance(field, (np.ndarray, *NUMBERS)) for field in fields)


def free_memory(device: str, options: Options) -> float:
    with suppress(DeviceError):  # a plan can be explained without its device
        if device is not TRACED:
            return backend_of(device, options, backend_for).free_memory()
    return inf
