"""Makes an expression round alike in every kernel.

A compiler may fuse `a * b + c` into one instruction, which skips the product's rounding, and it decides
afresh in each kernel. At 1e7 in float32 the two results differ by 1, and their exponentials by a factor of e.
"""

from collections.abc import Iterable

from semigemm.scalar import dtypes
from semigemm.scalar.build import apply, cast, rebuilt, where
from semigemm.scalar.expr import Expr, fold, is_load, var

_SUMS = ("add", "sub", "logaddexp")
_NO_PRODUCT = ("load", "const", "scalar", "var", "cast", "div", *_SUMS)  # none ends in an inexact product
_TOTAL = var("s1", "float64")  # of `log_sum_exp`, which lies between 1 and the count of terms


def unfused(root: Expr) -> Expr:
    """The same value, with each product inside it rounded before it is added."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if is_load(expr):
            return expr
        return rebuilt(expr, map(unmergeable, args) if expr.op in _SUMS else args)

    return fold([root], visit, is_load)[0]


def repeatable(root: Expr) -> Expr:
    """The same value, with the same bits in every kernel, whatever is then added to it."""
    return unmergeable(unfused(root))


def in_single_precision(roots: Iterable[Expr]) -> tuple[Expr, ...]:
    """Log-sums of float64, with their exponentials and logarithms in float32.

    Those see only differences from the largest term, so each sum is off by 1e-7 however large its terms are.
    """

    def single(op: str, value: Expr) -> Expr:
        return cast(apply(op, cast(value, "float32")), "float64")

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.dtype != "float64":
            return rebuilt(expr, args)
        if expr.op == "decay" or (expr.op == "log" and args[0] is _TOTAL):
            return single(expr.op, *args)
        if expr.op == "logaddexp":
            gap = where(apply("eq", *args), 0, apply("neg", apply("abs", apply("sub", *args))))
            return apply("add", apply("max", *args), single("log1p", single("decay", gap).args[0]))
        return rebuilt(expr, args)

    return fold(roots, visit)


def unmergeable(value: Expr) -> Expr:
    """A choice that only flips the sign of a NaN. No compiler can fuse a product across it."""
    if value.op in _NO_PRODUCT or not dtypes.is_float(value.dtype):
        return value
    return where(apply("ne", value, value), apply("neg", value), value)
