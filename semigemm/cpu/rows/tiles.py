"""Chooses how the CPU runs `Rows`: the tile of columns in its registers, and what it prefetches."""

from dataclasses import dataclass

from semigemm.cpu.processor import Processor
from semigemm.cpu.rows.forms import can_be_buffered
from semigemm.planning.rows.rows import Rows
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize

_CACHED = 1 << 19  # bytes of an array whose gathers need no prefetch
_LINES_AHEAD = 128  # cache lines that are asked for before they are needed
_STREAMED = 16  # entries, for each row that is long enough to be worth a prefetch of its own
_MOST_SUMS = 8  # vectors of states that stay in registers


@dataclass(frozen=True)
class Tile:
    """How `Rows` run: `vectors` of so many `lanes` hold a row's sums, and no lanes means one column."""

    lanes: int
    vectors: int
    has_tail: bool  # whether the last tile of columns is not whole
    prefetched: tuple[int, ...]  # the buffers that are too large for the cache
    ahead: int  # the entries by which a prefetch runs ahead
    streamed: int  # the entries whose own values are prefetched for each row
    span: int = 0  # the terms that a row reads at once from a buffer, if there is one: see `buffered`
    tiles = ()

    def __str__(self) -> str:
        if self.span:
            return f"sparse rows, one column, {self.span} buffered terms at a time"
        width = f"{self.vectors} × {self.lanes} lanes along the columns" if self.lanes else "one column"
        return f"sparse rows, {width}" + (
            f", prefetching {self.ahead} entries ahead" if self.prefetched else ""
        )


def tile_for(rows: Rows, processor: Processor) -> Tile:
    kinds = rows.spec.accumulator.dtypes
    width = max(4, *map(itemsize, kinds))
    far = tuple(at for at, size in enumerate(rows.buffer_sizes) if size > _CACHED)
    if rows.columns == 1:
        streamed = _STREAMED if rows.spec.consecutive and rows.length >= _STREAMED / 4 else 0
        span = (32 if rows.length > 8 else 16) if streamed and can_be_buffered(rows.spec) else 0
        return Tile(0, 1, False, far, _LINES_AHEAD, streamed, span)
    lanes = min(processor.vector_bytes // width, 1 << (rows.columns - 1).bit_length())
    needed, most = ceil_div(rows.columns, lanes), max(1, _MOST_SUMS // len(kinds))
    vectors = ceil_div(needed, ceil_div(needed, most))
    ahead = max(8, _LINES_AHEAD // ceil_div(vectors * lanes * width, 64))
    return Tile(lanes, vectors, rows.columns % (lanes * vectors) > 0, far, ahead, 0)
