"""Writes the work of one cell, or of a vector of them: its folds, and then its stores."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby

from semigemm.cpu.sweeps.lanes import Lanes
from semigemm.cpu.sweeps.printer import SCALAR, Place, Printer
from semigemm.cpu.sweeps.tidying import is_safe
from semigemm.cpu.sweeps.unrolling import combined, is_plain
from semigemm.cpu.sweeps.variant import Form
from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Store
from semigemm.problem.limits import conjuncts
from semigemm.scalar.build import TRUE, all_of, apply
from semigemm.scalar.expr import Expr

LOOK_FOR_STOP = """
    if is_set(stop):
        return
"""


def _grouped(stores: Sequence[Store]) -> Iterator[tuple[Expr, list[Store]]]:
    """Runs of stores with one condition, which they cannot change."""
    for condition, run in groupby(stores, lambda store: store.condition):
        if is_safe([condition]):
            yield condition, list(run)
        else:
            yield from ((condition, [store]) for store in run)


class CellWriter:
    """Writes one phase in its form. `width` is the name of the number of its lanes."""

    def __init__(self, printer: Printer, form: Form, width: str, is_watchful: bool) -> None:
        self._printer, self._out = printer, printer.out
        self._form, self._width, self._is_watchful = form, width, is_watchful

    def cell(self, phase: Phase, place: Place) -> None:
        if not phase.stores:
            self._out("pass")
            return
        with self._printer.scope(), self.provided(phase.guard, place) as inside:
            for number, each in enumerate(phase.folds):
                self._fold(each, inside, number in self._form.folds)
                inside = inside._replace(lanes=inside.lanes.after(each))
            for condition, stores in _grouped(phase.stores):
                with self.provided(condition, inside) as storing:
                    for store in stores:
                        self._printer.store(store.target, store.value, storing)

    @contextmanager
    def provided(self, condition: Expr, place: Place) -> Iterator[Place]:
        """Branches on the parts of a condition that all lanes share, and makes a mask of the others."""
        printer, parts = self._printer, conjuncts(condition)
        with ExitStack() as blocks:
            if shared := [part for part in parts if not place.lanes.vary(part)]:
                blocks.enter_context(printer.block(f"if {printer.value(all_of(shared))}:"))
            if own := [part for part in parts if part not in shared]:
                place = self._narrowed(place, printer.value(all_of(own), place))
                blocks.enter_context(printer.block(f"if any_lane({place.mask}):"))
            yield place

    @contextmanager
    def turns(self, index: Expr, bounds: str) -> Iterator[None]:
        """A loop of `index` over `range(bounds)`."""
        with self._printer.block(f"for {index.value} in range({bounds}):"):
            self._printer.bind([index], [index.value])
            self.watch()
            yield

    @contextmanager
    def loops(self, loops: Sequence[Loop], place: Place) -> Iterator[Place]:
        """Nested loops. Where lanes have counts of their own, each is masked once it has taken its turns."""
        with ExitStack() as blocks:
            for loop in loops:
                if place.lanes.vary(loop.count):
                    counts, source = self._printer.fresh("counts"), self._printer.value(loop.count, place)
                    self._out(f"{counts} = {f'where({place.mask}, {source}, 0)' if place.mask else source}")
                    blocks.enter_context(self.turns(loop.index, f"greatest({counts})"))
                    place = self._narrowed(Place(place.lanes), f"{loop.index.value} < {counts}")
                else:
                    blocks.enter_context(self.turns(loop.index, self._printer.value(loop.count)))
            yield place

    def watch(self) -> None:
        if self._is_watchful:
            self._out(LOOK_FOR_STOP)

    def first_lanes(self, lanes: Lanes, count: str) -> Place:
        return self._narrowed(Place(lanes), f"mask(prefix({count}, {lanes.width}))")

    def _narrowed(self, place: Place, condition: str) -> Place:
        mask, operand = (
            self._printer.fresh("live"),
            condition if condition.isidentifier() else f"({condition})",
        )
        self._out(f"{mask} = {place.mask} & {operand}" if place.mask else f"{mask} = {condition}")
        return place._replace(mask=mask)

    def _fold(self, each: Fold, place: Place, along_terms: bool) -> None:
        printer, after = self._printer, place.lanes.after(each)
        names = [printer.fresh("result") for _ in each.results]
        are_vectors = [result in after.vectors for result in each.results]
        if each.guard is not TRUE:
            printer.assign(names, printer.vectors(each.otherwise, place, are_vectors))
        with self.provided(each.guard, place) as guarded, ExitStack() as scopes:
            inside = guarded._replace(lanes=place.lanes.inside(each))
            if each.accumulator:
                scopes.enter_context(printer.scope())
                if along_terms:
                    self._reduce_along_lanes(each)
                else:
                    self._reduce(each, inside)
            outputs = printer.vectors(each.outputs, inside, are_vectors)
            for name, output in zip(names, outputs, strict=True):
                is_masked = guarded.mask != place.mask
                self._out(
                    f"{name} = where({guarded.mask}, {output}, {name})" if is_masked else f"{name} = {output}"
                )
        printer.bind(each.results, names)

    def _reduce(self, each: Fold, place: Place) -> None:
        """Takes one term after another. Each lane has a cell of its own."""
        printer, group = self._printer, self._form.group
        self._start(each, place)
        if not (group > 1 and each.loops and is_plain(each)) or place.lanes.vary(each.loops[-1].count):
            with self.loops(each.loops, place) as inside:
                self._update(each, each.update, inside, is_masked=inside.mask != place.mask)
            return
        assert each.accumulator
        index, step = each.loops[-1].index, each.accumulator.step[0]
        with self.loops(each.loops[:-1], place) as inside:
            (count,), is_masked = printer.name([each.loops[-1].count]), inside.mask != place.mask
            self._out(f"# Terms are combined {group} at a time, so that few operations wait for the state.")
            with self.turns(index, f"0, {count} - {group - 1}, {group}"):
                term = combined(each, (apply("add", index, at) for at in range(group)))
                self._update(each, [apply(step.op, *each.accumulator.state, term)], inside, is_masked)
            with self.turns(index, f"maximum({count}, 0) & -{group}, {count}"):
                self._update(each, each.update, inside, is_masked)

    def _reduce_along_lanes(self, each: Fold) -> None:
        """Gives each lane a share of one cell's terms, and then merges their states."""
        assert each.accumulator
        printer, accumulator, index, width = (
            self._printer,
            each.accumulator,
            each.loops[-1].index,
            self._width,
        )
        lanes = Lanes(index, width, frozenset(accumulator.state))
        state = self._start(each, Place(lanes))
        with self.loops(each.loops[:-1], SCALAR):
            (count,) = printer.name([each.loops[-1].count])
            with self.turns(index, f"0, {count} - ({width} - 1), {width}"):
                self._update(each, each.update, Place(lanes), is_masked=False)
            with self.turns(index, f"maximum({count}, 0) & -{width}, {count}, {width}"):
                tail = self.first_lanes(lanes, f"{count} - {index.value}")
                self._update(each, each.update, tail, is_masked=True)
        self._out("# Merge the lanes, half of them at a time.")
        for _ in range(self._form.lanes.bit_length() - 1):
            with printer.scope():
                halves = [f"{half}_half({name})" for half in ("lower", "upper") for name in state]
                names = [printer.fresh("half") for _ in halves]
                printer.assign(names, halves)
                printer.bind([*accumulator.state, *accumulator.other], names)
                state = [printer.fresh("state") for _ in state]
                printer.assign(state, printer.values(accumulator.merge))
        printer.bind(accumulator.state, state)

    def _start(self, each: Fold, place: Place) -> list[str]:
        assert each.accumulator
        printer, state = self._printer, each.accumulator.state
        names, are_vectors = (
            [printer.fresh("state") for _ in state],
            [s in place.lanes.vectors for s in state],
        )
        printer.assign(names, printer.vectors(each.accumulator.init, place, are_vectors))
        printer.bind(state, names)
        return names

    def _update(self, each: Fold, update: Sequence[Expr], place: Place, is_masked: bool) -> None:
        """Steps the state. Unless `is_masked`, nothing will read the lanes that are not live."""
        assert each.accumulator
        printer, state = self._printer, each.accumulator.state
        with printer.scope():
            names = printer.values(state)
            sources = printer.vectors(update, place, map(place.lanes.vary, state))
        if is_masked:
            sources = [f"where({place.mask}, {new}, {old})" for new, old in zip(sources, names, strict=True)]
        printer.assign(names, sources)
