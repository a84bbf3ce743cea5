"""Finds the integer arithmetic that NumPy refuses, and that a kernel would get wrong without a word."""

from collections.abc import Iterable, Iterator, Mapping

from semigemm.errors import DomainError, IntegerOverflowError
from semigemm.notation.contraction import Contraction, Node
from semigemm.problem.problem import Check
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine
from semigemm.scalar.build import TRUE, all_of, any_of, apply
from semigemm.scalar.expr import Expr, walk
from semigemm.scalar.intervals import Interval, fits, intervals
from semigemm.semiring.accumulator import Element

NEGATIVE_POWER = "an integer is raised to a negative power; make the base a float, as in 2.0**k"


def integer_guards(
    statement: Contraction, origin: Node, loops: Mapping[str, range], element: Element, valid: Expr = TRUE
) -> Iterator[Check]:
    """The checks that an element needs. What the ranges alone show to be wrong is raised at once.

    What depends on a scalar is left to `runtime.scalars`, and a finaliser's exponents to `planning.output`.
    """
    known = intervals(element, loops, {})
    for narrowed in narrowings(known, element):
        (argument,), (least, greatest) = narrowed.args, dtypes.limits(narrowed.dtype)
        message = statement.pointing(misfit_message(narrowed.dtype), [origin])
        if affine(argument) or reads_result(argument):
            raise IntegerOverflowError(message)
        outside = any_of([apply("lt", argument, least), apply("lt", greatest, argument)])
        yield Check(all_of([outside, valid]), IntegerOverflowError, message)
    for exponent in exponents(element):
        if not reads_result(exponent) and known.get(exponent, (-1, -1))[0] < 0:
            message = statement.pointing(NEGATIVE_POWER, [origin])
            yield Check(all_of([apply("lt", exponent, 0), valid]), DomainError, message)


def narrowings(known: Mapping[Expr, Interval], roots: Iterable[Expr]) -> Iterator[Expr]:
    """The casts of weak integers to a dtype that their intervals do not fit."""
    casts = (expr for expr in walk(roots) if expr.op == "cast" and expr.args[0] in known)
    return (e for e in casts if dtypes.is_integer(e.dtype) and not fits(known[e.args[0]], e.dtype))


def misfit_message(dtype: str) -> str:
    return f"an index, or arithmetic on indices and scalars, does not fit {dtype}; pass a wider dtype="


def exponents(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Those of integer powers, where they are not literals and a negative one would give a fraction."""
    for expr in walk(roots):
        if expr.op == "pow" and dtypes.is_signed(expr.dtype):
            base, exponent = expr.args
            if exponent.op != "const" and not (base.op == "const" and abs(base.value) == 1):
                yield exponent


def reads_result(expr: Expr) -> bool:
    """Whether it depends on a finaliser's `_`."""
    return any(part.op == "var" for part in walk([expr]))
