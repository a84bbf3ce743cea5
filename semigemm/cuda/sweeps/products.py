"""Writes a fold that multiplies each entry's vector by a matrix that the batch shares, as a tile.

A warp has 32 cells: `TILE_CELLS` of each of `TILE_ENTRIES` entries. Every lane takes one term in 32 for all
of them, so an element of the matrix serves several entries, and one of a vector serves several cells. The
lanes then exchange halves of their tiles, until each is left with the whole state of its own cell.

Each thread packs its share of the matrix once, before the steps, in the order in which it will read it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from semigemm.cuda.schedules import WARP
from semigemm.cuda.sweeps.folds import FoldWriter
from semigemm.cuda.sweeps.module import SweepModule
from semigemm.planning.sweeps.sweep import Loop
from semigemm.scalar.expr import Expr


def packed_name(label: str, number: int) -> str:
    """The pointer to a block's share of one matrix of the fold with this label."""
    return f"matrix{label}_{number}"


@contextmanager
def each_tile(out: SweepModule, cells: Loop) -> Iterator[None]:
    """The loop over a warp's tiles, each of which starts at `first_cell`."""
    out.takes("WARPS")
    count = out.value(cells.count)
    out(f"tiles = quotient(int64({count} + (WARPS - warp) * TILE_CELLS - 1), WARPS * TILE_CELLS)")
    with out.block("for tile in loop(tiles, 1):"):
        out("first_cell = (tile * WARPS + warp) * TILE_CELLS")
        yield


def take_own_cell(out: SweepModule, cells: Loop) -> None:
    """Sets the indices of the one cell of the tile that the thread finishes."""
    out("seat, cell = divide(place, TILE_CELLS)")
    out.find_entry("first_entry + seat")
    out.set_index(cells, "first_cell + cell")


@dataclass(frozen=True)
class ProductWriter:
    writer: FoldWriter
    cells: Loop

    @property
    def _packed(self) -> dict[Expr, str]:
        index = "((tile * turns + turn) * TILE_CELLS + j) * THREADS + thread"
        matrices = enumerate(self.writer.folding.packed)
        return {matrix: f"{packed_name(self.writer.label, at)}[{index}]" for at, matrix in matrices}

    def pack(self) -> None:
        out = self.writer.out
        with each_tile(out, self.cells), self._each_term(1), self._each_cell(), out.speculating():
            out.assign(list(self._packed.values()), self._packed)

    def write(self) -> None:
        """Leaves the state of the thread's own cell. The whole warp must run it."""
        out, writer, accumulator = self.writer.out, self.writer, self.writer.accumulator
        tiles = {field: f"{name}_tile" for field, name in writer.state.items()}
        out(*(f'{name} = registers(1, {WARP}, "{field.dtype}")' for field, name in tiles.items()))
        with out.unrolled("i", WARP):
            out.assign([f"{name}[i]" for name in tiles.values()], accumulator.init)

        out("# The lane's terms, for every cell of the tile.")
        with self._each_term(4), out.unrolled("seat", "TILE_ENTRIES"):
            out.find_entry("first_entry + seat")
            with self._each_cell(), out.speculating():
                state = {field: f"{name}[seat * TILE_CELLS + j]" for field, name in tiles.items()}
                out.assign(list(state.values()), writer.fold.update, state | self._packed)

        out("# Each lane keeps one half of its tile, and merges in its partner's states of that half.")
        others = {field: f"{field.value}_{writer.label}" for field in accumulator.other}
        with out.unrolled("level", 5), out.unrolled("i", WARP // 2):
            out(f"half = {WARP // 2} >> level")
            with out.block("if i < half:"):
                out("is_upper = (place & half) != 0")
                for own, other, tile in zip(
                    writer.state.values(), others.values(), tiles.values(), strict=True
                ):
                    out(f"{own} = where(is_upper, {tile}[i + half], {tile}[i])")
                    out(f"{other} = shuffle(where(is_upper, {tile}[i], {tile}[i + half]), half)")
                out.assign(
                    [f"{name}[i]" for name in tiles.values()], accumulator.merge, writer.state | others
                )
        out(*(f"{writer.state[field]} = {name}[0]" for field, name in tiles.items()))

    @contextmanager
    def _each_term(self, unroll: int) -> Iterator[None]:
        out, [loop] = self.writer.out, self.writer.fold.loops
        count = out.value(loop.count)
        out(f"turns = ({count} + {WARP - 1}) >> 5")
        with out.block(f"for turn in loop(({count} - place + {WARP - 1}) >> 5, {unroll}):"):
            out.set_index(loop, f"place + turn * {WARP}")
            yield

    @contextmanager
    def _each_cell(self) -> Iterator[None]:
        out = self.writer.out
        with out.unrolled("j", "TILE_CELLS"):
            out.set_index(self.cells, f"minimum(first_cell + j, {out.value(self.cells.count)} - 1)")
            yield
