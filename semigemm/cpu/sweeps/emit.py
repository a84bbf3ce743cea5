"""Writes the module of a sweep's kernel: the loops over the batch, the steps and each phase's cells."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from semigemm.codegen.scalars import type_name
from semigemm.codegen.sweep_names import SweepNames
from semigemm.cpu.sweeps.cells import LOOK_FOR_STOP, CellWriter
from semigemm.cpu.sweeps.interior import Interior, interior_of
from semigemm.cpu.sweeps.lanes import Lanes
from semigemm.cpu.sweeps.printer import SCALAR, Place, Printer
from semigemm.cpu.sweeps.tidying import ZERO, is_safe
from semigemm.cpu.sweeps.variant import IS_FIRST_ENTRY, LANE_ZERO, Call, Form, Variant
from semigemm.planning.sweeps.sweep import Phase
from semigemm.problem.limits import conjuncts
from semigemm.scalar.build import TRUE, all_of
from semigemm.scalar.dtypes import is_float
from semigemm.scalar.expr import Expr, walk


def module(variant: Variant, names: SweepNames, heading: str = "") -> str:
    return _Emitter(variant, names).module(heading)


def _expressions(phase: Phase) -> list[Expr]:
    return [*phase.read, *(store.target for store in phase.stores)]


class _Emitter:
    def __init__(self, variant: Variant, names: SweepNames) -> None:
        self._variant, self._spec, self._printer = variant, variant.spec, Printer(names)
        self._out = self._printer.out
        self._outer = [*(loop.index for loop in self._spec.batch), self._spec.steps.index]

    def module(self, heading: str) -> str:
        variant, printer, out = self._variant, self._printer, self._out
        out.comment(heading)
        out("from semigemm.cpu.primitives import *", "")
        widths = {
            self._width(number): form.lanes for number, form in enumerate(variant.forms) if form.lanes > 1
        }
        if variant.rows > 1:
            out(f"ROWS = {variant.rows}")
        out(*(f"{name} = {lanes}" for name, lanes in widths.items()), "", "", "@kernel")
        with printer.block("def compute(call, setup):"):
            out("# 1. Read the call's addresses and sizes.")
            self._arguments()
            out("", "# 2. Take the entries of the batch, and the steps of each in order.")
            with printer.block("for task in range(first_task, last_task):"):
                place, steps = self._entry(), self._spec.steps
                with printer.block(f"for {steps.index.value} in range({printer.value(steps.count)}):"):
                    printer.bind([steps.index], [steps.index.value])
                    out(LOOK_FOR_STOP)
                    for number, form in enumerate(variant.forms):
                        out("", f"# {number + 3}. Work out {self._made_by(form.phase)}.")
                        with printer.scope():
                            self._phase(form, self._width(number), place)
        return out.text()

    def _made_by(self, phase: Phase) -> str:
        """The names of what a phase stores to in every cell, or else of all that it stores to."""
        stores = [store for store in phase.stores if store.condition is TRUE] or phase.stores
        names = (self._printer.names.buffers[store.target.value].removesuffix("_ptr") for store in stores)
        return ", ".join(dict.fromkeys(names))

    def _width(self, number: int) -> str:
        widths = {form.lanes for form in self._variant.forms if form.lanes > 1}
        return "LANES" if len(widths) == 1 else f"LANES_IN_{number + 3}"

    def _arguments(self) -> None:
        spec, names, out = self._spec, self._printer.names, self._out
        out(f"first_task, last_task = word(call, {Call.FIRST:d}), word(call, {Call.LAST:d})")
        out(f"stop = word(call, {Call.STOP:d})")
        for at, (name, dtype) in enumerate(zip(names.buffers, (*spec.buffers, *spec.locals), strict=True)):
            out(f"{name} = pointer(word(call, {Call.OPERANDS + at}), {type_name(dtype)})")
        for at, (name, dtype) in enumerate(zip(names.parameters, spec.parameters, strict=True)):
            word = f"{'real' if is_float(dtype) else 'word'}(call, {Call.OPERANDS + len(names.buffers) + at})"
            out(f"{name} = {word if dtype in ('int64', 'float64') else f'{type_name(dtype)}({word})'}")
        if self._variant.is_shared:
            out(f"counters, parts = word(call, {Call.COUNTERS:d}), word(call, {Call.PARTS:d})")
            out("ticket, earlier_parts = take_ticket(counters), 0")

    def _entry(self) -> Place:
        """Finds the batch's indices from the number of a task."""
        printer, out, batch, rest = self._printer, self._out, self._spec.batch, "task"
        printer.bind([IS_FIRST_ENTRY], ["(task == first_task)"])
        for loop in reversed(batch):
            count, scale = printer.value(loop.count), ""
            if loop is batch[-1] and self._variant.lanes * self._variant.rows > 1:
                each = "LANES" if self._variant.lanes > 1 else "ROWS"
                count, scale = f"quotient({count} + {each} - 1, {each})", f" * {each}"
            out(f"{loop.index.value} = {rest if loop is batch[0] else f'remainder({rest}, {count})'}{scale}")
            printer.bind([loop.index], [loop.index.value])
            rest = f"quotient({rest}, {count})"
        if self._variant.lanes == 1:
            return SCALAR
        index = batch[-1].index
        printer.bind([LANE_ZERO], [index.value])
        out(f"entries = mask(prefix({printer.value(batch[-1].count)} - {index.value}, LANES))")
        return Place(Lanes(index, "LANES"), "entries")

    def _phase(self, form: Form, width: str, place: Place) -> None:
        writer, phase = CellWriter(self._printer, form, width, self._variant.is_watchful), form.phase
        with ExitStack() as blocks:
            # A guard of the step alone is settled before any cell, and alike by every thread.
            inner = {loop.index for loop in phase.cells}
            parts = conjuncts(phase.guard)
            early = [
                p for p in parts if is_safe([p]) and inner.isdisjoint(walk([p])) and not place.lanes.vary(p)
            ]
            blocks.enter_context(writer.provided(all_of(early), place))
            phase = replace(phase, guard=all_of(part for part in parts if part not in early))
            if self._variant.is_shared:
                blocks.enter_context(self._each_part("parts" if form.is_shared else "1"))

            outer = phase.cells[:-1] if form.family == "cells" else phase.cells
            if outer and form.is_shared:
                begin, end = self._share(outer[0].count, "1")
                self._printer.hoist(_expressions(phase))
                blocks.enter_context(writer.turns(outer[0].index, f"{begin}, {end}"))
            elif outer:
                self._printer.hoist(_expressions(phase))
            place = blocks.enter_context(writer.loops(outer[1:] if form.is_shared else outer, place))
            if form.family == "cells":
                self._vectors_of_cells(writer, replace(form, phase=phase), width)
            else:
                writer.cell(phase, place)

    @contextmanager
    def _each_part(self, parts: str) -> Iterator[None]:
        with self._printer.block(f"while ticket < earlier_parts + {parts}:"):
            self._out("""
                looks = 0
                while finished_parts(counters) < earlier_parts:
                    if is_set(stop):
                        return
                    looks = idle(looks)
            """)
            with self._printer.scope():
                yield
            self._out("finish_part(counters)", "ticket = take_ticket(counters)")
        self._out(f"earlier_parts += {parts}")

    def _share(self, count: Expr, unit: str) -> tuple[str, str]:
        """The ends of the ticket's part of a loop, which starts at a multiple of `unit`."""
        (total,) = self._printer.name([count])
        if unit == "1":
            self._out(f"share = quotient(maximum({total}, 0) + parts - 1, parts)")
        else:
            self._out(f"share = quotient(maximum({total}, 0) + parts * {unit} - 1, parts * {unit}) * {unit}")
        self._out("begin = (ticket - earlier_parts) * share", f"end = minimum(begin + share, {total})")
        return "begin", "end"

    def _vectors_of_cells(self, writer: CellWriter, form: Form, width: str) -> None:
        printer, out, phase = self._printer, self._out, form.phase
        loop, at = phase.cells[-1], phase.cells[-1].index.value
        lanes = Lanes(loop.index, width)
        interior = Interior(phase, ZERO, loop.count)
        if not form.is_short:
            interior = interior_of(phase, self._outer, self._variant.sizes)
        printer.hoist([*_expressions(phase), *_expressions(interior.phase)])
        is_cut = form.is_shared and len(phase.cells) == 1
        begin, end = self._share(loop.count, width) if is_cut else ("0", printer.name([loop.count])[0])

        is_uniform = (interior.first, interior.stop) == (ZERO, loop.count)
        if form.is_short or (is_uniform and form.fills_lanes):
            with writer.turns(loop.index, f"{begin}, {end}, {width}"):
                place = Place(lanes) if form.fills_lanes else writer.first_lanes(lanes, f"{end} - {at}")
                writer.cell(phase, place)
            return
        first, stop = printer.values([interior.first, interior.stop])
        out(f"inner_first, inner_last = {first}, {f'minimum({stop}, end)' if is_cut else stop} - {width}")
        out(f"{at} = {begin}")
        with printer.block(f"while {at} < {end}:"):
            printer.bind([loop.index], [at])
            out("# Whole vectors in the interior, where the guards on the cell's place are known to hold.")
            with printer.block(f"if inner_first <= {at}:"), printer.block(f"while {at} <= inner_last:"):
                writer.watch()
                writer.cell(interior.phase, Place(lanes))
                out(f"{at} += {width}")
            out("# A vector at an edge, under masks.")
            with printer.block(f"if {at} < {end}:"):
                writer.watch()
                writer.cell(phase, writer.first_lanes(lanes, f"{end} - {at}"))
                out(f"{at} += {width}")
