"""Copies what every step would gather into a local, once, in the order of the lanes.

for i in lanes, j:  … A[i,j] …        -->        if step == 0:  for j, i:  packed[j,i] = A[i,j]
                                                 for i in lanes, j:  … packed[j,i] …
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from semigemm.cpu.sweeps.lanes import Lanes
from semigemm.cpu.sweeps.tidying import ZERO, changed_fold, holds_once, replacing, simplified
from semigemm.cpu.sweeps.variant import IS_FIRST_ENTRY, Form
from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Store, Sweep
from semigemm.problem.operands import Array
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.build import TRUE, all_of, apply, const, substitute
from semigemm.scalar.expr import Expr, loads_in, node, walk
from semigemm.scalar.linear import ONE, terms_of

_LEAST_STEPS = 4  # for which a copy pays
_MOST_ELEMENTS = 1 << 21
_ALIGNMENT = 16  # elements, on a multiple of which each line of a copy starts


def is_packable(load: Expr, loops: Sequence[Loop], along: Loop, sweep: Sweep) -> bool:
    """Whether a load is strided along the lanes, alike in every step, and harmless anywhere in its loops.

    `loops` are those of the cells and the fold that it lies in.
    """
    (offset,), written = load.args, {array.name for array in sweep.writes}
    if load.value >= min(len(sweep.buffers), len(sweep.reaches)) or sweep.buffers[load.value] in written:
        return False
    stride = Lanes(along.index).stride(offset)
    if stride is None or stride.op == "const" or sweep.sizes[1] < _LEAST_STEPS:
        return False
    numbers = {x: sweep.parameters[x.value] for x in walk([offset]) if x.op == "parameter"}
    known = {x: const(number, x.dtype) for x, number in numbers.items() if isinstance(number, int)}
    terms = terms_of(substitute([offset], known)[0])
    lowest = highest = terms.pop(ONE, 0)
    for loop in (*sweep.spec.batch, *loops):
        span = terms.pop(loop.index, 0) * (sweep.most((loop,)) - 1)
        lowest, highest = lowest + min(span, 0), highest + max(span, 0)
    is_harmless = lowest in sweep.reaches[load.value] and highest in sweep.reaches[load.value]
    return not terms and is_harmless and sweep.most(_used(loops, offset)) <= _MOST_ELEMENTS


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


class _Packer:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.fillings = sweep, list[Form]()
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
        shape = [sweep.most((loop,)) for loop in loops]
        shape[-1] = ceil_div(shape[-1], _ALIGNMENT) * _ALIGNMENT
        array = Array.contiguous(f"packed {name}", load.dtype, shape)
        strides, offset = array.strides[:-1], ZERO
        for at, loop in enumerate(loops[:-1]):
            stride = node("parameter", (), "int64", len(spec.parameters) + at)
            offset = apply("add", offset, apply("mul", loop.index, stride))
        subscripts = simplified([apply("add", offset, loops[-1].index)])
        copy = node("load", subscripts, load.dtype, len(spec.buffers) + len(spec.locals))

        kinds = (*spec.parameters, *["int64"] * len(strides))
        self.sweep = replace(
            sweep,
            spec=replace(spec, locals=(*spec.locals, load.dtype), parameters=kinds),
            locals=(*sweep.locals, array),
            parameters=(*sweep.parameters, *strides),
            parameter_names=(
                *sweep.parameter_names,
                *(f"{array.name} stride {n}" for n in range(len(strides))),
            ),
        )
        is_own = bool(_used(spec.batch, load.args[0]))  # whether each entry of the batch has other elements
        guard = all_of([apply("eq", spec.steps.index, 0), TRUE if is_own else IS_FIRST_ENTRY])
        whole = tuple(replace(loop, count=loop.most) for loop in loops)
        self.fillings.append(Form(Phase(whole, guard, (), (Store(copy, load),))))
        return copy
