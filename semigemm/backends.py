"""Finds a device's back end."""

from semigemm.runtime.backend import Backend
from semigemm.runtime.forks import imported


def backend_for(device: str) -> Backend:
    """Back ends are imported when first used, since Numba and CUDA take long to load."""
    kind, _, ordinal = device.partition(":")
    module = imported(f"semigemm.{kind}.backend")
    return module.get() if kind == "cpu" else module.get(int(ordinal) if ordinal else None)
