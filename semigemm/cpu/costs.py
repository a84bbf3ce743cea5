"""Estimates a blocking's time in cycles. Estimates only rank schedules and decide how many threads pay."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from semigemm.cpu.blocking import GATHER_LANES, Blocking, Pattern, lies_apart, offsets_in, stored
from semigemm.cpu.emit.winners import searchable
from semigemm.cpu.processor import Processor
from semigemm.cpu.runs import Runs
from semigemm.planning.step import KernelSpec, forms_in
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, walk
from semigemm.scalar.operations import is_costly

_INSTRUCTIONS = {
    "copysign": 1, "div": 12, "sqrt": 16, "decay": 14, "exp": 20, "expm1": 35, "log": 35, "log1p": 50,
    "tanh": 50, "sin": 50, "cos": 50,
}  # fmt: skip
_LIBRARY_CALL = 300  # instructions' worth, for a register of lanes


@dataclass(frozen=True)
class Work:
    """The vector instructions that a spec takes for one register of each of its parts."""

    left: int
    right: int
    update: int
    tiled: int  # the update in the packed microkernel
    merge: int
    stores: int
    width: int  # bytes in a lane of the widest value of the update
    loaded: tuple[tuple[Expr, ...], tuple[Expr, ...]]  # the offsets that each side loads from
    stored: tuple[Expr, ...]


@lru_cache(maxsize=512)
def work_of(spec: KernelSpec) -> Work:
    values = [store.value for store in spec.stores]
    parts = spec.left, spec.right, spec.update, spec.accumulator.merge, values
    left, right, update, merge, stores = map(instructions, parts)
    width = max(itemsize(expr.dtype) for expr in walk(spec.update))
    loaded = tuple(offsets_in(spec.left)), tuple(offsets_in(spec.right))
    tiled = instructions(spec.update[:1]) if searchable(spec) else update
    return Work(left, right, max(update, 1), max(tiled, 1), merge, stores, width, loaded, tuple(stored(spec)))


def weight(op: str) -> int:
    """The instructions that an operation takes, for a register of lanes."""
    return _INSTRUCTIONS.get(op, _LIBRARY_CALL if is_costly(op) else 1)


def instructions(roots: Iterable[Expr]) -> int:
    return sum(weight(expr.op) for expr in walk(roots) if expr.args and expr.op != "load")


def cycles(spec: KernelSpec, blocking: Blocking, processor: Processor) -> float:
    work, family, lanes = work_of(spec), blocking.schedule.family, blocking.schedule.lanes
    lines, terms = _positions(blocking.lines), _positions(blocking.depth)
    registers = max(lanes * work.width / processor.vector_bytes, 1) + lanes / 256  # the narrower wins a tie
    arithmetic = (work.left + work.right + work.update) * registers / 2
    kept = 0 if blocking.schedule.whole else blocking.depth.count + 1  # trips of a state through memory
    overhead = 60 * blocking.blocks * (1 + blocking.depth.count)
    if family == "packed":
        return overhead + _packed(spec, blocking, registers)
    if family == "scalar":
        return overhead + lines * (terms * max(4, 2 + arithmetic) + 4 + 2 * kept + work.stores)
    along = blocking.depth if family == "depth" else blocking.across
    loads = _accesses([*work.loaded[0], *work.loaded[1]], along, blocking.pattern, lanes, registers)
    turn = max(4, 1.5 + arithmetic + loads)
    if family == "depth":
        merges = blocking.depth.count * (2 + (lanes.bit_length() + registers) * (1 + work.merge) / 2)
        return overhead + lines * (_vectors(along, lanes) * turn + merges + 2 * kept + work.stores)
    ending = (
        (2 + registers) * kept
        + registers * work.stores / 2
        + _accesses(work.stored, along, blocking.pattern, lanes, registers)
    )
    return overhead + lines * _vectors(along, lanes) * (terms * turn + 4 + ending)


def _packed(spec: KernelSpec, blocking: Blocking, registers: float) -> float:
    work, rows, lanes = work_of(spec), blocking.schedule.rows, blocking.schedule.lanes
    panels, lines, terms = (
        _vectors(blocking.lines, rows),
        _positions(blocking.lines),
        _positions(blocking.depth),
    )
    narrow = min(lanes, GATHER_LANES)

    def moving(offsets: Iterable[Expr], instructions: int, runs: Runs) -> float:
        size = max(registers * narrow / lanes, 1)
        accesses = _accesses(offsets, runs, blocking.pattern, narrow, size)
        return _vectors(runs, narrow) * (5 + instructions * size / 2 + accesses)

    turn = max(4, 1.5 + rows * registers * work.tiled / 2)
    tile = terms * turn + blocking.depth.count * (15 + 2 * rows * registers)
    left = panels * rows * blocking.across.count * (4 + moving(work.loaded[0], work.left, blocking.depth))
    right = terms * blocking.lines.count * moving(work.loaded[1], work.right, blocking.across)
    searches = searchable(spec) * (4 * lines + terms) * _positions(blocking.across)
    stores = lines * moving(work.stored, work.stores, blocking.across)
    return panels * _vectors(blocking.across, lanes) * tile + left + right + searches + stores


def _accesses(offsets: Iterable[Expr], along: Runs, pattern: Pattern, lanes: int, registers: float) -> float:
    """One vector's loads or stores, by what the kernel knows of their offsets and what these really are."""

    def cost(offset: Expr) -> float:
        forms = forms_in([offset])
        if not lies_apart(offset, pattern):
            return 1.5 * registers if any(pattern[form] for form in forms) else 0.5
        strides = {along.stride(form) for form in forms}
        if 1 in strides and strides <= {0, 1}:  # as a clamped or wrapped subscript is, nearly everywhere
            return 3 + registers + (offset.op != "form") * lanes / 2
        furthest = max(abs(along.inner[-1].strides[form]) for form in forms)
        return 4 + min(lanes, along.length) * (0.6 if furthest < 16 else 1 if furthest < 256 else 4)

    return sum(map(cost, offsets))


def _positions(runs: Runs) -> int:
    return runs.count // runs.outer[-1].extent * runs.span


def _vectors(runs: Runs, lanes: int) -> int:
    whole, rest = divmod(runs.span, max(runs.length, 1))
    return (
        runs.count // runs.outer[-1].extent * (whole * ceil_div(runs.length, lanes) + ceil_div(rest, lanes))
    )
