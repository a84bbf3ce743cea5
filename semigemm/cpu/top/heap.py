"""Writes the code of a heap that holds a row's best entries, with the worst of them at its root."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from semigemm.codegen.writer import Writer
from semigemm.scalar.expr import Expr
from semigemm.semiring.ranking import Ranking

Printer = Callable[[Iterable[Expr], Mapping[Expr, str]], list[str]]
"""Gives the source of expressions, from that of their variables."""


@dataclass(frozen=True)
class Heap:
    """The `KEPT` entries from offset `root` of the pointers `heap0, heap1, …`, one for each field.

    The kernel defines those names. An entry in its variables is called `name0, name1, …`.
    """

    out: Writer
    ranking: Ranking
    values: Printer

    def fields(self, name: str) -> list[str]:
        return [f"{name}{at}" for at in range(len(self.ranking.dtypes))]

    def precedes(self, first: str, second: str) -> str:
        """The source of the condition that one entry comes before another."""
        known = zip(
            (*self.ranking.a, *self.ranking.b), (*self.fields(first), *self.fields(second)), strict=True
        )
        return self.values([self.ranking.precedes], dict(known))[0]

    def assign(self, name: str, sources: Sequence[str]) -> None:
        self.out(f"{', '.join(self.fields(name))} = {', '.join(sources)}")

    def read(self, name: str, place: str) -> None:
        self.assign(name, [f"load({pointer}, {place})" for pointer in self.fields("heap")])

    def clear(self) -> None:
        """Fills the heap with absent entries, so that it is always full."""
        with self.out.block("for node in range(KEPT):"):
            self._write("root + node", self.values(self.ranking.absent, {}))

    def replace_worst(self, name: str, size: str = "KEPT") -> None:
        """Drops the root of the heap's first `size` entries, and lets this entry sink from there."""
        out = self.out
        out("node, child = 0, 1")
        with out.block(f"while child < {size}:"):
            out(f"sibling = minimum(child + 1, {size} - 1)")
            self.read("left", "root + child")
            self.read("right", "root + sibling")
            out(f"child = where({self.precedes('left', 'right')}, sibling, child)")
            self.read("worse", "root + child")
            with out.block(f"if not {self.precedes(name, 'worse')}:"):
                out("break")
            self._write("root + node", self.fields("worse"))
            out("node, child = child, 2 * child + 1")
        self._write("root + node", self.fields(name))

    def take_worst(self, name: str, size: str) -> None:
        """Reads the root into this entry, and leaves a heap of the other `size` entries."""
        self.read(name, "root")
        self.read("moved", f"root + {size}")
        self.replace_worst("moved", size)

    def _write(self, place: str, sources: Sequence[str]) -> None:
        pairs = zip(self.fields("heap"), sources, strict=True)
        self.out(*(f"store({pointer}, {place}, {source})" for pointer, source in pairs))
