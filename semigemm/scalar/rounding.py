"""Makes an expression round alike in every kernel.

A compiler may fuse `a * b + c` into one instruction, which skips the product's rounding, and it decides
afresh in each kernel. At 1e7 in float32 the two results differ by 1, and their exponentials by a factor of e.
"""

from semigemm.scalar import dtypes
from semigemm.scalar.build import apply, rebuilt, where
from semigemm.scalar.expr import Expr, fold, is_load

_SUMS = ("add", "sub", "logaddexp")
_NO_PRODUCT = ("load", "const", "scalar", "var", "cast", *_SUMS)  # these never end in a multiplication


def unfused(root: Expr) -> Expr:
    """The same value, with each product inside it rounded before it is added."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if is_load(expr):
            return expr
        return rebuilt(expr, map(_rounded, args) if expr.op in _SUMS else args)

    return fold([root], visit, is_load)[0]


def repeatable(root: Expr) -> Expr:
    """The same value, with the same bits in every kernel, whatever is then added to it."""
    return _rounded(unfused(root))


def _rounded(value: Expr) -> Expr:
    """A choice that only flips the sign of a NaN. No compiler can fuse a product across it."""
    if value.op in _NO_PRODUCT or not dtypes.is_float(value.dtype):
        return value
    return where(apply("ne", value, value), apply("neg", value), value)
