"""Lists the forms in which a phase can run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from semigemm.cpu.sweeps.costs import Costs, is_fallback
from semigemm.cpu.sweeps.schedule import Family
from semigemm.cpu.sweeps.tidying import changed, simplified, tidied
from semigemm.cpu.sweeps.unrolling import is_plain, unrolled
from semigemm.cpu.sweeps.variant import LANE_ZERO, Form
from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Sweep
from semigemm.scalar.build import apply, rebuilt
from semigemm.scalar.expr import Expr, fold, walk

_UNROLLED_TURNS, _UNROLLED_NODES = 4, 200  # the most, of a fold that is written out
_GROUP, _GROUPED_TURNS = 4, 8  # terms that are combined first, in a loop of at least so many turns


def innermost_choices(loops: Sequence[Loop]) -> Iterator[tuple[Loop, ...]]:
    """The nest with each loop innermost on which no other's count depends, its own order first."""
    needed = set(walk(loop.count for loop in loops))
    for loop in reversed(loops):
        if loop.index not in needed:
            yield (*(other for other in loops if other is not loop), loop)


def cell_forms(phase: Phase, lanes: int, sweep: Sweep) -> Iterator[Form]:
    """A form for each loop of cells that can take the lanes."""
    for cells in innermost_choices(phase.cells):
        most = sweep.most(cells[-1:])
        fills_lanes = cells[-1].count is cells[-1].most and most % lanes == 0
        form = _own_terms(replace(phase, cells=cells), "cells", lanes, sweep)
        yield replace(form, fills_lanes=fills_lanes, is_short=most < 2 * lanes)


def term_forms(phase: Phase, lanes: int, costs: Costs) -> Iterator[Form]:
    """The form in which each fold has the lanes along its best loop, if any has a loop."""
    numbers = frozenset(number for number, each in enumerate(phase.folds) if each.loops)

    def cost(each: Fold) -> float:
        return costs.step(Form(replace(phase, folds=(each,)), "terms", lanes, frozenset([0])))

    def best(each: Fold) -> Fold:
        return min((replace(each, loops=loops) for loops in innermost_choices(each.loops)), key=cost)

    if numbers:
        folds = tuple(best(each) if each.loops else each for each in phase.folds)
        yield Form(replace(phase, folds=folds), "terms", lanes, numbers)


def batch_form(phase: Phase, lanes: int, sweep: Sweep) -> Form:
    """The form with lanes along the batch, whose locals are interleaved: each element becomes a vector."""
    lane = apply("sub", sweep.spec.batch[-1].index, LANE_ZERO)

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "load" and expr.value >= len(sweep.buffers):
            args = [apply("add", apply("mul", args[0], lanes), lane)]
        return rebuilt(expr, args)

    def interleaved(roots: Iterable[Expr]) -> tuple[Expr, ...]:
        return fold(simplified(roots), visit)

    return _own_terms(changed(phase, interleaved), "batch", lanes, sweep)


def _own_terms(phase: Phase, family: Family, lanes: int, sweep: Sweep) -> Form:
    """A form in which each lane takes all the terms of its cell."""
    is_long = any(is_plain(f) and sweep.most(f.loops[-1:]) >= _GROUPED_TURNS for f in phase.folds)
    return Form(phase, family, lanes, group=_GROUP if is_long else 1)


def with_short_folds_unrolled(form: Form, sweep: Sweep) -> Form:
    def written_out(each: Fold) -> Fold:
        if (
            len(each.loops) != 1
            or each.loops[0].count is not each.loops[0].most
            or is_fallback(each, form.phase)
        ):
            return each
        turns = sweep.most(each.loops)
        is_short = 0 < turns <= _UNROLLED_TURNS and turns * len(walk(each.update)) <= _UNROLLED_NODES
        return unrolled(each, turns) if is_short else each

    if form.family not in ("cells", "batch"):
        return form
    return replace(form, phase=tidied(replace(form.phase, folds=tuple(map(written_out, form.phase.folds)))))
