"""The kernel for a stencil, in which each lane keeps a strip of columns in its registers.

A lane works a row behind its left neighbour, from which a shuffle brings it that row's last cells:

    lane 0   lane 1   lane 2
    ######   ######   ======        # made
    ######   ======   ......        = being made
    ======   ......   ......

A table that is wider than all the lanes' strips is made in bands, each of which leaves its last columns in
global memory for the next. A lane works out cells that lie outside the table too, but stores none of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.limits import REGISTERS_PER_THREAD, require, require_powers_of_two
from semigemm.cuda.kernels.module import Geometry
from semigemm.cuda.schedules import WARP, Strips
from semigemm.cuda.sweeps.areas import Area, Memory
from semigemm.cuda.sweeps.module import SweepGrid, SweepModule
from semigemm.cuda.sweeps.positions import LONGEST_SHORT_LOOP, SHORT, Shortened, shortened_stencil
from semigemm.cuda.sweeps.stencils import Strip, Window
from semigemm.cuda.sweeps.teams import FEWEST_THREADS, each_entry, find_team, most_blocks
from semigemm.cuda.sweeps.widths import index_source, machine_dtype, zero_like
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.build import TRUE
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr


@dataclass(frozen=True)
class StripKernel:
    sweep: Shortened
    schedule: Strips
    has_bands: bool  # whether there may be more than one
    threads: int = FEWEST_THREADS

    def write(self, out: SweepModule) -> None:
        lanes = self.schedule.lanes
        out.define("lanes in a team, and teams in a block", TEAM=lanes, SLOTS=self.threads // lanes)
        out.define("in a lane's strip", COLUMNS=self.schedule.columns)
        _StripWriter(out, Strip(self.sweep), self.has_bands).write()


class _StripWriter:
    def __init__(self, out: SweepModule, strip: Strip, has_bands: bool) -> None:
        self._out, self._strip, self._has_bands = out, strip, has_bands
        self._passing = [window for window in strip.windows if window.left]  # from lane to lane
        self._edges = self._passing if has_bands else []  # and from band to band
        self._fixed = {expr: f"fixed{at}" for at, expr in enumerate(strip.fixed)}
        self._held = {expr: f"held{at}[j]" for at, expr in enumerate(strip.held)}
        self._fetched = {expr: f"fetched{at}" for at, expr in enumerate(strip.fetched)}
        self._known = self._fixed | self._held | self._fetched

    def write(self) -> None:
        out, rows = self._out, self._strip.rows
        out("# 1. Find the lane's team.")
        find_team(out)
        for window in self._edges:
            _edge(window).declare(out, f"edge_{window.result.value}", "team")
        out("", "# 2. The teams take turns at the entries of the batch.")
        with each_entry(out), self._each_band():
            out("", "# 3. Load what depends on the column alone, and what the first row needs.")
            self._start_band()
            turns = index_source(rows, f"{out.value(rows.count)} + TEAM - 1")
            with out.block(f"for turn in loop({turns}, 2):"):
                out("", "# 4. Move down a row, and start the loads of the one after it.")
                self._move_down()
                out("", "# 5. Work out the strip's cells, from left to right.")
                self._work_out_cells()
                out("", "# 6. Store what leaves the strip.")
                self._store()

    @contextmanager
    def _each_band(self) -> Iterator[None]:
        out = self._out
        if not self._has_bands:
            out("first_column = member * COLUMNS")
            yield
            return
        out.takes("BANDS")
        with out.block("for band in loop(BANDS, 1):"):
            out("first_column = (band * TEAM + member) * COLUMNS")
            if self._strip.columns.index.dtype == SHORT:
                out(f"first_column &= {LONGEST_SHORT_LOOP - 1:#x}  # so the compiler knows its sign")
            yield
            out("sync_warp()")

    def _start_band(self) -> None:
        out, strip = self._out, self._strip
        out(*(f'held{at} = registers(1, COLUMNS, "{machine_dtype(x)}")' for at, x in enumerate(strip.held)))
        with out.speculating():
            out.assign(list(self._fixed.values()), self._fixed)
        if strip.held:
            with self._each_column(), out.speculating():
                out.assign(list(self._held.values()), self._held)
        for at, gate in enumerate(strip.stores):
            if gate.of_column is not TRUE:
                out(f"some_column{at} = False")
                with self._each_column(), out.speculating():
                    out(f"some_column{at} |= {out.value(gate.of_column)}")
        for result, up, left in strip.windows:
            name, width = f"window_{result.value}", f"WIDTH_{result.value.upper()}"
            out.define(f"of {name}: the strip, and what it reads to its left", **{width: f"COLUMNS + {left}"})
            out(f'{name} = registers({up + 1}, {width}, "{result.dtype}")  # the newest row is first')
            with out.unrolled("i", up + 1), out.unrolled("j", width):
                out.assign([f"{name}[i, j]"], [zero_like(result)])
        for result, _, left in self._edges:
            out(f'arriving_{result.value} = registers(1, {left}, "{result.dtype}")')
            with out.unrolled("j", left):
                out.assign([f"arriving_{result.value}[j]"], [zero_like(result)])
        self._fetch("0")

    def _move_down(self) -> None:
        out, rows = self._out, self._strip.rows
        count = out.value(rows.count)
        out(f"{rows.index.value} = next_row", *(f"{name} = next_{name}" for name in self._fetched.values()))
        out(
            f"row = {index_source(rows, 'turn - member')}",
            f"is_live = present & (0 <= row) & (row < {count})",
        )
        for window in self._strip.windows:
            name = f"window_{window.result.value}"
            for up in range(window.up, 0, -1):
                with out.unrolled("j", f"WIDTH_{window.result.value.upper()}"):
                    out(f"{name}[{up}, j] = {name}[{up - 1}, j]")
            if window in self._passing:
                with out.unrolled("j", window.left):
                    passed = f"from_lane({name}[0, COLUMNS + j], thread - 1)"
                    if self._has_bands:
                        passed = f"where(member == 0, arriving_{window.result.value}[j], {passed})"
                    out(f"{name}[0, j] = {passed}")
        self._fetch(f"minimum(maximum({index_source(rows, 'row + 1')}, 0), {count} - 1)")

    def _fetch(self, row: str) -> None:
        out, rows = self._out, self._strip.rows
        out(f"next_row = {index_source(rows, row)}")
        with out.speculating():
            names = [f"next_{name}" for name in self._fetched.values()]
            out.assign(names, self._fetched, self._fixed | {rows.index: "next_row"})
        for result, _, left in self._edges:
            with out.block("if (member == 0) & (band > 0):"), out.unrolled("j", left):
                out(f"arriving_{result.value}[j] = edge_{result.value}[(next_row * {left} + j) * TEAMS]")

    def _work_out_cells(self) -> None:
        out, strip = self._out, self._strip
        lefts = {window.result: window.left for window in strip.windows}
        alarms = {f"some_cell{at}": x.of_cell for at, x in enumerate(strip.stores) if x.of_cell is not TRUE}
        out(*(f'kept_{x.value} = registers(1, COLUMNS, "{x.dtype}")' for x in strip.kept))
        out(*(f"{name} = False" for name in alarms))
        with self._each_column(), out.speculating():
            for value, result, up, left in strip.neighbours:
                out(f"{value.value} = window_{result.value}[{up}, j + {lefts[result] - left}]")
            for result, value in strip.assignments.items():
                out.assign([result.value], [value], self._known)
            out(*(f"window_{result.value}[0, j + {left}] = {result.value}" for result, left in lefts.items()))
            out(*(f"kept_{result.value}[j] = {result.value}" for result in strip.kept))
            for name, gate in alarms.items():
                out(f"{name} |= {out.value(gate, self._known)}")

    def _store(self) -> None:
        out, strip, columns = self._out, self._strip, self._strip.columns
        count = out.value(columns.count)
        known: dict[Expr, str] = self._known | {x: f"kept_{x.value}[j]" for x in strip.kept}
        for at, (gate, stores) in enumerate(strip.stores.items()):
            with out.speculating():
                tests = ["is_live"] if gate.of_row is TRUE else ["is_live", out.value(gate.of_row, known)]
            parts = {f"some_column{at}": gate.of_column, f"some_cell{at}": gate.of_cell}
            tests += (name for name, part in parts.items() if part is not TRUE)
            with out.block(f"if {' & '.join(tests)}:"), out.speculating():
                out("first = pinned(first_column)  # so that nothing of this moves out and takes registers")
                with self._each_column("first"), out.block(f"if {columns.index.value} < {count}:"):
                    for store in stores:
                        out.store(store, known)
        for result, _, left in self._edges:
            with out.block("if is_live & (member == TEAM - 1):"), out.unrolled("j", left):
                out(
                    f"edge_{result.value}[(row * {left} + j) * TEAMS] = window_{result.value}[0, COLUMNS + j]"
                )

    @contextmanager
    def _each_column(self, first: str = "first_column") -> Iterator[None]:
        with self._out.unrolled("j", "COLUMNS"):
            self._out.set_index(self._strip.columns, f"{first} + j")
            yield


def _edge(window: Window) -> Area:
    """Where a band leaves its last columns."""
    return Area(f"EDGE_{window.result.value.upper()}", window.result.dtype, False, is_interleaved=True)


def grid(sweep: Sweep, schedule: Strips, device: Device) -> SweepGrid:
    stencil, lanes, width = sweep.spec.stencil, schedule.lanes, schedule.lanes * schedule.columns
    require(stencil, "strips need tables of two axes, whose cells read earlier ones at constant distances")
    require_powers_of_two(lanes=lanes)
    require(lanes <= WARP, f"a warp has {WARP} lanes, not {lanes}")
    assert stencil
    rows, columns = (sweep.most((loop,)) for loop in stencil.phase.cells)
    short = shortened_stencil(sweep, stencil, -columns % width)
    strip, bands = Strip(short), ceil_div(columns, width)
    require(strip.reach <= schedule.columns, f"a cell reads {strip.reach} columns back, past a whole strip")
    registers, limit = strip.column_registers * schedule.columns, REGISTERS_PER_THREAD
    require(registers <= limit, f"a lane's strip needs {registers} registers, and a thread has {limit}")

    kernel, memory = StripKernel(short, schedule, bands > 1), Memory()
    edges = [window for window in strip.windows if window.left and bands > 1]
    slots = kernel.threads // lanes
    spilled = slots * rows * sum(window.left * itemsize(window.result.dtype) for window in edges)
    blocks = max(1, min(ceil_div(sweep.sizes[0], slots), most_blocks(kernel.threads, spilled, device)))
    for window in edges:
        memory.place(_edge(window), rows * window.left, slots * blocks)
    words = {"ENTRIES": sweep.sizes[0], "TEAMS": slots * blocks, "BANDS": bands, **memory.words}
    return SweepGrid(kernel, Geometry((blocks, 1), kernel.threads, 0), words, memory.scratch)
