"""Adds tables that hold a part of a piece's work, and finds the order again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from semigemm.problem.limits import conjuncts
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence, Table, in_bounds_anywhere
from semigemm.problem.recurrent.order import NoOrder, ordered
from semigemm.scalar.affine import index
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.scalar.machine import both


def with_tables(recurrence: Recurrence, tables: Sequence[Table]) -> Recurrence | None:
    """The recurrence with these tables, unless they leave it no order, or one with less parallel work."""
    try:
        in_turn, order = ordered(tables)
    except NoOrder:
        return None
    changed, before = replace(recurrence, tables=in_turn, order=order), recurrence.order
    is_as_good = len(order.batch) >= len(before.batch) and len(order.times) <= len(before.times)
    return changed if is_as_good and changed.steps <= 2 * recurrence.steps + 2 else None


def reads_tables(recurrence: Recurrence, roots: Iterable[Expr]) -> bool:
    return any(load.value.name in recurrence.owners for load in loads_in(roots))


def helper_table(recurrence: Recurrence, host: Table, piece: Problem, part: Problem) -> Table:
    """The table that a `part` of one of the host's pieces makes, wherever that piece may need it.

    The part's free indices are among the piece's indices. The table has those as its axes, and the batch too.
    """
    wanted = {*part.free, *(batch[host.name] for batch in recurrence.order.batch)}
    axes = (*(axis for axis in host.axes if axis in wanted), *(n for n in part.free if n not in host.axes))
    extents = {name: piece.extents[name] for name in (*axes, *part.reduced)}
    arrays = tuple(Array.contiguous(a.name, a.dtype, [extents[axis] for axis in axes]) for a in part.outputs)
    own = replace(
        part.rewritten(in_bounds_anywhere),
        extents=extents,
        starts=dict.fromkeys(extents, 0),
        free=axes,
        outputs=arrays,
        subscripts=tuple(map(index, axes)),
        arrives=both(*(each for each in conjuncts(piece.arrives) if set(indices_in([each])) <= set(axes))),
    )
    zero = tuple(field.value for field in part.algebra.exact_zero)
    return Table(arrays[0].name, arrays, axes, (own,), zero[: len(arrays)])
