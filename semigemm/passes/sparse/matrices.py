"""Keeps track of which arrays of a graph are really sparse matrices, and of the arrays that hold them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from semigemm.problem.operands import Array, Number, Operand
from semigemm.problem.sparse import MissingParts, Part, Pattern, Role, Sparse
from semigemm.scalar.build import cast
from semigemm.scalar.expr import Expr, indices_in, loads_in


class Read(NamedTuple):
    """A place of a pattern. Matrices that have one pattern have the same entry there, or none."""

    pattern: Pattern
    row: Expr
    column: Expr

    @property
    def indices(self) -> frozenset[str]:
        return frozenset(indices_in([self.row, self.column]))

    @property
    def is_plain(self) -> bool:
        """Whether its subscripts are two different bare indices."""
        return self.row.op == self.column.op == "index" and self.row is not self.column

    @property
    def transposed(self) -> "Read":
        """The same place, in the pattern that has this one's columns as its rows."""
        return Read(self.pattern.transposed, self.column, self.row)


class Matrices:
    """Until a statement is rewritten, it loads a sparse matrix as if that were a dense array."""

    def __init__(self, operands: Mapping[str, Operand]) -> None:
        self._operands = operands
        self.formats: dict[str, Sparse] = {}  # by the name of the array that stands for each matrix
        self.values: dict[str, Array] = {}  # likewise; an array that `presence` has made has none
        self.temporaries: set[str] = set()  # the names of the arrays that earlier statements make
        self._absent: dict[str, Part] = {}  # the parts that were asked for, and that the call lacks

    def add(self, name: str, sparse: Sparse, values: Array) -> None:
        self.formats[name], self.values[name] = sparse, values

    def loads(self, roots: Iterable[Expr]) -> list[Expr]:
        """The loads of sparse matrices in these expressions."""
        return [load for load in loads_in(roots) if load.value.name in self.formats]

    def read_of(self, load: Expr) -> Read:
        sparse = self.formats[load.value.name]
        return Read(sparse.pattern, *(load.args[::-1] if sparse.is_transposed else load.args))

    def presence(self, read: Read) -> Expr:
        """The condition that there is an entry at this place."""
        array = Array.contiguous(f"entries of {read.pattern.name}", "bool", read.pattern.shape)
        self.formats[array.name] = Sparse(read.pattern, is_transposed=False)
        return array.at(read.row, read.column)

    def required(self, roots: Iterable[Expr]) -> list[Read]:
        """The places whose `presence` these expressions ask about, in order."""
        return [self.read_of(load) for load in self.loads(roots) if load.value.name not in self.values]

    def count(self, pattern: Pattern) -> int:
        """The number of the pattern's entries."""
        if len(pattern.sources) == 1:
            return self.count(pattern.sources[0])
        return self.length(Part(Role.COLUMNS, pattern))

    def length(self, part: Part) -> int:
        array = self._given(part)
        assert isinstance(array, Array)
        return array.shape[0]

    def longest(self, pattern: Pattern) -> int:
        """A number of entries that no row exceeds."""
        number = self._given(Part(Role.LONGEST, pattern))
        assert isinstance(number, Number)
        return number.bounds[1]

    def array(self, role: Role, pattern: Pattern) -> Array:
        """One of the pattern's arrays. The call need not have that, unless it stays in use."""
        part = Part(role, pattern)
        array = self._operands.get(part.name)
        if not isinstance(array, Array):
            array, self._absent[part.name] = Array.contiguous(part.name, "int64", (1,)), part
        return array

    def element(self, role: Role, pattern: Pattern, at: Expr) -> Expr:
        return cast(self.array(role, pattern).at(at), "int64")

    def require(self, names: Iterable[str]) -> None:
        """Asks the caller for any of these arrays that it has not made."""
        if missing := [self._absent[name] for name in dict.fromkeys(names) if name in self._absent]:
            raise MissingParts(*missing)

    def _given(self, part: Part) -> Operand:
        if part.name not in self._operands:
            raise MissingParts(part)
        return self._operands[part.name]
