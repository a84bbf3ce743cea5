"""The kernel that selects a sorted run of `LENGTH` entries from each piece of a row. A block is one warp.

A term joins a queue in shared memory only if it comes before the worst entry that is sure to be in the run.
When the queue is nearly full it is sorted and cut back, which makes that bar stricter.
"""

from dataclasses import dataclass

from semigemm.cuda.schedules import WARP
from semigemm.cuda.top.module import SelectionModule
from semigemm.scalar.dtypes import itemsize

_UNROLL = 4  # terms that a lane loads before it looks at any
TURN = WARP * _UNROLL


def capacity_for(length: int, width: int) -> int:
    """The entries of the queue: a power of two that holds a whole piece, or a run and a turn's terms."""
    return max(WARP, 1 << (min(width, length + length // 2 + TURN) - 1).bit_length())


@dataclass(frozen=True)
class Runs:
    """A queue that shared memory cannot hold is `in_scratch`, which then has one for each block."""

    in_scratch: bool
    threads = WARP

    def write(self, out: SelectionModule) -> None:
        out.define("a lane's terms in a turn, and the warp's", UNROLL=_UNROLL, TURN=TURN)
        out.takes("TASKS", "BLOCKS", "PIECES", "WIDTH", "LENGTH", "CAPACITY")
        out("task = int64(cuda.blockIdx.x)")
        before = 0
        for at, dtype in enumerate(out.spec.ranking.dtypes):
            if self.in_scratch:
                out.takes(f"SOURCE{at}")
                out(f'queue{at} = pointer(SOURCE{at} + task * CAPACITY * {itemsize(dtype)}, "{dtype}")')
            else:
                out(f'queue{at} = shared(CAPACITY * {before}, 1, "{dtype}")')
            out(f'loaded{at} = registers(1, UNROLL, "{dtype}")')
            before += itemsize(dtype)
        with out.block("while task < TASKS:"):
            _locate(out)
            with out.block("while first < end:"):
                _load(out)
                _enqueue(out)
                out("first += TURN")
                with out.block("if held > CAPACITY - TURN or first >= end:"):
                    _sort(out)
            _store(out)
            out("task += BLOCKS")


def _locate(out: SelectionModule) -> None:
    out("""
        # 1. Find the task's terms. Its queue is empty, and every term comes before the bar.
        row, first, held = task, int64(0), narrow(0)
        if PIECES > 1:
            row, first = quotient(task, PIECES), remainder(task, PIECES) * WIDTH
    """)
    out(f"end = minimum(first + WIDTH, {out.values([out.spec.count])[0]})")
    out.entries.assign(out.entries.fields("bar"), out.entries.absent())


def _load(out: SelectionModule) -> None:
    entries = out.entries
    out("# 2. Work out a turn's terms. A lane that is past the end takes the last again.")
    out("passing, last = 0, narrow(minimum(end - first, TURN) - 1)")
    with out.unrolled("u", "UNROLL"):
        out(f"wanted = narrow(u * {WARP} + thread)", "term = first + minimum(wanted, last)")
        entries.assign(entries.fields("new"), out.values(out.spec.entry))
        entries.write("loaded", "u", "new")
        out(f"passing |= where((wanted <= last) & {entries.precedes('new', 'bar')}, 1 << u, 0)")


def _enqueue(out: SelectionModule) -> None:
    out("", "# 3. Those that pass the bar join the queue, each after those of the lower lanes.")
    with out.block("if any_lane(passing != 0):"), out.unrolled("u", "UNROLL"):
        out("passes = (passing >> u) & 1 != 0", "lanes = ballot(passes)")
        with out.block("if passes:"):
            out("slot = narrow(held + bit_count(lanes & ((1 << thread) - 1)))")
            out.entries.assign(out.entries.fields("queue", "slot"), out.entries.fields("loaded", "u"))
        out("held = narrow(held + bit_count(lanes))")


def _sort(out: SelectionModule) -> None:
    entries = out.entries
    out("""
        # 4. Fill the queue up to a power of two, sort it with a bitonic network, and keep a run.
        size = narrow(2)
        while size < held:
            size = narrow(2 * size)
        slot = narrow(held + thread)
    """)
    with out.block("while slot < size:"):
        entries.assign(entries.fields("queue", "slot"), entries.absent())
        out(f"slot = narrow(slot + {WARP})")
    out("sync_warp()", "span, gap = narrow(2), narrow(1)")
    with out.block("while span <= size:"):
        out("pair = narrow(thread)")
        with out.block("while pair < size >> 1:"):
            out("""
                low = narrow(2 * pair - (pair & (gap - 1)))
                high = narrow(low ^ where(2 * gap == span, span - 1, gap))  # a span's first pass mirrors it
            """)
            entries.read("lower", "queue", "low")
            entries.read("higher", "queue", "high")
            with out.block(f"if {entries.precedes('higher', 'lower')}:"):
                entries.write("queue", "low", "higher")
                entries.write("queue", "high", "lower")
            out(f"pair = narrow(pair + {WARP})")
        out("""
            sync_warp()
            gap = narrow(gap >> 1)
            if gap == 0:
                span, gap = narrow(2 * span), span
        """)
    with out.block("if held >= LENGTH:"):
        out("held = narrow(LENGTH)")
        entries.read("bar", "queue", "LENGTH - 1")


def _store(out: SelectionModule) -> None:
    out("", "# 5. Store the run.", "rank = int64(thread)")
    with out.block("while rank < LENGTH:"):
        out.entries.assign(out.entries.fields("a"), out.entries.absent())
        with out.block("if rank < held:"):
            out.entries.read("a", "queue", "rank")
        out.deliver("task", "LENGTH")
        out(f"rank += {WARP}")
    out("sync_warp()")
