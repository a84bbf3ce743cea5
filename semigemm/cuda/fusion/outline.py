"""The outline of the fused kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.quotients import find_reciprocal, without_division
from semigemm.cuda.fusion.scores import Scorer
from semigemm.cuda.fusion.shares import Share, shares_of
from semigemm.cuda.fusion.tiles import Span, Tile, stage_all
from semigemm.cuda.kernels.axes import Table, log2
from semigemm.cuda.kernels.module import Module
from semigemm.cuda.schedules import Nested
from semigemm.planning.fusion.fused import FusedSpec
from semigemm.scalar.expr import Expr


@dataclass(frozen=True)
class FusedKernel:
    spec: FusedSpec
    schedule: Nested
    table: Table
    scorers: tuple[Scorer, ...]
    outer: Outer
    channel_tile: Tile  # the values that belong to a column and a channel

    def write(self, out: Module) -> None:
        threads, whole = self.schedule.threads, [scorer for scorer in self.scorers if not scorer.chunked]
        of_rows, of_columns = self._tiles_of_rows(), self._tiles_of_columns()
        self._locate(out)

        out("", "# 2. Stage all that belongs to the block's rows.")
        offset = 0
        for tile, share in self.tiles():
            tile.declare(out, offset, share)
            offset += sum(tile.sizes())
        self.outer.start(out, offset)
        if quotient := without_division(self.spec)[0]:
            find_reciprocal(out, quotient)
        stage_all(out, [*of_rows, *(scorer.left for scorer in whole)], threads)
        if self.spec.reach:
            self._narrow_to_reach(out)

        with out.block("while n0 < n_stop:"):
            out("", "# 3. Stage a tile of columns.")
            stage_all(out, [*of_columns, *(scorer.right for scorer in whole)], threads)
            with self._each_pass(out):
                for scorer in self.scorers:
                    out("", "# 4. Score the thread's rows against its columns of this pass.")
                    scorer.write(out)
                out("", "# 5. Fold those pairs into the states.")
                self.outer.fold(out)
            out("n0 = narrow(n0 + BLOCK_N)")

        out("", "# 6. Merge the states of the threads that share a row, and store.")
        self.outer.finish(out)

    @contextmanager
    def _each_pass(self, out: Module) -> Iterator[None]:
        """The loop over a tile's passes. Each starts at its column `within`, and has `left` columns ahead."""
        schedule, columns = self.schedule, "minimum(n_stop - n0, BLOCK_N)"
        shift, left = log2(schedule.pass_columns), "left = narrow(n_stop - n0 - within)"
        if schedule.pass_columns == schedule.block[1]:
            out("within = narrow(0)", left)
            yield
        elif self.outer.has_no_branch and all(scorer.short for scorer in self.scorers):
            out("# Whole passes have a loop of their own, with no branch between scoring and folding.")
            out(f"whole, rest = narrow({columns} >> {shift}), narrow({columns} & PASS_N - 1)")
            with (
                out.block("for is_last in unrolled(2):"),
                out.block("for turn in loop(narrow(minimum(rest, 1)) if is_last else whole, 1):"),
            ):
                out("within = narrow((whole if is_last else turn) * PASS_N)")
                out("left = rest if is_last else narrow(PASS_N)")
                yield
        else:
            with out.block(f"for turn in loop(narrow(({columns} + PASS_N - 1) >> {shift}), 1):"):
                out("within = narrow(turn * PASS_N)", left)
                yield

    def tiles(self) -> list[tuple[Tile, Share]]:
        """Every tile, with the share of its places that a thread reads."""
        rows, columns, channels = shares_of(self.schedule)
        sides = (tile for scorer in self.scorers for tile in (scorer.left, scorer.right))
        shares = {"M": rows, "N": columns, "C": channels}
        return [
            (t, shares[t.places.size]) for t in (*self._tiles_of_rows(), *self._tiles_of_columns(), *sides)
        ]

    def _tiles_of_rows(self) -> list[Tile]:
        spec, rows, channels = self.spec, self.outer.rows, Span("C", "c0", self.schedule.channels)
        ends = ("first", "last") if spec.reach else ()
        return [
            Tile((*names_of(spec.x), *ends), (*spec.row_values, *spec.reach), rows),
            Tile(names_of(spec.u), spec.own, rows, channels, along_lines=self.schedule.spread),
        ]

    def _tiles_of_columns(self) -> list[Tile]:
        columns = Span("N", "n0", self.schedule.block[1])
        return [Tile(names_of(self.spec.y), self.spec.column_values, columns), self.channel_tile]

    def _locate(self, out: Module) -> None:
        schedule, forms = self.schedule, range(len(self.spec.forms))
        height, width, depth = schedule.block
        out.define(
            "a block's rows, and its tiles' columns and terms", BLOCK_M=height, BLOCK_N=width, BLOCK_K=depth
        )
        out.define("a block's channels", BLOCK_C=schedule.channels)
        out.define("the threads that share a row", LANES=schedule.lanes)
        out.define("the columns that they score at once", PASS_N=schedule.pass_columns)
        out.takes("TILES_DOWN", "TILES_ACROSS", "SPAN", "N")
        out("""
            # 1. Find the block's rows from m0, its channels from c0, and its columns from n0 to n_stop.
            batch, tile = divide(cuda.blockIdx.x, TILES_DOWN * TILES_ACROSS)
            down, across = divide(tile, TILES_ACROSS)
            m0, c0 = down * BLOCK_M, across * BLOCK_C
            n0 = narrow(minimum(cuda.blockIdx.y * SPAN, N))
            n_stop = narrow(minimum(n0 + SPAN, N))
        """)
        out(*(f"f{form}_batch = {out.origin(form)}" for form in forms))
        self.table.decode(out, "BATCH", "batch", {form: f"f{form}_batch" for form in forms})
        shares = (*shares_of(schedule)[:2], self.outer.channels)
        for share, noun in zip(shares, ("rows", "columns", "channels"), strict=True):
            share.define(out, noun)

    def _narrow_to_reach(self, out: Module) -> None:
        out("""
            # Leave out the columns that none of the block's rows reaches.
            lowest, highest = first_tile[0, 0], last_tile[0, 0]
            for other in loop(BLOCK_M, 4):
                lowest, highest = minimum(lowest, first_tile[0, other]), maximum(highest, last_tile[0, other])
            n0, n_stop = narrow(maximum(n0, lowest)), narrow(minimum(n_stop, highest))
        """)


def names_of(variables: tuple[Expr, ...], prefix: str = "") -> tuple[str, ...]:
    return tuple(prefix + variable.value for variable in variables)
