"""The cost model: the cycles that a multiprocessor takes over a launch.

It issues four warp instructions a cycle, and fewer if it holds few warps. The model counts the instructions
of every block, padding included.
"""

from collections.abc import Iterable
from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.limits import RESERVED_SHARED
from semigemm.cuda.kernels.module import registers_of
from semigemm.cuda.kernels.split import fewest_splits
from semigemm.cuda.schedules import WARP, Schedule
from semigemm.planning.step import KernelSpec, Step
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, walk
from semigemm.scalar.operations import OPERATIONS, is_costly

Estimate = tuple[float, Schedule]
_SCHEDULERS = 4
LAUNCH = 5000  # cycles that any kernel takes
_FUNCTION = 10  # instructions in a division or an elementary function


def instructions(roots: Iterable[Expr], device: Device) -> float:
    total = 0
    for expr in walk(roots):
        if expr.op in OPERATIONS and expr.op not in ("abs", "neg"):  # those two ride on other instructions
            slowdown = (
                device.float64_slowdown if expr.dtype == "float64" else max(1, itemsize(expr.dtype) // 4)
            )
            total += slowdown * (_FUNCTION if is_costly(expr.op) and expr.op != "decay" else 1)
    return total


def is_fused(spec: KernelSpec) -> bool:
    return spec.is_sum_of_products


def per_term(spec: KernelSpec, device: Device) -> float:
    return instructions(spec.update, device) / (1 + is_fused(spec))


def residents(threads: int, registers: float, shared: int, device: Device) -> int:
    """How many such blocks fit on a multiprocessor, up to the eight beyond which nothing is gained."""
    by_registers = int(device.registers / threads / registers)
    by_shared = device.shared_per_multiprocessor // (shared + RESERVED_SHARED)
    return max(1, min(by_registers, by_shared, device.threads_per_multiprocessor // threads, 8))


def cycles(step: Step, schedule: Schedule, blocks: int, work: float, device: Device) -> float:
    """For `blocks` blocks in each split, whose threads each run `work` instructions, and for the merge."""
    splits, warps = getattr(schedule, "splits", 1), ceil_div(schedule.threads, WARP)
    each = ceil_div(blocks * splits, device.multiprocessors)
    waiting = min(each, schedule.resident) * warps / _SCHEDULERS
    partials = prod(step.layout.sizes[:3]) * splits * 4 * registers_of(step.spec.accumulator.state)
    merge = (LAUNCH + 3 * partials / device.bytes_per_cycle) * (splits > 1)
    return work * each * warps / _SCHEDULERS * (waiting + 0.2) / waiting + merge


def split_counts(step: Step, blocks: int, depth: int, resident: int, device: Device) -> list[int]:
    """The numbers of splits worth weighing: a few, and those that just fill the device."""
    room, k = device.multiprocessors * resident, step.layout.sizes[3]
    counts = {1, 2, 3, 4, device.multiprocessors // blocks, room // blocks} if blocks < 2 * room else {1}
    fewest = max(ceil_div(k, 2**29), fewest_splits(step))
    return sorted({max(fewest, min(count, k // (8 * depth))) for count in counts})
