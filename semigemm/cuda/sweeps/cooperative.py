"""The kernel in which a team of several blocks runs each entry of the batch, or a few entries at once.

Blocks wait for one another after each phase. That is safe only because the launch is cooperative, with at
most one block for each multiprocessor.
"""

from dataclasses import dataclass

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.limits import require, require_powers_of_two
from semigemm.cuda.kernels.module import Geometry
from semigemm.cuda.schedules import WARP, Cooperative
from semigemm.cuda.sweeps.areas import MOST_SCRATCH, Area, Memory, fitting, padded
from semigemm.cuda.sweeps.module import Fixed, SweepGrid, SweepModule
from semigemm.cuda.sweeps.phases import fold_label
from semigemm.cuda.sweeps.positions import Shortened, shortened
from semigemm.cuda.sweeps.products import packed_name
from semigemm.cuda.sweeps.spreads import Spread, Spreader
from semigemm.cuda.sweeps.teams import local_elements, phase_writers, spare_registers, write_steps
from semigemm.cuda.sweeps.widths import machine_dtype
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize

_COUNTER = Area("COUNTER", "int64", is_shared=False)
_COUNTER_ELEMENTS = 16  # so that each team's has a cache line of its own


@dataclass(frozen=True)
class CooperativeKernel:
    sweep: Shortened
    threads: int
    entries: int
    areas: tuple[Area, ...]  # of the locals
    matrices: tuple[Area, ...]  # each with its pointer's name, in capitals, as its key
    spreads: tuple[Spread, ...]
    fixed: Fixed

    def write(self, out: SweepModule) -> None:
        out.define("in a block", THREADS=self.threads)
        out.takes("BLOCKS", "TEAM", "TEAMS")
        out.fix(self.fixed)
        out("# 1. Find the block's team, the team's live cells, and the counter of its barriers.")
        out("team, block = divide(cuda.blockIdx.x, BLOCKS)", "member = block * THREADS + thread")
        for number, area in enumerate(self.areas, len(out.spec.buffers)):
            area.declare(out, out.names.buffers[number], "team")
        _COUNTER.declare(out, "counter", "team")
        out("arrivals = int64(0)")
        phases = phase_writers(out, self.spreads, size=None)
        if self.entries > 1:
            self._seat(out)
            for phase in phases:
                phase.pack()

        out("", "# 2. The teams take turns at the entries of the batch.")
        out.takes("GROUPS")
        with out.block("for batch_turn in loop(quotient(GROUPS - team + TEAMS - 1, TEAMS), 1):"):
            if self.entries > 1:
                out("first_entry = (team + batch_turn * TEAMS) * TILE_ENTRIES")
                self._find_own_entry(out)
            else:
                out.find_entry("team + batch_turn * TEAMS")
            write_steps(out, phases, lambda: self._wait(out))

    def _seat(self, out: SweepModule) -> None:
        out.define("a warp's tile of a product", TILE_ENTRIES=self.entries, TILE_CELLS=WARP // self.entries)
        out(f"""
            # The team has several entries at once. Outside products, each warp keeps to one of them.
            warp, place = divide(member, {WARP})
            rank, own_seat = divide(warp, TILE_ENTRIES)
            member = rank * {WARP} + place
        """)
        for number, area in enumerate(self.areas, len(out.spec.buffers)):
            out.takes(f"{area.key}_LENGTH")
            out.subscripts[number] = f"seat * {area.key}_LENGTH + {{}}"
        out("", "# Each thread packs its share of the matrices.")
        for area in self.matrices:
            area.declare(out, area.key.lower(), "0" if area.is_shared else "cuda.blockIdx.x")

    def _find_own_entry(self, out: SweepModule) -> None:
        out("seat = own_seat")
        out.find_entry("first_entry + seat")

    def _wait(self, out: SweepModule) -> None:
        out("cuda.syncthreads()", "arrivals += BLOCKS", "meet(counter, arrivals)", "cuda.syncthreads()")
        if self.matrices:
            self._find_own_entry(out)


def grid(sweep: Sweep, schedule: Cooperative, device: Device) -> SweepGrid:
    short, blocks, threads, together = shortened(sweep), schedule.blocks, schedule.threads, schedule.entries
    _require_fit(schedule, device)
    warps, groups = blocks * threads // WARP, ceil_div(sweep.sizes[0], together)
    size = warps // together * WARP
    spreader = Spreader(sweep, short, size, schedule.lanes, together)
    spreads = spreader.spreads(spare_registers(threads, device))

    # 1. The matrices of products go into shared memory if they fit.
    packed = _packed(sweep, short, spreads, schedule)
    sizes = [padded(itemsize(dtype) * elements) for _, dtype, elements in packed]
    fits = fitting(sizes, device.shared_per_block)
    matrices = [Area(name.upper(), dtype, fit) for (name, dtype, _), fit in zip(packed, fits, strict=True)]

    # 2. As many teams run as there are multiprocessors and scratch for.
    spilled = together * sum(array.nbytes for array in sweep.locals)
    spilled += blocks * sum(size for size, fit in zip(sizes, fits, strict=True) if not fit)
    teams = max(1, min(groups, device.multiprocessors // blocks, MOST_SCRATCH // max(1, spilled)))
    memory, areas = Memory(), [Area(f"LOCAL{at}", dtype, False) for at, dtype in enumerate(sweep.spec.locals)]
    memory.place(_COUNTER, _COUNTER_ELEMENTS, teams)
    cleared = memory.scratch
    for area, elements in zip(areas, local_elements(sweep), strict=True):
        memory.place(area, elements * together, teams)
        memory.words[f"{area.key}_LENGTH"] = elements
    for area, (_, _, elements) in zip(matrices, packed, strict=True):
        memory.place(area, elements, 1 if area.is_shared else teams * blocks)

    fixed = spreader.fixed(spreads)
    kernel = CooperativeKernel(short, threads, together, tuple(areas), tuple(matrices), spreads, fixed)
    words = {"ENTRIES": sweep.sizes[0], "GROUPS": groups, "TEAMS": teams, "TEAM": size}
    words |= {"BLOCKS": blocks, "WARPS": warps, **memory.words}
    geometry = Geometry((teams * blocks, 1), threads, memory.shared, is_cooperative=True)
    return SweepGrid(kernel, geometry, words, memory.scratch, cleared)


def _require_fit(schedule: Cooperative, device: Device) -> None:
    blocks, threads, entries = schedule.blocks, schedule.threads, schedule.entries
    require(device.can_cooperate, f"{device.name} has no cooperative launches")
    require_powers_of_two(entries=entries, lanes=schedule.lanes or 1)
    require(threads % WARP == 0, f"threads must be a multiple of {WARP}, not {threads}")
    require(entries <= WARP, f"a warp's tile holds at most {WARP} entries, not {entries}")
    warps, most = blocks * threads // WARP, device.multiprocessors
    require(warps % entries == 0, f"its {warps} warps cannot be divided evenly among {entries} entries")
    require(blocks <= most, f"its {blocks} blocks each need a multiprocessor, and {device.name} has {most}")


def _packed(
    sweep: Sweep, short: Shortened, spreads: tuple[Spread, ...], schedule: Cooperative
) -> list[tuple[str, str, int]]:
    """The name, the dtype and a block's elements of each matrix."""
    found, share = [], WARP // schedule.entries * schedule.threads  # elements of a block, in each turn
    width = schedule.blocks * share // WARP  # cells of an entry that a team makes at a time
    for number, (phase, spread) in enumerate(zip(short.spec.phases, spreads, strict=True), 1):
        for at, (fold, folding) in enumerate(zip(phase.folds, spread.foldings, strict=True)):
            for matrix, expr in enumerate(folding.packed):
                tiles, turns = (
                    ceil_div(sweep.most(phase.cells), width),
                    ceil_div(sweep.most(fold.loops), WARP),
                )
                name = packed_name(fold_label(number, at), matrix)
                found.append((name, machine_dtype(expr), tiles * turns * share))
    return found
