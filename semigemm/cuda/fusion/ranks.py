"""A top-k as the outer reduction of a fused kernel.

Each row keeps its `C` entries in order in shared memory. The last of them is its bar, of which each of the
row's threads has a copy in `bar0[i]`, … A pass whose best term does not beat the bar costs a comparison and a
vote. Otherwise the row's threads, which are in one warp, insert one term after another together. A row that
has just one thread, which suits few columns, gets a plain insertion sort.
"""

from dataclasses import dataclass
from math import log

from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.shares import shares_of
from semigemm.cuda.kernels.axes import log2
from semigemm.cuda.kernels.blocks import VECTOR
from semigemm.cuda.kernels.module import Module, cells
from semigemm.cuda.kernels.split import partial_stores
from semigemm.cuda.schedules import WARP, Nested
from semigemm.cuda.top.module import Entries
from semigemm.planning.fusion.fused import Fused
from semigemm.planning.step import forms_in
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.build import TRUE, where
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import variables


@dataclass(frozen=True)
class Ranks(Outer):
    """Writes the start, the folds and the end of a top-k. The number of ranks is data."""

    def start(self, out: Module, offset: int) -> None:
        """Its shared memory starts `offset` bytes in, and takes `list_bytes`."""
        entries, before = self._entries(out), 0
        out.takes("C")
        out.define("the first shared byte of the rows' entries", BEST=offset)
        out.define("in a block", THREADS=self.schedule.threads)
        out(f"ranks, room = narrow(C), narrow(BLOCK_M * C + {VECTOR - 1} & -{VECTOR})")
        for at, dtype in enumerate(entries.ranking.dtypes):
            out(f'best{at} = shared(BEST + room * {before}, 1, "{dtype}")')
            out(f'bar{at} = registers(1, THREAD_M, "{dtype}")')
            before += itemsize(dtype)
        with out.unrolled("i", "THREAD_M"):
            entries.assign(entries.fields("bar", "i"), entries.absent())
        out("has_room = True  # whether any of the thread's rows has an absent entry")
        with out.block(f"for share in loop({self._turns('BLOCK_M * ranks')}, 1):"):
            entries.assign(entries.fields("best", "share * THREADS + thread"), entries.absent())

    def fold(self, out: Module) -> None:
        """Folds the pass whose scores are in registers. It has `left` columns, from column `n0 + within`."""
        entries = self._entries(out)
        self._read_values(out)
        for weight in self.spec.a:
            out(f'{weight.value} = registers(1, THREAD_N, "{weight.dtype}")')
        for at, term in enumerate(self.spec.term):
            out(f'value{at} = registers(THREAD_M, THREAD_N, "{term.dtype}")')
        for at, term in enumerate(self.spec.term):
            out(f'leader{at} = registers(1, THREAD_M, "{term.dtype}")')
        out("# The bar is from earlier columns, so a tie cannot pass it. An absent one stops nothing.")
        out("may_pass = has_room")
        leader, bar = entries.fields("leader", "i"), entries.fields("bar", "i")
        with out.unrolled("i", "THREAD_M"):
            self._find_leader(out)
            out(f"may_pass = may_pass | {entries.may_beat(leader, bar)}")
        is_alone = self.schedule.lanes == 1
        with out.block("if may_pass:" if is_alone else "if any_lane(may_pass):"):
            out("has_room = False")
            with out.unrolled("i", "THREAD_M"):
                passes = f"{entries.beats(leader, bar)} | ({bar[-1]} < 0)"
                with out.block(f"if {passes}:" if is_alone else f"if any_lane({passes}):"):
                    (self._insert_alone if is_alone else self._admit)(out)
                out(f"has_room = has_room | ({bar[-1]} < 0)")

    def finish(self, out: Module) -> None:
        """Stores the block's entries, which neighbouring threads take in turn."""
        entries = self._entries(out)
        stores = partial_stores(self.spec) if self.splits else self.spec.stores
        forms = forms_in(root for store in stores for root in (store.offset, store.value))
        if self.splits:
            out.takes("OUTPUTS")
            out(f"f{len(self.spec.forms) - 1}_batch += cuda.blockIdx.y * OUTPUTS  # a second kernel merges")
        out.takes("M")
        out("cuda.syncthreads()", "stored = narrow(minimum(M - m0, BLOCK_M) * ranks)")
        with out.block(f"for share in loop({self._turns('stored')}, 1):"):
            out("slot = narrow(share * THREADS + thread)", "row, channel = divide(slot, ranks)")
            self.rows.locate(out, "row", forms, "_batch", "_place")
            out(*(f"f{f} = f{f}_place + channel * {out.stride(f, 'C')}" for f in forms))
            out.store(
                stores, dict(zip(self.spec.accumulator.state, entries.fields("best", "slot"), strict=True))
            )

    def _entries(self, out: Module) -> Entries:
        assert self.spec.ranking
        return Entries(out, self.spec.ranking)

    def _turns(self, count: str) -> str:
        """The source of how many of `count` slots are this thread's."""
        return f"narrow(({count} - thread + THREADS - 1) >> {log2(self.schedule.threads)})"

    def _find_leader(self, out: Module) -> None:
        """Works out the thread's terms of row `i`, and the best of them."""
        entries, spec, extremum = self._entries(out), self.spec, self.spec.accumulator.ranked
        assert extremum
        leader, values = entries.fields("leader", "i")[:-1], entries.fields("value", "i, j")[:-1]
        with out.unrolled("j", "THREAD_N"):
            self._weights(out, "j")
            terms = (where(spec.valid, *pair) for pair in zip(spec.term, extremum.init, strict=True))
            out.assign(values, terms, cells(spec.a, "j"))
        entries.assign(leader, entries.fields("value", "i, 0")[:-1])
        with out.unrolled("j", "THREAD_N"), out.block("if j > 0:"):
            names = (*extremum.state, *variables("t", extremum.dtypes))
            out.assign(leader, extremum.step, dict(zip(names, (*leader, *values), strict=True)))

    def _is_term(self, out: Module) -> str:
        """The source of the condition that pair `i, j` is a term."""
        inside = f"(narrow({shares_of(self.schedule)[1].place('j')}) < left)"
        if self.spec.valid is TRUE:
            return inside
        self._weights(out, "j")
        return f"{out.values([self.spec.valid], cells(self.spec.a, 'j'))[0]} & {inside}"

    def _insert_alone(self, out: Module) -> None:
        entries, (rows, columns, _) = self._entries(out), shares_of(self.schedule)
        out("# The row has just this thread, which moves entries down until the term's place is free.")
        out(f"own = narrow(({rows.place('i')}) * ranks)")
        with out.unrolled("j", "THREAD_N"):
            position = f"int32(n0 + within + {columns.place('j')})"
            entries.assign(entries.fields("new"), [*entries.fields("value", "i, j")[:-1], position])
            entries.read("last", "bar", "i")
            with out.block(f"if {self._is_term(out)} & {entries.precedes('new', 'last')}:"):
                out(
                    "here = narrow(own + minimum(n0 + within + j, ranks - 1))  # later ranks are still absent"
                )
                with out.block("while here > own:"):
                    entries.read("earlier", "best", "narrow(here - 1)")
                    out(f"if not {entries.precedes('new', 'earlier')}:\n    break")
                    entries.write("best", "here", "earlier")
                    out("here = narrow(here - 1)")
                entries.write("best", "here", "new")
                entries.assign(entries.fields("bar", "i"), entries.fields("best", "narrow(own + ranks - 1)"))

    def _admit(self, out: Module) -> None:
        entries, rows = self._entries(out), shares_of(self.schedule)[0]
        out("pending = narrow(0)  # a bit for each of the thread's terms that may yet be inserted")
        with out.unrolled("j", "THREAD_N"):
            out(f"pending = narrow(pending | where({self._is_term(out)}, 1 << j, 0))")
        out(f"own = narrow(({rows.place('i')}) * ranks)")
        with out.block("while True:"):
            with out.unrolled("j", "THREAD_N"):
                is_out = entries.beats(entries.fields("bar", "i"), entries.fields("value", "i, j"))
                out(f"pending = narrow(where({is_out}, pending & ~(1 << j), pending))")
            out("offering = ballot(pending != 0)", "if offering == 0:\n    break")
            self._share_one_term(out)
            self._insert(out)

    def _share_one_term(self, out: Module) -> None:
        entries, columns = self._entries(out), shares_of(self.schedule)[1]
        offer, values = entries.fields("offer"), entries.fields("value", "i, j")[:-1]
        out(f"""
            # The row's first lane that has a term gives it to all. With none, they get an absent one.
            first_lane = narrow(thread & {WARP} - LANES)
            offering = narrow(offering >> first_lane & (1 << LANES) - 1)
            giver = narrow(first_lane + (bit_count((offering & -offering) - 1) & LANES - 1))
            taken = bit_count((pending & -pending) - 1)
        """)
        entries.assign(offer, entries.absent())
        with out.unrolled("j", "THREAD_N"):
            entries.assign(
                offer[:-1], [f"where(taken == j, {a}, {b})" for a, b in zip(values, offer, strict=False)]
            )
        out(f"{offer[-1]} = where(pending != 0, int32(n0 + within + {columns.place('taken')}), {offer[-1]})")
        entries.assign(entries.fields("new"), [f"from_lane({field}, giver)" for field in offer])
        out(f"pending = narrow(where(thread & {WARP - 1} == giver, pending & pending - 1, pending))")

    def _insert(self, out: Module) -> None:
        entries = self._entries(out)
        out("# Each lane takes a rank, from the last down. The entries that the term precedes move up one.")
        out(f"last_part = narrow(ranks - 1 >> {log2(self.schedule.lanes)})")
        with out.block("for part in loop(narrow(last_part + 1), 1):"):
            out("""
                rank = narrow((last_part - part) * LANES + (thread & LANES - 1))
                here = narrow(own + minimum(rank, ranks - 1))
                ahead = narrow(maximum(own, here - 1))
            """)
            entries.read("old", "best", "here")
            entries.read("earlier", "best", "ahead")
            out(f"moves = (rank < ranks) & {entries.precedes('new', 'old')}")
            out(f"is_shifted = (rank > 0) & {entries.precedes('new', 'earlier')}", "sync_warp()")
            with out.block("if moves:"):
                pairs = zip(entries.fields("earlier"), entries.fields("new"), strict=True)
                entries.assign(
                    entries.fields("best", "here"), [f"where(is_shifted, {a}, {b})" for a, b in pairs]
                )
        out("sync_warp()")
        entries.assign(entries.fields("bar", "i"), entries.fields("best", "narrow(own + ranks - 1)"))


