"""The outline of the fused kernel, and the grid that runs it."""

from dataclasses import dataclass, replace
from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.quotients import find_reciprocal, without_division
from semigemm.cuda.fusion.ranks import Ranks, list_bytes
from semigemm.cuda.fusion.scores import SHORT, Scorer, half_dtype
from semigemm.cuda.fusion.shares import Share, shares_of
from semigemm.cuda.fusion.tiles import HalfTile, Span, Tile, WideTile, stage_all
from semigemm.cuda.kernels.axes import Table, log2
from semigemm.cuda.kernels.blocks import VECTOR
from semigemm.cuda.kernels.limits import require, require_powers_of_two, require_registers
from semigemm.cuda.kernels.module import Alignment, Grid, Module, Words, registers_of
from semigemm.cuda.schedules import WARP, Nested
from semigemm.planning.fusion.fused import Fused, FusedSpec
from semigemm.planning.step import Axis, Step, is_plain
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr


@dataclass(frozen=True)
class FusedKernel:
    spec: FusedSpec
    schedule: Nested
    table: Table
    scorers: tuple[Scorer, ...]
    outer: Outer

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
            passes = (
                f"narrow((minimum(n_stop - n0, BLOCK_N) + PASS_N - 1) >> {log2(self.schedule.pass_columns)})"
            )
            is_one_pass = self.schedule.pass_columns == self.schedule.block[1]
            with out.unrolled("turn", 1) if is_one_pass else out.block(f"for turn in loop({passes}, 1):"):
                out("within = narrow(turn * PASS_N)", "left = narrow(n_stop - n0 - within)  # columns")
                for scorer in self.scorers:
                    out("", "# 4. Score the thread's rows against its columns of this pass.")
                    scorer.write(out)
                out("", "# 5. Fold those pairs into the states.")
                self.outer.fold(out)
            out("n0 = narrow(n0 + BLOCK_N)")

        out("", "# 6. Merge the states of the threads that share a row, and store.")
        self.outer.finish(out)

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
            Tile((*_names(spec.x), *ends), (*spec.row_values, *spec.reach), rows),
            Tile(_names(spec.u), spec.own, rows, channels, along_lines=self.schedule.spread),
        ]

    def _tiles_of_columns(self) -> list[Tile]:
        spec, schedule = self.spec, self.schedule
        columns, channels = Span("N", "n0", schedule.block[1]), Span("C", "c0", schedule.channels)
        places, lines = (channels, columns) if schedule.spread else (columns, channels)
        return [
            Tile(_names(spec.y), spec.column_values, columns),
            Tile(_names(spec.b), spec.right, places, lines),
        ]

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
        for share, noun in zip(shares_of(schedule), ("rows", "columns", "channels"), strict=True):
            share.define(out, noun)

    def _narrow_to_reach(self, out: Module) -> None:
        out("""
            # Leave out the columns that none of the block's rows reaches.
            lowest, highest = first_tile[0, 0], last_tile[0, 0]
            for other in loop(BLOCK_M, 4):
                lowest, highest = minimum(lowest, first_tile[0, other]), maximum(highest, last_tile[0, other])
            n0, n_stop = narrow(maximum(n0, lowest)), narrow(minimum(n_stop, highest))
        """)


def _names(variables: tuple[Expr, ...], prefix: str = "") -> tuple[str, ...]:
    return tuple(prefix + variable.value for variable in variables)


def grid(step: Step, schedule: Nested, device: Device, splits: bool, aligned: bool) -> Grid:
    assert isinstance(step, Fused)
    if step.spec.ranking:  # its channels are ranks, which every block keeps in shared memory
        schedule = replace(schedule, channels=1, spread=False)
    _check(step, schedule, device)
    spec, layout, table = step.spec, step.layout, Table.holding(step, len(step.spec.forms))
    rows, plain = (
        Span("M", "m0", schedule.block[0], table if layout.rows[1:] else None),
        replace(schedule, splits=1),
    )
    scorers, alignments = [], []
    for number in range(len(spec.products)):
        scorer, needs = _scorer(step, plain, number, rows, aligned)
        scorers.append(scorer)
        alignments += needs
    is_one_pass = schedule.pass_columns == schedule.block[1]
    require(
        is_one_pass or not any(s.chunked for s in scorers), "a product deeper than the block needs one pass"
    )
    outer = (Ranks if spec.ranking else Outer)(spec, plain, rows, splits)
    kernel = FusedKernel(spec, plain, table, tuple(scorers), outer)

    batches, m, channels, n = layout.sizes
    down, across = (
        ceil_div(m, schedule.block[0]),
        1 if spec.ranking else ceil_div(channels, schedule.channels),
    )
    span = ceil_div(n, schedule.pass_columns * schedule.splits) * schedule.pass_columns
    words: Words = {"M": m, "N": n, "C": channels, "TILES_DOWN": down, "TILES_ACROSS": across, "SPAN": span}
    axes = {"M": layout.rows[-1:], "N": layout.depth, "C": layout.columns}
    for number, depth in enumerate(step.depths):
        words[f"K{number}"], axes[f"K{number}"] = depth.extent, (depth,)
    for form, origin in enumerate(layout.origins):
        words[f"F{form}"] = origin
        for letter, group in axes.items():
            words[f"F{form}_{letter}"] = (
                group[0].strides[form] if group and form < len(group[0].strides) else 0
            )
    words |= table.words(BATCH=layout.batch, ROW=layout.rows)
    shared = sum(sum(tile.sizes()) for tile, _ in kernel.tiles()) + sum(kernel.outer.sizes())
    shared += list_bytes(step, schedule)
    return Grid(kernel, (batches * down * across, schedule.splits), shared, words, tuple(alignments))


