"""Reads the two arguments of `Program.sample`."""

from operator import index
from typing import Any

import numpy as np

from semigemm.errors import DomainError


def count_of(size: Any) -> int:
    if isinstance(size, bool) or not hasattr(size, "__index__") or np.ndim(size) or index(size) < 0:
        raise DomainError(f"sample takes the number of draws first, a whole number from 0 up, not {size!r}")
    return index(size)


def seed_from(rng: Any, is_traced: bool) -> int:
    """The one number that a call takes from the generator."""
    if is_traced and not isinstance(rng, int):
        raise DomainError(
            "a traced call of sample would repeat its first draws, so rng must be a fixed Python integer; "
            "for new draws each time, call sample outside the traced function"
        )
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        message = f"rng must be a seed or a generator that numpy.random.default_rng takes, not {rng!r}"
        raise DomainError(message) from error
