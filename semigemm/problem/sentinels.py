"""Keeps the integer limit that stands for an infinity visible through a statement's ordinary functions."""

from collections.abc import Iterable
from math import inf

from semigemm.scalar import dtypes
from semigemm.scalar.build import rebuilt
from semigemm.scalar.expr import Expr, fold
from semigemm.semiring.algebra import Algebra
from semigemm.semiring.infinities import carried

_SELECTIONS = ("max", "min", "where")


def through_selections(at: int, field: Expr, algebra: Algebra) -> Expr:
    """The field, where an operand that is only widened and picked keeps its zero."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "cast" and all(e.dtype in dtypes.INTEGERS for e in (expr, *expr.args)):
            (narrow,) = expr.args
            if narrow.op in ("load", "var") and dtypes.is_signed(narrow.dtype):
                return algebra.convert(at, narrow, expr.dtype)
        return rebuilt(expr, args) if args else expr

    return fold([field], visit, lambda expr: expr.op not in _SELECTIONS)[0]


def picks(field: Expr, wanted: Expr) -> bool:
    """Whether the field may be `wanted`, with no arithmetic done on it."""
    return fold([field], lambda e, args: e is wanted or any(args), lambda e: e.op not in _SELECTIONS)[0]


def compared(expr: Expr, infinities: Iterable[float], unsigned_too: bool) -> Expr:
    """The expression, where a comparison of an integer with `inf` takes its limits for these infinities."""
    if expr.op not in ("eq", "ne", "lt", "le") or not any(map(_is_infinity, expr.args)):
        return expr

    def as_float(side: Expr) -> Expr:
        integer, absolute = side, False
        while integer.op in ("cast", "abs") and integer.args[0].dtype in dtypes.INTEGERS:
            integer, absolute = integer.args[0], absolute or integer.op == "abs"
        if dtypes.is_signed(integer.dtype) or (unsigned_too and integer.dtype in dtypes.INTEGERS):
            return carried(infinities, integer, side, abs if absolute else float)
        return side

    return rebuilt(expr, map(as_float, expr.args))


def _is_infinity(expr: Expr) -> bool:
    return expr.op == "const" and abs(expr.value) == inf