def _check(step: Fused, schedule: Nested, device: Device) -> None:
    spec, block, tile, lanes = step.spec, schedule.block, schedule.thread, schedule.lanes
    require_powers_of_two(block=block, thread=tile, lanes=lanes)
    require(tile[0] <= block[0] and schedule.pass_columns <= block[1], "a pass must fit in the block tile")
    require(lanes <= WARP <= schedule.threads, "it needs whole warps, and a row's lanes in one warp")
    require(not spec.ranking or tile[1] <= WARP // 2, "a thread of a top-k scores at most 16 columns at once")
    if schedule.spread:
        require_powers_of_two(channels=schedule.channels)
        require(schedule.channels >= lanes, "spread channels must be no fewer than the lanes")
    if schedule.tensor:
        require(device.capability >= (8, 0), "its tensor cores need compute capability 8.0")
        fits = lanes == 4 and tile[0] >= 2 and tile[1] >= 4 and block[2] >= 16
        require(fits, "tensor cores need 4 lanes, a thread tile of 2 × 4 or more, and a depth of 16 or more")
        halves = (half_dtype(spec, number) for number in range(len(spec.products)))
        require(any(halves), "tensor cores take only a plain sum of products in float16 or bfloat16")
    states = tile[0] * shares_of(schedule)[2].count * registers_of(spec.accumulator.state)
    require_registers(prod(tile) * registers_of(spec.z) + states)


def _scorer(
    step: Fused, schedule: Nested, number: int, rows: Span, aligned: bool
) -> tuple[Scorer, list[Alignment]]:
    product, depth = step.spec.products[number], step.depths[number]
    dtype = half_dtype(step.spec, number) if schedule.tensor else None
    short = not dtype and depth.extent <= min(SHORT, schedule.block[2])
    chunked = depth.extent > schedule.block[2]
    lines = Span(f"K{number}", "k0" if chunked else "0", depth.extent if short else schedule.block[2])
    sides = [
        (_names(product.a, f"left{number}_"), product.left, rows),
        (_names(product.b, f"right{number}_"), product.right, Span("N", "n0", schedule.block[1])),
    ]
    tiles: list[Tile] = []
    alignments: list[Alignment] = []
    for names, values, places in sides:
        if dtype:
            needs = _alignment(step, values[0], depth) if aligned else []
            tiles.append(HalfTile(names, values, places, lines, True, dtype, bool(needs)))
            alignments += needs
        elif aligned and not short and (needs := _wide(step, values, depth, lines)):
            tiles.append(WideTile(names, values, places, lines, along_lines=True))
            alignments += needs
        else:
            tiles.append(Tile(names, values, places, lines, along_lines=not short))
    return Scorer(step.spec, schedule, number, tiles[0], tiles[1], chunked, short), alignments


def _alignment(step: Fused, load: Expr, depth: Axis) -> list[Alignment]:
    """How the address must be aligned for a whole vector of a product's terms to move as one, if it can."""
    form, size = load.args[0].value, itemsize(step.spec.buffers[load.value])
    others = (axis.strides[form] for group in step.layout.groups for axis in group)
    if depth.strides[form] != 1 or any(count * size % VECTOR for count in (depth.extent, *others)):
        return []
    return [(load.value, step.layout.origins[form] * size, VECTOR)]


def _wide(step: Fused, values: tuple[Expr, ...], depth: Axis, lines: Span) -> list[Alignment]:
    """The same, if a side is one array's elements as they are stored, and its tile holds whole vectors."""
    value, *others = values
    if others or not is_plain(value) or value.dtype != step.spec.buffers[value.value]:
        return []
    size = itemsize(value.dtype)
    return _alignment(step, value, depth) if size >= 4 and lines.count * size >= VECTOR else []
