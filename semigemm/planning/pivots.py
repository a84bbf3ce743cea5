"""The two sweeps that bring a block of pivots' rows and columns to what plain Floyd-Warshall would see.

for k in block:                                       # the corner: paths within the block
    for i, j after k:  corner[i,j] ⊕= corner[i,k] ⊗ corner[k,j]

for v in vertices:                                    # the panels: each vertex by itself
    for k in block, m after k:
        row[m,v] ⊕= corner[m,k] ⊗ row[k,v]
        column[m,v] ⊕= column[k,v] ⊗ corner[k,m]
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from semigemm.planning.nest import temporaries
from semigemm.planning.sweeps.loops import length_of
from semigemm.planning.sweeps.lowering import lower_outline
from semigemm.planning.sweeps.sweep import Fold, Loop, Outline, Phase, Store, Sweep, register
from semigemm.problem.operands import Array
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import TRUE, any_of, apply, cast, const, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra

_PIVOT, _VERTEX, _FIRST, _SECOND = map(index, ("#pivot", "#vertex", "#first", "#second"))
_IS_FIRST = apply("eq", _PIVOT, 0)


def differ(a: Element, b: Element) -> Expr:
    return any_of(apply("ne", x, y) for x, y in zip(a, b, strict=False))


def predecessor(new: Element, old: Element, through: Expr) -> Expr:
    """A path that has improved ends as the pivot's does. The last field of `old` is its predecessor."""
    return where(differ(new, new), -1, where(differ(new, old), through, old[-1]))


