"""The kernel in which a team of one block, or of less, runs each entry of the batch. It runs any sweep."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.limits import REGISTERS_PER_THREAD, require, require_powers_of_two
from semigemm.cuda.kernels.module import Geometry
from semigemm.cuda.schedules import WARP, Team
from semigemm.cuda.sweeps.areas import MOST_SCRATCH, SPARE, Area, Memory, fitting, padded
from semigemm.cuda.sweeps.folds import rolled_turns
from semigemm.cuda.sweeps.module import Fixed, SweepGrid, SweepModule
from semigemm.cuda.sweeps.phases import PhaseWriter
from semigemm.cuda.sweeps.positions import Shortened, shortened
from semigemm.cuda.sweeps.spreads import Spread, Spreader
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.expr import loads_in, walk
from semigemm.scalar.pairs import part_dtypes

FEWEST_THREADS = 2 * WARP  # in a block, since a multiprocessor takes few blocks
_WORKING_REGISTERS = 48  # that early values leave to the rest of the kernel
_MOST_EARLY_REGISTERS = 96
_MOST_SCALARS = 16  # elements of the locals, that each thread may keep in registers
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
        fills_block = self.size == self.threads
        find_team(out, fills_block)
        for number, area in enumerate(self.areas, len(out.spec.buffers)):
            area.declare(out, out.names.buffers[number], "slot" if area.is_shared else "team")
            if area.has_spare:
                out.contested.add(number)
            if area.is_interleaved:
                out.subscripts[number] = "{} * SLOTS" if area.is_shared else "{} * TEAMS"
        phases = phase_writers(out, self.spreads, self.size)

        out("", "# 2. The teams take turns at the entries of the batch.")
        with each_entry(out, fills_block):
            write_steps(out, phases, lambda: self._wait(out))

    def _wait(self, out: SweepModule) -> None:
        if self.size > 1 and not any(spread.in_registers for spread in self.spreads):
            out("sync_warp()" if self.size <= WARP else "cuda.syncthreads()")


@contextmanager
def each_entry(out: SweepModule, fills_block: bool = False) -> Iterator[None]:
    """All the threads of a block take as many turns, so that they meet at each barrier and shuffle."""
    out("first_entry = first_team")
    with out.block("while first_entry < ENTRIES:"):
        out.find_entry("first_entry + slot", is_present=fills_block)
        out("first_entry += TEAMS")
        yield


def find_team(out: SweepModule, fills_block: bool = False) -> None:
    out.takes("TEAMS")
    out("slot, member = 0, divide(thread, TEAM)[1]" if fills_block else "slot, member = divide(thread, TEAM)")
    out("""
        first_team = cuda.blockIdx.x * SLOTS
        team = first_team + slot
    """)


def phase_writers(out: SweepModule, spreads: tuple[Spread, ...], size: int | None) -> list[PhaseWriter]:
    pairs = enumerate(zip(out.spec.phases, spreads, strict=True), 1)
    return [PhaseWriter(out, number, phase, spread, size) for number, (phase, spread) in pairs]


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
        for phase in phases:
            phase.look_ahead()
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
    threads = size if size >= WARP else FEWEST_THREADS
    slots = threads // size

    # 1. Shared memory is divided among as many blocks as could keep a multiprocessor busy.
    blocks = max(1, ceil_div(entries, slots))
    together = min(ceil_div(blocks, device.multiprocessors), ceil_div(8 * WARP, threads))
    room = device.shared_per_block // together if schedule.shared else 0
    fits = fitting((padded(SPARE + array.nbytes) * slots for array in sweep.locals), room)
    in_registers = schedule.shared and size <= WARP and _is_scalar(sweep, short)
    areas = []
    for at, (dtype, is_shared, length) in enumerate(
        zip(sweep.spec.locals, fits, local_elements(sweep), strict=True)
    ):
        if in_registers:
            areas.append(Area(f"LOCAL{at}", dtype, is_shared, registers=length))
        else:
            areas.append(Area(f"LOCAL{at}", dtype, is_shared, size == 1, has_spare=is_shared and size > 1))

    # 2. Each team that has cells in global memory takes scratch, so then only few are launched.
    spilled = sum(array.nbytes for array, is_shared in zip(sweep.locals, fits, strict=True) if not is_shared)
    blocks = min(blocks, most_blocks(threads, spilled * slots, device))
    memory = Memory()
    for area, elements in zip(areas, local_elements(sweep), strict=True):
        memory.place(area, elements, slots if area.is_shared else slots * blocks)

    spreader = Spreader(sweep, short, size, schedule.lanes, in_registers=in_registers)
    spreads = spreader.spreads(spare_registers(threads, device))
    kernel = TeamKernel(short, size, threads, tuple(areas), spreads, spreader.fixed(spreads))
    words = {"ENTRIES": entries, "TEAMS": slots * blocks, **memory.words}
    return SweepGrid(kernel, Geometry((blocks, 1), threads, memory.shared), words, memory.scratch)


def _is_scalar(sweep: Sweep, short: Shortened) -> bool:
    """Whether each phase has one cell, and all that passes between phases is a few numbers, as in a walk."""
    spec = short.spec
    targets = (store.target for phase in spec.phases for store in phase.stores)
    loads = loads_in(expr for phase in spec.phases for expr in phase.read)
    offsets = walk(x.args[0] for x in (*loads, *targets) if x.value >= len(spec.buffers))
    return (
        0 < sum(local_elements(sweep)) <= _MOST_SCALARS
        and not any(phase.cells for phase in spec.phases)
        and short.changing.isdisjoint(load.value for load in loads if load.value < len(spec.buffers))
        and not any(part.op in ("var", "parameter", "load") for part in offsets)
    )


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
