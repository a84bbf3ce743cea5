"""Picks a sweep's schedule: proposes those that suit its structure, and takes the one that costs least."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.limits import Unfit
from semigemm.cuda.schedules import WARP, Cooperative, Strips, SweepSchedule, Team
from semigemm.cuda.sweeps import cooperative, strips, teams
from semigemm.cuda.sweeps.costs import cycles
from semigemm.cuda.sweeps.module import SweepGrid
from semigemm.cuda.sweeps.positions import shortened_stencil
from semigemm.cuda.sweeps.spreads import useful_lanes
from semigemm.cuda.sweeps.stencils import Strip
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.scalar.affine import ceil_div

SWEEP_FAMILIES: dict[type, Callable[..., SweepGrid]] = {
    Team: teams.grid,
    Cooperative: cooperative.grid,
    Strips: strips.grid,
}
"""For each kind of schedule, what it launches."""

_STRIP_REGISTERS = 72  # for a lane's columns, which leaves room for several warps on each scheduler
_WORTH_BLOCKS = 2**11  # cells times terms of a step, below which a barrier among blocks outweighs them
_TILE_ENTRIES, _TILE_THREADS = 8, 512


def best_schedule(sweep: Sweep, device: Device) -> SweepSchedule:
    costs: dict[SweepSchedule, float] = {}
    proposed: list[SweepSchedule] = [*_teams(sweep, device), *_cooperatives(sweep, device), *_strips(sweep)]
    for schedule in dict.fromkeys(proposed):
        with suppress(Unfit):
            costs[schedule] = cycles(sweep, SWEEP_FAMILIES[type(schedule)](sweep, schedule, device), device)
    return min(costs, key=costs.__getitem__)


def _teams(sweep: Sweep, device: Device) -> Iterator[Team]:
    """From the smallest team whose loads coalesce, to a warp or the largest whose threads all have work."""
    cells, most = max(1, sweep.sizes[2]), min(max(WARP, _useful_threads(sweep)), device.threads_per_block)
    size = min(WARP, _power_above(cells))
    yield Team(size)
    while (size := 2 * size) <= most:
        yield Team(size)
    if WARP < cells <= device.threads_per_block:
        yield Team(WARP * ceil_div(cells, WARP))


def _cooperatives(sweep: Sweep, device: Device) -> Iterator[Cooperative]:
    entries, _, cells, terms = sweep.sizes
    if cells * max(1, terms) < _WORTH_BLOCKS or not entries:
        return
    for threads in (min(most, device.threads_per_block) for most in (256, 1024)):
        blocks = min(ceil_div(_useful_threads(sweep), threads), device.multiprocessors // entries)
        if blocks > 1:
            yield Cooperative(blocks, threads)
    threads, together = (
        min(_TILE_THREADS, device.threads_per_block),
        min(_TILE_ENTRIES, _power_above(entries)),
    )
    if together > 1 and terms >= WARP:
        useful, spare = (
            ceil_div(cells * together, threads),
            device.multiprocessors // ceil_div(entries, together),
        )
        for blocks in (useful, spare):
            yield Cooperative(max(1, min(blocks, useful, device.multiprocessors)), threads, together)


def _strips(sweep: Sweep) -> Iterator[Strips]:
    """For each number of lanes, the widest strips that divide the table evenly into bands."""
    if stencil := sweep.spec.stencil:
        strip, columns = Strip(shortened_stencil(sweep, stencil, 0)), sweep.most(stencil.phase.cells[1:])
        widest = max(1, strip.reach, _STRIP_REGISTERS // strip.column_registers)
        for lanes in (1, 2, 4, 8, 16, WARP):
            bands = ceil_div(columns, lanes * widest)
            if bands == 1 or lanes >= 8:
                yield Strips(lanes, max(strip.reach, ceil_div(columns, lanes * bands)))


def _useful_threads(sweep: Sweep) -> int:
    """The most threads that some phase of one entry could keep busy."""
    useful = 1
    for phase in sweep.spec.phases:
        lanes = 1 << useful_lanes(sweep, phase).bit_length() - 1
        useful = max(useful, _power_above(sweep.most(phase.cells) * lanes))
    return useful


def _power_above(count: int) -> int:
    return 1 << max(0, count - 1).bit_length()
