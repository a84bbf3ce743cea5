"""What the two families with block tiles share: finding a block's tile, and the epilogue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from semigemm.cuda.kernels.axes import Table, Traffic, flat_words, vector_alignments, writes
from semigemm.cuda.kernels.limits import require
from semigemm.cuda.kernels.module import Alignment, Module, Words, cells
from semigemm.cuda.kernels.split import partial_stores
from semigemm.planning.step import Step, Store, forms_in
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, walk
from semigemm.scalar.operations import is_costly

VECTOR = 16  # bytes in the widest load or store
_BAND = 8  # rows of tiles that run together, so that they share their operands in the L2 cache
Refinement = Callable[[Module, dict[Expr, str]], None]
"""Given the source of state `i, j`, writes what improves the states of row `i`, the output's row `m`."""


def oriented(step: Step) -> Step:
    """The step or its transpose: whichever has its output's contiguous axis among its columns."""
    traffic, layout = Traffic(step, writes(step)), step.layout
    return step.transposed() if traffic.best(layout.rows) < traffic.best(layout.columns) else step


def block_words(step: Step, block: tuple[int, int, int], splits: int, table: Table) -> tuple[Words, int]:
    """The words that `locate` and `Epilogue` read, and the number of blocks for each split."""
    layout = step.layout
    batches, m, n, k = layout.sizes
    down = ceil_div(m, block[0])
    across = ceil_div(n, block[1])
    span = ceil_div(k, block[2] * splits) * block[2]
    require(span < 2**30, f"each split of K may have {2**30:,} terms at most")
    require(_BAND * across < 2**32, f"a row must have fewer than {2**32 // _BAND:,} tiles")
    words = flat_words(layout) | {"TILES_DOWN": down, "TILES_ACROSS": across, "SPAN": span}
    depth = layout.depth if k else ()
    words |= table.words(BATCH=layout.batch, ROW=layout.rows, COLUMN=layout.columns, DEPTH=depth)
    return words, batches * down * across


def locate(out: Module, block: tuple[int, int, int], table: Table) -> None:
    forms = range(len(out.spec.forms))
    out.define("a block's tile", BLOCK_M=block[0], BLOCK_N=block[1], BLOCK_K=block[2])
    out.define("rows of tiles that run together, to share their operands in the L2 cache", BAND=_BAND)
    out.takes("TILES_DOWN", "TILES_ACROSS", "SPAN", "K")
    out("""
        # 1. Find the block's tile: rows from m0, columns from n0, and `depth` terms from k0.
        batch, within = divide(cuda.blockIdx.x, TILES_DOWN * TILES_ACROSS)
        band, within_band = divide(within, BAND * TILES_ACROSS)
        across, down = divide(within_band, minimum(TILES_DOWN - band * BAND, BAND))
        m0, n0, k0 = (band * BAND + down) * BLOCK_M, across * BLOCK_N, cuda.blockIdx.y * SPAN
        depth = narrow(maximum(minimum(K - k0, SPAN), 0))
    """)
    out(*(f"f{form}_batch = {out.origin(form)}" for form in forms))
    table.decode(out, "BATCH", "batch", {form: f"f{form}_batch" for form in forms})


