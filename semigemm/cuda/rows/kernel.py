"""The kernel of `Rows`. A team of a warp's lanes takes a tile of one row's columns, or of one piece's.

Its lanes lie along the columns, so that their loads are contiguous, and those that are left over along the
entries. Nothing is atomic: the lanes' states are merged by shuffles, always in the same order.
A team that is less than a warp leaves a long row to the whole warp.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from semigemm.codegen.rows import end_piece, find_row
from semigemm.codegen.scalars import literal
from semigemm.cuda.kernels.flat import FlatModule
from semigemm.cuda.kernels.module import Source
from semigemm.cuda.schedules import WARP
from semigemm.planning.rows.rows import COLUMN, LAYER, RowsSpec
from semigemm.scalar.expr import Expr, walk

_UNROLL = 4  # entries whose loads a lane has in flight
_MOST_UNROLLED = 64  # operations of a term; a longer one, such as a search, keeps its loop


@dataclass(frozen=True)
class Teams:
    """How `Rows` run: a team has `across` lanes along the columns and `along` lanes along the entries."""

    across: int
    along: int
    each: int  # the columns of one lane
    has_tiles: bool  # whether a row has more columns than one team takes
    threads: int
    long: int = 0  # the entries from which a row is left to the whole warp, unless that is the team
    tiles = ()

    @property
    def size(self) -> int:
        return self.across * self.along

    def __str__(self) -> str:
        return (
            f"sparse rows, each with {self.along} lanes along its entries and {self.across} along its columns"
        )


@lru_cache(512)
def source_of(
    spec: RowsSpec, teams: Teams, of_pieces: bool, names: Sequence[str] = (), heading: str = ""
) -> Source:
    """With no names and no heading, this is the source that is compiled."""
    out = FlatModule(spec.buffers, spec.parameters, names)
    _Kernel(out, spec, teams).write(of_pieces)
    return out.finished(teams.threads, heading)


class _Kernel:
    def __init__(self, out: FlatModule, spec: RowsSpec, teams: Teams) -> None:
        self._out, self._spec, self._teams = out, spec, teams
        self._columns, self._fields = range(teams.each), range(len(spec.accumulator.dtypes))
        self._along = "ALONG"  # the constant that counts the lanes which now share out a row's entries

    def write(self, of_pieces: bool) -> None:
        out, teams = self._out, self._teams
        out.define("a team's lanes along the columns and the entries", ACROSS=teams.across, ALONG=teams.along)
        out.define(
            "a team's lanes, a block's teams, and a lane's columns",
            TEAM=teams.size,
            TEAMS=teams.threads // teams.size,
            EACH=teams.each,
        )
        out.takes("TASKS", "ROWS", "COLUMNS", "PIECE", "PIECES")
        if self._spec.consecutive:
            for at, dtype in enumerate(self._spec.accumulator.dtypes):
                out.takes(f"SUMS{at}")
                out(f'sums{at} = pointer(SUMS{at}, "{dtype}")')
        self._locate("piece" if of_pieces else "row")
        if of_pieces:
            self._sum_piece()
        elif teams.long:
            self._sum_short_row()
        else:
            self._sum_row()
        self._merge_lanes(teams.along)
        self._store(of_pieces)
        if teams.long:
            self._long_rows()

    def _locate(self, unit: str) -> None:
        out, spec = self._out, self._spec
        out("""
            # 1. Find the team's task. One that is past the end takes the last again, and stores nothing.
            lane = int64(thread % TEAM)
            task = int64(cuda.blockIdx.x) * TEAMS + thread // TEAM
            is_live, task, first = task < TASKS, minimum(task, TASKS - 1), lane % ACROSS
        """)
        if self._teams.has_tiles:
            out.takes("TILES")
            out("task, first = quotient(task, TILES), remainder(task, TILES) * ACROSS * EACH + first")
        count = f"{unit.upper()}S"
        if LAYER in walk([*spec.update, *(store.offset for store in spec.stores)]):
            out(f"layer, {unit} = quotient(task, {count}), remainder(task, {count})")
        else:
            out(f"layer, {unit} = int64(0), task")
        for column in self._columns:
            out(f"column{column} = minimum(first + {column} * ACROSS, COLUMNS - 1)")
        self._clear()

    def _clear(self) -> None:
        for column in self._columns:
            self._set_state(column, list(map(literal, self._spec.accumulator.init)))

    def _sum_short_row(self) -> None:
        out = self._out
        out.define("the entries from which a row is left to the whole warp", LONG=self._teams.long)
        out("", "# 2. Find the row's entries.")
        out("begin, stop = {}, {}".format(*out.values([self._spec.start, self._spec.stop])))
        out("""
            is_long = stop - begin >= LONG
            waiting = int64(ballot(is_live & is_long & (lane == 0))) & 0xFFFFFFFF
            is_live, end = is_live & (not is_long), where(is_long, begin, stop)

            # 3. Sum them, unless the row is long.
        """)
        self._sum_entries()

    def _long_rows(self) -> None:
        out, self._along, along = self._out, "WARP_ALONG", WARP // self._teams.across
        out.define("a warp's lanes along the entries", WARP_ALONG=along)
        out("", "# The whole warp takes the same steps for each of its teams' long rows in turn.")
        out("own_layer, own_row, lane, is_live = layer, row, int64(thread % 32), boolean(True)")
        with out.block("while waiting != 0:"):
            out("leader, waiting = bit_count((waiting & -waiting) - 1), waiting & (waiting - 1)")
            out("layer, row = from_lane(own_layer, leader), from_lane(own_row, leader)")
            self._clear()
            self._sum_row()
            self._merge_lanes(along)
            self._store(of_pieces=False)

    def _sum_piece(self) -> None:
        out, spec = self._out, self._spec
        out("", "# 2. Find the last row that starts no later than the piece.")
        out("begin, low, high = piece * PIECE, int64(0), ROWS - 1")
        find_row(out, spec, out.values)
        out("", "# 3. Sum the piece, if all of it lies in that row.")
        end_piece(out, spec, out.values)
        self._sum_entries()

    def _sum_row(self) -> None:
        out, spec, accumulator = self._out, self._spec, self._spec.accumulator
        out("", "# 2. Find the row's entries.")
        out("begin, stop = {}, {}".format(*out.values([spec.start, spec.stop])))
        if not spec.consecutive:
            out("end = stop", "", "# 3. Sum them.")
            self._sum_entries()
            return
        out("""
            whole, tail = (begin + PIECE - 1) & -PIECE, stop & -PIECE  # the ends of its whole pieces
            end = where(whole < tail, whole, stop)

            # 3. Sum the entries before those pieces, then the pieces' sums, then the entries after them.
        """)
        self._sum_entries()
        with out.block("if whole < tail:"):
            out("begin, end = quotient(whole, PIECE), quotient(tail, PIECE)")
            with self._turns("piece", _UNROLL):
                for column in self._columns:
                    sums = (self._sum_of_piece(at, column) for at in self._fields)
                    known = dict(zip(accumulator.other, sums, strict=True))
                    self._set_state(column, out.values(accumulator.merge, self._known(column) | known))
            out("begin, end = tail, stop")
            self._sum_entries()

    def _sum_entries(self) -> None:
        with self._turns("entry", _UNROLL if len(walk(self._spec.update)) <= _MOST_UNROLLED else 1):
            for column in self._columns:
                self._set_state(column, self._out.values(self._spec.update, self._known(column)))

    @contextmanager
    def _turns(self, name: str, unroll: int) -> Iterator[None]:
        """The loop in which the lanes along the entries share out the numbers from `begin` to `end`."""
        self._out("own = begin + lane // ACROSS")
        with self._out.block(
            f"for turn in loop((end - own + {self._along} - 1) // {self._along}, {unroll}):"
        ):
            self._out(f"{name} = own + turn * {self._along}")
            yield

    def _merge_lanes(self, along: int) -> None:
        out, accumulator = self._out, self._spec.accumulator
        if along == 1:
            return
        out("", "# 4. Merge the states of the lanes along the entries.")
        with out.unrolled("level", along.bit_length() - 1):
            for column in self._columns:
                others = [f"o{at}" for at in self._fields]
                out(*(f"o{at} = shuffle(s{at}_{column}, ACROSS << level)" for at in self._fields))
                known = self._known(column) | dict(zip(accumulator.other, others, strict=True))
                self._set_state(column, out.values(accumulator.merge, known))

    def _store(self, of_pieces: bool) -> None:
        out, stores = self._out, self._spec.stores
        out("", "# 5. Store.")
        for column in self._columns:
            with out.block(f"if is_live & (lane < ACROSS) & (first + {column} * ACROSS < COLUMNS):"):
                if of_pieces:
                    out(*(f"{self._sum_of_piece(at, column)} = s{at}_{column}" for at in self._fields))
                    continue
                sources = out.values(
                    (x for store in stores for x in (store.offset, store.value)), self._known(column)
                )
                places = (
                    f"{out.buffer(store.buffer)}[{at}]"
                    for store, at in zip(stores, sources[::2], strict=True)
                )
                out(f"{', '.join(places)} = {', '.join(sources[1::2])}")

    def _sum_of_piece(self, field: int, column: int) -> str:
        return f"sums{field}[(layer * PIECES + piece) * COLUMNS + column{column}]"

    def _known(self, column: int) -> dict[Expr, str]:
        state = {field: f"s{at}_{column}" for at, field in enumerate(self._spec.accumulator.state)}
        return {**state, COLUMN: f"column{column}"}

    def _set_state(self, column: int, sources: Sequence[str]) -> None:
        self._out(f"{', '.join(f's{at}_{column}' for at in self._fields)} = {', '.join(sources)}")