def list_bytes(step: Fused, schedule: Nested) -> int:
    """The shared memory of a block's entries, which is none unless the step is a top-k."""
    room = VECTOR * ceil_div(schedule.block[0] * step.layout.sizes[2], VECTOR)
    return room * sum(map(itemsize, step.spec.ranking.dtypes)) if step.spec.ranking else 0


def insertion_work(step: Fused, schedule: Nested, columns: int) -> float:
    """An estimate of the instructions in which a thread inserts terms, if its columns are in random order."""
    if not step.spec.ranking:
        return 0
    ranks, rows_at_once = step.layout.sizes[2], WARP // schedule.lanes

    def admitted(terms: int, kept: int = ranks) -> float:
        return min(terms, kept * (1 + log(max(terms / kept, 1))))

    if schedule.lanes == 1:  # a warp waits at each column that any of its rows admits
        return schedule.thread[0] * admitted(columns, WARP * ranks) * (50 + 16 * ranks)

    # At first a warp's rows all insert in the same passes, and later each has a pass to itself.
    early = admitted(min(columns, ranks * rows_at_once * schedule.pass_columns))
    insertions = 1.5 * early + rows_at_once * (admitted(columns) - early)
    each = 30 + 8 * schedule.thread[1] + 30 * ceil_div(ranks, schedule.lanes)
    return schedule.thread[0] * insertions * each
