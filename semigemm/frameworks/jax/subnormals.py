"""Undoes, during a callback, the mode in which XLA's threads take subnormal numbers for zero.

That mode would change results, and also the constants of any kernel that is compiled and cached meanwhile.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

_C = ctypes.PyDLL("ucrtbase" if os.name == "nt" else None)
_Environment = ctypes.c_uint64 * 16  # room for C's `fenv_t` on any platform


def _current() -> ctypes.Array[ctypes.c_uint64]:
    _C.fegetenv(environment := _Environment())
    return environment


_OUTSIDE = _current()  # of the thread that first traces a call


@contextmanager
def with_subnormals() -> Iterator[None]:
    inside = _current()
    _C.fesetenv(_OUTSIDE)
    try:
        yield
    finally:
        _C.fesetenv(inside)
