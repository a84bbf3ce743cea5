"""Finds the integer arithmetic that NumPy refuses, and that a kernel would get wrong without a word."""

from collections.abc import Iterator, Mapping

from semigemm.errors import DomainError, IntegerOverflowError
from semigemm.notation.contraction import Contraction, Node
from semigemm.problem.problem import Check
from semigemm.problem.ranges import is_empty
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine
from semigemm.scalar.build import TRUE, all_of, any_of, apply
from semigemm.scalar.expr import Expr, walk
from semigemm.semiring.accumulator import Element


def integer_guards(
    statement: Contraction, origin: Node, loops: Mapping[str, range], element: Element, valid: Expr = TRUE
) -> Iterator[Check]:
    """The checks that an element needs. What the ranges alone show to be wrong is raised at once."""
    for expr in walk(element, lambda expr: expr.op == "load"):
        if expr.op not in ("cast", "pow") or not dtypes.is_integer(expr.dtype):
            continue
        argument = expr.args[-1]
        if argument.op == "const" or any(part.op == "var" for part in walk([argument])):
            continue  # a finaliser's `_` is not known until the kernel runs
        if expr.op == "pow" and dtypes.is_signed(expr.dtype) and not _is_unit(expr.args[0]):
            advice = "make the base a float, as in 2.0**k, or pass a float dtype="
            message = statement.pointing("an integer is raised to a negative power", [origin], advice)
            yield Check(all_of([apply("lt", argument, 0), valid]), DomainError, message)
        elif expr.op == "cast" and argument.dtype == "int":
            cause = f"an index, or arithmetic on indices and scalars, does not fit the arrays' {expr.dtype}"
            message = statement.pointing(cause, [origin], "pass a wider dtype=")
            (least, greatest), form = dtypes.limits(expr.dtype), affine(argument)
            if form and not is_empty(form, loops):
                low, high = form.bounds(loops)
                if low < least or high > greatest:
                    raise IntegerOverflowError(message)
            elif dtypes.itemsize(expr.dtype) <= 2:  # for wider dtypes, not worth a pass at every call
                outside = any_of([apply("lt", argument, least), apply("lt", greatest, argument)])
                yield Check(all_of([outside, valid]), IntegerOverflowError, message)


def _is_unit(base: Expr) -> bool:
    return base.op == "const" and abs(base.value) == 1
