"""Turns the number of a turn of nested loops into each loop's index."""

from collections.abc import Sequence

from semigemm.scalar.build import apply
from semigemm.scalar.expr import Expr


def digits(number: Expr, inner_extents: Sequence[Expr]) -> list[Expr]:
    """The indices, the outermost first. That loop needs no extent, so only the others' are given."""
    found = []
    for extent in reversed(inner_extents):
        found.append(apply("rem", number, extent))
        number = apply("quot", number, extent)
    return [number, *reversed(found)]
