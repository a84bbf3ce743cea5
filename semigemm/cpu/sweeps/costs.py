"""Estimates a phase's time in cycles. Estimates only rank forms and decide how many threads pay."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import ceil, log2, prod

from semigemm.cpu.costs import weight
from semigemm.cpu.processor import Processor
from semigemm.cpu.sweeps.lanes import Lanes
from semigemm.cpu.sweeps.packing import is_packable
from semigemm.cpu.sweeps.tidying import ZERO, changed_fold, is_safe, replacing
from semigemm.cpu.sweeps.unrolling import is_plain
from semigemm.cpu.sweeps.variant import IS_FIRST_ENTRY, Form
from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Sweep
from semigemm.problem.limits import conjuncts
from semigemm.scalar.build import apply, rebuilt
from semigemm.scalar.dtypes import is_float, itemsize
from semigemm.scalar.expr import Expr, loads_in, walk
from semigemm.scalar.operations import is_costly

_LOOP = 3  # cycles to enter and leave a loop
_LATENCY = 4  # of one operation on a float state
_SCALAR_FUNCTION = 25  # a division, or a call of the C library
_FALLBACKS = 1 / 64  # the share of the cells that are taken to need a fold that `is_fallback`
_EDGE = 12  # a vector's masks, and the branches on them


@dataclass(frozen=True)
class Costs:
    """The costs of one sweep's phases, at its sizes."""

    sweep: Sweep
    processor: Processor

    def turns(self, loop: Loop) -> float:
        """A count that changes is taken to be half of its most."""
        most = self.sweep.most((loop,))
        return most if loop.count is loop.most else (most + 1) / 2

    def step(self, form: Form) -> float:
        """The cycles of a phase in an average step, for one entry of the batch or one vector of them."""
        phase, lanes = form.phase, Lanes()
        cells, edges = prod(map(self.turns, phase.cells)), 0.0
        if form.family == "batch":
            lanes = Lanes(self.sweep.spec.batch[-1].index)
        elif form.family == "cells":
            lanes, along = Lanes(phase.cells[-1].index), self.turns(phase.cells[-1])
            lines = prod(map(self.turns, phase.cells[:-1]))
            is_fixed = phase.cells[-1].count is phase.cells[-1].most
            cells = lines * (ceil(along / form.lanes) if is_fixed else along / form.lanes + 1.5)
            edges = 0 if form.fills_lanes else lines * _EDGE

        cell = 1 + self._work([phase.guard], lanes, form.lanes)
        for number, each in enumerate(phase.folds):
            own = self._along_terms(each, form) if number in form.folds else self._fold(each, lanes, form)
            cell += (_FALLBACKS if is_fallback(each, phase) else self._share(each.guard)) * own
            lanes = lanes.after(each)
        for target, value, condition in phase.stores:
            is_fault = condition.op == "var" and not lanes.vary(target)
            cell += (
                0
                if is_fault
                else self._share(condition) * 1.5 * self._work([target, value], lanes, form.lanes)
            )
        return self._share(phase.guard) * (_LOOP + edges + cells * cell)

    def _share(self, condition: Expr) -> float:
        """The share of the cells at which a condition holds. An equation of indices seldom does."""
        parts, (entries, steps, _, _) = conjuncts(condition), self.sweep.sizes
        is_seldom = any(part.op == "eq" and is_safe([part]) for part in parts)
        return 1 / max(1, (steps if is_seldom else 1) * (entries if IS_FIRST_ENTRY in parts else 1))

    def _fold(self, each: Fold, lanes: Lanes, form: Form) -> float:
        lanes, cells = lanes.inside(each), form.phase.cells
        if form.family == "cells":
            each = self._as_packed(each, cells)
        ending = self._work(each.outputs, lanes, form.lanes)
        if not each.loops:
            return ending
        once, turn = self._update(each, lanes, form.lanes)
        turn = max(turn, _latency(each) / (form.group if is_plain(each) else 1))
        return ending + prod(map(self.turns, each.loops[:-1])) * (once + self.turns(each.loops[-1]) * turn)

    def _as_packed(self, each: Fold, cells: tuple[Loop, ...]) -> Fold:
        """The fold with the loads that `packing` will copy made contiguous."""
        copies = {}
        for load in loads_in([*each.term, *each.outputs]):
            if is_packable(load, (*cells, *each.loops), cells[-1], self.sweep):
                indices = [loop.index for loop in (cells[-1], *each.loops) if loop.index in walk([load])]
                copies[load] = rebuilt(load, [reduce(partial(apply, "add"), indices)])
        return changed_fold(each, replacing(copies)) if copies else each

    def _along_terms(self, each: Fold, form: Form) -> float:
        assert each.accumulator
        state = frozenset([*each.accumulator.state, *each.accumulator.other])
        lanes = Lanes(each.loops[-1].index, vectors=state)
        once, turn = self._update(each, lanes, form.lanes)
        line = once + _LOOP + ceil(self.turns(each.loops[-1]) / form.lanes) * max(turn, _latency(each))
        merges = sum(
            self._work(each.accumulator.merge, lanes, 1 << level) + 2
            for level in range(int(log2(form.lanes)))
        )
        return prod(map(self.turns, each.loops[:-1])) * line + merges + self._work(each.outputs, Lanes(), 1)

    def _update(self, each: Fold, lanes: Lanes, width: int) -> tuple[float, float]:
        """The cycles before a fold's innermost loop, and those of each turn."""
        assert each.accumulator
        changing, order = {each.loops[-1].index, *each.accumulator.state}, walk(each.update)
        for expr in order:
            if not changing.isdisjoint(expr.args):
                changing.add(expr)
        fixed = self._sum([expr for expr in order if expr not in changing], order, lanes, width)
        return _LOOP + fixed, 0.5 + self._sum([x for x in order if x in changing], order, lanes, width)

    def _work(self, roots: Iterable[Expr], lanes: Lanes, width: int) -> float:
        order = walk(roots)
        return self._sum(order, order, lanes, width)

    def _sum(self, counted: Sequence[Expr], order: Sequence[Expr], lanes: Lanes, width: int) -> float:
        """The cycles of some nodes of an expression. Sums of indices are taken to be free."""
        vectors, data = {lanes.index, *lanes.vectors}, set[Expr]()
        for expr in order:
            if not vectors.isdisjoint(expr.args):
                vectors.add(expr)
            if expr.op == "load" or expr.dtype != "int64" or not data.isdisjoint(expr.args):
                data.add(expr)
        cycles = 0.0
        for expr in counted:
            if not expr.args:
                continue
            if expr not in vectors or width == 1:
                cycles += _SCALAR_FUNCTION if is_costly(expr.op) else 0.4 if expr in data else 0.1
            elif expr.op == "load":
                cycles += self._access(expr, lanes, width)
            elif expr in data or is_costly(expr.op):
                cycles += 0.5 * weight(expr.op) * self._registers(expr, width)
        return cycles

    def _access(self, load: Expr, lanes: Lanes, width: int) -> float:
        stride = lanes.usual_stride(load.args[0])
        if stride is not None and (stride is ZERO or (stride.op == "const" and abs(stride.value) == 1)):
            return 0.8 * self._registers(load, width)
        return 4 + width * (1.5 if self.processor.vector_bytes == 64 else 2)

    def _registers(self, expr: Expr, width: int) -> float:
        """How many a vector takes. One that is narrower than a register is a little cheaper."""
        size = max(itemsize(part.dtype) for part in (expr, *(() if expr.op == "load" else expr.args)))
        share = width * size / self.processor.vector_bytes
        return max(share, 0.7 + 0.3 * share)


def is_fallback(each: Fold, phase: Phase) -> bool:
    """Whether a fold loops only where a result of the same cell has failed a test."""
    results = {result for other in phase.folds for result in other.results}
    failures = (part for part in conjuncts(each.guard) if part.op == "not")
    return bool(each.loops) and not results.isdisjoint(walk(failures))


def _latency(each: Fold) -> float:
    """The least cycles from one state to the next."""
    assert each.accumulator
    return _LATENCY if any(map(is_float, each.accumulator.dtypes)) else 1
