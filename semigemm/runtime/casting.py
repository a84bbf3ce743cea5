"""The rules of einsum's `casting=`, which are NumPy's, with bfloat16 added."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from semigemm.errors import DomainError, IntegerOverflowError, NotationError
from semigemm.runtime.libraries import library_of
from semigemm.runtime.sparse.structure import format_of
from semigemm.scalar import dtypes


def cast_operands(operands: Sequence[Any], dtype: Any, out: Any, casting: Any) -> tuple[Any, ...]:
    """The operands, fit for kernels. Raises if the rule forbids a conversion that the call would make."""
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe"):
        raise NotationError(
            f"casting must be 'no', 'equiv', 'safe', 'same_kind' or 'unsafe', not {casting!r}"
        )
    wanted = None if dtype is None else dtypes.name_of(dtype)
    if wanted:
        operands = [_readable(operand, wanted, casting) for operand in operands]
    given = [_dtype_of(operand) for operand in operands if _has_one_dtype(operand)]
    common = wanted or dtypes.promote("bool", *given)
    casts = [(source, common) for source in given]
    if out is not None and _has_one_dtype(out):
        casts.append((common, _dtype_of(out)))
    for source, target in casts:
        if not _can_cast(source, target, casting):
            raise DomainError(f"casting={casting!r} does not allow {source} to become {target}")
    return tuple(operands)


def _readable(operand: Any, dtype: str, casting: Any) -> Any:
    """NumPy converts what kernels cannot read, such as an array of objects or of long doubles."""
    if type(operand) is not np.ndarray or operand.dtype.name in dtypes.SUPPORTED:
        return operand
    try:
        return operand.astype(dtype, casting=casting)
    except (OverflowError, TypeError, ValueError) as error:
        kind = IntegerOverflowError if isinstance(error, OverflowError) else DomainError
        raise kind(f"an operand of {operand.dtype} cannot become {dtype}: {error}") from error


def _has_one_dtype(operand: Any) -> bool:
    """A Python number takes the dtype of the arrays, and each field of a tuple has its own."""
    return type(operand) not in (bool, int, float, complex) and not isinstance(operand, tuple)


def _dtype_of(operand: Any) -> str:
    if format_of(operand, "an operand"):
        return dtypes.name_of(operand.dtype)
    return library_of(operand).view(operand, "an operand")[0].dtype


def _can_cast(source: str, target: str, casting: Any) -> bool:
    if "bfloat16" not in (source, target):
        return np.can_cast(source, target, casting)
    if casting in ("no", "equiv"):
        return source == target
    if casting == "safe":
        return dtypes.promote(source, target) == target
    return casting == "unsafe" or dtypes.kind(source) <= dtypes.kind(target)
