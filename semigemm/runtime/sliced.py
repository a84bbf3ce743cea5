"""Runs a problem slice by slice, on operands that are already where the kernels can read them."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from semigemm.planning.checks import plan_checks
from semigemm.planning.lowering import lower
from semigemm.planning.nest import elementwise
from semigemm.planning.plan import Allocate, Free, Plan
from semigemm.planning.slices import Shape, Slice, Slicing
from semigemm.planning.windows import Position, scalars_at
from semigemm.problem.operands import Array, size_of
from semigemm.problem.problem import arg_outputs
from semigemm.runtime.backend import Backend, Frame, Preferences
from semigemm.runtime.executable import Executable
from semigemm.runtime.progress import with_progress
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
    """What all ways of running slices share. Its `plan`, for explanations, is that of the first slice."""

    manner = "cut into"
    phases = ("begin", "add", "end")

    def __init__(self, slicing: Slicing, backend: Backend, preferences: Preferences) -> None:
        super().__init__([], backend, preferences)
        self.slicing, self.full = slicing, slicing.full
        self.plan = [action for phase in self.phases for action in getattr(self.full, phase)]
        self._phases: dict[tuple[Slice, str], Executable] = {}
        cuts = [f"{name} into {count:,}" for name, count in slicing.counts.items()]
        cuts[_MOST_NAMED:] = ["…"] * (len(cuts) > _MOST_NAMED)
        self.division = f"{self.manner} {slicing.count:,} slices ({', '.join(cuts) or 'nothing is cut'})"

    def phase(self, slice: Slice, name: str) -> Executable:
        if (slice, name) not in self._phases:
            quietly = replace(self.preferences, progress=False)
            self._phases[slice, name] = Executable(getattr(slice, name), self.backend, quietly)
        return self._phases[slice, name]

    def visit(self, number: int) -> Visit:
        (position, shape), part = self.slicing.locate(number), number % self.slicing.per_tile
        return Visit(position, self.slicing.slice(shape), part == 0, part == self.slicing.per_tile - 1)

    def counting(self) -> AbstractContextManager[Iterable[int]]:
        """The slices' numbers, with a progress bar."""
        return with_progress(range(self.slicing.count), self.preferences.progress)

    def temporary_memory(self) -> int:
        """The totals, and the most that any slice needs beside them."""
        return size_of(self.full.totals.arrays) + max(map(self._peak, self.slicing.shapes()))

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
        pairs = zip(arg_outputs(unchecked), arg_outputs(problem), strict=True)
        self._winners = {alias.name: own.name for alias, own in pairs}  # they are named after their output
        totals = self.full.totals.arrays
        before = [*checks, Allocate((*copies, *totals)), *_copying(problem.outputs, copies)]
        after = [*_copying(copies, problem.outputs), Free((*copies, *totals))]
        self._before, self._after = (Executable(plan, backend, preferences) for plan in (before, after))
        self.plan = [*before, *self.plan, *after]

    def __call__(self, frame: Frame) -> None:
        self._before(frame)
        whole, frame = frame.addresses, replace(frame, addresses=dict(frame.addresses))  # slices reuse names
        with self.counting() as numbers:
            for position, slice, opens, closes in map(self.visit, numbers):
                frame.scalars.update(scalars_at(position))
                for window in (*slice.inputs, *slice.outputs * closes):
                    array = window.array
                    shift = window.offset(position, array.strides) * dtypes.itemsize(array.dtype)
                    frame.addresses[array.name] = (
                        whole[self._winners.get(window.source, window.source)] + shift
                    )
                for name in self.phases[not opens : 2 + closes]:
                    self.phase(slice, name)(frame)
        self._after(frame)

    def temporary_memory(self) -> int:
        return max(self._before.temporary_memory(), size_of(self._copies) + super().temporary_memory())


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
