"""Dtypes by name, and how they combine.

Besides NumPy's names there are `bfloat16`; `EXACT`, an integer of no width (see `scalar.exact`); `int128`,
which holds such an integer where 64 bits may not; the weak types of Python numbers, which yield to an
array's dtype; and `UNKNOWN`, the type of whatever is computed from a traced function's arguments.
"""

from functools import cache, reduce
from typing import Any

import numpy as np

from semigemm.errors import DomainError

UNKNOWN = "?"
EXACT = "exact"
WEAK = {"int": "int64", "float": "float64", "complex": "complex128"}
HALVES = ("float16", "bfloat16")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
SUPPORTED = ("bool", *INTEGERS, *HALVES, "float32", "float64", "complex64", "complex128")
_KINDS = {"bool": 0, "int": 1, "uint": 1, EXACT: 1, "float": 2, "bfloat": 2, "complex": 3}


def name_of(dtype: Any, whose: str = "dtype") -> str:
    """The name of a NumPy, PyTorch or JAX dtype. Raises `DomainError` if kernels cannot hold it."""
    name = str(dtype).removeprefix("torch.")
    if name not in SUPPORTED or name in WEAK:
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError):
            name = repr(dtype)
    if name not in SUPPORTED:
        raise DomainError(f"{whose} is {name}, which is not supported; use one of {', '.join(SUPPORTED)}")
    return name


@cache
def kind(dtype: str) -> int:
    """0 for booleans, 1 for integers, 2 for floats and 3 for complex numbers."""
    return _KINDS[dtype.rstrip("0123456789")]


def is_integer(dtype: str) -> bool:
    return kind(dtype) == 1


def is_float(dtype: str) -> bool:
    return kind(dtype) == 2


def is_complex(dtype: str) -> bool:
    return kind(dtype) == 3


def is_signed(dtype: str) -> bool:
    return dtype.startswith("int")


@cache
def itemsize(dtype: str) -> int:
    return 1 if dtype == "bool" else int(WEAK.get(dtype, dtype).lstrip("abcdefghijklmnopqrstuvwxyz")) // 8


def limits(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean dtype."""
    bits = 1 if dtype == "bool" else 8 * itemsize(dtype)
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed(dtype) else (0, (1 << bits) - 1)


def computed_in(dtype: str) -> str:
    """The dtype of the registers that hold `dtype`: half floats are widened as they are loaded."""
    return "float32" if dtype in HALVES else dtype


def widest(dtype: str) -> str:
    """The 64-bit dtype that holds an integer dtype. Any other dtype is left as it is."""
    return "int64" if is_integer(dtype) and dtype != "uint64" else dtype


def weakened(dtype: str) -> str:
    """The type of a Python number of this kind."""
    return ("bool", *WEAK)[kind(dtype)]


def real_part(dtype: str) -> str:
    return {"complex": "float", "complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def promote(*dtypes: str) -> str:
    """`numpy.result_type`, extended to this module's names. The order of the dtypes does not matter."""
    # int16 and uint16 need int32, but float32 holds both: so the highest kinds are joined first.
    return reduce(_promote_pair, sorted(dtypes, key=lambda dtype: (dtype in WEAK, -kind(dtype))))


@cache
def _promote_pair(a: str, b: str) -> str:
    low, high = sorted((a, b), key=lambda dtype: (kind(dtype), dtype not in WEAK))
    if low == high or low in WEAK or low == "bool":
        return high
    if EXACT in (low, high):
        return EXACT if is_integer(high) else high
    if high in WEAK:
        return "complex64" if is_float(low) and itemsize(low) <= 4 else WEAK[high]
    if "int128" in (low, high):
        return "int128" if is_integer(high) else high
    if "bfloat16" in (low, high):
        other = low if high == "bfloat16" else high
        return "bfloat16" if itemsize(other) == 1 else np.result_type("float32", other).name
    return np.result_type(low, high).name
