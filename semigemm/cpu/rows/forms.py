"""Recognises the forms of `Rows` for which the CPU has faster code."""

from semigemm.planning.rows.rows import COLUMN, ROW, RowsSpec
from semigemm.scalar.dtypes import is_float
from semigemm.scalar.expr import Expr, walk

QUICK = {"max": "larger", "min": "smaller"}  # the primitives that are right unless they meet a NaN


def compared_term(spec: RowsSpec) -> Expr | None:
    """The term, if all that the update does is to keep the greatest or the least float, and its position."""
    accumulator, (first, *_) = spec.accumulator.ranked or spec.accumulator, spec.update
    is_extremum = accumulator.extremum == first.op and is_float(first.dtype) and not spec.scatter
    return first.args[1] if is_extremum and first.args[0] is accumulator.state[0] else None


def can_be_buffered(spec: RowsSpec) -> bool:
    """Whether the state is just an extremum, of terms that can be worked out before their row is known."""
    term = compared_term(spec)
    return term is not None and spec.consecutive and len(spec.update) == 1 and ROW not in walk([term])


def is_run(offset: Expr) -> bool:
    """Whether the offset is the column plus something that does not depend on it."""
    varying = [arg for arg in offset.args if COLUMN in walk([arg])]
    return offset is COLUMN or (offset.op == "add" and len(varying) == 1 and is_run(varying[0]))
