"""Gives a generated recurrence harder data. Its kernels stay the same, so each kind costs little."""

import copy
import math

import numpy as np

from tests import oracle


def harsher(case):
    """Copies of the case, with many zeros, with values far apart or near their limits, and with a NaN."""
    if isinstance(case.algebra.zero, tuple) or case.dtype.kind == "b":
        return
    changes = [_with_zeros] if case.dtype.kind == "f" or case.semiring in ("max_plus", "min_plus") else []
    if case.semiring in ("log", "max_plus", "min_plus") or (case.semiring, case.dtype.kind) == (
        "plus_times",
        "i",
    ):
        changes.append(_spread)
    if case.dtype.kind == "f" and not case.smooth and case.semiring in oracle.ALGEBRAS:  # `max` drops a NaN
        changes.append(_with_a_nan)
    for change in changes:
        rng, changed = np.random.default_rng(0), copy.copy(case)
        changed.operands, numbers = dict(case.operands), dict(case.operands)
        for name in (name for name in case.operands if name.startswith("W")):
            numbers[name] = change(case, case.operands[name].astype(object), rng)
            changed.operands[name] = oracle.to_arrays(case.algebra, numbers[name], case.dtype)
            if case.dtype.kind == "f":
                numbers[name] = changed.operands[name]
        changed.work_out(numbers)
        yield changed


def _with_zeros(case, numbers, rng):
    """Under a reducer, an unsigned dtype has no infinity."""
    if case.dtype.kind != "u":
        numbers[rng.random(numbers.shape) < 0.3] = case.algebra.zero
    return numbers


def _spread(case, numbers, rng):
    """Floats are too far apart for one shift of their exponentials; a few integers are near the limit."""
    if case.dtype.kind == "f":
        return numbers * 256
    half = int(np.iinfo(case.dtype).max) // 2
    numbers[rng.random(numbers.shape) < 0.1] = half if case.dtype.kind == "u" or rng.random() < 0.5 else -half
    return numbers


def _with_a_nan(case, numbers, rng):
    numbers[rng.random(numbers.shape) < 0.03] = math.nan
    return numbers
