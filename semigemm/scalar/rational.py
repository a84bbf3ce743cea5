"""Evaluates expressions on single numbers, in Python's integers and fractions, which never wrap or round.

NaN stands for an unknown value: whatever is undefined or out of range, and whatever depends on such a value.
"""

import cmath
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from semigemm.scalar import dtypes
from semigemm.scalar.expr import Expr, fold
from semigemm.scalar.operations import OPERATIONS
from semigemm.scalar.trace import Traced

_LARGEST_POWER = 256  # a larger exponent or shift would take too long


def _power(a: Any, b: Any) -> Any:
    is_whole = not isinstance(b, float | complex) and b % 1 == 0 and abs(b) <= _LARGEST_POWER
    return a ** int(b) if is_whole else _in_floats("pow", [a, b])


_EXACT: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "floordiv", "mod", "xor")},
    **{op: getattr(operator, op) for op in ("lt", "le", "eq", "ne", "rshift")},
    **{"max": max, "min": min, "fmax": max, "fmin": min, "and": operator.and_, "or": operator.or_},
    **{"floor": math.floor, "ceil": math.ceil, "rint": round, "pow": _power},
    "not": lambda x: not x if isinstance(x, bool) else ~x,
    "div": lambda a, b: (Fraction(a) if isinstance(a, int) else a) / b,
    "lshift": lambda a, count: a << count if count <= _LARGEST_POWER else math.nan,
}


def exactly(number: Any) -> Any:
    """A finite float as the fraction that it is, and any other number as a Python number."""
    number = number.item() if isinstance(number, np.generic | np.ndarray) else number
    return Fraction(number) if isinstance(number, float) and math.isfinite(number) else number


def is_unknown(number: Any) -> bool:
    return number != number


def is_finite(number: Any) -> bool:
    return not isinstance(number, float | complex) or cmath.isfinite(number)


def value_of(expr: Expr, args: Sequence[Any]) -> Any:
    """The value of a constant, a cast or an operation, given those of its arguments."""
    if expr.op == "const":
        return exactly(expr.value)
    if expr.op == "where" and not is_unknown(args[0]):
        return args[1] if args[0] else args[2]
    if any(map(is_unknown, args)):
        return math.nan
    try:
        if expr.op == "cast":
            return _converted(args[0], expr.value)
        return exactly(_EXACT[expr.op](*args) if expr.op in _EXACT else _in_floats(expr.op, args))
    except (ArithmeticError, TypeError, ValueError):
        return math.nan


def call(function: Traced, fields: Sequence[Any], met: list[Any]) -> tuple[Any, ...]:
    """The function's results for these arguments. Every number on the way is added to `met`."""
    given = dict(zip(function.arguments, fields, strict=True))

    def visit(expr: Expr, args: list[Any]) -> Any:
        met.append(given[expr] if expr in given else value_of(expr, args))
        return met[-1]

    return fold(function.results, visit)


def _converted(number: Any, dtype: str) -> Any:
    if dtype == "bool":
        return bool(number)
    return int(number) if dtypes.is_integer(dtype) else number


def _in_floats(op: str, args: Sequence[Any]) -> Any:
    with np.errstate(all="raise"):
        return OPERATIONS[op].function(*(x if isinstance(x, complex) else float(x) for x in args))
