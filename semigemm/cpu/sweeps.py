"""Runs a sweep on one thread, a cell at a time."""

import struct
from collections.abc import Hashable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

from semigemm.codegen.names import buffer_names
from semigemm.codegen.scalars import emit, spell, type_name
from semigemm.codegen.writer import Writer
from semigemm.cpu import kernels
from semigemm.cpu.processor import Processor
from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Sweep, SweepSpec
from semigemm.runtime.backend import Frame
from semigemm.scalar.dtypes import is_float, is_signed
from semigemm.scalar.expr import Expr


@dataclass(frozen=True)
class CellByCell:
    tiles = ()

    def __str__(self) -> str:
        return "a cell at a time"


class SweepLaunch:
    def __init__(self, sweep: Sweep, processor: Processor) -> None:
        self._sweep, self._processor, self.schedule = sweep, processor, CellByCell()
        self.scratch = sum(array.nbytes for array in sweep.locals)

    @cached_property
    def _compute(self) -> Any:
        return kernels.load(str(self.identity()), self._processor).function("compute")

    def __call__(self, frame: Frame) -> None:
        sweep = self._sweep
        held = [frame.allocate(max(1, array.nbytes)) for array in sweep.locals]
        addresses = [*(frame.addresses[name] for name in sweep.buffers), *(address for _, address in held)]
        codes = (
            "d" if is_float(dtype) else "q" if is_signed(dtype) else "?7x" if dtype == "bool" else "Q"
            for dtype in sweep.spec.parameters
        )
        values = (frame.scalars[value] if isinstance(value, str) else value for value in sweep.parameters)
        self._compute(struct.pack(f"={len(addresses)}Q{''.join(codes)}", *addresses, *values), b"")

    def identity(self) -> Hashable:
        spec = self._sweep.spec
        return _Emitter(spec, [f"x{at}" for at in range(len(spec.buffers) + len(spec.locals))]).module("")

    def sources(self) -> list[str]:
        names = [*self._sweep.buffers, *(array.name for array in self._sweep.locals)]
        return [_Emitter(self._sweep.spec, names).module(self._sweep.title)]


class _Emitter:
    def __init__(self, spec: SweepSpec, names: Sequence[str]) -> None:
        self._spec, self._buffers, self._out, self._passages = spec, buffer_names(names), Writer(), count()
        self._suffix = ""

    def module(self, heading: str) -> str:
        spec, out = self._spec, self._out
        out.comment(heading)
        out("from semigemm.cpu.primitives import *", "", "", "@kernel")
        with out.block("def compute(call, setup):"), ExitStack() as loops:
            for at, (name, dtype) in enumerate(
                zip(self._buffers, (*spec.buffers, *spec.locals), strict=True)
            ):
                out(f"{name} = pointer(word(call, {at}), {type_name(dtype)})")
            for at, dtype in enumerate(spec.parameters):
                word = f"{'real' if is_float(dtype) else 'word'}(call, {len(self._buffers) + at})"
                out(f"p{at} = {type_name(dtype)}({word})")
            self._enter(loops, (*spec.batch, spec.steps))
            for phase in spec.phases:
                self._phase(phase)
        return out.text()

    def _phase(self, phase: Phase) -> None:
        with ExitStack() as loops:
            self._enter(loops, phase.cells)
            with self._out.block(f"if {self._values([phase.guard])[0]}:"):
                self._out("pass")
                for fold in phase.folds:
                    self._fold(fold)
                for target, value, condition in phase.stores:
                    with self._out.block(f"if {self._values([condition])[0]}:"):
                        offset, stored = self._values([*target.args, value])
                        self._out(f"store({self._buffers[target.value]}, {offset}, {stored})")

    def _fold(self, fold: Fold) -> None:
        self._suffix = f"_{next(self._passages)}"
        self._assign(fold.results, fold.otherwise)
        with self._out.block(f"if {self._values([fold.guard])[0]}:"):
            if fold.accumulator:
                self._assign(fold.accumulator.state, fold.accumulator.init)
                with ExitStack() as loops:
                    self._enter(loops, fold.loops)
                    self._assign(fold.accumulator.state, fold.update)
            self._assign(fold.results, fold.outputs)

    def _enter(self, stack: ExitStack, loops: Iterable[Loop]) -> None:
        for loop in loops:
            stack.enter_context(
                self._out.block(f"for {loop.index.value} in range({self._values([loop.count])[0]}):")
            )

    def _assign(self, targets: Iterable[Expr], roots: Iterable[Expr]) -> None:
        self._out(f"{', '.join(self._values(targets))} = {', '.join(self._values(roots))}")

    def _values(self, roots: Iterable[Expr]) -> list[str]:
        return emit(self._out, roots, {}, self._spell, f"v{next(self._passages)}_")

    def _spell(self, expr: Expr, args: list[str]) -> str:
        if expr.op == "load":
            return f"load({self._buffers[expr.value]}, {args[0]})"
        if expr.op == "var":
            return (
                expr.value + self._suffix if expr.value[1:].isdigit() and expr.value[0] == "s" else expr.value
            )
        return f"p{expr.value}" if expr.op == "parameter" else spell(expr, args)
