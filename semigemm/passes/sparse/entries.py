"""Finds the entry at each place that a statement reads, without visiting the places that have none.

| Known before | What happens | Costs |
|---|---|---|
| The output is the matrix itself | An index runs over all the entries | One step an entry |
| Its row | An index runs over that row's entries, and gives the column | One step an entry |
| Its column | The same, in the transposed pattern | That, and the transpose |
| Both | A binary search of the row | A step for each bit of the longest row |
"""

from collections.abc import Iterable, Sequence

from semigemm.errors import NotationError
from semigemm.passes.sparse.matrices import Matrices, Read
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.problem.sparse import Part, Pattern, Role
from semigemm.scalar.affine import affine, index, size
from semigemm.scalar.build import FALSE, TRUE, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.scalar.machine import both


class Entries:
    """Replaces some of a statement's indices by indices that run over entries."""

    def __init__(self, problem: Problem, matrices: Matrices) -> None:
        self._title, self._matrices = problem.title, matrices
        self.extents = dict(problem.extents)
        self.values: dict[Expr, Expr] = {}  # of each index that is replaced
        self.replacements: dict[str, str] = {}  # for each such index, the one that runs in its place
        self._positions: dict[Read, Expr] = {}  # of the entry at each place
        self._masks: dict[Read, Expr] = {}  # where there is one
        self._rows: dict[
            Expr, tuple[Pattern, Expr, str]
        ] = {}  # a loop's pattern, its entry, and their column

    def over_all(self, read: Read) -> str:
        """Runs a new index over all the entries of a plain read, and gives its name."""
        name = self.new_index(self._matrices.count(read.pattern))
        self._place_at(read, index(name))
        return name

    def over_product(self, left: Read, right: Read, *, given: Sequence[Read]) -> str:
        """Runs new indices over the entries of the product of two plain reads, and over the terms of each.

        `given` are the two reads as the statement has them, which may be the transposes.
        """
        pattern, element = left.pattern.times(right.pattern), self._matrices.element
        name = self.over_all(Read(pattern, left.row, right.column))
        term = self.new_index(self._matrices.length(Part(Role.LEFT, pattern)))
        entries = [element(role, pattern, index(term)) for role in (Role.LEFT, Role.RIGHT)]
        self.values[left.column] = self._column(left.pattern, entries[0])
        self.replacements[left.column.value] = term
        for read, own, entry in zip((left, right), given, entries, strict=True):
            self._positions[own] = entry if read == own else element(Role.ORDER, read.pattern, entry)
            self._masks[own] = self._within(Role.TERMS, pattern, index(name), index(term))
        return name

    def along_rows(self, reads: Iterable[Read], names: Sequence[str], in_order: bool) -> None:
        """Replaces as many of these indices as the rows of these reads can give.

        `in_order` keeps the terms in the order of the indices, for the sake of ties. Otherwise an index that
        must stay a loop is chosen so that no pattern need be transposed.
        """
        unknown = [name for name in names if index(name) not in self.values]
        pending = [read for read in reads if read not in self._positions]
        while unknown:
            turned = [(read, read.transposed) for read in pending]
            choices = [
                (read, way, name)
                for read, way in [*zip(pending, pending, strict=True), *turned]
                for name in (unknown[:1] if in_order else unknown)
                if _shift_of(way.column, name) is not None and set(unknown).isdisjoint(indices_in([way.row]))
            ]
            if choices:
                read, way, name = choices[0]
                self._along_row(read, way, name)
                pending.remove(read)
            else:
                rows = (name for read in pending for name in indices_in([read.row]) if name in unknown)
                name = unknown[0] if in_order else next(rows, unknown[0])
            unknown.remove(name)
        for read in pending:
            self._check_cost(read, names)

    def rewrite(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        """The expressions in terms of entries. A place that no index runs over is searched for."""
        loads = {}
        for load in self._matrices.loads(roots):
            read, values = self._matrices.read_of(load), self._matrices.values.get(load.value.name)
            if read not in self._positions:
                self._search(read)
            if values is None:
                loads[load] = self._masks[read]
            else:
                loads[load] = values.at(self._positions[read]) if values.shape[0] else const(0, load.dtype)
        for load in loads_in(roots):
            # With no index but the entry, a large temporary is made just where it is read.
            for row, (pattern, entry, column) in self._rows.items():
                is_sampled = {row.value, column} <= set(indices_in([load])) and load not in loads
                if is_sampled and load.value.name in self._matrices.temporaries:
                    own = self._matrices.element(Role.ROWS, pattern, entry)
                    (loads[load],) = substitute([load], {**self.values, row: own})
        return substitute(roots, {**self.values, **loads})

    def new_index(self, extent: int) -> str:
        """The name of a new index of this extent."""
        name = next(f"e{n}" for n in range(len(self.extents) + 1) if f"e{n}" not in self.extents)
        self.extents[name] = extent
        return name

    def _place_at(self, read: Read, entry: Expr) -> None:
        self.values[read.row] = self._matrices.element(Role.ROWS, read.pattern, entry)
        self.values[read.column] = self._column(read.pattern, entry)
        self._positions[read], self._masks[read] = entry, TRUE

    def _along_row(self, read: Read, way: Read, name: str) -> None:
        """Runs a new index over a row of `way`, which is the read or its transpose, in place of `name`."""
        pattern, (row,), extent = way.pattern, self.rewrite([way.row]), self.extents[name]
        self.replacements[name] = self.new_index(self._matrices.count(pattern))
        entry = index(self.replacements[name])
        mask, value = self._within(Role.STARTS, pattern, row, entry), self._column(pattern, entry)
        if extent != pattern.shape[1]:  # the index covers a part of the axis, as in A[i,j+1]
            value = apply("sub", value, size(f"{name}.shift", _shift_of(way.column, name) or 0))
            inside = _clamped(value, f"{name}.last", extent - 1)
            mask, value = both(mask, apply("eq", inside, value)), inside
        self.values[index(name)], self._masks[read] = value, mask
        if row.op == "index":
            self._rows[row] = pattern, entry, name
        self._positions[read] = entry if way == read else self._matrices.element(Role.ORDER, pattern, entry)

    def _within(self, role: Role, pattern: Pattern, row: Expr, at: Expr) -> Expr:
        return both(*within_row(self._matrices.array(role, pattern), row, at))

    def _column(self, pattern: Pattern, entry: Expr) -> Expr:
        column = self._matrices.element(Role.COLUMNS, pattern, entry)
        return column if pattern.is_checked else kept_inside(column, pattern.shape[1])

    def _search(self, read: Read) -> None:
        """Finds the last entry of the row whose column is not past the one that is wanted."""
        element, count = self._matrices.element, self._matrices.count(read.pattern)
        if not count:
            self._positions[read], self._masks[read] = const(0), FALSE
            return

        # The search stays in the cache if its row is the one that the innermost loop does not change.
        way, (row, column) = read, substitute([read.row, read.column], self.values)
        innermost = list(self.replacements.values())[-1:]
        if innermost and innermost[0] in set(indices_in([row])).difference(indices_in([column])):
            way, row, column = read.transposed, column, row

        start, stop = (element(Role.STARTS, way.pattern, at) for at in (row, apply("add", row, 1)))
        entry, last = (_clamped(end, "last entry", count - 1) for end in (start, apply("sub", stop, 1)))
        for bit in reversed(range(self._matrices.longest(way.pattern).bit_length())):
            probe = apply("min", apply("add", entry, 1 << bit), last)
            entry = where(apply("le", element(Role.COLUMNS, way.pattern, probe), column), probe, entry)
        is_there = apply("eq", element(Role.COLUMNS, way.pattern, entry), column)
        self._masks[read] = both(apply("ne", start, stop), is_there)
        self._positions[read] = entry if way == read else element(Role.ORDER, way.pattern, entry)

    def _check_cost(self, read: Read, reduced: Sequence[str]) -> None:
        """Refuses to search for every place of the matrix, which would cost what a dense one does."""
        rows, columns = (
            {name for name in indices_in([at]) if index(name) not in self.values} for at in read[1:]
        )
        if rows - columns and columns - rows and not (rows ^ columns).isdisjoint(reduced):
            raise NotationError(
                f"{self._title} would try every place of the sparse {read.pattern.name}; a reduced index "
                "must stand alone in one of its subscripts, as j does in A[i,j], A[p[n],j] and A[i,j+1]"
            )


def _shift_of(subscript: Expr, name: str) -> int | None:
    """The number that is added to this index, if the subscript is no more than that."""
    form = affine(subscript)
    is_shift = form and form.coefficients == {name: 1} and indices_in([subscript]) == (name,)
    return form.constant if form and is_shift else None


def within_row(starts: Array, row: Expr, entry: Expr) -> list[Expr]:
    """The two conditions that the entry is one of the row's."""
    start, stop = (cast(starts.at(at), "int64") for at in (row, apply("add", row, 1)))
    return [apply("le", start, entry), apply("lt", entry, stop)]


def kept_inside(column: Expr, width: int) -> Expr:
    """A column of a pattern that has not been looked at, as kernels use it."""
    return _clamped(column, "last column", width - 1)


def _clamped(value: Expr, label: str, last: int) -> Expr:
    return apply("min", apply("max", value, 0), cast(size(label, last), "int64"))