@dataclass(frozen=True)
class Pivots:
    """A block of `width` pivots. All arrays have the `batch` axes first.

    The rows may have one array more than the algebra has fields, for the predecessors.
    """

    algebra: Algebra
    batch: dict[str, int]
    width: int
    down: Sequence[Array]  # [k, m] is the path from pivot m to pivot k, as k finds it
    across: Sequence[Array]  # [k, m] is that from k to m

    @classmethod
    def of(cls, algebra: Algebra, batch: dict[str, int], width: int) -> "Pivots":
        extents = {**batch, _FIRST.value: width, _SECOND.value: width}
        down, across = (
            temporaries(n, extents, list(extents), algebra.working)[0] for n in ("down", "across")
        )
        return cls(algebra, batch, width, down, across)

    def corner(self, paths: Sequence[Array], diverging: Array | None) -> Sweep:
        """`paths` start at the block's corner. Notes in `diverging` the pivots on a cycle that improves."""
        algebra, k = self.algebra, _PIVOT
        own = _locals("corner", paths, (self.width, self.width))

        def at(row: Expr, column: Expr) -> Element:
            return tuple(array.at(row, column) for array in own)

        every, cell = (self._each(_FIRST), self._each(_SECOND)), at(_FIRST, _SECOND)
        copying = _phase(every, cell, self._at(paths, _FIRST, _SECOND), _IS_FIRST)

        (first, i), (second, j) = self._later(_FIRST), self._later(_SECOND)
        relaxing = _phase(
            (first, second), at(i, j), algebra.plus(at(i, j), algebra.times(at(i, k), at(k, j)))
        )

        # A pivot's row and column have not changed since its own step.
        kept = self._at((*self.down, *self.across), _FIRST, _SECOND)
        keeping = _phase(every, kept, (*at(_SECOND, _FIRST), *cell), self._is_last)
        if diverging:
            improves = differ(algebra.plus(algebra.one, cell), algebra.one)
            diverges = apply("and", improves, apply("not", differ(cell, cell)))
            noting = Store(self._at([diverging], _FIRST)[0], diverges, apply("eq", _FIRST, _SECOND))
            keeping = replace(keeping, stores=(*keeping.stores, noting))
        return self._sweep("paths within a block of pivots", (), [copying, relaxing, keeping], own)

    def panels(
        self,
        leaving: Sequence[Array],
        entering: Sequence[Array],
        rows: Sequence[Array],
        columns: Sequence[Array],
        on_host: bool,
    ) -> Sweep:
        """Makes the `rows` and the `columns`, from the paths `leaving` the block and `entering` it."""
        algebra, k, fields = self.algebra, _PIVOT, len(self.algebra.working)
        own = (*_locals("row", rows, (self.width,)), *_locals("column", columns, (self.width,)))

        def at(pivot: Expr) -> Element:
            return tuple(array.at(pivot) for array in own)

        given = (*self._at(leaving, _FIRST, _VERTEX), *self._at(entering, _VERTEX, _FIRST))
        copying = _phase((self._each(_FIRST),), at(_FIRST), given, _IS_FIRST)

        loop, m = self._later(_FIRST, 1 if on_host else 0)
        row, column = at(k)[: len(rows)], at(k)[len(rows) :]
        old_row, old_column = at(m)[: len(rows)], at(m)[len(rows) :]
        new_row = algebra.plus(old_row[:fields], algebra.times(self._at(self.down, k, m), row[:fields]))
        if len(rows) > fields:
            new_row += (predecessor(new_row, old_row, row[-1]),)
        new_column = algebra.plus(old_column, algebra.times(column, self._at(self.across, k, m)))
        relaxing = _phase((loop,), at(m), (*new_row, *new_column))

        # A CPU stores all at the end, so that its cache misses overlap. A GPU saves that phase's barrier:
        # its loop starts at the pivot itself, whose paths are final, and stores those.
        if on_host:
            made = self._at((*rows, *columns), _FIRST, _VERTEX)
            phases = [copying, relaxing, _phase((self._each(_FIRST),), made, at(_FIRST), self._is_last)]
        else:
            is_pivot, made = apply("eq", _FIRST, 0), self._at((*rows, *columns), k, _VERTEX)
            stores = [store._replace(condition=apply("not", is_pivot)) for store in relaxing.stores]
            stores += (Store(*pair, is_pivot) for pair in zip(made, at(k), strict=True))
            phases = [copying, replace(relaxing, stores=tuple(stores))]
        vertices = length_of("the rows", leaving[0].shape[-1])
        title = "the rows and columns of a block of pivots"
        return self._sweep(title, (Loop(_VERTEX, vertices, vertices),), phases, own)

    def _at(self, arrays: Sequence[Array], *subscripts: Expr) -> Element:
        return tuple(array.at(*map(index, self.batch), *subscripts) for array in arrays)

    def _each(self, name: Expr) -> Loop:
        """A loop over all the pivots."""
        width = length_of("the block", self.width)
        return Loop(name, width, width)

    @property
    def _is_last(self) -> Expr:
        return apply("eq", _PIVOT, size("the last pivot", self.width - 1))

    def _later(self, name: Expr, skipped: int = 1) -> tuple[Loop, Expr]:
        """A loop over the pivots from this step's, less those `skipped`, and the pivot that it is at."""
        loop, start = self._each(name), apply("add", _PIVOT, skipped) if skipped else _PIVOT
        return replace(loop, count=apply("sub", loop.most, start)), apply("add", start, name)

    def _sweep(
        self, title: str, inner: tuple[Loop, ...], phases: Sequence[Phase], own: tuple[Array, ...]
    ) -> Sweep:
        batch = (Loop(index(name), *[length_of(name, extent)] * 2) for name, extent in self.batch.items())
        outline = Outline(title, (*batch, *inner), self._each(_PIVOT), tuple(phases), own)
        return replace(lower_outline(outline), auxiliary=True)


def _locals(name: str, like: Sequence[Array], shape: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(Array.contiguous(f"#{name}.{at}", array.dtype, shape) for at, array in enumerate(like))


def _phase(cells: tuple[Loop, ...], targets: Element, values: Element, guard: Expr = TRUE) -> Phase:
    """Works out all the values before it stores any, since they may read the targets."""
    values = tuple(cast(value, target.dtype) for target, value in zip(targets, values, strict=True))
    results = tuple(register(f"new {target.value.name}", target.dtype) for target in targets)
    computing = Fold(TRUE, results, values, tuple(const(0, value.dtype) for value in values))
    return Phase(cells, guard, (computing,), tuple(map(Store, targets, results)))
