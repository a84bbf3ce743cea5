"""Decides how a call fits its memory: whole, sliced, streamed or on an executor, or not at all."""

from contextlib import suppress
from dataclasses import replace
from math import inf

from semigemm.errors import DeviceError, NotationError, ShapeError
from semigemm.planning.cuts import warn_if_costly
from semigemm.planning.plan import Settings
from semigemm.planning.planner import order_of
from semigemm.planning.slicer import Slicer
from semigemm.planning.slices import Slicing
from semigemm.problem.operands import size_of
from semigemm.runtime import layouts
from semigemm.runtime.delegated import Delegated
from semigemm.runtime.executable import Executable
from semigemm.runtime.sliced import Sliced
from semigemm.runtime.stage import Stage
from semigemm.runtime.streaming import Streamed
from semigemm.runtime.tasks import Job

_NEGLIGIBLE = 1 << 26  # bytes for which it is not worth asking how much memory is free

# The bytes of one block of a large temporary: few enough for a CPU's cache, or enough to keep a GPU busy.
_BLOCK = {"cpu": (1 << 21, 1 << 22), "cuda": (1 << 24, 3 << 28)}
_LEAST_BLOCKS = 8
_WORTH_BLOCKS = 2  # the factor by which the work may grow, for the sake of smaller blocks than memory demands

# For an executor: the slices to aim at, the least cost of each in terms, and the most that the work may grow.
_SPREAD = 64, 1 << 26, 2.0

# The terms that a device computes while one byte is brought to it.
_FREIGHT_TO_GPU, _FREIGHT_TO_CPU = 600, 20


def fitted(stage: Stage, whole: Executable, settings: Settings) -> Executable:
    """The first way to run the stage that `fits`, or else the one that comes nearest."""
    needed, delegated = stage.memory(whole), stage.site.options.executor is not None
    limit, free = _limit(stage), inf
    if needed > _NEGLIGIBLE:
        with suppress(DeviceError):  # a plan can be explained without its device
            free = _free(stage)
    if needed > min(limit, free) and not stage.site.options.is_frugal:  # first do without copies for speed
        site = replace(stage.site, options=replace(stage.site.options, is_frugal=True))
        lean = Executable(whole.plan, site.backend, site.options.preferences)
        return fitted(replace(stage, site=site), lean, settings)
    if delegated:
        _check_delegable(stage)
    divisible = stage.method.can_be_sliced and 0 not in stage.problem.extents.values() and whole.plan
    chosen, block = whole, _block(stage, whole)
    if divisible and (delegated or needed > min(limit, free) or whole.temporary_memory() > block):
        # Memory is rarely free in one piece, and others want some, so slices aim at half of it.
        sliced = _shrunk(stage, whole, settings, min(limit, free / 2), min(limit, free), block)
        chosen = sliced if delegated or stage.memory(sliced) < needed else whole
    chosen.fits = stage.memory(chosen) <= (min(limit, free) if stage.site.is_strict else free)
    return chosen


def require(stage: Stage, executable: Executable) -> None:
    """Refuses a plan that needs more than the limit, or than the device has free."""
    needed = stage.memory(executable)
    start = f"{stage.problem.title} needs {needed:,} bytes{' even in slices' if executable.division else ''}"
    if needed > _limit(stage) and stage.site.is_strict:
        raise ShapeError(f"{start}, over memory_limit={_limit(stage):,}")
    if needed > _NEGLIGIBLE and needed > (free := _free(stage)):
        raise DeviceError(f"{start}, but {stage.site.backend.name} has {free:,} bytes of memory free")


def _block(stage: Stage, whole: Executable) -> float:
    """The bytes of temporaries that a slice aims at, however much memory there is."""
    if not stage.problem.inner:
        return inf
    least, most = _BLOCK["cpu" if stage.site.backend.name == "cpu" else "cuda"]
    return max(
        min(max(whole.temporary_memory() // _LEAST_BLOCKS, least), most), 4 * size_of(stage.new_outputs)
    )


def divided(stage: Stage, slicing: Slicing, copied: bool) -> Executable:
    """Runs the slices on the operands where they are or, with `copied`, on copies of their windows."""
    options, target = stage.site.options, (stage.site.backend, stage.site.options.preferences)
    if not copied:
        return Sliced(slicing, *target)
    packed = replace(slicing, layout=layouts.packed)
    arrays = {array.name: array for array in (*stage.inputs, *stage.outputs)}
    if options.executor is None:
        return Streamed(packed, *target, arrays)
    job = Job.of(packed, options.preferences, options.device, stage.site.backend_for)
    return Delegated(packed, *target, arrays, options.executor, job)


def _shrunk(
    stage: Stage, whole: Executable, settings: Settings, room: float, most: float, block: float
) -> Executable:
    """Cuts until the plan, as measured, fits `room`; or `most`, if the outputs alone fill that."""
    problem, delegated = stage.problem, stage.site.options.executor is not None
    resident = stage.memory(whole) - whole.temporary_memory()  # the operands' copies and the new outputs
    copied = delegated or (stage.site.staged and resident > room / 2)
    freight = _FREIGHT_TO_GPU if stage.site.staged else _FREIGHT_TO_CPU
    slicer = Slicer(problem, order_of(problem, settings), settings.arg, freight * copied)

    uncut = slicer.cost

    def attempt() -> Executable:
        return divided(stage, Slicing(problem, slicer.order, dict(slicer.widths), settings), copied)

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
    if latest.temporary_memory() <= room:
        warn_if_costly(problem.title, uncut, slicer.cost)
    most_cost = _WORTH_BLOCKS * slicer.cost
    while block < (needed := latest.temporary_memory()) and slicer.trimmed(block / needed, most_cost):
        latest = attempt()
        best = min(latest, best, key=lambda executable: executable.temporary_memory())
    return best


def _check_delegable(stage: Stage) -> None:
    if not stage.method.can_be_sliced:
        message = "executor= runs the slices of a contraction, and this function has none"
        raise NotationError(f"{message}; to distribute it, pass a Dask array")
    if stage.site.device != "cpu" or stage.site.options.stream is not None:
        advice = "pass host arrays and no stream, with device='cuda' for each worker to use its GPU"
        raise DeviceError(f"executor= sends each worker its part of the operands: {advice}")


def _limit(stage: Stage) -> float:
    """A limit that is not strict bounds only what the stage needs beside the gradients."""
    limit = stage.site.options.memory_limit
    if limit is None:
        return inf
    return limit if stage.site.is_strict else limit + stage.held + size_of(stage.new_outputs)


def _free(stage: Stage) -> int:
    """The device's free bytes, and those of the library's idle ones that this call can use."""
    idle = stage.site.library.cached_memory(stage.site.device)
    if not stage.site.library.has_pool:  # only the outputs come from the library
        idle = min(idle, size_of(stage.new_outputs))
    return stage.site.backend.free_memory() + idle
