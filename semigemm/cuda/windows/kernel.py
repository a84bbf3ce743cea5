"""The window kernel: a block copies its tile and halo to shared memory, and each thread slides over it.

A thread has several consecutive outputs along one axis, whose taps are unrolled. The compiler then sees that
they read the same elements, and loads each once.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from math import prod

from semigemm.cuda.kernels.axes import Table, aligned_starts
from semigemm.cuda.kernels.module import Module, cells, declare
from semigemm.cuda.schedules import Windowed
from semigemm.cuda.windows.runs import fold_flat_run
from semigemm.cuda.windows.staging import stage, stage_weights
from semigemm.cuda.windows.tile import Offsets, TileAxis, digits, place_in
from semigemm.planning.step import KernelSpec, forms_in
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, walk

_MOST_UNROLLED = 1200  # operations in a loop's body, which must stay in the instruction cache


@dataclass(frozen=True)
class WindowKernel:
    spec: KernelSpec
    schedule: Windowed
    table: Table
    axes: tuple[TileAxis, ...]  # outermost in memory first
    loops: tuple[TileAxis, ...]  # those with taps to fold, outermost first; threads run along the last
    update: tuple[Expr, ...]
    staged: tuple[Expr, ...]
    weights: tuple[Expr, ...]
    has_channels: bool

    @property
    def exchanges(self) -> bool:
        """Whether a thread's outputs lie along the contiguous axis, so that its stores would not coalesce."""
        return self.axes[-1].outputs > 1

    @cached_property
    def copies(self) -> dict[Expr, str]:
        """The name of each value's array in shared memory."""
        staged = {value: f"staged{at}" for at, value in enumerate(self.staged)}
        return staged | {value: f"weight{at}" for at, value in enumerate(self.weights)}

    @cached_property
    def rest(self) -> list[Expr]:
        """The parts of the update that each term works out for itself."""
        return [expr for expr in walk(self.update, self.copies.__contains__) if expr not in self.copies]

    @property
    def shares_taps(self) -> bool:
        """Whether the windows of a thread's outputs all overlap, and have the same terms where they do."""
        running, position = self.loops[-1], self.spec.accumulator.position
        is_flat = not self.weights and not any(expr.op == "form" or expr is position for expr in self.rest)
        return (
            is_flat
            and running.stride == abs(running.dilation) == 1
            and 4 < running.outputs <= running.taps + 1
        )

    @cached_property
    def areas(self) -> list[int]:
        """Where each of the `copies` starts in shared memory, then each exchanged field, and their end."""
        sizes = [prod(axis.span for axis in self.axes) * itemsize(value.dtype) for value in self.staged]
        sizes += [prod(axis.taps for axis in self.loops) * itemsize(value.dtype) for value in self.weights]
        if self.exchanges:
            outputs = prod(axis.tile for axis in self.axes)
            sizes += [outputs * itemsize(dtype) for dtype in self.spec.accumulator.dtypes]
        return aligned_starts(sizes)

    def write(self, out: Module) -> None:
        offsets = Offsets(out, self.spec)
        out("# 1. Find the block's tile, the last of its outputs that exists, and the thread's place in it.")
        self._locate(out)
        self._declare(out)
        with self._each_channel(out, offsets):
            out("", "# 2. Copy the tile and its halo, and the weights, to shared memory.")
            if self.staged:
                stage(out, offsets, self.axes, self.staged)
            if self.weights:
                stage_weights(out, offsets, self.loops, self.schedule.threads, self.weights)
            if self.copies:
                out("cuda.syncthreads()")
            out("", "# 3. Fold each output's window.")
            self._fold(out, offsets)
        out("", "# 4. Store.")
        self._store(out, offsets)

    def _locate(self, out: Module) -> None:
        count = len(self.spec.forms)
        corners = {form: f"f{form}_tile" for form in range(count)}
        starts = {count + at: f"start_{axis.name}" for at, axis in enumerate(self.axes)}
        out(*(f"{name} = {out.origin(form)}" for form, name in corners.items()))
        out(f"{' = '.join(starts.values())} = 0")
        self.table.decode(out, "TILE", "cuda.blockIdx.x", corners | starts)
        _, *place = digits("thread", [1, *(axis.threads for axis in self.axes)])
        for axis, own in zip(self.axes, place, strict=True):
            threads, tile, span, extent = map(axis.constant, ("THREADS", "TILE", "SPAN", "EXTENT"))
            sizes = {threads: axis.threads, tile: axis.tile, span: axis.span}
            out.define("a block's threads, its outputs, and the positions that they read", **sizes)
            out.takes(extent)
            out(f"last_{axis.name} = narrow(minimum({extent} - start_{axis.name}, {tile}) - 1)")
            out(f"thread_{axis.name} = {own}")

    def _declare(self, out: Module) -> None:
        out.define("of a thread", OUTPUTS=self.loops[-1].outputs)
        for (value, name), start in zip(self.copies.items(), self.areas, strict=False):
            _declare_shared(out, name, start, value.dtype)
        declare(out, self.spec.accumulator.state, 1, "OUTPUTS")
        with out.unrolled("r", "OUTPUTS"):
            out.assign(list(self._state.values()), self.spec.accumulator.init)

    @contextmanager
    def _each_channel(self, out: Module, offsets: Offsets) -> Iterator[None]:
        """The loop over the reduction's axes that are not the window's."""
        forms = forms_in(self.update)
        if not self.has_channels:
            offsets.start_at({form: f"f{form}_tile" for form in forms})
            yield
            return
        starts = {form: f"f{form}_channel" for form in forms}
        out.takes("CHANNELS")
        with out.block("for channel in loop(CHANNELS, 1):"):
            out(*(f"{name} = f{form}_tile" for form, name in starts.items()), "k_channel = 0")
            self.table.decode(out, "CHANNEL", "channel", starts | {len(self.spec.forms): "k_channel"})
            offsets.start_at(starts)
            yield
            if self.copies:
                out("cuda.syncthreads()  # before the next channel's copy")

    def _fold(self, out: Module, offsets: Offsets) -> None:
        *outer, running = self.loops
        operations = [expr for expr in self.rest if expr.args]
        room = max(_MOST_UNROLLED // (running.outputs * max(len(operations), 1)), 1)  # in taps
        for axis in self.loops:
            out.define("the window's length", **{axis.constant("TAPS"): axis.taps})
        with ExitStack() as loops:
            for at, axis in enumerate(outer):
                taps, is_short = axis.constant("TAPS"), prod(each.taps for each in self.loops[at:]) <= room
                turns = f"unrolled({taps})" if is_short else f"loop({taps}, 1)"
                loops.enter_context(out.block(f"for tap_{axis.name} in {turns}:"))
            if self.shares_taps:
                fold_flat_run(out, self.axes, running, self.update, self.staged)
                return
            if running.taps <= room:
                self._fold_taps(out, offsets, running.constant("TAPS"), "")
                return
            out.define("taps that are unrolled together", CHUNK=room)
            with out.block(f"for chunk in loop({running.taps // room}, 1):"):
                self._fold_taps(out, offsets, "CHUNK", "chunk * CHUNK + ")
            if rest := running.taps % room:
                self._fold_taps(out, offsets, rest, f"{running.taps - rest} + ")

    def _fold_taps(self, out: Module, offsets: Offsets, count: int | str, first: str) -> None:
        """What was not copied, such as the window's centre, is read where it lies."""
        tapped = [axis for axis in self.axes if axis.taps > 1]
        with out.unrolled("u", count), out.unrolled("r", "OUTPUTS"):
            out(f"tap_{self.loops[-1].name} = {first}u")
            self._place_output(out)
            for form in (expr.value for expr in self.rest if expr.op == "form"):
                along = (axis for axis in tapped if form in axis.tapped)
                taps = [f"tap_{axis.name} * {out.stride(form, axis.constant('TAP'))}" for axis in along]
                outputs = self._distances(out, form, "minimum(narrow({0}), last_{0})")
                offsets.set(form, [*outputs, *taps], is_repeated=True)
            out(f"place = {place_in('SPAN', self.axes, [axis.position for axis in self.axes])}")
            known = self._state | {value: f"staged{at}[place]" for at, value in enumerate(self.staged)}
            tap = place_in("TAPS", self.loops, [f"tap_{axis.name}" for axis in self.loops])
            known |= {value: f"weight{at}[{tap}]" for at, value in enumerate(self.weights)}
            if (k := self.spec.accumulator.position) in self.rest:
                out.takes(*(axis.constant("K") for axis in tapped))
                taps = [f"tap_{axis.name} * {axis.constant('K')}" for axis in tapped]
                known[k] = f"{k.dtype}({' + '.join(['k_channel' if self.has_channels else '0', *taps])})"
            out.assign(list(self._state.values()), self.update, known)

    def _store(self, out: Module, offsets: Offsets) -> None:
        stores, state = self.spec.stores, self._exchange(out) if self.exchanges else self._state
        forms = forms_in(root for store in stores for root in (store.offset, store.value))
        offsets.start_at({form: f"f{form}_tile" for form in forms})
        exists = " & ".join(f"(narrow({axis.name}) <= last_{axis.name})" for axis in self.axes)
        running = self.loops[-1]
        apart = running.constant("THREADS") if self.exchanges else 1

        def store_each(is_tested: bool) -> None:
            with out.unrolled("r", "OUTPUTS"):
                self._place_output(out, interleaved=self.exchanges)
                with out.block(f"if narrow(r * {apart}) <= room:") if is_tested else nullcontext():
                    for form in forms:
                        offsets.set(form, self._distances(out, form, "{0}"))
                    out.store(stores, state)

        out("r = 0")
        self._place_output(out, interleaved=self.exchanges)
        out(f"room = narrow(where({exists}, last_{running.name} - {running.name}, -1))")
        with out.block(f"if narrow((OUTPUTS - 1) * {apart}) <= room:  # all of the thread's outputs exist"):
            store_each(is_tested=False)
        with out.block("else:"):
            store_each(is_tested=True)

    def _exchange(self, out: Module) -> dict[Expr, str]:
        """Passes the states through shared memory, and gives the source of each field there."""
        out("# The states pass through shared memory, so that neighbouring threads store neighbours.")
        fields = self.spec.accumulator.state
        for field, start in zip(fields, self.areas[len(self.copies) :], strict=False):
            _declare_shared(out, f"{field.value}_tile", start, field.dtype)
        exchanged = {field: f"{field.value}_tile[{place_in('TILE', self.axes)}]" for field in fields}
        with out.unrolled("r", "OUTPUTS"):
            self._place_output(out)
            out.assign(list(exchanged.values()), fields, self._state)
        out("cuda.syncthreads()")
        return exchanged

    def _place_output(self, out: Module, interleaved: bool = False) -> None:
        """Sets the coordinates, within the tile, of the thread's output `r`."""
        for axis in self.axes:
            own = f"thread_{axis.name}"
            if axis.outputs > 1:
                own = f"r * {axis.constant('THREADS')} + {own}" if interleaved else f"{own} * OUTPUTS + r"
            out(f"{axis.name} = {own}")

    def _distances(self, out: Module, form: int, coordinate: str) -> list[str]:
        """What an output's `coordinate` along each axis adds to a form."""
        moving = (axis for axis in self.axes if form in axis.moved)
        return [f"{coordinate.format(axis.name)} * {out.stride(form, axis.name.upper())}" for axis in moving]

    @property
    def _state(self) -> dict[Expr, str]:
        return cells(self.spec.accumulator.state, "0, r")


def _declare_shared(out: Module, name: str, start: int, dtype: str) -> None:
    out.define("its first byte in shared memory", **{f"{name.upper()}_AT": start})
    out(f'{name} = shared({name.upper()}_AT, 0, "{dtype}")')
