"""The batched kernel: a block does several whole small products, streaming each left matrix once.

The right matrices and the results pass through shared memory, so both move in whatever order is contiguous,
with the batch axis first or last, and nothing is written before all has been read.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import (
    Access,
    Traffic,
    ceil_div,
    flat_words,
    log2,
    reads,
    small_divisor,
    writes,
)
from semigemm.cuda.kernels.limits import require, require_powers_of_two
from semigemm.cuda.kernels.module import Grid, Module, Words, cells, declare, forms_in
from semigemm.cuda.schedules import WARP, Batched
from semigemm.planning.step import Axis, KernelSpec, Step
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr

_MOST_ELEMENTS = 46_000  # whose square is below 2**31, as `digit` needs


@dataclass(frozen=True)
class BatchedKernel:
    spec: KernelSpec
    tile: tuple[int, int, int]
    threads: int
    lanes: int
    resident: int = 2

    def write(self, out: Module) -> None:
        spec = self.spec
        for field in (*spec.b, *spec.accumulator.state):
            out(f'{field.value}_tile = shared({field.value.upper()}_AT, 0, "{field.dtype}")')
        out("first = cuda.blockIdx.x * ENTRIES", "present = minimum(BATCHES - first, ENTRIES)")

        out("", "# 1. Load the right matrices.")
        with self._each_element(out, "RIGHT", "k", spec.right):
            out.assign([f"{field.value}_tile[place]" for field in spec.b], spec.right)
        out("cuda.syncthreads()")

        out(
            "", "# 2. Fold. A few lanes share each tile of outputs, so that together they read whole sectors."
        )
        self._multiply(out)
        out("cuda.syncthreads()")

        out("", "# 3. Store.")
        roots = [root for store in spec.stores for root in (store.offset, store.value)]
        with self._each_element(out, "OUTPUT", "m", roots), out.block("if e < present:"):
            sources = out.values(
                roots, {field: f"{field.value}_tile[place]" for field in spec.accumulator.state}
            )
            places = (
                f"{out.buffers[store.buffer]}[{at}]"
                for store, at in zip(spec.stores, sources[::2], strict=True)
            )
            out(f"{', '.join(places)} = {', '.join(sources[1::2])}")

    @contextmanager
    def _each_element(self, out: Module, name: str, row: str, roots: Sequence[Expr]) -> Iterator[None]:
        """Runs the block over its entries `e`, a `row` and columns `n`, in the order that the words give."""
        with out.block(
            f"for turn in loop(narrow(({name}_COUNT - thread + {self.threads - 1}) >> {log2(self.threads)}), 4):"
        ):
            out(f"element = turn * {self.threads} + thread")
            for index in ("e", row, "n"):
                out(f"{index} = digit(element, {name}_{index.upper()}_UNIT, {name}_{index.upper()}_BASE)")
            out(f"place, entry = e * {name}_PITCH + {row} * N + n, first + minimum(e, present - 1)")
            for form in forms_in(roots):
                out(f"f{form} = F{form} + entry * F{form}_B + {row} * F{form}_{row.upper()} + n * F{form}_N")
            yield

    def _multiply(self, out: Module) -> None:
        accumulator, (rows, columns, depth) = self.spec.accumulator, self.tile
        state = cells(accumulator.state, "i, j")
        declare(out, accumulator.state, rows, columns)
        declare(out, self.spec.a, depth, rows)
        out(f"lane = thread & {self.lanes - 1}")
        with out.block("for round in loop(narrow(ROUNDS), 1):"):
            out(f"""
                item = round * {self.threads // self.lanes} + (thread >> {log2(self.lanes)})
                own, top = digit(item, ITEM_E_UNIT, ITEM_E_BASE), digit(item, ITEM_M_UNIT, ITEM_M_BASE)
                start = digit(item, ITEM_N_UNIT, ITEM_N_BASE) * {columns}
                reach = narrow(where((item < ITEM_COUNT) & (own < present), K - lane, 0))
            """)
            with self._each_output(out):
                out.assign(list(state.values()), accumulator.init)
            with out.block("for chunk in loop(narrow(CHUNKS), 1):"):
                self._fold_chunk(out)
            with out.block(f"for level in unrolled({log2(self.lanes)}):"), self._each_output(out):
                for other, mine in zip(accumulator.other, state.values(), strict=True):
                    out(f"{other.value} = shuffle({mine}, 1 << level)")
                out.assign(list(state.values()), accumulator.merge, state)
            with self._each_output(out):
                inside = "(lane == 0) & (item < ITEM_COUNT) & (top + i * ROW_STEP < M) & (start + j < N)"
                with out.block(f"if {inside}:"):
                    for field, mine in state.items():
                        out(
                            f"{field.value}_tile[own * OUTPUT_PITCH + (top + i * ROW_STEP) * N + start + j] = {mine}"
                        )

    def _fold_chunk(self, out: Module) -> None:
        """All of a chunk's loads come first, so that they are in flight together."""
        spec, (rows, _, depth) = self.spec, self.tile
        state, position = cells(spec.accumulator.state, "i, j"), spec.accumulator.position
        with self._each_term(out, depth), out.block(f"for i in unrolled({rows}):"):
            for form in forms_in(spec.left):
                row = f"minimum(top + i * ROW_STEP, M - 1) * F{form}_M"
                out(f"f{form} = F{form} + (first + own) * F{form}_B + {row} + (ahead + lane) * F{form}_K")
            out.assign(list(cells(spec.a, "u, i").values()), spec.left)
        right = {
            field: f"{field.value}_tile[own * RIGHT_PITCH + (ahead + lane) * N + start + j]"
            for field in spec.b
        }
        known = state | cells(spec.a, "u, i") | right | {position: f"{position.dtype}(ahead + lane)"}
        with self._each_term(out, depth), self._each_output(out):
            out.assign(list(state.values()), spec.update, known)

    @contextmanager
    def _each_term(self, out: Module, depth: int) -> Iterator[None]:
        with out.block(f"for u in unrolled({depth}):"):
            out(f"ahead = (chunk * {depth} + u) * {self.lanes}")
            with out.block("if narrow(ahead) < reach:"):
                yield

    @contextmanager
    def _each_output(self, out: Module) -> Iterator[None]:
        with (
            out.block(f"for i in unrolled({self.tile[0]}):"),
            out.block(f"for j in unrolled({self.tile[1]}):"),
        ):
            yield


def oriented(step: Step) -> Step:
    """The step or its transpose: whichever has the smaller matrices on the right."""
    return step.transposed() if step.layout.sizes[1] < step.layout.sizes[2] else step


def grid(step: Step, schedule: Batched, device: Device, splits: bool, aligned: bool) -> Grid:
    spec, layout, entries, tile = step.spec, step.layout, schedule.entries, schedule.thread
    batches, m, n, k = layout.sizes
    require(not spec.scatter, "only the generic kernel can scatter")
    require(spec.left and spec.right, "the term must have two sides")
    require(all(len(group) <= 1 for group in layout.groups), "the batch, M, N and K must be one axis each")
    require_powers_of_two(threads=schedule.threads, lanes=schedule.lanes)
    require(
        schedule.lanes <= WARP <= schedule.threads,
        f"it needs at most {WARP} lanes and at least {WARP} threads",
    )
    require(
        entries * max(m, k) * n <= _MOST_ELEMENTS,
        f"a block holds {_MOST_ELEMENTS:,} elements of a side at most",
    )

    down, across = ceil_div(m, tile[0]), ceil_div(n, tile[1])
    words = flat_words(layout) | {
        "ENTRIES": entries,
        "ROW_STEP": down,
        "ROUNDS": ceil_div(entries * down * across * schedule.lanes, schedule.threads),
        "CHUNKS": ceil_div(k, tile[2] * schedule.lanes),
    }
    batch, rows, columns, depth = layout.groups
    words |= _order(step, "RIGHT", reads(spec.right), E=(entries, batch), K=(k, depth), N=(n, columns))
    words |= _order(step, "OUTPUT", writes(step), E=(entries, batch), M=(m, rows), N=(n, columns))
    words |= _order(step, "ITEM", reads(spec.left), E=(entries, batch), M=(down, rows), N=(across, columns))
    shared = 0
    for name, fields, pitch in (("RIGHT", spec.b, k * n | 1), ("OUTPUT", spec.accumulator.state, m * n | 1)):
        words[f"{name}_PITCH"] = pitch
        for field in fields:
            words[f"{field.value.upper()}_AT"] = shared
            shared += 8 * ceil_div((entries * pitch + tile[1]) * itemsize(field.dtype), 8)
    kernel = BatchedKernel(spec, tile, schedule.threads, schedule.lanes)
    return Grid(kernel, (ceil_div(batches, entries), 1), shared, words)


def _order(step: Step, name: str, accesses: list[Access], **indices: tuple[int, tuple[Axis, ...]]) -> Words:
    """The unit and base of each index as a digit of one count, with the most contiguous running fastest."""
    traffic, unit = Traffic(step, accesses), 1
    words: Words = {}
    for index, (extent, _) in sorted(indices.items(), key=lambda item: traffic.best(item[1][1])):
        words[f"{name}_{index}_UNIT"], words[f"{name}_{index}_BASE"] = (
            small_divisor(x or 1) for x in (unit, extent)
        )
        unit *= extent
    return words | {f"{name}_COUNT": unit}
