"""What the kernels of both back ends for a sparse matrix's rows have in common."""

from collections.abc import Callable, Sequence

from semigemm.codegen.writer import Writer
from semigemm.planning.rows.rows import RowsSpec
from semigemm.scalar.expr import Expr

Values = Callable[[Sequence[Expr]], list[str]]
"""Gives the source of each expression, after writing any statements that it needs."""


def find_row(out: Writer, spec: RowsSpec, values: Values) -> None:
    """Sets `row` to the last one from `low` to `high` that starts no later than `begin`."""
    with out.block("while low < high:"):
        out("row = (low + high + 1) >> 1")
        out(f"is_before = {values([spec.start])[0]} <= begin")
        out("low, high = where(is_before, row, low), where(is_before, high, row - 1)")
    out("row = low")


def end_piece(out: Writer, spec: RowsSpec, values: Values) -> None:
    """Sets `end` for the piece that starts at `begin`. It is empty unless all of it lies in `row`."""
    start, stop = values([spec.start, spec.stop])
    out(f"end = where(({start} <= begin) & (begin + PIECE <= {stop}), begin + PIECE, begin)")
