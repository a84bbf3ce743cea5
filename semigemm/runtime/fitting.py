"""Decides how a call fits its memory: whole, sliced, streamed or on an executor, or not at all."""

from contextlib import suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from semigemm.errors import DeviceError, NotationError, ShapeError
from semigemm.planning.plan import Settings
from semigemm.planning.planner import order_of, plan
from semigemm.planning.slicer import Slicer
from semigemm.planning.slices import Slicing
from semigemm.runtime import staging
from semigemm.runtime.delegated import Delegated
from semigemm.runtime.executable import Executable
from semigemm.runtime.sliced import Sliced
from semigemm.runtime.streaming import Streamed
from semigemm.runtime.tasks import Job

if TYPE_CHECKING:
    from semigemm.runtime.bound import Bound

_NEGLIGIBLE = 1 << 26  # bytes for which it is not worth asking how much memory is free

# For an executor: the slices to aim at, the least cost of each in terms, and the most that the work may grow.
_SPREAD = 64, 1 << 26, 1.5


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
        divided = _divided(bound, whole, settings, min(limit, free / 2), min(limit, free))
        chosen = divided if delegated or bound.memory(divided) < needed else whole
    chosen.fits = bound.memory(chosen) <= min(limit, free)
    return chosen


def require(bound: "Bound", needed: int, sliced: bool) -> None:
    """Refuses a call that needs more than the limit, or than the device has free."""
    start = f"{bound.problem.title} needs {needed:,} bytes" + " even in slices" * sliced
    if needed > _limit(bound):
        raise ShapeError(f"{start}, over memory_limit={_limit(bound):,}")
    if needed > _NEGLIGIBLE and needed > (free := _free(bound)):
        raise DeviceError(f"{start}, but {bound.backend.name} has {free:,} bytes of memory free")


def _divided(bound: "Bound", whole: Executable, settings: Settings, room: float, most: float) -> Executable:
    """Cuts until the plan, as measured, fits `room`; or `most`, if the outputs alone fill that."""
    problem, options, target = bound.problem, bound.options, (bound.backend, bound.options.preferences)
    resident = bound.memory(whole) - whole.temporary_memory()  # the operands' copies and the new outputs
    arrays = {**bound.arrays, **{array.name: array for array in bound.new_outputs}}
    copied = options.executor is not None or (bound.staged and resident > room / 2)
    order = order_of(problem, settings)
    slicer = Slicer(problem, order, settings.arg, copied)

    def attempt() -> Executable:
        slicing = partial(Slicing, problem, order, dict(slicer.widths), settings)
        if not copied:
            return Sliced(slicing(), *target)
        packed = slicing(staging.packed)
        if options.executor is None:
            return Streamed(packed, *target, arrays)
        job = Job.of(packed, options.preferences, options.device, bound.backend_for)
        return Delegated(packed, *target, arrays, options.executor, job)

    if options.executor is not None:
        slicer.spread(*_SPREAD)
    if not copied:
        room = (room if resident < room else most) - resident
    best = latest = attempt() if copied else whole
    while 0 <= room < (needed := latest.temporary_memory()) and slicer.shrink(room / needed):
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
    return bound.backend.free_memory() + bound.library.cached_memory(bound.device)
