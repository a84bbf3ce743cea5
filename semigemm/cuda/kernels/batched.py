"""The batched kernel: a block does several whole small products, reading each left matrix once.

The right matrices and the results pass through shared memory, so both move in whatever order is contiguous,
with the batch axis first or last, and nothing is written before all has been read.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from semigemm.cuda.device import Device
from semigemm.cuda.kernels import boxes
from semigemm.cuda.kernels.axes import Access, Traffic, flat_words, log2, reads, writes
from semigemm.cuda.kernels.limits import require, require_powers_of_two, require_registers
from semigemm.cuda.kernels.module import Grid, Module, cells, declare, registers_of
from semigemm.cuda.schedules import WARP, Batched
from semigemm.planning.step import KernelSpec, Step, forms_in, is_plain
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr


@dataclass(frozen=True)
class BatchedKernel:
    spec: KernelSpec
    schedule: Batched
    asynchronous: bool

    def write(self, out: Module) -> None:
        spec, state = self.spec, self.spec.accumulator.state
        rows, columns, depth = self.schedule.thread
        out.define(
            "a thread's tile, and the terms it loads at once", THREAD_M=rows, THREAD_N=columns, THREAD_K=depth
        )
        out.define("in a block, and on one tile", THREADS=self.schedule.threads, LANES=self.schedule.lanes)
        staged = spec.a if self.schedule.staged else ()
        for field in (*staged, *spec.b, *state):
            out.takes(f"{field.value.upper()}_AT")
            out(f'{field.value}_tile = shared({field.value.upper()}_AT, 0, "{field.dtype}")')
        out.takes("ENTRIES", "BATCHES")
        out("first = cuda.blockIdx.x * ENTRIES", "present = narrow(minimum(BATCHES - first, ENTRIES))")

        out("", "# 1. Load whole matrices.")
        self._load(out, "RIGHT", spec.right, spec.b)
        if self.schedule.staged:
            self._load(out, "LEFT", spec.left, spec.a)
        if self.asynchronous:
            out("commit_copies()", "wait_for_copies(0)")
        out("cuda.syncthreads()")

        out("", "# 2. Fold. Lanes that share a tile of outputs take turns along K.")
        self._multiply(out)
        out("cuda.syncthreads()")

        out("", "# 3. Store.")
        with self._each_element(out, "OUTPUT", _roots(spec, "OUTPUT")), out.block("if entry < present:"):
            out.store(spec.stores, {field: f"{field.value}_tile[place]" for field in state})

    def _load(self, out: Module, box: str, values: Sequence[Expr], fields: Sequence[Expr]) -> None:
        with self._each_element(out, box, values):
            for value, field in zip(values, fields, strict=True):
                size = itemsize(self.spec.buffers[value.value]) if is_plain(value) else 0
                if self.asynchronous and size >= 4:
                    source = f"{out.buffer(value.value)}, f{value.args[0].value}"
                    out(f"copy_async({field.value}_tile, place, {source}, {size}, True)")
                else:
                    out.assign([f"{field.value}_tile[place]"], [value])

    @contextmanager
    def _each_element(self, out: Module, box: str, roots: Sequence[Expr]) -> Iterator[None]:
        """Entries past the end of the batch stand at the block's first element."""
        threads, forms = self.schedule.threads, forms_in(roots)
        out.takes(f"{box}_COUNT")
        turns = f"narrow(({box}_COUNT - thread + (THREADS - 1)) >> {log2(threads)})"
        with out.block(f"for turn in loop({turns}, 4):"):
            out("element = turn * THREADS + thread")
            boxes.decode(out, box, "element", ["entry", "place", *(f"f{form}_step" for form in forms)])
            for f in forms:
                start = f"{out.origin(f)} + first * {out.stride(f, 'B')}"
                out(f"f{f} = {start} + where(entry < present, f{f}_step, narrow(0))")
            yield

    def _multiply(self, out: Module) -> None:
        accumulator = self.spec.accumulator
        lanes = self.schedule.lanes
        state = cells(accumulator.state, "i, j")
        declare(out, accumulator.state)
        declare(out, self.spec.a, "THREAD_K", "THREAD_M")
        out("lane = thread & LANES - 1")
        out.takes("ROUNDS")
        with out.block("for round in loop(narrow(ROUNDS), 1):"):
            out(f"item = round * {self.schedule.threads // lanes} + (thread >> {log2(lanes)})")
            boxes.decode(out, "ITEM", "item", ["own", "top", "start"])
            out.takes("ITEM_COUNT", "K")
            out("live = (item < ITEM_COUNT) & (own < present)", "reach = narrow(where(live, K - lane, 0))")
            self._find_rows(out)
            with out.each_cell():
                out.assign(list(state.values()), accumulator.init)
            out.takes("CHUNKS")
            with out.block("for chunk in loop(narrow(CHUNKS), 1):"):
                self._fold_chunk(out)
            if lanes > 1:
                self._merge_lanes(out)
            out.takes("M", "OUTPUT_PITCH", "ROW_STEP")
            out("down, across = narrow(M - top), narrow(where(live & (lane == 0), N - start, 0))")
            out("corner = narrow(own * OUTPUT_PITCH + top * N + start)")
            with (
                out.each_cell(),
                out.block("if (narrow(i * ROW_STEP) < down) & (narrow(j) < across):"),
            ):
                for field, mine in state.items():
                    out(f"{field.value}_tile[narrow(corner + i * ROW_STEP * N) + j] = {mine}")

    def _merge_lanes(self, out: Module) -> None:
        accumulator = self.spec.accumulator
        state = cells(accumulator.state, "i, j")
        with out.unrolled("level", log2(self.schedule.lanes)), out.each_cell():
            for other, mine in zip(accumulator.other, state.values(), strict=True):
                out(f"{other.value} = shuffle({mine}, 1 << level)")
            out.assign(list(state.values()), accumulator.merge, state)

    def _find_rows(self, out: Module) -> None:
        row, starts = "minimum(top + i * ROW_STEP, M - 1)", {}
        out.takes("RIGHT_PITCH", "N")
        out("right = pinned(narrow(own * RIGHT_PITCH + lane * N + start))")
        if self.schedule.staged:
            out.takes("LEFT_PITCH", "ROW_STEP", "M", "ROW_PITCH")
            starts["left_rows"] = f"narrow(own * LEFT_PITCH + {row} * ROW_PITCH + lane)"
        else:
            for f in forms_in(self.spec.left):
                entry = f"{out.origin(f)} + (first + own) * {out.stride(f, 'B')}"
                out.takes("ROW_STEP", "M")
                starts[f"f{f}_rows"] = f"{entry} + {row} * {out.stride(f, 'M')} + lane * {out.stride(f, 'K')}"
        for name, start in starts.items():
            out(f'{name} = registers(1, THREAD_M, "int64")')
            with out.unrolled("i", "THREAD_M"):
                out(f"{name}[i] = pinned({start})")

    def _fold_chunk(self, out: Module) -> None:
        """All of a chunk's loads come first, so that they are in flight together."""
        spec, position = self.spec, self.spec.accumulator.position
        state, left = cells(spec.accumulator.state, "i, j"), cells(spec.a, "u, i")
        with self._each_term(out), out.unrolled("i", "THREAD_M"):
            if self.schedule.staged:
                out(*(f"{cell} = {field.value}_tile[left_rows[i] + ahead]" for field, cell in left.items()))
            else:
                out(*(f"f{f} = f{f}_rows[i] + ahead * {out.stride(f, 'K')}" for f in forms_in(spec.left)))
                out.assign(list(left.values()), spec.left)
        right = {field: f"{field.value}_tile[narrow(right + ahead * N) + j]" for field in spec.b}
        known = state | left | right | {position: f"{position.dtype}(ahead + lane)"}
        with self._each_term(out), out.each_cell():
            out.assign(list(state.values()), spec.update, known)

    @contextmanager
    def _each_term(self, out: Module) -> Iterator[None]:
        with out.unrolled("u", "THREAD_K"):
            out("ahead = (chunk * THREAD_K + u) * LANES")
            with out.block("if narrow(ahead) < reach:"):
                yield


