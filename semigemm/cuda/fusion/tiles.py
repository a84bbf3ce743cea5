"""Brings values from global memory to a tile in shared memory. Past an edge, it repeats the last value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from semigemm.cuda.fusion.shares import LONGEST_RUN, Share
from semigemm.cuda.kernels.axes import Table, log2, power_below
from semigemm.cuda.kernels.blocks import VECTOR
from semigemm.cuda.kernels.module import Module
from semigemm.planning.step import forms_in
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr

_SECTOR = 8  # the threads that take adjacent lines, where those are adjacent in memory
_IN_FLIGHT = 16  # the loads that a thread starts before it waits for the first
_HALVES = VECTOR // 2  # in one copy


@dataclass(frozen=True)
class Span:
    """One side of a tile: `count` positions from `start`, along the axis whose extent is the word `size`."""

    size: str
    start: str
    count: int
    table: Table | None = None  # if it is the rows, and they have several axes

    def locate(self, out: Module, position: str, forms: Sequence[int], source: str, target: str) -> None:
        """Sets `f0<target>`, … to `f0<source>`, …, moved to this position of the span."""
        if not self.size:
            out(*(f"f{form}{target} = f{form}{source}" for form in forms))
            return
        out.takes(self.size)
        out(f"at = minimum({self.start} + {position}, {self.size} - 1)")
        if self.table:
            out(*(f"f{form}{target} = f{form}{source}" for form in forms))
            self.table.decode(out, "ROW", "at", {form: f"f{form}{target}" for form in forms})
        else:
            out(*(f"f{f}{target} = f{f}{source} + at * {out.stride(f, self.size)}" for f in forms))


ONE_LINE = Span("", "", 1)


@dataclass(frozen=True)
class Tile:
    """A matrix `name_tile[line, place]` for each of some values. Threads read a line's places as vectors."""

    names: tuple[str, ...]
    values: tuple[Expr, ...]
    places: Span
    lines: Span = ONE_LINE
    along_lines: bool = False  # whether neighbouring threads load neighbouring lines, rather than places

    @property
    def width(self) -> int:
        """The lines that one load brings."""
        return 1

    def sizes(self) -> list[int]:
        """The bytes of each matrix."""
        cells = self.lines.count * (self.places.count + LONGEST_RUN)
        return [VECTOR * ceil_div(cells * itemsize(value.dtype), VECTOR) for value in self.values]

    def declare(self, out: Module, offset: int, share: Share) -> None:
        """Names each matrix, and as `name_read` its part from the thread's first place on."""
        for name, value, size in zip(self.names, self.values, self.sizes(), strict=True):
            start, pitch = self._define(out, name, offset, self.places.count + LONGEST_RUN)
            own = f"pinned(narrow({start} + {share.first} * {itemsize(value.dtype)}))"
            out(f'{name}_tile = shared({start}, {pitch}, "{value.dtype}")')
            out(f'{name}_read = shared({own}, {pitch}, "{value.dtype}")')
            offset += size

    def stage(self, out: Module, threads: int) -> None:
        if self.values:
            with self._each_cell(out, threads, self.lines.count):
                self.lines.locate(out, "line", forms_in(self.values), "_place", "")
                out.assign([f"{name}_tile[line, place]" for name in self.names], self.values)

    def _define(self, out: Module, name: str, offset: int, pitch: int) -> tuple[str, str]:
        names = f"{name.upper()}_TILE", f"{name.upper()}_PITCH"
        comment = f"{name}'s first shared byte; its lines are padded against bank conflicts"
        out.define(comment, **dict(zip(names, (offset, pitch), strict=True)))
        return names

    @contextmanager
    def _each_cell(self, out: Module, threads: int, lines: int, sector: int = _SECTOR) -> Iterator[None]:
        """The loops in which the block's threads share out every `place` and `line`."""
        places = self.places.count
        deep = min(sector, power_below(lines)) if self.along_lines else threads // power_below(places)
        deep = max(deep, 1)
        wide = threads // deep
        if self.along_lines:
            line, place = f"(thread & {deep - 1})", f"(thread >> {log2(deep)})"
        else:
            line, place = f"(thread >> {log2(wide)})", f"(thread & {wide - 1})"
        turns = ceil_div(lines, deep)
        with _each(out, "place", place, wide, places, max(_IN_FLIGHT // turns, 1)):
            self.places.locate(out, "place", forms_in(self.values), "_batch", "_place")
            with _each(out, "line", line, deep, lines, _IN_FLIGHT):
                yield


@dataclass(frozen=True)
class WideTile(Tile):
    """The tile of an array whose lines are adjacent and aligned in memory, so that a load takes a vector."""

    @property
    def width(self) -> int:
        return VECTOR // itemsize(self.values[0].dtype)

    def stage(self, out: Module, threads: int) -> None:
        (name,), (load,), lines, width = self.names, self.values, self.lines, self.width
        out.takes(lines.size)
        out(f'{name}_vector = registers(1, {width}, "{load.dtype}")')
        # Two threads share a sector of memory. With more, their stores would meet in a bank.
        with self._each_cell(out, threads, lines.count // width, sector=2):
            out(f"k = narrow({lines.start} + line * {width})")
            at = f"f{load.args[0].value}_place + where(k < narrow({lines.size}), k, 0)"
            out(f"copy({name}_vector, 0, {out.buffer(load.value)}, {at}, {VECTOR})  # bytes")
            with out.unrolled("part", width):
                out(f"{name}_tile[line * {width} + part, place] = {name}_vector[part]")


@dataclass(frozen=True)
class HalfTile(Tile):
    """One side of a product of half floats, as `name_tile[place, line]`. It is zero past the last line."""

    dtype: str = "float16"
    is_aligned: bool = False  # whether eight halves can move as one
    is_summed: bool = (
        False  # whether its places are terms of a sum, so that it is zero past the last of them too
    )

    @property
    def width(self) -> int:
        return _HALVES if self.is_aligned else 1

    def sizes(self) -> list[int]:
        return [self.places.count * (self.lines.count + _HALVES) * itemsize(self.dtype)]

    def declare(self, out: Module, offset: int, share: Share) -> None:
        start, pitch = self._define(out, self.names[0], offset, self.lines.count + _HALVES)
        out(f'{self.names[0]}_tile = shared({start}, {pitch}, "{self.dtype}")')

    def stage(self, out: Module, threads: int) -> None:
        (name,), (load,), lines = self.names, self.values, self.lines
        width, form = self.width, load.args[0].value
        out.takes(lines.size)
        with self._each_cell(out, threads, lines.count // width):
            out(f"k = {lines.start} + line * {width}", f"inside = k < {lines.size}")
            if self.is_summed:
                out(f"inside = inside & ({self.places.start} + place < {self.places.size})")
            if self.is_aligned:
                source = f"{out.buffer(load.value)}, f{form}_place + where(inside, k, 0)"
                out(f"copy_async({name}_tile, (place, line * {width}), {source}, {VECTOR}, inside)")
            else:
                lines.locate(out, "line", [form], "_place", "")
                out(f"{name}_tile[place, line] = where(inside, {out.values([load])[0]}, float32(0))")


def stage_all(out: Module, tiles: Sequence[Tile], threads: int) -> None:
    """Fills the tiles, once every thread is done with what they held, and waits until they are full."""
    out("cuda.syncthreads()")
    for tile in tiles:
        tile.stage(out, threads)
    if any(isinstance(tile, HalfTile) and tile.is_aligned for tile in tiles):
        out("commit_copies()", "wait_for_copies(0)")
    out("cuda.syncthreads()")


@contextmanager
def _each(out: Module, name: str, first: str, step: int, count: int, unroll: int) -> Iterator[None]:
    """The loop in which `name` takes every `step`-th of `count` values."""
    turns, turn = ceil_div(count, step), f"{name}_turn"
    rolled = f"for {turn} in loop({turns}, {unroll}):"
    with out.unrolled(turn, turns) if turns <= unroll else out.block(rolled):
        out(f"{name} = {first} + {turn} * {step}")
        with out.block(f"if {name} < {count}:") if count % step else nullcontext():
            yield
