"""A selection: the loop nest of a top-k, as a back end receives it.

    for row in rows:                                          # in any order, or at once
        entries = [entry(row, term) for term in range(count(row))]
        best = sorted(entries, by ranking.precedes)[:kept]    # with `ranking.absent` if they are too few
        for rank, a in enumerate(best):
            for store in stores:
                buffers[store.buffer][store.offset(row, rank)] = store.value(a)

Expressions are as a `KernelSpec`'s are (see `planning.step`), with the variables `row`, `term` and `rank` in
place of forms. Loads are in bounds for the terms of a row, and need not be for any other.
"""

from dataclasses import dataclass, field, replace

from semigemm.planning.step import Store
from semigemm.problem.operands import Array
from semigemm.scalar.build import apply
from semigemm.scalar.expr import Expr, node, var, walk
from semigemm.semiring.accumulator import Element
from semigemm.semiring.ranking import Ranking

ROW, TERM, RANK = (var(name, "int64") for name in ("row", "term", "rank"))


@dataclass(frozen=True)
class SelectionSpec:
    """The arithmetic of a selection, which is all that decides its kernels. The number kept is data."""

    buffers: tuple[str, ...]  # the dtype in memory of each
    parameters: tuple[str, ...]
    count: Expr  # which may be negative, for a row with no term
    entry: Element
    ranking: Ranking
    stores: tuple[Store, ...]


@dataclass(frozen=True)
class Selection:
    """A spec, its sizes, and where a call's frame keeps its buffers and parameters."""

    spec: SelectionSpec
    rows: int
    longest: int  # no row has more terms
    kept: int  # at least 1, and at most `longest`
    buffers: tuple[str, ...]  # names in `Frame.addresses`
    parameters: tuple[int | float | str, ...]  # numbers, or names in `Frame.scalars`
    writes: tuple[Array, ...]  # the buffers that it stores to
    auxiliary: bool = False  # if so, `schedule=` does not apply to it
    title: str = field(default="", compare=False)
    label: str = field(default="", compare=False)  # a short title

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """As a step's batch, M, N and K: 1, the rows, the ranks, and the terms of a row."""
        return 1, self.rows, self.kept, self.longest

    @property
    def is_ragged(self) -> bool:
        """Whether the rows may differ in their number of terms."""
        return ROW in walk([self.spec.count])

    @property
    def terms(self) -> int:
        return self.rows * self.longest


def of_runs(selection: Selection, runs: int) -> Selection:
    """The selection among each row's `runs` lists of `kept` entries, which parts of its terms have left.

    The lists lie one after another in new last buffers, one for each field.
    """
    spec, kinds = selection.spec, selection.spec.ranking.dtypes
    count = node("parameter", (), "int64", len(spec.parameters))
    offset = apply("add", apply("mul", ROW, count), TERM)
    entry = tuple(node("load", (offset,), dtype, at) for at, dtype in enumerate(kinds, len(spec.buffers)))
    return replace(
        selection,
        spec=replace(
            spec,
            buffers=(*spec.buffers, *kinds),
            parameters=(*spec.parameters, "int64"),
            count=count,
            entry=entry,
        ),
        longest=runs * selection.kept,
        buffers=(*selection.buffers, *(f"#runs.{at}" for at in range(len(kinds)))),
        parameters=(*selection.parameters, runs * selection.kept),
        title=f"merge the pieces of {selection.title}",
    )
