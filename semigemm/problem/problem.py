"""A statement with everything but its data known."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from semigemm.errors import SemigemmError
from semigemm.problem.operands import Array
from semigemm.scalar.affine import affine
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import Expr, variables
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra


class Factor(NamedTuple):
    """One operand of the outermost times. Terms where `valid` is false are left out of the reduction."""

    element: Element
    valid: Expr = TRUE


class Check(NamedTuple):
    """An error to raise, before anything is written, if `condition` holds for any value of its indices."""

    condition: Expr
    error: type[SemigemmError]
    message: str
    witness: Expr | None = None  # an integer to report, from a position where the condition holds


@dataclass(frozen=True, eq=False)
class Problem:
    """`outputs[subscripts] <assignment> finaliser(⊕ over reduced of ⊗ of factors)`, for each of `free`.

    In the expressions every index runs from 0 to its extent; the user's index is that plus its start.
    """

    title: str
    extents: Mapping[str, int]
    starts: Mapping[str, int]
    free: tuple[str, ...]
    reduced: tuple[str, ...]
    algebra: Algebra
    factors: tuple[Factor, ...]  # in the algebra's `dtypes`
    finaliser: Element | None  # over the variables `result`
    outputs: tuple[Array, ...]  # one for each field; to be allocated if the assignment is ":="
    subscripts: tuple[Expr, ...]
    assignment: str
    checks: tuple[Check, ...] = ()
    totals: Algebra | None = None  # set if the outputs are partial sums, held as this algebra holds them
    arrives: Expr = TRUE  # false where the output's subscripts fall in the margin of a `pad`

    @property
    def result(self) -> Element:
        return result_variables(self.algebra)

    @property
    def scatters(self) -> bool:
        return is_scatter(self.subscripts, self.free)

    @property
    def spares_unreached(self) -> bool:
        """Whether it is a scatter with `=`, which leaves alone the positions that it does not reach."""
        return self.assignment == "=" and self.scatters

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """Those of the factors, the finaliser and the output's subscripts."""
        terms = (expr for element, valid in self.factors for expr in (*element, valid))
        return (*terms, *(self.finaliser or ()), *self.subscripts)


def is_scatter(subscripts: Sequence[Expr], free: Collection[str]) -> bool:
    """Whether two values of the free indices may give one position of the output."""
    positions = [affine(subscript) for subscript in subscripts]
    if not all(position and len(position.coefficients) <= 1 for position in positions):
        return True
    return {name for position in positions if position for name in position.coefficients} != set(free)


def result_variables(algebra: Algebra) -> Element:
    """What a finaliser's `_` stands for."""
    return variables("r", algebra.dtypes)
