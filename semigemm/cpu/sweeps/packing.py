"""Copies what every step would gather into a local, once, in the order of the lanes.

for i in lanes, j:  … A[i,j] …        -->        if step == 0:  for j, i:  packed[j,i] = A[i,j]
                                                 for i in lanes, j:  … packed[j,i] …
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from semigemm.cpu.sweeps.additions import Additions
from semigemm.cpu.sweeps.lanes import Lanes
from semigemm.cpu.sweeps.tidying import changed_fold, holds_once, is_safe, replacing
from semigemm.cpu.sweeps.variant import IS_FIRST_ENTRY, Form
from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Store, Sweep
from semigemm.scalar.build import TRUE, all_of, apply, rebuilt
from semigemm.scalar.expr import Expr, loads_in, walk

_LEAST_STEPS = 4  # for which a copy pays
_MOST_ELEMENTS = 1 << 21


def is_packable(load: Expr, loops: Sequence[Loop], along: Loop, sweep: Sweep) -> bool:
    """Whether a load is strided along the lanes, and alike in every step.

    `loops` are those of the cells and the fold that it lies in.
    """
    (offset,), written = load.args, {array.name for array in sweep.writes}
    if load.value >= min(len(sweep.buffers), len(sweep.reaches)) or sweep.buffers[load.value] in written:
        return False
    indices = {loop.index for loop in (*sweep.spec.batch, *loops)}
    if not (is_safe([offset]) and indices.issuperset(x for x in walk([offset]) if x.op == "var")):
        return False
    stride = Lanes(along.index).usual_stride(offset)
    is_strided = stride is None or stride.op != "const"
    is_worthy = sweep.sizes[1] >= _LEAST_STEPS and sweep.most(_used(loops, offset)) <= _MOST_ELEMENTS
    return is_strided and is_worthy and bool(sweep.reaches[load.value])


def packed(forms: Sequence[Form], sweep: Sweep) -> tuple[list[Form], Sweep]:
    """The forms, after those that fill the copies which they now read; and the sweep that has the copies."""
    packer, changed = _Packer(sweep), []
    for form in forms:
        if form.family == "cells":
            folds = tuple(map(partial(packer.reading_copies, form.phase.cells), form.phase.folds))
            form = replace(form, phase=replace(form.phase, folds=folds))
        changed.append(form)
    return [*packer.fillings, *changed], packer.sweep


def _used(loops: Sequence[Loop], offset: Expr) -> tuple[Loop, ...]:
    return tuple(loop for loop in loops if loop.index in walk([offset]))


class _Packer(Additions):
    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        self.fillings: list[Form] = []
        self._copies: dict[tuple[Expr, tuple[Loop, ...]], Expr] = {}

    def reading_copies(self, cells: tuple[Loop, ...], each: Fold) -> Fold:
        loops, replacements = (*cells[:-1], *each.loops, cells[-1]), {}
        for load in loads_in([*each.term, *each.outputs]):
            if is_packable(load, loops, cells[-1], self.sweep) and not holds_once(each.guard, self.sweep):
                key = load, _used(loops, load.args[0])
                if key not in self._copies:
                    self._copies[key] = self._copy(*key)
                replacements[load] = self._copies[key]
        return changed_fold(each, replacing(replacements))

    def _copy(self, load: Expr, loops: tuple[Loop, ...]) -> Expr:
        """Adds a local, and a phase that fills it. Returns the load of it that takes this one's place."""
        sweep, spec, name = self.sweep, self.sweep.spec, self.sweep.buffers[load.value]
        copy = self.local(f"packed {name}", load.dtype, loops)

        # The copy covers all of the loops, where guards may have kept the load in bounds.
        reach = sweep.reaches[load.value]
        first, last = self.parameter(f"{name} first", reach[0]), self.parameter(f"{name} last", reach[-1])
        harmless = rebuilt(load, [apply("min", apply("max", *load.args, first), last)])
        is_own = bool(_used(spec.batch, *load.args))  # whether each entry of the batch has other elements
        guard = all_of([apply("eq", spec.steps.index, 0), TRUE if is_own else IS_FIRST_ENTRY])
        whole = tuple(replace(loop, count=loop.most) for loop in loops)
        self.fillings.append(Form(Phase(whole, guard, (), (Store(copy, harmless),))))
        return copy
