"""Builds the pieces and the tables of a reverse recurrence."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from semigemm.passes.gradient.problems import SUM
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.problem.recurrence import Table, guarded
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine
from semigemm.scalar.build import TRUE, cast, const, rebuilt
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, fold, valued_loads
from semigemm.semiring.algebra import Algebra, algebra_for

Namer = Callable[[str], str]
"""Gives a name that no array of the graph has yet."""


class Setting(NamedTuple):
    """What the rule for a piece of a forward `table` needs to know."""

    table: Table
    active: Collection[str]  # the arrays through which a gradient passes
    unique: Namer
    is_single: bool  # whether gradients are float32 although the cells are float64
    is_final: bool  # whether the pass will not be differentiated in its turn
    least_plain: float  # the terms from which a fold takes a plain form, whose results must be looked at
    has_gradient: Expr = TRUE  # whether the cell's is other than 0

    def working(self, dtype: str) -> str:
        """The dtype of the gradient for a value of this dtype."""
        return "float32" if self.is_single and dtype == "float64" else dtypes.computed_in(dtype)

    def is_active(self, *values: Expr) -> bool:
        return any(load.value.name in self.active for load in valued_loads(values))

    def new_table(self, what: str, kinds: Sequence[str], pieces: Iterable[Problem] = ()) -> Table:
        """A table with the forward table's cells, which hold 0 where no piece arrives."""
        name, shape = self.unique(f"{what} {self.table.name}"), self.table.arrays[0].shape
        names = [self.unique(f"{name}.{at}") for at in range(len(kinds))] if kinds[1:] else [name]
        arrays = tuple(Array.contiguous(*pair, shape) for pair in zip(names, kinds, strict=True))
        return with_pieces(Table(name, arrays, self.table.axes, (), (0,) * len(kinds)), pieces)


def with_pieces(table: Table, pieces: Iterable[Problem]) -> Table:
    return replace(table, pieces=tuple(replace(piece, outputs=table.arrays) for piece in pieces))


def reducing(
    table: Table, algebra: Algebra, factors: Iterable[Factor], reduced: Mapping[str, int], arrives: Expr
) -> Problem:
    """A piece that folds the factors' product over the `reduced` indices."""
    extents = {**table.extents, **reduced}
    return Problem(
        title=f"gradient for {table.name}",
        extents=extents,
        starts=dict.fromkeys(extents, 0),
        free=table.axes,
        reduced=tuple(reduced),
        algebra=algebra,
        factors=tuple(Factor(tuple(map(cast, element, algebra.dtypes)), valid) for element, valid in factors),
        finaliser=None,
        outputs=table.arrays,
        subscripts=table.cell,
        assignment=":=",
        arrives=arrives,
    )


def holding(table: Table, values: Sequence[Expr], arrives: Expr = TRUE) -> Problem:
    """A piece that stores one value in each field."""
    fields = tuple(cast(x, EXACT) if dtypes.is_integer(x.dtype) else x for x in values)
    if len(fields) == 1 and dtypes.kind(fields[0].dtype) > 1:
        return reducing(table, summing(fields[0].dtype), [Factor(fields)], {}, arrives)
    return replace(reducing(table, summing("float32"), [Factor((const(0),))], {}, arrives), finaliser=fields)


@lru_cache
def summing(dtype: str) -> Algebra:
    return algebra_for(SUM, (dtype,))


def in_bounds(roots: Iterable[Expr], extents: Mapping[str, int]) -> tuple[Expr, ...]:
    """A piece's expressions, safe to work out where it does not arrive. Only affine subscripts can stray."""
    ranges = {name: range(extent) for name, extent in extents.items()}

    def kept(subscript: Expr, array: Array, axis: int) -> Expr:
        if not (form := affine(subscript)):
            return subscript
        low, high = form.bounds(ranges)
        return subscript if low >= 0 and high < array.shape[axis] else guarded(subscript, array, axis)

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "load":
            return expr.value.at(*(kept(at, expr.value, axis) for axis, at in enumerate(args)))
        return rebuilt(expr, args)

    return fold(roots, visit)
