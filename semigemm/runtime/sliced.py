"""Runs a problem slice by slice, on operands that are already where the kernels can read them."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from semigemm.planning.checks import plan_checks
from semigemm.planning.lowering import lower
from semigemm.planning.nest import elementwise
from semigemm.planning.plan import Plan, Rebase
from semigemm.planning.slices import Shape, Slice, Slicing
from semigemm.planning.windows import Position, scalars_at
from semigemm.problem.operands import Array, size_of
from semigemm.problem.problem import arg_outputs
from semigemm.runtime.backend import Backend, Frame, Preferences
from semigemm.runtime.executable import Executable, allocate
from semigemm.runtime.progress import with_progress
from semigemm.runtime.scheduled import Scheduled
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.expr import loads_in

_MOST_NAMED = 12  # cut indices in a summary


class Visit(NamedTuple):
    """One slice, and whether it is the first and the last of its tile."""

    position: Position
    slice: Slice
    opens: bool
    closes: bool


class Divided(Executable):
    """What all ways of running slices share. An explanation shows the steps of the first slice."""

    manner = "cut into"
    phases = ("begin", "add", "end")

    def __init__(self, slicing: Slicing, backend: Backend, preferences: Preferences) -> None:
        super().__init__([], backend, preferences)
        self.slicing, self.full = slicing, slicing.full
        self._phases: dict[tuple[Slice, str], Executable] = {}
        cuts = [f"{name} into {count:,}" for name, count in slicing.counts.items()]
        cuts[_MOST_NAMED:] = ["…"] * (len(cuts) > _MOST_NAMED)
        self.division = f"{self.manner} {slicing.count:,} slices ({', '.join(cuts) or 'nothing is cut'})"

    def phase(self, slice: Slice, name: str) -> Executable:
        if (slice, name) not in self._phases:
            quietly = replace(self.preferences, progress=False)
            self._phases[slice, name] = Executable.of(
                getattr(slice, name), slice.given, self.backend, quietly
            )
        return self._phases[slice, name]

    @property
    def may_wait(self) -> bool:
        slices = map(self.slicing.slice, self.slicing.shapes())
        phases = (self.phase(each, name) for each in slices for name in self.phases)
        return self.slicing.settings.check or any(phase.may_wait for phase in phases)

    def visit(self, number: int) -> Visit:
        (position, shape), part = self.slicing.locate(number), number % self.slicing.per_tile
        return Visit(position, self.slicing.slice(shape), part == 0, part == self.slicing.per_tile - 1)

    def counting(self) -> AbstractContextManager[Iterable[int]]:
        """The slices' numbers, with a progress bar."""
        return with_progress(range(self.slicing.count), self.preferences.progress)

    def temporary_memory(self) -> int:
        """The totals, and the most that any slice needs beside them."""
        return size_of(self.full.totals.arrays) + max(map(self._peak, self.slicing.shapes()))

    def scheduled(self, held: int = 0) -> Iterator[Scheduled]:
        for name in self.phases:
            yield from self.phase(self.full, name).scheduled(held + size_of(self.full.totals.arrays))

    def _peak(self, shape: Shape) -> int:
        phases = (self.phase(self.slicing.slice(shape), name) for name in self.phases)
        return max(phase.temporary_memory() for phase in phases)


class Sliced(Divided):
    """The data is checked once, at the start. A given output that is at risk is worked on in a copy."""

    def __init__(self, slicing: Slicing, backend: Backend, preferences: Preferences) -> None:
        problem, settings = slicing.problem, slicing.settings
        # A check of what an inner statement makes must wait for its slice.
        late = tuple(
            c
            for c in problem.checks
            if any(x.value.name not in problem.reads for x in loads_in([c.condition]))
        )
        early = [check for check in problem.checks if check not in late]
        checks = plan_checks(early, problem.extents) if settings.check else []
        is_at_risk = bool(problem.inner) or _overlaps(slicing) or slicing.may_overflow_late
        guarded = problem.assignment != ":=" and is_at_risk
        self._copies = copies = tuple(_copy_of(array) for array in problem.outputs if guarded)
        unchecked = replace(problem, checks=late, outputs=copies or problem.outputs)
        super().__init__(replace(slicing, problem=unchecked), backend, preferences)

        # Winners are named after their output, so those of a copy are pointed at the call's own.
        winners = arg_outputs(problem) if copies and settings.arg else ()
        pointing = [
            Rebase(new.name, own, 0) for new, own in zip(arg_outputs(unchecked), winners, strict=False)
        ]
        before, after = [*pointing, *_copying(problem.outputs, copies)], _copying(copies, problem.outputs)
        given = {*problem.reads, *(array.name for array in (*problem.outputs, *copies, *winners))}
        self._checks, self._before, self._after = (
            Executable.of(plan, given, backend, preferences) for plan in (checks, before, after)
        )

    def __call__(self, frame: Frame) -> None:
        self._checks(frame)
        frame = replace(frame, addresses=dict(frame.addresses), owners=dict(frame.owners))
        allocate((*self._copies, *self.full.totals.arrays), frame)
        self._before(frame)
        whole = dict(frame.addresses)  # slices reuse names
        with self.counting() as numbers:
            for position, slice, opens, closes in map(self.visit, numbers):
                frame.scalars.update(scalars_at(position))
                for window in (*slice.inputs, *slice.outputs * closes):
                    array = window.array
                    shift = window.offset(position, array.strides) * dtypes.itemsize(array.dtype)
                    frame.addresses[array.name] = whole[window.source] + shift
                for name in self.phases[not opens : 2 + closes]:
                    self.phase(slice, name)(frame)
        self._after(frame)

    def temporary_memory(self) -> int:
        copying = max(self._before.temporary_memory(), self._after.temporary_memory())
        working = max(size_of(self.full.totals.arrays) + copying, super().temporary_memory())
        return max(self._checks.temporary_memory(), size_of(self._copies) + working)

    def scheduled(self, held: int = 0) -> Iterator[Scheduled]:
        yield from self._checks.scheduled(held)
        held += size_of(self._copies)
        yield from self._before.scheduled(held + size_of(self.full.totals.arrays))
        yield from super().scheduled(held)
        yield from self._after.scheduled(held + size_of(self.full.totals.arrays))


def _overlaps(slicing: Slicing) -> bool:
    return any(window.source in slicing.settings.overlapping for window in slicing.full.inputs)


def _copy_of(array: Array) -> Array:
    return Array.contiguous(f"#copy {array.name}", array.dtype, array.shape)


def _copying(sources: tuple[Array, ...], targets: tuple[Array, ...]) -> Plan:
    plan: Plan = []
    for source, target in zip(sources, targets, strict=False):
        extents = {f"#{axis}": length for axis, length in enumerate(source.shape)}
        nest = elementwise(f"copy {source.name}", extents, list(extents), (source.at(*map(index, extents)),))
        plan.append(lower(nest.writing([target.at(*map(index, extents))])))
    return plan
