"""The kernel that merges each row's sorted runs in pairs, and keeps the first `MERGED` entries of each pair.

A thread takes one entry. Its new rank is its old one, plus the other run's entries that come before it.
"""

from dataclasses import dataclass

from semigemm.cuda.top.module import SelectionModule


@dataclass(frozen=True)
class Merge:
    threads = 64

    def write(self, out: SelectionModule) -> None:
        entries = out.entries
        out.define("in a block", THREADS=self.threads)
        out.takes("TASKS", "BLOCKS", "RUNS", "LENGTH", "MERGED")
        entries.declare_global("source")
        out("pairs = (RUNS + 1) >> 1", "task = int64(cuda.blockIdx.x) * THREADS + thread")
        with out.block("while task < TASKS:"):
            out("""
                # 1. Find the entry. An odd run out is paired with one of absent entries.
                both, at = quotient(task, LENGTH), remainder(task, LENGTH)
                row, run = quotient(both, 2 * pairs), remainder(both, 2 * pairs)
                own, other = (row * RUNS + run) * LENGTH, (row * RUNS + (run ^ 1)) * LENGTH
            """)
            entries.assign(entries.fields("a"), entries.absent())
            with out.block("if run < RUNS:"):
                entries.read("a", "source", "own + at")
            out("", "# 2. Search the other run. Only absent entries tie, and those of the even run go first.")
            out("low, high = int64(0), where(run ^ 1 < RUNS, LENGTH, 0)")
            with out.block("while low < high:"):
                out("middle = (low + high) >> 1")
                entries.read("b", "source", "other + middle")
                out(f"is_before = {entries.precedes('b', 'a')}", f"is_after = {entries.precedes('a', 'b')}")
                out("""
                    if is_before or (run & 1 == 1 and not is_after):
                        low = middle + 1
                    else:
                        high = middle
                """)
            out("", "# 3. Store it, if it is kept.", "rank = at + low")
            with out.block("if rank < MERGED:"):
                out.deliver("(both >> 1)", "MERGED")
            out("task += BLOCKS * THREADS")
