"""Builds typed expressions: promotes as NumPy does, writes every conversion out and folds constants."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from semigemm.errors import DomainError, IntegerOverflowError
from semigemm.scalar import dtypes
from semigemm.scalar.dtypes import EXACT, UNKNOWN, WEAK
from semigemm.scalar.expr import Expr, fold, node
from semigemm.scalar.operations import OPERATIONS

Operand = Expr | bool | int | float | complex
_ON_BOOLEANS = {"add": "or", "mul": "and", "max": "or", "min": "and", "fmax": "or", "fmin": "and"}


def weak_dtype(value: Any) -> str:
    """The weak type of a Python or NumPy number."""
    value = value.item() if isinstance(value, np.generic) else value
    return next(kind.__name__ for kind in (bool, int, float, complex) if isinstance(value, kind))


def convert(value: Any, dtype: str) -> Any:
    """`value` as the Python number that `dtype` holds. An infinity becomes a discrete dtype's limit."""
    if dtype == "bool":
        return bool(value and value != -math.inf)
    if not dtypes.is_complex(dtype):
        value = value.real
    try:
        if not dtypes.is_integer(dtype):
            with np.errstate(over="ignore"):
                return np.dtype(WEAK.get(dtype, dtype)).type(value).item()
        low, high = dtypes.limits("int128" if dtype in ("int", EXACT) else dtype)
        if value in (math.inf, -math.inf):
            return value if dtype == EXACT else high if value > 0 else low
        if low <= value <= high:
            return int(value)
    except OverflowError:
        value = "a constant"
    raise IntegerOverflowError(
        f"{value} does not fit {'int64' if dtype == EXACT else WEAK.get(dtype, dtype)}"
    )


def const(value: Any, dtype: str | None = None) -> Expr:
    """A constant; with no `dtype`, a weak one."""
    dtype = dtype or weak_dtype(value)
    return node("const", (), dtype, convert(value, dtype))


TRUE, FALSE = const(True), const(False)


def cast(expr: Expr, dtype: str) -> Expr:
    """`expr` converted as by `astype`."""
    if expr.dtype == dtype:
        return expr
    if expr.op == "const" and (expr.dtype in WEAK or _holds(dtype, expr.value)):
        return const(expr.value != 0 if dtype == "bool" else expr.value, dtype)
    if expr.op == "scalar" and expr.dtype in WEAK and dtypes.kind(dtype) >= dtypes.kind(expr.dtype):
        given = "int64" if dtype in ("int128", EXACT) else dtype  # a kernel takes neither of those
        return cast(node("scalar", (), given, expr.value), dtype)
    if expr.dtype == UNKNOWN:
        return node("cast", (expr,), UNKNOWN, dtype)
    if dtype == "bool":
        return expr.args[0] if _is_widened_boolean(expr) else apply("ne", expr, 0)
    return node("cast", (expr,), dtype, dtype)


def apply(op: str, *operands: Operand) -> Expr:
    """The operation `op` of `OPERATIONS` on expressions and Python numbers."""
    args = tuple(arg if isinstance(arg, Expr) else const(arg) for arg in operands)
    if any(arg.dtype == UNKNOWN for arg in args):
        return node(op, args, UNKNOWN)
    rule = OPERATIONS[op].rule
    if rule == "where":
        return _select(*args)
    common = _common_dtype(op, args)
    if common == "bool":
        op = _ON_BOOLEANS.get(op, op)
    elif op in ("fmax", "fmin") and dtypes.is_integer(common):
        op = op[1:]
    args = tuple(cast(arg, common) for arg in args)
    dtype = "bool" if rule == "compare" else dtypes.real_part(common) if rule == "real" else common
    if common not in ("int128", EXACT) and all(arg.op == "const" for arg in args):
        return _folded(op, args, dtype)
    if common == "bool" and op in ("and", "or", "xor") and (neutral := const(op == "and")) in args:
        return args[args[0] is neutral]
    return node(op, args, dtype)


def where(condition: Operand, yes: Operand, no: Operand) -> Expr:
    return apply("where", condition, yes, no)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: apply("and", a, b), conditions, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: apply("or", a, b), conditions, FALSE)


def rebuilt(expr: Expr, args: Iterable[Expr]) -> Expr:
    """`expr` with other arguments, typed afresh."""
    args = tuple(args)
    if args == expr.args:
        return expr
    if expr.op == "cast":
        return cast(args[0], expr.value)
    return apply(expr.op, *args) if expr.op in OPERATIONS else node(expr.op, args, expr.dtype, expr.value)


def substitute(roots: Iterable[Expr], replacements: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    """`roots` with each key of `replacements` replaced by its value."""
    return fold(
        roots, lambda expr, args: replacements.get(expr) or rebuilt(expr, args), replacements.__contains__
    )


def _holds(dtype: str, value: Any) -> bool:
    if dtype == EXACT or not dtypes.is_integer(dtype):
        return True
    low, high = dtypes.limits(WEAK.get(dtype, dtype))
    return low <= value.real <= high


def _is_widened_boolean(expr: Expr) -> bool:
    return expr.op == "cast" and expr.args[0].dtype == "bool"


def _select(condition: Expr, yes: Expr, no: Expr) -> Expr:
    condition, dtype = cast(condition, "bool"), dtypes.promote(yes.dtype, no.dtype)
    yes, no = cast(yes, dtype), cast(no, dtype)
    if condition.op == "const" or yes is no:
        return no if condition is FALSE else yes
    if yes in (condition, TRUE):
        return apply("or", condition, no)
    if no in (condition, FALSE):
        return apply("and", condition, yes)
    return node("where", (condition, yes, no), dtype)


def _common_dtype(op: str, args: tuple[Expr, ...]) -> str:
    rule, common = OPERATIONS[op].rule, dtypes.promote(*(arg.dtype for arg in args))
    if rule == "bits" and dtypes.kind(common) > 1:
        raise DomainError(f"the bitwise operation '{op}' takes booleans and integers, not {common}")
    if rule == "float" or (op == "pow" and args[1].op == "const" and args[1].value.real < 0):
        return dtypes.promote(common, "float")
    logical = rule in ("compare", "real") or op in ("and", "or", "xor", "not", *_ON_BOOLEANS)
    return "int" if common == "bool" and not logical else common


def _folded(op: str, args: tuple[Expr, ...], dtype: str) -> Expr:
    function, common = OPERATIONS[op].function, args[0].dtype
    try:
        with np.errstate(all="ignore"):
            if common != "int":
                return const(function(*(np.array(a.value, WEAK.get(common, common)) for a in args)), dtype)
            if op in ("pow", "lshift") and abs(args[1].value) > 128 and abs(args[0].value) > (op == "pow"):
                raise IntegerOverflowError("a constant does not fit int64")
            if op in ("floordiv", "mod") and args[1].value == 0:
                raise DomainError("an integer is divided by zero")
            if op in ("floor", "ceil", "rint"):
                return args[0]
            return const(function(*(np.array([arg.value], object) for arg in args))[0], dtype)
    except DomainError:
        raise
    except (TypeError, ValueError) as error:
        raise DomainError(f"'{op}' is not defined on {', '.join(map(repr, args))}") from error
