"""Rows: the loop nest over a sparse matrix's entries, as a back end receives it.

    for layer in layers, row in rows, column in columns:       # in any order, or at once
        s = accumulator.init
        for entry in range(start(row), stop(row)):
            s = update(s, layer, row, column, entry)
        for store in stores:
            buffers[store.buffer][store.offset(layer, row, column)] = store.value(s, layer, row, column)

Expressions are as a `KernelSpec`'s are (see `planning.step`), with the variables `layer`, `row`, `column`
and `entry` in place of forms. Loads are in bounds for any entry below `entries`, in the row or not. A partial
state must take its entries in rising order, though it may skip some.

Where rows are `consecutive`, the entries are cut into pieces of one length, and the pieces that lie within
one row are summed first, on their own. No thread then has more than two pieces' worth of a row to itself, and
the order of a sum depends on nothing but the matrix.
"""

from dataclasses import dataclass, field

from semigemm.planning.precision import MOST_ROUNDINGS
from semigemm.planning.step import Store
from semigemm.problem.operands import Array
from semigemm.scalar.expr import Expr, var
from semigemm.semiring.accumulator import Accumulator, Element

LAYER, ROW, COLUMN, ENTRY = (var(name, "int64") for name in ("layer", "row", "column", "entry"))


@dataclass(frozen=True)
class RowsSpec:
    """The arithmetic of the nest, which is all that decides its kernels.

    With `scatter`, each entry makes the stores itself, one entry after another. There is then a store for
    each field of the state, and `update` takes the state from there. No two columns store to one place.
    """

    buffers: tuple[str, ...]  # the dtype in memory of each
    parameters: tuple[str, ...]
    start: Expr  # of `row` alone, as `stop` is
    stop: Expr
    update: Element
    accumulator: Accumulator
    stores: tuple[Store, ...]
    consecutive: bool  # whether each row starts where the one before it stops
    scatter: bool = False


@dataclass(frozen=True)
class Rows:
    """A spec, its sizes, and where a call's frame keeps its buffers and parameters."""

    spec: RowsSpec
    layers: int
    rows: int
    columns: int  # along which the loads that depend on the entry are contiguous
    entries: int
    length: float  # of the average row
    buffers: tuple[str, ...]  # names in `Frame.addresses`
    buffer_sizes: tuple[int, ...]  # in bytes
    parameters: tuple[int | float | str, ...]  # numbers, or names in `Frame.scalars`
    writes: tuple[Array, ...]  # the buffers that it stores to
    auxiliary: bool = False
    title: str = field(default="", compare=False)
    label: str = field(default="", compare=False)  # a short title

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """As a step's batch, M, N and K: the layers, the rows, the columns, and the entries of a row."""
        return self.layers, self.rows, self.columns, round(self.length)

    @property
    def terms(self) -> int:
        return self.layers * self.columns * round(self.rows * self.length)

    def piece(self, least: int) -> int:
        """The entries of a piece: a power of two, and enough that a row has few pieces to round."""
        return max(least, 1 << (2 * self.entries // MOST_ROUNDINGS).bit_length())
