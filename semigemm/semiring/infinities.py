"""Applies a semiring's function to integers whose limits stand for infinities, as it would act on floats."""

from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import NamedTuple

from semigemm.scalar import dtypes
from semigemm.scalar.build import any_of, apply, cast, const, rebuilt, where
from semigemm.scalar.expr import Expr, fold
from semigemm.scalar.trace import Traced
from semigemm.semiring.definition import Semiring

ARITHMETIC = ("add", "sub", "mul", "neg", "abs")


def carried(
    infinities: Iterable[float], source: Expr, finite: Expr, image: Callable[[float], float] = float
) -> Expr:
    """`finite`, but where `source` is one of these infinities, its `image`. An integer's are its limits."""
    for x in infinities:
        finite = where(apply("eq", source, const(x, source.dtype)), const(image(x), finite.dtype), finite)
    return finite


class _Extended(NamedTuple):
    """A number, and the infinities that its dtype's limits may stand for."""

    value: Expr
    infinities: frozenset[float] = frozenset()

    @property
    def is_infinite(self) -> Expr:
        return any_of(apply("eq", self.value, const(x, self.value.dtype)) for x in sorted(self.infinities))

    def mapped(self, finite: Expr, sign: int = 1) -> "_Extended":
        """`finite`, but where this is an infinity, that times `sign`."""
        finite = carried(sorted(self.infinities), self.value, finite, lambda x: sign * x)
        limits = self.infinities if dtypes.is_integer(finite.dtype) else ()
        return _Extended(finite, frozenset(sign * x for x in limits))


def extended(function: Traced, fields: Sequence[Expr], semiring: Semiring) -> tuple[Expr, ...]:
    """Its results on two elements, whose integer fields may hold an infinite zero or one."""
    identities = list(zip(semiring._zero, semiring._one, strict=True)) * 2
    given = {}
    for argument, field, ends in zip(function.arguments, fields, identities, strict=True):
        infinities = (x.real for x in ends if abs(x) == inf and dtypes.is_integer(field.dtype))
        given[argument] = _Extended(field, frozenset(infinities))
    if not any(argument.infinities for argument in given.values()):
        return function(*fields)
    results = fold(function.results, lambda expr, args: given.get(expr) or _applied(expr, args))
    return tuple(result.value for result in results)


def _applied(expr: Expr, args: list[_Extended]) -> _Extended:
    conditions, operands = args[: expr.op == "where"], _alike(args[expr.op == "where" :])
    plain = rebuilt(expr, (arg.value for arg in (*conditions, *operands)))
    infinities = frozenset[float]().union(*(operand.infinities for operand in operands))
    if not infinities or not dtypes.is_integer(plain.dtype):
        return _Extended(plain)
    if expr.op not in ARITHMETIC:
        return _Extended(plain, infinities)
    a, b = operands[0], operands[-1]
    if expr.op == "neg":
        return _negated(a)
    if expr.op == "abs":
        return _Extended(where(a.is_infinite, const(inf, plain.dtype), plain), frozenset({inf}))
    if expr.op == "mul":
        a, b = (_negated_where(apply("lt", y.value, 0), x) for x, y in ((a, b), (b, a)))
    return _absorbed(a, _negated(b) if expr.op == "sub" else b, plain)


def _alike(operands: list[_Extended]) -> list[_Extended]:
    """In their common dtype, where a literal infinity among integers is a limit too."""
    literals = [x for x in operands if x.value in (const(inf), const(-inf))]
    dtype = dtypes.promote("bool", *(x.value.dtype for x in operands if x not in literals))
    if dtype in ("bool", *dtypes.WEAK):
        return operands

    def converted(x: _Extended) -> _Extended:
        if x in literals and dtypes.is_integer(dtype):
            return _Extended(const(x.value.value, dtype), frozenset({x.value.value}))
        return x.mapped(cast(x.value, dtype)) if x.infinities and x.value.dtype != dtype else x

    return list(map(converted, operands))


def _negated(x: _Extended) -> _Extended:
    return x.mapped(apply("neg", x.value), -1) if x.infinities else x


def _negated_where(condition: Expr, x: _Extended) -> _Extended:
    negated = _negated(x)
    return _Extended(where(condition, negated.value, x.value), x.infinities | negated.infinities)


def _absorbed(a: _Extended, b: _Extended, finite: Expr) -> _Extended:
    """The first of the two that is infinite, or else `finite`."""
    infinities = a.infinities | b.infinities
    if len(infinities) == 1:
        either = apply("or", a.is_infinite, b.is_infinite)
        return _Extended(where(either, const(min(infinities), finite.dtype), finite), infinities)
    return _Extended(a.mapped(b.mapped(finite).value).value, infinities)
