"""The derivative of each operation, and of an expression along one of its leaves."""

import cmath
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from semigemm.scalar import dtypes
from semigemm.scalar.build import FALSE, TRUE, Operand, any_of, apply, cast, const, where
from semigemm.scalar.expr import Expr, fold, is_load, walk
from semigemm.scalar.rounding import repeatable
from semigemm.scalar.trace import trace

_add, _sub, _mul, _div, _neg = (partial(apply, op) for op in ("add", "sub", "mul", "div", "neg"))
_NOT_HOLOMORPHIC = ("conj", "real", "imag", "abs", "abs2")


def chain_product(a: Any, b: Any) -> Any:
    """The product of two slopes. Zero times any slope is zero, even an infinite or an undefined one.

    Only a NaN is replaced, so that an ordinary product keeps its own slope where a factor is zero.
    """
    product = a * b
    return np.where((product != product) & ((a == 0) | (b == 0)), 0, product)


_CHAIN_PRODUCT = trace(chain_product, [None, None], "the chain rule")


def _square(x: Expr) -> Expr:
    return _mul(x, x)


def _power(y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    by_base = where(apply("eq", b, 0), 0, _mul(b, apply("pow", a, _sub(b, 1))))
    return by_base, where(apply("eq", a, 0), 0, scaled(y, apply("log", a)))


def _shares(y: Expr, a: Expr, b: Expr) -> tuple[Expr, ...]:
    """The slopes of logaddexp come from a - b. The result `y` may have lost the digits that they need."""
    a, b = repeatable(a), repeatable(b)
    both_infinite = apply("eq", apply("min", a, b), math.inf)
    gap = where(both_infinite, 0, _sub(a, b))
    shares = (_div(1, _add(1, apply("exp", lag))) for lag in (_neg(gap), gap))
    return tuple(where(apply("eq", apply("max", a, b), -math.inf), 0, share) for share in shares)


def _ratio(a: Expr, length: Expr) -> Expr:
    """a / length, and 0 at the origin, where `abs` too has slope 0."""
    return where(apply("eq", length, 0), 0, _div(a, length))


PARTIALS: dict[str, Callable[..., tuple[Operand, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "sub": lambda y, a, b: (1, -1),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (_div(1, b), _neg(_div(y, b))),
    "neg": lambda y, x: (-1,),
    "pow": _power,
    "exp": lambda y, x: (y,),
    "decay": lambda y, x: (y,),
    "expm1": lambda y, x: (apply("exp", x),),
    "log": lambda y, x: (_div(1, x),),
    "log1p": lambda y, x: (_div(1, _add(x, 1)),),
    "log2": lambda y, x: (_div(1 / math.log(2), x),),
    "log10": lambda y, x: (_div(1 / math.log(10), x),),
    "sqrt": lambda y, x: (_div(0.5, y),),
    "sin": lambda y, x: (apply("cos", x),),
    "cos": lambda y, x: (_neg(apply("sin", x)),),
    "tan": lambda y, x: (_add(1, _square(y)),),
    "asin": lambda y, x: (_div(1, apply("sqrt", _sub(1, _square(x)))),),
    "acos": lambda y, x: (_div(-1, apply("sqrt", _sub(1, _square(x)))),),
    "atan": lambda y, x: (_div(1, _add(1, _square(x))),),
    "sinh": lambda y, x: (apply("cosh", x),),
    "cosh": lambda y, x: (apply("sinh", x),),
    "tanh": lambda y, x: (_sub(1, _square(y)),),
    "atan2": lambda y, a, b: tuple(_ratio(x, _add(_square(a), _square(b))) for x in (b, _neg(a))),
    "hypot": lambda y, a, b: (_ratio(a, y), _ratio(b, y)),
    "copysign": lambda y, a, b: (_mul(apply("sign", a), apply("sign", y)), 0),
    "mod": lambda y, a, b: (1, _neg(apply("floordiv", a, b))),
    "rem": lambda y, a, b: (1, apply("rint", _div(_sub(y, a), b))),
    "logaddexp": _shares,
    **dict.fromkeys(("floor", "ceil", "rint", "sign"), lambda y, x: (0,)),
    **dict.fromkeys(("floordiv", "quot"), lambda y, a, b: (0, 0)),
}
"""For the result `y` and the arguments, the derivative along each argument."""


class Slope(NamedTuple):
    """Where no branch that is taken leads to the leaf, it is not `reached`, and the value is 0."""

    value: Expr
    reached: Expr


def derivative(root: Expr, leaf: Expr, direction: complex = 1) -> Slope | None:
    """How fast `root` changes as `leaf` moves in this direction; None if it does not.

    It is found forwards, so that a branch which is not taken cannot bring a NaN with it.
    """

    def visit(expr: Expr, slopes: list[Slope | None]) -> Slope | None:
        if expr is leaf:
            return Slope(const(direction, leaf.dtype), TRUE)
        if dtypes.kind(expr.dtype) < 2 or not any(slopes):
            return None
        slope = _chained(expr, slopes)
        return slope and slope._replace(value=cast(slope.value, expr.dtype))

    return fold([root], visit, is_load)[0]


def is_holomorphic(root: Expr) -> bool:
    """Whether the derivative in one direction gives that in every other."""
    return not any(
        dtypes.is_complex(expr.args[0].dtype)
        for expr in walk([root], is_load)
        if expr.op in _NOT_HOLOMORPHIC or (expr.op == "cast" and not dtypes.is_complex(expr.dtype))
    )


def scaled(a: Expr, b: Expr) -> Expr:
    """The `chain_product` of two expressions, in its simplest form."""
    if is_one(a) or is_one(b):
        return b if is_one(a) else a
    if any(x.op == "const" and x.value != 0 and cmath.isfinite(x.value) for x in (a, b)):
        return _mul(a, b)
    return _CHAIN_PRODUCT(a, b)[0]


def is_one(expr: Expr) -> bool:
    return expr.op == "const" and expr.value == 1


def _chained(y: Expr, slopes: list[Slope | None]) -> Slope | None:
    if y.op == "excuse":  # see `scalar.exact`
        return slopes[0]
    if y.op == "where":
        return _branched(y, y.args[0], slopes[1:])
    if y.op in ("max", "min", "fmax", "fmin"):  # the first argument wins a tie
        return _branched(y, apply("eq", y, y.args[0]), slopes)
    terms = [
        Slope(_along(y, at, slope.value), slope.reached)
        for at, slope in enumerate(slopes)
        if slope and (y.op not in PARTIALS or PARTIALS[y.op](y, *y.args)[at])
    ]
    if not terms:
        return None
    values, reached = zip(*terms, strict=True)
    return Slope(reduce(_add, values), TRUE if TRUE in reached else any_of(reached))


def _branched(y: Expr, condition: Expr, slopes: list[Slope | None]) -> Slope:
    yes, no = (slope or Slope(const(0, y.dtype), FALSE) for slope in slopes)
    return Slope(where(condition, yes.value, no.value), where(condition, yes.reached, no.reached))


def _along(y: Expr, at: int, dx: Expr) -> Expr:
    """The change in `y` as its argument number `at` changes by `dx`."""
    x = y.args[at]
    if y.op == "cast":
        return dx
    if y.op in ("conj", "real", "imag"):
        return apply(y.op, dx)
    if y.op == "abs" and not dtypes.is_complex(x.dtype):
        return scaled(apply("sign", x), dx)
    if y.op in ("abs", "abs2"):
        outwards = apply("real", scaled(apply("conj", x), dx))
        return _mul(2, outwards) if y.op == "abs2" else _ratio(outwards, y)
    rate = PARTIALS[y.op](y, *y.args)[at]
    return scaled(rate if isinstance(rate, Expr) else const(rate, y.dtype), dx)
