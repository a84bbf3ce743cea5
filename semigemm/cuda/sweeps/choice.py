"""Picks a sweep's schedule from its structure and its sizes."""

from semigemm.cuda.device import Device
from semigemm.cuda.schedules import WARP, SweepSchedule, Team
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.scalar.affine import ceil_div


def best(sweep: Sweep, device: Device) -> SweepSchedule:
    cells = max(1, sweep.sizes[2])
    if cells <= WARP:
        return Team(1 << (cells - 1).bit_length())
    return Team(min(WARP * ceil_div(cells, WARP), device.threads_per_block))
