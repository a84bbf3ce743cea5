"""Bounds the arithmetic on indices and Python integers, which is exact in Python but int64 in a kernel."""

from collections.abc import Iterable, Mapping
from itertools import product

from semigemm.errors import IntegerOverflowError
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine_parts
from semigemm.scalar.build import apply, const
from semigemm.scalar.expr import Expr, walk

Interval = tuple[int, int]
"""The least and the greatest value. Where an index occurs twice, they may not be reached."""

_TOO_LARGE = "arithmetic on indices and scalars may not fit int64; make a number in it a float, as in 2.0**k"


def fits(interval: Interval, dtype: str) -> bool:
    least, greatest = dtypes.limits(dtype)
    return least <= interval[0] and interval[1] <= greatest


def intervals(
    roots: Iterable[Expr], loops: Mapping[str, range], scalars: Mapping[str, int]
) -> dict[Expr, Interval]:
    """Of each weak integer under `roots` whose scalars are given. Raises if one may not fit int64."""
    integers = [expr for expr in walk(roots) if expr.dtype == "int"]
    affines, found = affine_parts(integers), dict[Expr, Interval]()
    for expr in integers:
        if expr in affines:
            form = affines[expr]
            found[expr] = form.bounds({name: loops[name] or range(1) for name in form.coefficients})
        elif expr.op == "scalar" and expr.value in scalars:
            found[expr] = scalars[expr.value], scalars[expr.value]
        elif expr.op == "cast":  # of a condition
            found[expr] = 0, 1
        elif (args := expr.args[expr.op == "where" :]) and all(arg in found for arg in args):
            found[expr] = _of_operation(expr.op, *(found[arg] for arg in args))
        if expr.args and not fits(found.get(expr, (0, 0)), "int64"):
            raise IntegerOverflowError(_TOO_LARGE)
    return found


def _of_operation(op: str, *args: Interval) -> Interval:
    lows, highs = zip(*args, strict=True)
    if op == "where":
        return min(lows), max(highs)
    if op == "mod" and lows != highs:
        return min(lows[1] + 1, 0), max(highs[1] - 1, 0)
    if op == "and" and max(lows) >= 0:
        return 0, min(high for low, high in args if low >= 0)
    if op in ("and", "or", "xor"):
        size = 1 << max(max(~low, high).bit_length() for low, high in args)
        return -size * (min(lows) < 0), size - 1
    # Every other operation has its extremes near its arguments' ends, or near 0.
    trials = [{x for x in (low, low + 1, -1, 0, 1, high - 1, high) if low <= x <= high} for low, high in args]
    if op in ("pow", "lshift", "rshift"):  # a negative power is refused, unless only its parity counts
        trials[1] = {max(count, count % 2) for count in trials[1]}
    try:
        values = [apply(op, *map(const, trial)).value for trial in product(*trials)]
    except IntegerOverflowError:
        raise IntegerOverflowError(_TOO_LARGE) from None
    return min(values), max(values)
