"""Runs a few entries of the batch together, so that each vector of a matrix which they share is loaded once.

    for j:  a[j] = f(sum of w[i] * A[i,j])     -->     for j:  sums[0,j], sums[1,j], … = one loop over i
                                                       for row, j:  a[row,j] = f(sums[row,j])

The batch's index becomes that of the first row, and each local gets an axis of rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from semigemm.cpu.sweeps.additions import Additions
from semigemm.cpu.sweeps.costs import is_fallback
from semigemm.cpu.sweeps.tidying import changed, replacing
from semigemm.cpu.sweeps.unrolling import is_plain
from semigemm.cpu.sweeps.variant import Form
from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Store, Sweep
from semigemm.problem.operands import Array
from semigemm.scalar.build import TRUE, apply, const, rebuilt, substitute
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, fold, loads_in, var, variables, walk
from semigemm.semiring.accumulator import folding

_ROW = var("cells_row", "int64")


def shared_bytes(each: Fold, form: Form, sweep: Sweep) -> int:
    """The size of the matrices that all entries of the batch read in this fold; 0 if rows cannot share it."""
    phase = form.phase
    if not (sweep.spec.batch and form.family == "cells" and is_plain(each)) or is_fallback(each, phase):
        return 0
    entry, results = sweep.spec.batch[-1].index, {r for other in phase.folds for r in other.results}

    def is_common(*roots: Expr) -> bool:
        is_local = any(load.value >= len(sweep.buffers) for load in loads_in(roots))
        return not is_local and {entry, *results}.isdisjoint(walk(roots))

    counts = (loop.count for loop in (*phase.cells, *each.loops))
    if not (is_common(phase.guard, each.guard, *counts) and results.isdisjoint(walk(each.term))):
        return 0
    sides = phase.cells[-1], each.loops[-1]
    matrices = (x for x in loads_in(each.term) if is_common(x) and {s.index for s in sides} <= set(walk([x])))
    return sum(itemsize(matrix.dtype) for matrix in matrices) * sweep.most(sides)


def in_rows(forms: Sequence[Form], sweep: Sweep, rows: int) -> tuple[list[Form], Sweep]:
    """The forms for so many entries at a time, and the sweep with the locals that they need."""
    tiler, tiled = _Tiler(sweep, rows), []
    for form in forms:
        folds = []
        for each in form.phase.folds:
            if shared_bytes(each, form, sweep):
                products, each = tiler.split(each, form)
                tiled.append(products)
            folds.append(each)
        tiled.append(replace(form, phase=tiler.for_each_row(replace(form.phase, folds=tuple(folds)))))
    return tiled, tiler.additions.sweep


class _Tiler:
    def __init__(self, sweep: Sweep, rows: int) -> None:
        wider = (Array.contiguous(array.name, array.dtype, (rows, *array.shape)) for array in sweep.locals)
        self.additions, self._rows = Additions(replace(sweep, locals=tuple(wider))), rows
        self._entries = sweep.spec.batch[-1]
        self._pitches: dict[int, Expr] = {}  # the elements in a row of each local, by its number
        for at, array in enumerate(sweep.locals):
            elements = array.nbytes // itemsize(sweep.spec.locals[at])
            self._pitches[len(sweep.buffers) + at] = self.additions.parameter(
                f"size of {array.name}", elements
            )
        most = self.additions.parameter("rows", rows)
        left = apply("sub", self._entries.count, self._entries.index)
        self._loop = Loop(_ROW, apply("min", most, left), most)

    def for_each_row(self, phase: Phase) -> Phase:
        phase = changed(phase, partial(self._in_row, _ROW))
        return replace(phase, cells=(self._loop, *phase.cells))

    def split(self, each: Fold, form: Form) -> tuple[Form, Fold]:
        """A form that leaves the fold's state in a local for all rows, and the fold that then reads it."""
        assert each.accumulator
        op, (state,), cells = each.accumulator.step[0].op, each.accumulator.state, form.phase.cells
        kept = self.additions.local("products", state.dtype, (self._loop, *cells))

        # A row past the end of the batch repeats the last one.
        numbers = [apply("min", apply("sub", self._loop.count, 1), row) for row in range(self._rows)]
        terms = tuple(term for row in numbers for term in self._in_row(row, each.term))
        init = each.accumulator.init * self._rows
        together = folding(init, lambda a, b: tuple(map(partial(apply, op), a, b)))
        results = variables("r", together.dtypes)
        products = Fold(each.guard, results, together.state, init, each.loops, terms, TRUE, together)
        targets = (replacing({_ROW: const(row, "int64")})([kept])[0] for row in range(self._rows))
        phase = Phase(cells, form.phase.guard, (products,), tuple(map(Store, targets, results)))
        reading = Fold(each.guard, each.results, substitute(each.outputs, {state: kept}), each.otherwise)
        return replace(form, phase=phase, group=1), reading

    def _in_row(self, row: Expr, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        def visit(expr: Expr, args: list[Expr]) -> Expr:
            if expr is self._entries.index:
                return apply("add", expr, row)
            if expr.op == "load" and expr.value in self._pitches:
                args = [apply("add", apply("mul", row, self._pitches[expr.value]), args[0])]
            return rebuilt(expr, args)

        return fold(roots, visit)