def oriented(step: Step) -> Step:
    """The step or its transpose: whichever has the smaller matrices on the right."""
    return step.transposed() if step.layout.sizes[1] < step.layout.sizes[2] else step


def grid(step: Step, schedule: Batched, device: Device, splits: bool, aligned: bool) -> Grid:
    spec = step.spec
    layout = step.layout
    entries = schedule.entries
    tile = schedule.thread
    lanes = schedule.lanes
    batches, m, n, k = layout.sizes
    require(not spec.scatter, "only the generic kernel can scatter")
    require(spec.left and spec.right, "the term must have two sides")
    require(all(len(group) <= 1 for group in layout.groups), "the batch, M, N and K must be one axis each")
    require_powers_of_two(threads=schedule.threads, lanes=lanes)
    require(lanes <= WARP <= schedule.threads, f"it needs at most {WARP} lanes and at least {WARP} threads")
    require_registers(
        tile[0] * (tile[1] * registers_of(spec.accumulator.state) + tile[2] * registers_of(spec.a))
    )

    down, across = ceil_div(m, tile[0]), ceil_div(n, tile[1])
    row_pitch = k + (lanes - k) % (2 * lanes)  # so that a warp's rows fall in different banks
    pitches = {"LEFT": m * row_pitch, "RIGHT": k * n | 1, "OUTPUT": m * n | 1}
    words = flat_words(layout) | {f"{box}_PITCH": pitch for box, pitch in pitches.items()}
    words |= {
        "ENTRIES": entries,
        "ROW_STEP": down,
        "ROW_PITCH": row_pitch,
        "CHUNKS": ceil_div(k, tile[2] * lanes),
    }
    words["ROUNDS"] = ceil_div(entries * down * across * lanes, schedule.threads)
    items = {"own": (1, 0, 0), "top": (0, 1, 0), "start": (0, 0, tile[1])}
    order = [2, 1, 0] if schedule.staged else _order(step, reads(spec.left), (0, 1, 2))
    words |= boxes.words("ITEM", (entries, down, across), order, items)

    shared = 0
    held = [
        ("RIGHT", spec.b, reads(spec.right), (0, 3, 2), n),
        ("OUTPUT", spec.accumulator.state, writes(step), (0, 1, 2), n),
    ]
    if schedule.staged:
        held.append(("LEFT", spec.a, reads(spec.left), (0, 1, 3), row_pitch))
    for box, fields, accesses, groups, pitch in held:
        sums: dict[str, Sequence[int]] = {"entry": (1, 0, 0), "place": (pitches[box], pitch, 1)}
        for form in forms_in(_roots(spec, box)):
            sums[f"f{form}_step"] = [sum(axis.strides[form] for axis in layout.groups[at]) for at in groups]
        extents = entries, layout.sizes[groups[1]], layout.sizes[groups[2]]
        words |= boxes.words(box, extents, _order(step, accesses, groups), sums)
        for field in fields:
            words[f"{field.value.upper()}_AT"] = shared
            shared += 8 * ceil_div((entries * pitches[box] + tile[1]) * itemsize(field.dtype), 8)
    kernel = BatchedKernel(spec, replace(schedule, entries=1), device.capability >= (8, 0))
    return Grid(kernel, (ceil_div(batches, entries), 1), shared, words)


def _roots(spec: KernelSpec, box: str) -> Sequence[Expr]:
    stored = [root for store in spec.stores for root in (store.offset, store.value)]
    return {"LEFT": spec.left, "RIGHT": spec.right}.get(box, stored)


def _order(step: Step, accesses: list[Access], groups: tuple[int, int, int]) -> list[int]:
    """Positions in `groups`, from the most contiguous."""
    traffic = Traffic(step, accesses)
    return sorted(range(3), key=lambda at: traffic.best(step.layout.groups[groups[at]]))
