"""Adds locals and parameters to a sweep, for the phases that the CPU puts in."""

from collections.abc import Sequence
from dataclasses import replace

from semigemm.cpu.sweeps.tidying import simplified
from semigemm.planning.sweeps.sweep import Loop, Sweep
from semigemm.problem.operands import Array
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.build import apply
from semigemm.scalar.expr import Expr, node

_ALIGNMENT = 16  # elements, on a multiple of which each line of a new local starts


class Additions:
    """Holds the `sweep` with all that has been added so far."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep

    def parameter(self, name: str, value: int) -> Expr:
        sweep = self.sweep
        spec = replace(sweep.spec, parameters=(*sweep.spec.parameters, "int64"))
        values, names = (*sweep.parameters, value), (*sweep.parameter_names, name)
        self.sweep = replace(sweep, spec=spec, parameters=values, parameter_names=names)
        return node("parameter", (), "int64", len(sweep.parameters))

    def local(self, name: str, dtype: str, loops: Sequence[Loop]) -> Expr:
        """A new local with an axis for each loop, as its element at their indices."""
        sweep, shape = self.sweep, [self.sweep.most((loop,)) for loop in loops]
        array = Array.contiguous(name, dtype, [*shape[:-1], ceil_div(shape[-1], _ALIGNMENT) * _ALIGNMENT])
        spec = replace(sweep.spec, locals=(*sweep.spec.locals, dtype))
        self.sweep, offset = replace(sweep, spec=spec, locals=(*sweep.locals, array)), loops[-1].index
        for axis, loop in enumerate(loops[:-1]):
            stride = self.parameter(f"{name} stride {axis}", array.strides[axis])
            offset = apply("add", apply("mul", loop.index, stride), offset)
        return node("load", simplified([offset]), dtype, len(sweep.buffers) + len(sweep.locals))
