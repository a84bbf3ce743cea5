"""The generated module of a selection, whose kernels take its buffers, its parameters and their own words."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Protocol

from semigemm.codegen import scalars
from semigemm.cuda.kernels.flat import FlatModule
from semigemm.planning.top.selection import SelectionSpec
from semigemm.scalar.build import TRUE, apply, substitute
from semigemm.scalar.expr import Expr
from semigemm.semiring.ranking import Ranking


class Entries:
    """Writes code about a ranking's entries. One in variables is called `name0, name1, …`."""

    def __init__(self, out: "Printing", ranking: Ranking) -> None:
        self._out, self.ranking = out, ranking

    def fields(self, name: str, place: str = "") -> list[str]:
        """The variables of an entry, or with a `place` its elements of the arrays of this name."""
        return [f"{name}{at}[{place}]" if place else f"{name}{at}" for at in range(len(self.ranking.dtypes))]

    def absent(self) -> list[str]:
        return list(map(scalars.literal, self.ranking.absent))

    def precedes(self, first: str, second: str) -> str:
        """The source of the condition that one entry comes before another."""
        names = (*self.fields(first), *self.fields(second))
        known = dict(zip((*self.ranking.a, *self.ranking.b), names, strict=True))
        return self._out.values([self.ranking.precedes], known)[0]

    def beats(self, first: Sequence[str], second: Sequence[str]) -> str:
        """The source of the condition that the entry with these fields has the better value."""
        known = dict(zip((*self.ranking.a, *self.ranking.b), (*first, *second), strict=True))
        return self._out.values([self.ranking.beats], known)[0]

    def may_beat(self, first: Sequence[str], second: Sequence[str]) -> str:
        """The same in one comparison, which is also true where the second is NaN."""
        value = self.ranking.b[0]
        known = dict(zip((*self.ranking.a, *self.ranking.b), (*first, *second), strict=True))
        return self._out.values(substitute([self.ranking.beats], {apply("eq", value, value): TRUE}), known)[0]

    def assign(self, targets: Sequence[str], sources: Sequence[str]) -> None:
        self._out(f"{', '.join(targets)} = {', '.join(sources)}")

    def read(self, name: str, arrays: str, place: str) -> None:
        self.assign(self.fields(name), self.fields(arrays, place))

    def write(self, arrays: str, place: str, name: str) -> None:
        self.assign(self.fields(arrays, place), self.fields(name))

    def declare_global(self, name: str) -> None:
        """Declares an array for each field, whose address is the word `NAME0`, `NAME1`, …"""
        words = self.fields(name.upper())
        self._out.takes(*words)
        for array, word, dtype in zip(self.fields(name), words, self.ranking.dtypes, strict=True):
            self._out(f'{array} = pointer({word}, "{dtype}")')


class Printing(Protocol):
    """A kernel's body that can print expressions."""

    def __call__(self, *passages: str) -> None: ...
    def takes(self, *keys: str) -> None: ...
    def values(self, roots: Iterable[Expr], known: Mapping[Expr, str] | None = None) -> list[str]: ...


class Kernel(Hashable, Protocol):
    """All besides a spec that decides a kernel's source."""

    @property
    def threads(self) -> int: ...

    def write(self, out: "SelectionModule") -> None:
        """Writes the kernel's body."""


class SelectionModule(FlatModule):
    """Collects a kernel's body. With no `names`, the buffers are anonymous."""

    def __init__(self, spec: SelectionSpec, names: Sequence[str]) -> None:
        super().__init__(spec.buffers, spec.parameters, names)
        self.spec, self.entries = spec, Entries(self, spec.ranking)

    def deliver(self, run: str, length: str) -> None:
        """Stores the entry `a` at `rank`: of the row's result, or of this run if it will be merged."""
        self.takes("IS_FINAL")
        with self.block("if IS_FINAL:"):
            for store in self.spec.stores:
                offset, value = self.values([store.offset, store.value])
                self(f"{self.buffer(store.buffer)}[{offset}] = {value}")
        with self.block("else:"):
            self.entries.declare_global("target")
            self(f"place = {run} * {length} + rank")
            self.entries.write("target", "place", "a")
