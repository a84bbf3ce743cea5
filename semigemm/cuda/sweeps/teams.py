"""The kernel in which a team of one block, or of less, runs each entry of the batch. It runs any sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.limits import REGISTERS_PER_THREAD, require, require_powers_of_two
from semigemm.cuda.kernels.module import Geometry
from semigemm.cuda.schedules import WARP, Team
from semigemm.cuda.sweeps.areas import MOST_SCRATCH, Area, Memory, fitting, padded
from semigemm.cuda.sweeps.folds import rolled_turns
from semigemm.cuda.sweeps.module import Fixed, SweepGrid, SweepModule
from semigemm.cuda.sweeps.phases import PhaseWriter
from semigemm.cuda.sweeps.positions import Shortened, shortened
from semigemm.cuda.sweeps.spreads import Spread, Spreader
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.pairs import part_dtypes

FEWEST_THREADS = 2 * WARP  # in a block, since a multiprocessor takes few blocks
_WORKING_REGISTERS = 48  # that early values leave to the rest of the kernel
_MOST_EARLY_REGISTERS = 96
_WAVES = 16  # of blocks, beyond which each takes more entries


@dataclass(frozen=True)
class TeamKernel:
    sweep: Shortened
    size: int
    threads: int
    areas: tuple[Area, ...]  # of the locals
    spreads: tuple[Spread, ...]
    fixed: Fixed

    def write(self, out: SweepModule) -> None:
        out.define("threads in a team, and teams in a block", TEAM=self.size, SLOTS=self.threads // self.size)
        out.fix(self.fixed)
        out("# 1. Find the thread's team, and the team's live cells.")
        find_team(out, fills_block=self.size == self.threads)
        for number, area in enumerate(self.areas, len(out.spec.buffers)):
            area.declare(out, out.names.buffers[number], "slot" if area.is_shared else "team")
            if area.is_interleaved:
                out.subscripts[number] = "{} * SLOTS" if area.is_shared else "{} * TEAMS"
        phases = phase_writers(out, self.spreads, is_alone=self.size == 1)

        out("", "# 2. The teams take turns at the entries of the batch.")
        with out.block(EACH_ENTRY):
            out.find_entry("team + batch_turn * TEAMS")
            write_steps(out, phases, lambda: self._wait(out))

    def _wait(self, out: SweepModule) -> None:
        if self.size > 1:
            out("sync_warp()" if self.size <= WARP else "cuda.syncthreads()")


EACH_ENTRY = "for batch_turn in loop(quotient(ENTRIES - first_team + TEAMS - 1, TEAMS), 1):"
"""All the threads of a block take as many turns, so that they meet at each barrier and shuffle."""


def find_team(out: SweepModule, fills_block: bool = False) -> None:
    out.takes("TEAMS")
    out("slot, member = 0, thread" if fills_block else "slot, member = divide(thread, TEAM)")
    out("""
        first_team = cuda.blockIdx.x * SLOTS
        team = first_team + slot
    """)


def phase_writers(out: SweepModule, spreads: tuple[Spread, ...], is_alone: bool) -> list[PhaseWriter]:
    pairs = enumerate(zip(out.spec.phases, spreads, strict=True), 1)
    return [PhaseWriter(out, number, phase, spread, is_alone) for number, (phase, spread) in pairs]


def write_steps(out: SweepModule, phases: list[PhaseWriter], wait: Callable[[], None]) -> None:
    """Writes one entry's steps. `wait` writes the barrier that ends a phase."""
    out.pin_entry()
    out("", "# 3. Load what the steps do not change, and what the first of them needs.")
    for phase in phases:
        phase.prepare()
    out("", "# 4. Take the steps.")
    with rolled_turns(out, out.spec.steps, {}):
        if not phases:
            out("pass")
        for number, phase in enumerate(phases, 1):
            out(f"# Phase {number} of {len(phases)}.")
            phase.write()
            wait()


def grid(sweep: Sweep, schedule: Team, device: Device) -> SweepGrid:
    short, size, entries = shortened(sweep), schedule.size, sweep.sizes[0]
    require_powers_of_two(lanes=schedule.lanes or 1)
    require(
        size % WARP == 0 or WARP % size == 0, f"size must divide {WARP} or be a multiple of it, not {size}"
    )
    threads = size if size > WARP else FEWEST_THREADS
    slots = threads // size

    # 1. Shared memory is divided among as many blocks as could keep a multiprocessor busy.
    blocks = max(1, ceil_div(entries, slots))
    together = min(ceil_div(blocks, device.multiprocessors), ceil_div(8 * WARP, threads))
    room = device.shared_per_block // together if schedule.shared else 0
    fits = fitting((padded(array.nbytes) * slots for array in sweep.locals), room)
    kinds = enumerate(zip(sweep.spec.locals, fits, strict=True))
    areas = tuple(Area(f"LOCAL{at}", dtype, is_shared, size == 1) for at, (dtype, is_shared) in kinds)

    # 2. Each team that has cells in global memory takes scratch, so then only few are launched.
    spilled = sum(array.nbytes for array, is_shared in zip(sweep.locals, fits, strict=True) if not is_shared)
    blocks = min(blocks, most_blocks(threads, spilled * slots, device))
    memory = Memory()
    for area, elements in zip(areas, local_elements(sweep), strict=True):
        memory.place(area, elements, slots if area.is_shared else slots * blocks)

    spreader = Spreader(sweep, short, size, schedule.lanes)
    spreads = spreader.spreads(spare_registers(threads, device))
    kernel = TeamKernel(short, size, threads, areas, spreads, spreader.fixed(spreads))
    words = {"ENTRIES": entries, "TEAMS": slots * blocks, **memory.words}
    return SweepGrid(kernel, Geometry((blocks, 1), threads, memory.shared), words, memory.scratch)


def most_blocks(threads: int, scratch: int, device: Device) -> int:
    """The most blocks to launch, if each takes so many bytes of scratch."""
    at_once = device.multiprocessors * max(1, device.threads_per_multiprocessor // threads)
    return max(1, min(at_once, MOST_SCRATCH // scratch)) if scratch else _WAVES * at_once


def local_elements(sweep: Sweep) -> list[int]:
    """The length of each local, in which a complex number or an int128 counts twice."""
    return [prod(array.shape) * len(part_dtypes(array.dtype)) for array in sweep.locals]


def spare_registers(threads: int, device: Device) -> int:
    registers = min(REGISTERS_PER_THREAD, device.registers // threads)
    return min(_MOST_EARLY_REGISTERS, max(registers // 4, registers - _WORKING_REGISTERS))