def store_width(step: Step, run: int) -> tuple[int, list[Alignment]]:
    """How many of a thread's `run` adjacent columns can be stored at once, and on what condition."""
    width = min(run, *(VECTOR // itemsize(step.spec.buffers[store.buffer]) for store in step.spec.stores))
    alignments = vector_alignments(step, writes(step), step.layout.columns, width)
    return (1, []) if alignments is None else (width, alignments)


@dataclass(frozen=True)
class Epilogue:
    """Stores a thread's tile of states, whose element `i, j` is output `row`, `column`."""

    columns: int  # the value of THREAD_N
    row: str  # in terms of {i}
    column: str  # in terms of {j}
    width: int
    table: Table | None  # if the rows or columns have several axes
    splits: bool
    refine: Refinement | None = None

    def write(self, out: Module) -> None:
        spec = out.spec
        rolled = bool(self.table or self.refine) or _is_long([store.value for store in spec.stores])
        names = {field: f"{field.value}_copy" if rolled else field.value for field in spec.accumulator.state}
        if rolled:
            out(
                "# A loop that is not unrolled reads a copy, so that the states themselves stay in registers."
            )
            for field, name in names.items():
                out(f'{name} = registers(THREAD_M, THREAD_N, "{field.dtype}")')
            with out.each_cell():
                out(*(f"{names[field]}[i, j] = {cell}" for field, cell in cells(names, "i, j").items()))
        state = {field: f"{name}[i, j]" for field, name in names.items()}
        if not self.splits:
            self._rows(out, rolled, spec.stores, state, self.width)
            return
        out.takes("SPLITS", "OUTPUTS")
        with out.block("if SPLITS > 1:  # a second kernel merges the partial states"):
            out(f"f{len(spec.forms) - 1}_batch += cuda.blockIdx.y * OUTPUTS")
            self._rows(out, rolled, partial_stores(spec), state, 1)
        with out.block("else:"):
            self._rows(out, rolled, spec.stores, state, self.width)

    def _rows(
        self, out: Module, rolled: bool, stores: Sequence[Store], state: dict[Expr, str], width: int
    ) -> None:
        """A row's values are all computed before any is stored, so that their loads fly together."""
        roots = [root for store in stores for root in (store.offset, store.value)]
        forms = forms_in(roots)
        for store in stores:
            out(f'offsets{store.buffer} = registers(1, THREAD_N, "int64")')
            out(f'values{store.buffer} = registers(1, THREAD_N, "{out.spec.buffers[store.buffer]}")')
        if self.table:
            out.takes("N")
            out(*(f'f{form}_columns = registers(1, THREAD_N, "int64")' for form in forms))
            with out.unrolled("j", "THREAD_N"):
                out(*(f"f{form}_columns[j] = 0" for form in forms))
                position = f"minimum({self.column.format(j='j')}, N - 1)"
                self.table.decode(out, "COLUMN", position, {form: f"f{form}_columns[j]" for form in forms})
        out.takes("M")
        with out.block("for i in loop(THREAD_M, 1):") if rolled else out.unrolled("i", "THREAD_M"):
            out(f"m = {self.row.format(i='i')}")
            with out.block("if m < M:"):
                if self.refine:
                    self.refine(out, state)
                self._start_row(out, forms)
                with out.unrolled("j", "THREAD_N"):
                    out.takes("N")
                    out(f"n = minimum({self.column.format(j='j')}, N - 1)")
                    for form in forms:
                        along = f"f{form}_columns[j]" if self.table else f"n * {out.stride(form, 'N')}"
                        out(f"f{form} = f{form}_row + {along}")
                    names = [f"{kind}{store.buffer}[j]" for store in stores for kind in ("offsets", "values")]
                    out.assign(names, roots, state)
                self._flush(out, stores, width)

    def _start_row(self, out: Module, forms: Sequence[int]) -> None:
        if self.table:
            out(*(f"f{form}_row = f{form}_batch" for form in forms))
            self.table.decode(out, "ROW", "m", {form: f"f{form}_row" for form in forms})
        else:
            out(*(f"f{form}_row = f{form}_batch + m * {out.stride(form, 'M')}" for form in forms))

    def _flush(self, out: Module, stores: Sequence[Store], width: int) -> None:
        with out.unrolled("run", self.columns // width):
            out(f"start = run * {width}")
            with out.block(f"if {self.column.format(j='start')} < N:"):
                for at in (store.buffer for store in stores):
                    size = width * itemsize(out.spec.buffers[at])
                    out(f"copy({out.buffer(at)}, offsets{at}[start], values{at}, start, {size})  # bytes")


def _is_long(values: Sequence[Expr]) -> bool:
    """Whether a copy of this arithmetic for each output of a tile would make a kernel slow to compile."""
    nodes = walk(values)
    return len(nodes) > 24 or any(is_costly(expr.op) for expr in nodes)
