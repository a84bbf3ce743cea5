"""Decides how a call fits its memory: whole, sliced, streamed or on an executor, or not at all."""

from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

from semigemm.errors import DeviceError, NotationError, ShapeError
from semigemm.planning.plan import Settings
from semigemm.planning.planner import order_of, plan
from semigemm.planning.slicer import Slicer
from semigemm.planning.slices import Slicing
from semigemm.problem.operands import size_of
from semigemm.runtime import layouts
from semigemm.runtime.delegated import Delegated
from semigemm.runtime.executable import Executable
from semigemm.runtime.sliced import Sliced
from semigemm.runtime.streaming import Streamed
from semigemm.runtime.tasks import Job

if TYPE_CHECKING:
    from semigemm.runtime.bound import Bound

_NEGLIGIBLE = 1 << 26  # bytes for which it is not worth asking how much memory is free

# For an executor: the slices to aim at, the least cost of each in terms, and the most that the work may grow.
_SPREAD = 64, 1 << 26, 2.0

# The terms that a device computes while one byte is brought to it.
_FREIGHT_TO_GPU, _FREIGHT_TO_CPU = 600, 20


def fitted(bound: "Bound", whole: Executable, settings: Settings) -> Executable:
    """The first way to run the call that `fits`, or else the one that comes nearest."""
    needed, delegated = bound.memory(whole), bound.options.executor is not None
    limit, free = _limit(bound), inf
    if needed > _NEGLIGIBLE:
        with suppress(DeviceError):  # a plan can be explained without its device
            free = _free(bound)
    divisible = bound.method.plan is plan and 0 not in bound.problem.extents.values() and bool(whole.plan)
    if delegated:
        _check_delegable(bound)
    chosen = whole
    if divisible and (delegated or needed > min(limit, free)):
        # Memory is rarely free in one piece, and others want some, so slices aim at half of it.
        sliced = _shrunk(bound, whole, settings, min(limit, free / 2), min(limit, free))
        chosen = sliced if delegated or bound.memory(sliced) < needed else whole
    chosen.fits = bound.memory(chosen) <= min(limit, free)
    return chosen


def require(bound: "Bound", needed: int, sliced: bool) -> None:
    """Refuses a call that needs more than the limit, or than the device has free."""
    start = f"{bound.problem.title} needs {needed:,} bytes" + " even in slices" * sliced
    if needed > _limit(bound):
        raise ShapeError(f"{start}, over memory_limit={_limit(bound):,}")
    if needed > _NEGLIGIBLE and needed > (free := _free(bound)):
        raise DeviceError(f"{start}, but {bound.backend.name} has {free:,} bytes of memory free")


def divided(bound: "Bound", slicing: Slicing, copied: bool) -> Executable:
    """Runs the slices on the operands where they are or, with `copied`, on copies of their windows."""
    options, target = bound.options, (bound.backend, bound.options.preferences)
    if not copied:
        return Sliced(slicing, *target)
    packed = replace(slicing, layout=layouts.packed)
    arrays = {**bound.arrays, **{array.name: array for array in bound.new_outputs}}
    if options.executor is None:
        return Streamed(packed, *target, arrays)
    job = Job.of(packed, options.preferences, options.device, bound.backend_for)
    return Delegated(packed, *target, arrays, options.executor, job)


def _shrunk(bound: "Bound", whole: Executable, settings: Settings, room: float, most: float) -> Executable:
    """Cuts until the plan, as measured, fits `room`; or `most`, if the outputs alone fill that."""
    problem, delegated = bound.problem, bound.options.executor is not None
    resident = bound.memory(whole) - whole.temporary_memory()  # the operands' copies and the new outputs
    copied = delegated or (bound.staged and resident > room / 2)
    freight = _FREIGHT_TO_GPU if bound.staged else _FREIGHT_TO_CPU
    slicer = Slicer(problem, order_of(problem, settings), settings.arg, freight * copied)

    def attempt() -> Executable:
        return divided(bound, Slicing(problem, slicer.order, dict(slicer.widths), settings), copied)

    if delegated:
        slicer.spread(*_SPREAD)
    if not copied:
        room = (room if resident < room else most) - resident
    best = latest = attempt() if copied else whole
    reorder = (
        settings.optimize == "auto" and problem.algebra.semiring.commutative and len(problem.factors) > 2
    )
    while 0 <= room < (needed := latest.temporary_memory()):
        if not (finer := slicer.shrunk(room / needed, reorder)):
            break
        slicer, reorder = finer, False
        latest = attempt()
        best = min(latest, best, key=lambda executable: executable.temporary_memory())
    return best


def _check_delegable(bound: "Bound") -> None:
    if bound.method.plan is not plan:
        message = "executor= runs the slices of a contraction, and this function has none"
        raise NotationError(f"{message}; to distribute it, pass a Dask array")
    if bound.device != "cpu" or bound.options.stream is not None:
        advice = "pass host arrays and no stream, with device='cuda' for each worker to use its GPU"
        raise DeviceError(f"executor= sends each worker its part of the operands: {advice}")


def _limit(bound: "Bound") -> float:
    return inf if bound.options.memory_limit is None else bound.options.memory_limit


def _free(bound: "Bound") -> int:
    """The device's free bytes, and those of the library's idle ones that this call can use."""
    idle = bound.library.cached_memory(bound.device)
    if not bound.library.has_pool:  # only the outputs come from the library
        idle = min(idle, size_of(bound.new_outputs))
    return bound.backend.free_memory() + idle
