"""A top-k as the outer reduction of the fused kernel.

Row `j` keeps its `height` entries in order, side by side from `j * height` of the planes. The last of them is
its bar, of which the panels hold a copy, so that a vector of rows is compared with their bars at once.
"""

from collections.abc import Sequence

from semigemm.codegen.names import Names
from semigemm.cpu.emit.fused.outer import Outer
from semigemm.cpu.emit.phases import Phases
from semigemm.cpu.emit.variant import FusedVariant


class RankedPhases(Phases):
    """The phases that know where a top-k's entries lie."""

    def __init__(self, variant: FusedVariant, names: Names) -> None:
        super().__init__(variant, names)
        assert variant.spec.ranking
        self.ranking = variant.spec.ranking

    def beats(self, entry: Sequence[str], other: Sequence[str]) -> str:
        """The source of the condition that one entry's value is better than another's."""
        known = zip((*self.ranking.a, *self.ranking.b), (*entry, *other), strict=True)
        return self.values([self.ranking.beats], dict(known))[0]

    def insert(self, entry: Sequence[str]) -> None:
        """Puts an entry among those from `best`, if it is kept. All of those are at lower positions."""
        out, old = self.out, self.names("old")
        out("# The entries that it beats move up one rank, a vector at a time. It takes the first's place.")
        out("place = height")
        with out.block("for rank in range(height - 1 & -PACK_LANES, -1, -PACK_LANES):"):
            out("ranks = prefix(height - rank, PACK_LANES)")
            out("room = ramp(int32(rank + 1), PACK_LANES) < int32(height)")
            self.assign(old, self.held("best + rank", "ranks"))
            out(f"beaten = ({self.beats(entry, old)} | ({old[-1]} < 0)) & mask(ranks)")
            for plane, field in zip(self.names("plane"), old, strict=True):
                out(f"store_where({plane}, best + rank + 1, {field}, beaten & room)")
            out("place = where(bits(beaten) != 0, rank + lowest(bits(beaten)), place)")
        with out.block("if place < height:"):
            self.hold("best + place", entry)

    def merge_later_piece(self) -> None:
        entry = self.names("o")
        with self.out.block("for at in range(width * height):"):
            self.assign(entry, self.held("at", planes="later"))
            with self.out.block(f"if {entry[-1]} >= 0:"):
                self.out("best = at - remainder(at, height)")
                self.insert(entry)

    def store_lines(self, lines: str = "height", line: str = "i") -> None:
        with self.out.block("for j in range(width):"), self.out.block("for i in range(height):"):
            self.out("f = move(move(corner, lines, i), across, j)")
            self.assign(self.names("final"), self.held("j * height + i"))
            self.store(self.names("final"), None)


class Ranks(Outer):
    """Folds a run of columns into each row's entries."""

    kernel: RankedPhases

    def start(self) -> None:
        super().start()
        with self.out.block("for j in range(0, pitch, LANES):"):
            for bar, absent in zip(self.kernel.names("bar"), self.kernel.initial(True), strict=True):
                self.out(f"store({bar}_panel, j, {absent})")

    def fold(self) -> None:
        """No branch depends on a single term, since none could be predicted."""
        self._find_passes()
        self.out("", "# Insert those terms, in the order of their columns.")
        self.out("event = 0")
        with self.out.block("while event < events:"):
            self._admit()

    def _find_passes(self) -> None:
        kernel, out, spec = self.kernel, self.out, self.spec
        bars, values = kernel.names("bar"), kernel.names("value")[:-1]
        out("# List the columns that pass some row's bar, each with a bit for those rows. Soon they are few.")
        kernel.assign(bars, [f"load({bar}_panel, j, LANES)" for bar in bars])
        out(f"events, rows, unfilled = 0, bits(mask(prefix(width - j, LANES))), bits({bars[-1]} < 0)")
        with out.block("for k in range(terms):"):
            valid, *term = kernel.values([spec.valid, *spec.term], self.weights())
            kernel.assign(values, [f"broadcast({field}, LANES)" for field in term])
            passes = f"bits({kernel.beats([*values, ''], bars)}) | unfilled"
            out(f"found = ({passes}) & rows & bits(broadcast({valid}, LANES))")
            out(*(f"store({name}_panel, events * LANES, {name})" for name in values))
            out(
                "store(found_panel, events, found)",
                "store(column_panel, events, k)",
                "events += int64(found != 0)",
            )

    def _admit(self) -> None:
        kernel, out, entry = self.kernel, self.out, self.kernel.names("new")
        out("""
            found, k = load(found_panel, event), load(column_panel, event)
            lane, found = lowest(found), found & (found - 1)
            store(found_panel, event, found)
            best = (j + lane) * height
        """)
        values = [f"load({name}_panel, event * LANES + lane)" for name in kernel.names("value")[:-1]]
        kernel.assign(entry, [*values, *kernel.position().values()])
        kernel.insert(entry)
        for bar, last in zip(kernel.names("bar"), kernel.held("best + height - 1"), strict=True):
            out(f"store({bar}_panel, j + lane, {last})")
        out("event += int64(found == 0)")
