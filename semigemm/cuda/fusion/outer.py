"""The outer reduction of a fused kernel. Nothing else in that kernel touches its states.

A thread keeps `s0[i, c]`, … for each of its rows and channels. Usually the `LANES` threads of a row fold
different columns, and merge their states at the end. With many channels they are `spread`: the threads pass
their weights to one another, and each folds every column into its own channels.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from semigemm.cuda.fusion.quotients import divide_scores, estimate_quotients, without_division
from semigemm.cuda.fusion.shares import LONGEST_RUN, Share, shares_of
from semigemm.cuda.fusion.tiles import Span
from semigemm.cuda.kernels.axes import log2
from semigemm.cuda.kernels.blocks import VECTOR
from semigemm.cuda.kernels.module import Module, cells, declare
from semigemm.cuda.kernels.split import partial_stores
from semigemm.cuda.schedules import Nested
from semigemm.planning.fusion.fused import FusedSpec
from semigemm.planning.step import forms_in
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, walk


@dataclass(frozen=True)
class Outer:
    """Writes the start, the folds and the end of the reduction, for any accumulator."""

    spec: FusedSpec
    schedule: Nested
    rows: Span
    splits: bool  # whether it stores partial states
    held: tuple[tuple[Expr, str], ...] = ()  # those of `b` and `u` that a product has left in registers

    @property
    def channels(self) -> Share:
        """The channels of which a thread keeps states."""
        return shares_of(self.schedule)[2]

    @property
    def has_no_branch(self) -> bool:
        """Whether a whole pass is folded with none, so that its functions can overlap its scoring."""
        return type(self) is Outer and not self.schedule.spread and not without_division(self.spec)[0]

    def sizes(self) -> list[int]:
        """The bytes of shared memory through which each weight passes."""
        count = (
            self.schedule.pass_columns * (self.schedule.block[0] + LONGEST_RUN) if self.schedule.spread else 0
        )
        return [VECTOR * ceil_div(count * itemsize(a.dtype), VECTOR) for a in self.spec.a]

    def start(self, out: Module, offset: int) -> None:
        """Its shared memory starts `offset` bytes in."""
        declare(out, self.spec.accumulator.state, "THREAD_M", "THREAD_C")
        with out.unrolled("i", "THREAD_M"), out.unrolled("c", "THREAD_C"):
            out.assign(list(self._state().values()), self.spec.accumulator.init)
        for a, size in zip(self.spec.a if self.schedule.spread else (), self.sizes(), strict=False):
            start, pitch = f"{a.value.upper()}_TILE", self.schedule.block[0] + LONGEST_RUN
            out.define(f"{a.value}'s first shared byte", **{start: offset})
            own = f"(thread >> {log2(self.schedule.lanes)}) * THREAD_M * {itemsize(a.dtype)}"
            out(f'{a.value}_tile = shared(pinned(narrow({start} + {own})), {pitch}, "{a.dtype}")')
            offset += size

    def fold(self, out: Module) -> None:
        """Folds the pass whose scores are in registers. It has `left` columns, from column `n0 + within`."""
        self._read_values(out, divides=self.schedule.spread)
        if self.schedule.spread:
            self._pass_weights(out)
            self._fold_spread(out)
        else:
            self._fold_plainly(out)

    def finish(self, out: Module) -> None:
        """Merges the lanes' states, and stores."""
        accumulator, rows, channels = self.spec.accumulator, shares_of(self.schedule)[0], self.channels
        is_shared = self.schedule.lanes > 1 and not self.schedule.spread
        self._copy_common_fields(out)
        if is_shared:
            with (
                out.block(f"for level in loop({log2(self.schedule.lanes)}, 1):"),
                out.unrolled("i", "THREAD_M"),
                out.unrolled("c", "THREAD_C"),
            ):
                for other, mine in zip(accumulator.other, self._state().values(), strict=True):
                    out(f"{other.value} = shuffle({mine}, 1 << level)")
                out.assign(list(self._state().values()), accumulator.merge, self._state())
        stores = partial_stores(self.spec) if self.splits else self.spec.stores
        forms = forms_in(root for store in stores for root in (store.offset, store.value))
        if self.splits:
            out.takes("OUTPUTS")
            out(f"f{len(self.spec.forms) - 1}_batch += cuda.blockIdx.y * OUTPUTS  # a second kernel merges")
        out.takes("M", "C")
        with (
            out.block("if thread & LANES - 1 == 0:") if is_shared else nullcontext(),
            out.unrolled("i", "THREAD_M"),
        ):
            out(f"row = {rows.place('i')}")
            with out.block("if m0 + row < M:"):
                self.rows.locate(out, "row", forms, "_batch", "_place")
                with out.unrolled("c", "THREAD_C"):
                    out(f"channel = c0 + {channels.place('c')}")
                    with out.block("if channel < C:"):
                        out(*(f"f{f} = f{f}_place + channel * {out.stride(f, 'C')}" for f in forms))
                        out.store(stores, self._state())

    def _copy_common_fields(self, out: Module) -> None:
        spec = self.spec
        for field, update in zip(spec.accumulator.state, spec.update, strict=True):
            reads = {expr for expr in walk([update]) if expr.op == "var"}
            if self.channels.count > 1 and reads <= {field, *spec.a}:
                out("# This field is alike in every channel, so the compiler need keep only the first.")
                with out.unrolled("i", "THREAD_M"), out.unrolled("c", "THREAD_C"):
                    out(f"{field.value}[i, c] = {field.value}[i, 0]")

    def _read_values(self, out: Module, divides: bool = True) -> None:
        """Reads the values of the thread's rows and of its columns in this pass, and divides the scores."""
        spec, (rows, columns, _) = self.spec, shares_of(self.schedule)
        for variables, share, start in ((spec.x, rows, ""), (spec.y, columns, "within")):
            declare(out, variables, 1, f"THREAD_{share.axis}")
            for variable in variables:
                share.read(out, variable.value, "0", f"{variable.value}_read", "0", variable.dtype, start)
        if divides and (quotient := without_division(spec)[0]):
            divide_scores(out, spec, quotient, self.schedule.thread)

    def _state(self) -> dict[Expr, str]:
        return cells(self.spec.accumulator.state, "i, c")

    def _pair(self) -> dict[Expr, str]:
        """The source of the scores and values of pair `i, j`."""
        return cells(self.spec.z, "i, j") | cells(self.spec.x, "i") | cells(self.spec.y, "j")

    def _weights(self, out: Module, place: str, known: dict[Expr, str] | None = None) -> None:
        """Computes the weights of pair `i, j`, into this place of their registers.

        They start from what is `known`, if that is given, and otherwise from scores that have been divided.
        """
        weights = without_division(self.spec)[1] if known is None else self.spec.left
        known = self._pair() | (known or {})
        if all(step.op == "add" for step in self.spec.accumulator.step):  # where no last bit decides a tie
            exponentials = (
                expr
                for expr in walk(weights, known.__contains__)
                if (expr.op, expr.dtype) == ("exp", "float32")
            )
            for number, expr in enumerate(exponentials):
                power, sign = (expr.args[0].args, -1) if expr.args[0].op == "neg" else (expr.args, 1)
                out(f"e{number} = short_exp({out.values(power, known)[0]}, {sign})")
                known[expr] = f"e{number}"
        out.assign(list(cells(self.spec.a, place).values()), weights, known)

    def _update(self, out: Module, known: dict[Expr, str], column: str) -> None:
        position = self.spec.accumulator.position
        known = known | self._state() | {position: f"{position.dtype}({column})"}
        out.assign(list(self._state().values()), self.spec.update, known)

    @contextmanager
    def _each_column(self, out: Module, at_edge: str = "") -> Iterator[None]:
        """The loop over the thread's columns, less those past the last unless `at_edge` is false."""
        inside = f"narrow({shares_of(self.schedule)[1].place('j')}) < left"
        test = f"if not {at_edge} or {inside}:" if at_edge else f"if {inside}:"
        with out.unrolled("j", "THREAD_N"), out.block(test):
            yield

    def _own(self, out: Module) -> dict[Expr, str]:
        """Reads the values that belong to a row and a channel."""
        rows, _, channels = shares_of(self.schedule)
        unread = [u for u in self.spec.u if u not in dict(self.held)]
        declare(out, unread, "THREAD_C", "THREAD_M")
        for u in unread:
            with out.unrolled("c", "THREAD_C"):
                rows.read(out, u.value, "c", f"{u.value}_read", channels.place("c"), u.dtype)
        return cells(self.spec.u, "c, i")

    def _fold_plainly(self, out: Module) -> None:
        spec, (_, columns, _) = self.spec, shares_of(self.schedule)
        known = self._own(out) | cells(spec.a, "0") | cells(spec.b, "c, j") | dict(self.held)
        unread = [b for b in spec.b if b not in dict(self.held)]
        declare(out, spec.a, 1, 1)
        declare(out, unread, "THREAD_C", "THREAD_N")
        for b in unread:
            with out.unrolled("c", "THREAD_C"):
                columns.read(out, b.value, "c", f"{b.value}_read", "c", b.dtype, "within")
        out("is_usual = left >= PASS_N")
        if quotient := without_division(spec)[0]:
            estimate_quotients(out, quotient, self._pair())
        out("# One copy of these loops serves usual passes, and another tests each column against the edge.")
        with (
            out.block("for at_edge in unrolled(2):"),
            out.block("if is_usual == (at_edge == 0):"),
            self._each_column(out, "at_edge"),
            out.unrolled("i", "THREAD_M"),
        ):
            if quotient:
                with out.block("if at_edge:"):
                    out.assign(["ratio[i, j]"], [quotient], self._pair())
            self._weights(out, "0", {quotient: "ratio[i, j]"} if quotient else {})
            with out.unrolled("c", "THREAD_C"):
                self._update(out, known, f"n0 + within + {columns.place('j')}")

    def _pass_weights(self, out: Module) -> None:
        spec, columns = self.spec, shares_of(self.schedule)[1]
        out("# The threads of a row, which are in one warp, pass their weights through shared memory.")
        declare(out, spec.a, 1, "THREAD_M")
        out("sync_warp()")
        with out.unrolled("j", "THREAD_N") if spec.a else nullcontext():
            with out.unrolled("i", "THREAD_M") if spec.a else nullcontext():
                self._weights(out, "i")
            for a in spec.a:
                width = min(self.schedule.thread[0], LONGEST_RUN, VECTOR // itemsize(a.dtype))
                with out.unrolled("r", self.schedule.thread[0] // width):
                    target = f"{a.value}_tile, ({columns.place('j')}, r * {width})"
                    out(f"copy({target}, {a.value}, r * {width}, {width * itemsize(a.dtype)})  # bytes")
        out("sync_warp()")

    def _fold_spread(self, out: Module) -> None:
        spec, height, channels = self.spec, self.schedule.thread[0], shares_of(self.schedule)[2]
        known = self._own(out) | cells(spec.a, "i") | cells(spec.b, "c")
        declare(out, spec.b, 1, "THREAD_C")
        with out.block("for column in loop(narrow(minimum(left, PASS_N)), 4):"):
            for a in spec.a:
                width = min(height, LONGEST_RUN, VECTOR // itemsize(a.dtype))
                with out.unrolled("r", height // width):
                    source = f"{a.value}_tile, (column, r * {width})"
                    out(f"copy({a.value}, r * {width}, {source}, {width * itemsize(a.dtype)})  # bytes")
            for b in spec.b:
                channels.read(out, b.value, "0", f"{b.value}_read", "within + column", b.dtype)
            with out.unrolled("i", "THREAD_M"), out.unrolled("c", "THREAD_C"):
                self._update(out, known, "n0 + within + column")
