"""Estimates a nest's time in cycles. The estimates only rank schedules and decide how many threads pay."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from semigemm.cpu.nest import (
    GATHER_LANES,
    Nest,
    Pattern,
    forms_in,
    lies_apart,
    offsets_in,
    pattern_of,
    stored,
)
from semigemm.cpu.runs import Runs, ceil_div
from semigemm.cpu.target import Target
from semigemm.planning.step import KernelSpec
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, walk
from semigemm.scalar.operations import OPERATIONS

_INSTRUCTIONS = {"exp": 20, "decay": 14, "log": 35, "log1p": 50, "div": 12, "sqrt": 16, "copysign": 1}
_LIBRARY_CALL = 300  # instructions' worth, for a register of lanes


@dataclass(frozen=True)
class Work:
    """The vector instructions that a spec takes for one register of each of its parts."""

    left: int
    right: int
    update: int
    merge: int
    stores: int
    width: int  # bytes in a lane of the widest value of the update
    loaded: tuple[tuple[Expr, ...], tuple[Expr, ...]]  # the offsets that each side loads from
    stored: tuple[Expr, ...]


@lru_cache(maxsize=512)
def work_of(spec: KernelSpec) -> Work:
    values = [store.value for store in spec.stores]
    parts = spec.left, spec.right, spec.update, spec.accumulator.merge, values
    left, right, update, merge, stores = map(_instructions, parts)
    width = max(itemsize(expr.dtype) for expr in walk(spec.update))
    loaded = tuple(offsets_in(spec.left)), tuple(offsets_in(spec.right))
    return Work(left, right, max(update, 1), merge, stores, width, loaded, tuple(stored(spec)))


def _instructions(roots: Iterable[Expr]) -> int:
    def weight(op: str) -> int:
        slow = op in ("pow", "quot", "rem") or (op in OPERATIONS and OPERATIONS[op].rule == "float")
        return _INSTRUCTIONS.get(op, _LIBRARY_CALL if slow else 1)

    return sum(weight(expr.op) for expr in walk(roots) if expr.args and expr.op != "load")


def cycles(spec: KernelSpec, nest: Nest, target: Target) -> float:
    work, family, lanes = work_of(spec), nest.schedule.family, nest.schedule.lanes
    lines, terms = _positions(nest.lines), _positions(nest.depth)
    registers = max(lanes * work.width / target.vector_bytes, 1)
    arithmetic = (work.left + work.right + work.update) * registers / 2
    overhead = 60 * nest.blocks * (1 + nest.depth.count)
    if family == "packed":
        return overhead + _packed(spec, nest, registers)
    if family == "scalar":
        return overhead + lines * (terms * max(4, 2 + arithmetic) + 8 + work.stores)
    turn = max(
        4, 2 + arithmetic + _accesses([*work.loaded[0], *work.loaded[1]], nest.pattern, lanes, registers)
    )
    if family == "depth":
        merges = nest.depth.count * (15 + lanes.bit_length() * (3 + work.merge))
        return overhead + lines * (_vectors(nest.depth, lanes) * turn + merges + 4 + work.stores)
    ending = 6 + registers * (2 + work.stores / 2) + _accesses(work.stored, nest.pattern, lanes, registers)
    return overhead + lines * _vectors(nest.across, lanes) * (terms * turn + 6 * nest.depth.count + ending)


def _packed(spec: KernelSpec, nest: Nest, registers: float) -> float:
    work, rows, lanes = work_of(spec), nest.schedule.rows, nest.schedule.lanes
    panels, terms = _vectors(nest.lines, rows), _positions(nest.depth)
    narrow = min(lanes, GATHER_LANES)

    def moving(offsets: Iterable[Expr], instructions: int, runs: Runs) -> float:
        size = max(registers * narrow / lanes, 1)
        accesses = _accesses(offsets, pattern_of(runs, len(spec.forms)), narrow, size)
        return _vectors(runs, narrow) * (9 + instructions * size / 2 + accesses)

    tile = terms * max(4, rows * registers * work.update / 2) + nest.depth.count * (20 + 2 * rows * registers)
    return (
        panels * _vectors(nest.across, lanes) * tile
        + panels * rows * nest.across.count * (4 + moving(work.loaded[0], work.left, nest.depth))
        + terms * nest.lines.count * moving(work.loaded[1], work.right, nest.across)
        + _positions(nest.lines) * moving(work.stored, work.stores, nest.across)
    )


def _accesses(offsets: Iterable[Expr], pattern: Pattern, lanes: int, registers: float) -> float:
    def cost(offset: Expr) -> float:
        strides = [pattern[form] for form in forms_in([offset])]
        if lies_apart(offset, pattern):  # a clamped or wrapped subscript is consecutive nearly everywhere
            return 4 + lanes * (1.0 if None in strides else 0.5)
        return 1.5 * registers if any(strides) else 0.5

    return sum(map(cost, offsets))


def _positions(runs: Runs) -> int:
    return runs.count // runs.outer[-1].extent * runs.span


def _vectors(runs: Runs, lanes: int) -> int:
    whole, rest = divmod(runs.span, max(runs.length, 1))
    return (
        runs.count // runs.outer[-1].extent * (whole * ceil_div(runs.length, lanes) + ceil_div(rest, lanes))
    )
