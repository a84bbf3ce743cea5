"""The rules of `sample`: a derivation takes each term of a sum in proportion to its weight.

That draws whole derivations in proportion too, provided that each term is a product of cells and weights.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import inf

from semigemm.errors import DomainError, SemiringError
from semigemm.passes.derivations.links import Linker, Links, Parts, plain_parts
from semigemm.problem.problem import Check, Problem
from semigemm.problem.walk import STREAM, Link
from semigemm.scalar import dtypes
from semigemm.scalar.build import TRUE, apply, cast, substitute
from semigemm.scalar.expr import Expr
from semigemm.scalar.machine import both, either
from semigemm.scalar.noise import gumbel, substream
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import values_in

_OPERATIONS = {
    True: ("logaddexp", "add", "sub"),
    False: ("add", "mul", "div"),
}  # plus, times, and its inverse


class Drawn:
    """`stops` has the names of the arrays that hold weights, which are logarithms if `is_log`."""

    def __init__(self, stops: Mapping[str, int], is_log: bool) -> None:
        self._stops, self._is_log = stops, is_log
        self._plus, self._times, self._over = _OPERATIONS[is_log]
        self._streams = count(1)  # a visit's reduction has stream 0

    def parts(self, expr: Expr, piece: Problem) -> Parts:
        if parts := plain_parts(expr):
            return parts
        if expr.op == self._plus:
            first, second = (self._perturbed(arg) for arg in expr.args)
            return Parts(expr.args[:1], expr.args[1:], apply("le", second, first))
        if expr.op == self._times or (expr.op == self._over and not self._has_cell(expr.args[1], piece)):
            return Parts(expr.args)
        raise SemiringError(
            f"sample needs weights that are products of cells, but {piece.title} applies {expr.op} to one"
        )

    def together(self, groups: Sequence[Links]) -> Links:
        """Two factors may be one expression, and must still choose apart."""
        first, *others = [group for group in groups if group] or [()]
        links = list(first)
        for group in others:
            apart = {STREAM: substream(STREAM, next(self._streams))}
            moved = (substitute([link.stop, *link.position], apart) for link in group)
            links += (Link(stop, tuple(position)) for stop, *position in moved)
        return tuple(links)

    def require_choice(self, piece: Problem) -> None:
        """Refuses a piece whose plus and times are not those of the weights."""
        traits = piece.algebra.traits
        if (traits.plus, traits.times) != (self._plus, self._times):
            raise SemiringError(
                "sample needs one semiring, log or plus_times, for all that lies between the recurrence "
                f"and the output; it cannot draw from {piece.title}"
            )

    def is_void(self, piece: Problem, cell: Element) -> Expr:
        """Whether the cell's weight is zero, infinite or NaN."""
        if len(cell) > 1 or dtypes.is_complex(cell[0].dtype):
            raise DomainError(f"sample needs weights that are real numbers, unlike those of {piece.title}")
        weight = cast(cell[0], "float64")
        return apply("not", both(apply("lt", -inf if self._is_log else 0, weight), apply("lt", weight, inf)))

    def checked(self, piece: Problem) -> Problem:
        """The piece, which now refuses a negative weight or cell in any of its products."""
        if self._is_log:
            return piece
        linker, valid = Linker(piece, self._stops, self), both(*(valid for _, valid in piece.factors))
        negative = [both(valid, x) for element, _ in piece.factors for x in _negatives(linker, element[0])]
        if not linker.links():
            return piece
        negative += (x for field in piece.finaliser or () for x in _negatives(linker, field))
        message = f"sample needs weights that are not negative, but {piece.title} has one"
        return replace(piece, checks=(*piece.checks, Check(either(negative), DomainError, message)))

    def _has_cell(self, expr: Expr, piece: Problem) -> bool:
        values = values_in(expr)
        return any(x in piece.result or (x.op == "load" and x.value.name in self._stops) for x in values)

    def _perturbed(self, weight: Expr) -> Expr:
        weight = cast(weight, "float64")
        noise = gumbel(substream(STREAM, next(self._streams)))
        return apply("add", weight if self._is_log else apply("log", weight), noise)


def _negatives(linker: Linker, root: Expr) -> Iterator[Expr]:
    """For each cell and each weight in a sum of products, the condition that it is taken and negative."""
    pending, seen = [(root, TRUE)], set()
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        expr, is_taken = item
        if expr.op == "var":  # a finaliser's `_`, whose terms are checked
            continue
        if not linker.has_cell(expr) or expr.op == "load":
            yield both(is_taken, apply("lt", expr, 0))
        elif expr.op == "where":
            condition, yes, no = expr.args
            pending += (yes, both(is_taken, condition)), (no, both(is_taken, apply("not", condition)))
        else:
            pending += ((part, is_taken) for part in (plain_parts(expr) or Parts(expr.args)).first)
