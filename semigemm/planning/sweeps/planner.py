"""Plans a recurrence: its checks, one sweep, and a look at the faults that the sweep has met."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from semigemm.planning.checks import plan_checks
from semigemm.planning.lowering import check_countable, lower
from semigemm.planning.nest import fill, temporary
from semigemm.planning.plan import Choice, Plan, Settings
from semigemm.planning.sweeps import folds
from semigemm.planning.sweeps.integers import plan_by_growth
from semigemm.planning.sweeps.lowering import lower_outline
from semigemm.planning.sweeps.placing import Placing, batch_loops, placing_of, step_loop
from semigemm.planning.sweeps.stencils import Placer, stencil_of
from semigemm.planning.sweeps.storage import storage_of
from semigemm.planning.sweeps.sweep import Outline, Phase, Store
from semigemm.problem.problem import Check
from semigemm.problem.recurrence import Recurrence, Table
from semigemm.problem.recurrent.dependencies import dependencies_of
from semigemm.problem.recurrent.order import simultaneous
from semigemm.scalar.build import cast, const, rebuilt
from semigemm.scalar.expr import Expr, fold, loads_in
from semigemm.scalar.facts import Facts
from semigemm.scalar.rounding import in_single_precision


def plan_recurrence(recurrence: Recurrence, settings: Settings) -> Plan:
    plan = plan_checks(recurrence.checks, recurrence.extents) if settings.check else []
    if not any(all(table.extents.values()) for table in recurrence.tables):
        return plan
    return [*plan, *plan_by_growth(recurrence, settings.check, partial(_plan_sweep, settings.check))]


def _plan_sweep(check: bool, recurrence: Recurrence) -> Plan:
    outliner = _Outliner(recurrence, check)
    sweep = lower_outline(outliner.outline(), in_single_precision if recurrence.is_widened else tuple)
    sweep = replace(sweep, statements=recurrence.title)
    check_countable(recurrence.title, sweep.sizes[0] * sweep.sizes[1])
    if not outliner.faults:
        return [sweep]
    report = outliner.report
    clearing = lower(fill([report], (const(0, "int64"),)))
    return [clearing, sweep, Choice(report, partial(_refuse, outliner.faults))]


def _refuse(faults: Sequence[Check], report: np.ndarray) -> None:
    for fault, (has_occurred, witness) in zip(faults, report.tolist(), strict=True):
        if has_occurred:
            raise fault.error(
                f"{fault.message}\n    it takes the value {witness}" if fault.witness else fault.message
            )


class _Outliner:
    """Gives each table a phase, or the one before it if it reads nothing new there but its own cell."""

    def __init__(self, recurrence: Recurrence, check: bool) -> None:
        self._recurrence, dependencies = recurrence, dependencies_of(recurrence.tables)
        self._tables = [table for table in recurrence.tables if all(table.extents.values())]
        self._storages = {table: storage_of(recurrence, table, dependencies) for table in self._tables}
        self._dependencies = dependencies
        for time in recurrence.order.times:
            dependencies = simultaneous(dependencies, time)
        self._simultaneous = dependencies
        self._cells = {table: folds.cell_of(table, check) for table in self._tables}
        self.faults = [fault for cell in self._cells.values() for fault in cell.faults]
        self.report = temporary("faults of cells", "int64", (len(self.faults), 2))
        self._fresh: dict[Expr, Expr] = {}  # the results that hold the cells which this phase has made

    def outline(self) -> Outline:
        phases: list[Phase] = []
        for table in self._tables:
            placing = placing_of(self._recurrence, table)
            if not (phases and self._can_join(table, placing, phases[-1])):
                phases.append(Phase(placing.cells, placing.guard, (), ()))
                self._fresh = {}
            phases[-1] = self._with_table(phases[-1], table, placing)

        # Cells that are read only while they are fresh need not be kept at all.
        read = {load.value for load in loads_in(expr for phase in phases for expr in phase.read)}
        own = [array for storage in self._storages.values() if storage.is_local for array in storage.arrays]
        idle = set(own).difference(read)
        kept = (replace(p, stores=tuple(s for s in p.stores if s.target.value not in idle)) for p in phases)
        recurrence, needed = self._recurrence, tuple(array for array in own if array in read)
        title = f"the recurrence of {', '.join(table.name for table in recurrence.tables)}"
        stencil = stencil_of(recurrence, self._cells, self._dependencies, self._copies)
        return Outline(title, batch_loops(recurrence), step_loop(recurrence), tuple(kept), needed, stencil)

    def _can_join(self, table: Table, placing: Placing, phase: Phase) -> bool:
        made = {load.value for load in self._fresh}
        loads = (each.load for each in self._simultaneous if each.reader is table and each.load.value in made)
        is_alike = (placing.cells, placing.guard) == (phase.cells, phase.guard)
        return is_alike and all(
            load in self._fresh for load in placing.placed(Facts.within(table.extents).simplified(loads))
        )

    def _with_table(self, phase: Phase, table: Table, placing: Placing) -> Phase:
        def placed(roots: Iterable[Expr]) -> tuple[Expr, ...]:
            return fold(placing.placed(roots), self._located)

        cell, storage = self._cells[table], self._storages[table]
        own = tuple(folds.mapped(each, placed) for each in cell.folds)
        element = placing.placed(table.element)
        self._fresh.update(zip(element, cell.value, strict=True))

        stores = list(map(Store, map(storage.holding, element), cell.value)) if storage.is_local else []
        stores += self._copies(table, placed)
        return replace(phase, folds=(*phase.folds, *own), stores=(*phase.stores, *stores))

    def _copies(self, table: Table, placed: Placer) -> list[Store]:
        """The stores by which a table's cell, and its faults, leave the sweep."""
        cell, stores = self._cells[table], []
        for tap in (tap for tap in self._recurrence.taps if tap.table == table.name):
            parts = Facts.within(table.extents).simplified([tap.value, tap.condition, *tap.target.args])
            value, condition, *subscripts = placed(parts)
            stores.append(Store(tap.target.value.at(*subscripts), cast(value, tap.target.dtype), condition))
        for fault in cell.faults:
            (condition,), row = placed([fault.condition]), const(self.faults.index(fault))
            stores.append(Store(self.report.at(row, const(0)), const(1, "int64"), condition))
            if fault.witness:
                stores.append(Store(self.report.at(row, const(1)), fault.witness, condition))
        return stores

    def _located(self, expr: Expr, args: list[Expr]) -> Expr:
        """A load of a table becomes one of the place where that cell is."""
        if expr.op != "load" or expr.value.name not in self._recurrence.owners:
            return rebuilt(expr, args)
        storage = self._storages[self._recurrence.owners[expr.value.name]]
        return self._fresh.get(expr) or storage.holding(rebuilt(expr, args))
