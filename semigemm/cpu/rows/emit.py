"""Writes the kernels of `Rows`. Lanes lie along the columns, and a row's entries are taken one by one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

from semigemm.codegen.names import buffer_names
from semigemm.codegen.rows import end_piece, find_row
from semigemm.codegen.scalars import Spelling, emit, literal, spell_with_names
from semigemm.codegen.writer import Writer
from semigemm.cpu.rows.buffered import declare_buffer, write_extremum
from semigemm.cpu.rows.forms import QUICK, compared_term, is_run
from semigemm.cpu.rows.tiles import Tile
from semigemm.cpu.rows.words import declare
from semigemm.planning.rows.rows import COLUMN, ENTRY, ROW, RowsSpec
from semigemm.scalar.build import substitute
from semigemm.scalar.expr import Expr, loads_in, node, var, walk

SIZES = "ROWS", "COLUMNS", "ENTRIES", "PIECE", "PIECES"
"""The words of `setup`. A piece has `PIECE` entries, and a layer has `PIECES` of them."""


def module(spec: RowsSpec, tile: Tile, of_pieces: bool, names: Sequence[str] = (), heading: str = "") -> str:
    """The words of `call` are the first and the last task, the address of a `Stop`, the address of each
    field's sums of pieces, the buffers and the parameters. A task is one layer's row, or its piece.
    """
    buffers = buffer_names(names or [f"x{at}" for at in range(len(spec.buffers))])
    return _Emitter(spec, tile, buffers).module(of_pieces, heading)


class _Emitter:
    def __init__(self, spec: RowsSpec, tile: Tile, buffers: Sequence[str]) -> None:
        self._spec, self._tile, self._buffers = spec, tile, buffers
        self._out, self._passages, self._vectors = Writer(), count(), range(tile.vectors)
        self._fields = range(len(spec.accumulator.dtypes))

    def module(self, of_pieces: bool, heading: str) -> str:
        out, tile = self._out, self._tile
        out.comment(heading)
        out("from semigemm.cpu.primitives import *", "")
        out(f"LANES, VECTORS = {max(tile.lanes, 1)}, {tile.vectors}  # a tile of columns")
        out(f"AHEAD = {tile.ahead}  # entries, for prefetches", "", "", "@kernel")
        with out.block("def compute(call, setup):"):
            self._arguments()
            if of_pieces:
                self._pieces()
            else:
                self._rows()
        return out.text()

    def _arguments(self) -> None:
        spec, out = self._spec, self._out
        pointers = (*(f"sums{at}" for at in self._fields), *self._buffers)
        out(*(f"{name} = word(setup, {at})" for at, name in enumerate(SIZES)), "halt = word(call, 2)")
        declare(out, 3, pointers, spec.accumulator.dtypes + spec.buffers, spec.parameters)

    def _rows(self) -> None:
        out, spec, span = self._out, self._spec, self._tile.span
        if span:
            declare_buffer(out, spec, span)
        out("layer, row = quotient(word(call, 0), ROWS), remainder(word(call, 0), ROWS)")
        self._assign(["next_start", "next_stop"], self._values([spec.start, spec.stop]))
        with out.block("for task in range(word(call, 0), word(call, 1)):"):
            if not spec.consecutive:  # for which the launch cannot tell how long a call takes
                out("if is_set(halt):\n    return")
            out("# The next row's ends are loaded early, since a loop's last turn is mostly mispredicted.")
            out("start, stop, following = next_start, next_stop, where(row + 1 < ROWS, row + 1, 0)")
            self._assign(
                ["next_start", "next_stop"], self._values([spec.start, spec.stop], 0, {ROW: "following"})
            )
            with self._tiles():
                if spec.scatter:
                    self._entries("start", "stop")
                elif span:
                    write_extremum(out, spec, span, self._buffers, self._values, self._prefetch)
                    with out.block("if invert(is_found):"):
                        self._reduce_row()
                else:
                    self._reduce_row()
                for vector in () if spec.scatter else self._vectors:
                    self._store(vector)
            out("layer, row = layer + int64(following == 0), following")

    def _reduce_row(self) -> None:
        out, accumulator = self._out, self._spec.accumulator
        self._clear()
        if self._spec.consecutive:
            out("begin = start")
            with out.block("while begin < stop:"):
                out("end = minimum(stop, (begin | (PIECE - 1)) + 1)")
                with out.block("if end - begin < PIECE:"):
                    self._entries("begin", "end")
                with out.block("else:  # a whole piece, which has been summed"):
                    out("piece = layer * PIECES + quotient(begin, PIECE)")
                    for vector in self._vectors:
                        sums = (
                            f"load({self._sum_of_piece(at, vector)}{self._live(vector)})"
                            for at in self._fields
                        )
                        known = dict(zip(accumulator.other, sums, strict=True))
                        self._set_state(vector, self._values(accumulator.merge, vector, known))
                out("begin = end")
        else:
            self._entries("start", "stop")

    def _pieces(self) -> None:
        out, spec = self._out, self._spec
        with out.block("for piece in range(word(call, 0), word(call, 1)):"):
            out("""
                if is_set(halt):
                    return

                # 1. Find the last row that starts no later than the piece.
                layer, begin = quotient(piece, PIECES), remainder(piece, PIECES) * PIECE
                low, high = 0, ROWS - 1
            """)
            find_row(out, spec, self._values)
            out("", "# 2. Sum the piece, if all of it lies in that row.")
            end_piece(out, spec, self._values)
            with self._tiles():
                self._clear()
                self._entries("begin", "end")
                for vector in self._vectors:
                    for at in self._fields:
                        live = self._live(vector, is_store=True)
                        out(f"store({self._sum_of_piece(at, vector)}, s{at}_{vector}{live})")

    @contextmanager
    def _tiles(self) -> Iterator[None]:
        """The loop over tiles of columns, if there is more than one column."""
        if not self._tile.lanes:
            yield
            return
        with self._out.block("for tile in range(0, COLUMNS, VECTORS * LANES):"):
            for vector in self._vectors:
                self._out(f"first{vector} = tile + {vector} * LANES")
                if self._tile.has_tail:
                    self._out(f"live{vector} = prefix(COLUMNS - first{vector}, LANES)")
            yield

    def _entries(self, begin: str, end: str) -> None:
        spec = self._spec
        if self._tile.prefetched:
            self._out(f"reach = minimum(AHEAD, ENTRIES - {end})")
            self._prefetch_streams(begin)
        with self._out.block(f"for entry in range({begin}, {end}):"):
            self._prefetch()
            if not self._tile.lanes and (term := compared_term(spec)):
                self._compare(term)
                return
            for vector in self._vectors:
                if spec.scatter:
                    self._set_state(vector, self._values(self._targets, vector))
                self._set_state(vector, self._values(spec.update, vector))
                if spec.scatter:
                    self._store(vector)

    def _compare(self, term: Expr) -> None:
        """An extremum that keeps a NaN takes several times as long as a branch that leaves at one."""
        extremum = self._spec.update[0]
        self._out(f"term = {self._values([term])[0]}")
        known = {term: "term", extremum: f"{QUICK[extremum.op]}(s0_0, term)"}
        self._set_state(0, self._values(self._spec.update, 0, known))
        self._out("if term != term:\n    s0_0 = term\n    break")

    @property
    def _targets(self) -> list[Expr]:
        """The loads of the state that a scatter has stored."""
        pairs = zip(self._spec.stores, self._spec.accumulator.dtypes, strict=False)
        return [node("load", (store.offset,), dtype, store.buffer) for store, dtype in pairs]

    def _prefetch_streams(self, begin: str) -> None:
        """Asks for a later row's own values and columns, which would come too late among the gathers."""
        for load in loads_in(self._spec.update) if self._tile.streamed else ():
            if load.value in self._tile.prefetched and load.args[0] is ENTRY:
                self._out(
                    f"prefetch({self._buffers[load.value]}, {begin} + 8 * AHEAD, {self._tile.streamed})"
                )

    def _prefetch(self) -> None:
        """Asks for what a later entry will gather. A search, whose loads form a chain, is left out."""
        for load in loads_in([*self._spec.update, *(self._targets if self._spec.scatter else ())]):
            inner = [each for each in loads_in(load.args) if ENTRY in walk([each])]
            if load.value in self._tile.prefetched and len(inner) == 1:
                known = {ENTRY: "(entry + reach)", COLUMN: "tile"}
                (offset,) = emit(self._out, load.args, known, self._spelling(None), self._prefix())
                width = self._tile.vectors * self._tile.lanes if COLUMN in walk([load]) else 1
                self._out(f"prefetch({self._buffers[load.value]}, {offset}, {width})")

    def _clear(self) -> None:
        for vector in self._vectors:
            self._set_state(vector, list(map(literal, self._spec.accumulator.init)))

    def _set_state(self, vector: int, sources: Sequence[str]) -> None:
        spread = [f"broadcast({source}, LANES)" if self._tile.lanes else source for source in sources]
        self._assign([f"s{at}_{vector}" for at in self._fields], spread)

    def _store(self, vector: int) -> None:
        """Works out all the values first, since one may read what another replaces."""
        stores, prefix = self._spec.stores, self._prefix()
        names = [f"{prefix}{at}" for at in range(len(stores))]
        self._assign(names, self._values([store.value for store in stores], vector))
        for store, name in zip(stores, names, strict=True):
            place, live = self._place(store.buffer, store.offset, vector, is_store=True)
            self._out(f"store({place}, {f'broadcast({name}, LANES)' if self._tile.lanes else name}{live})")

    def _sum_of_piece(self, field: int, vector: int) -> str:
        return f"sums{field}, " + (f"piece * COLUMNS + first{vector}" if self._tile.lanes else "piece")

    def _live(self, vector: int, is_store: bool = False) -> str:
        """The last argument of a load or a store of consecutive columns."""
        if self._tile.has_tail:
            return f", live{vector}"
        return ", LANES" if self._tile.lanes and not is_store else ""

    def _place(self, buffer: int, offset: Expr, vector: int, is_store: bool = False) -> tuple[str, str]:
        """The arguments of a load or a store that come before its value, and those that come after."""
        live = ""
        if is_run(offset):
            (offset,), live = (
                substitute([offset], {COLUMN: var(f"first{vector}", "int64")}),
                self._live(vector, is_store),
            )
        elif COLUMN in walk([offset]):
            live = f", prefix(COLUMNS - first{vector}, LANES)"
        return f"{self._buffers[buffer]}, {self._values([offset], vector)[0]}", live

    def _assign(self, names: Sequence[str], sources: Sequence[str]) -> None:
        self._out(f"{', '.join(names)} = {', '.join(sources)}")

    def _prefix(self) -> str:
        """Each passage has its own temporaries, since a variable cannot change its type."""
        return f"v{next(self._passages)}_"

    def _values(
        self, roots: Iterable[Expr], vector: int = 0, known: Mapping[Expr, str] | None = None
    ) -> list[str]:
        names = {field: f"s{at}_{vector}" for at, field in enumerate(self._spec.accumulator.state)}
        names[COLUMN] = f"ramp(first{vector}, LANES)"
        return emit(self._out, roots, {**names, **(known or {})}, self._spelling(vector), self._prefix())

    def _spelling(self, vector: int | None) -> Spelling:
        """With no vector, everything is a scalar."""

        def spelling(expr: Expr, args: list[str]) -> str:
            if expr.op != "load":
                return spell_with_names(expr, args)
            if vector is None or COLUMN not in walk(expr.args):
                return f"load({self._buffers[expr.value]}, {args[0]})"
            return "load({}{})".format(*self._place(expr.value, expr.args[0], vector))

        return spelling
