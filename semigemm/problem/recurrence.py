"""A recurrence: arrays that are defined piece by piece, from their own earlier cells."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import ClassVar, NamedTuple

from semigemm.problem.operands import Array
from semigemm.problem.problem import Check, Problem, reading
from semigemm.scalar.affine import Affine, affine, index, size
from semigemm.scalar.build import TRUE, apply, cast, rebuilt
from semigemm.scalar.expr import Expr, fold, loads_in
from semigemm.semiring.accumulator import Element


@dataclass(frozen=True, eq=False)
class Table:
    """One array of a recurrence. Its `axes` name the indices of a cell.

    A piece is a `Problem` whose free indices are the axes, and whose outputs are the `arrays`. It defines the
    cells where it `arrives`. That condition can be worked out for any cell, but the piece's other loads are
    in bounds only where it holds. At most one piece arrives at a cell, unless the table `adds` its pieces up,
    field by field. A cell at which none arrives holds `zero`.
    """

    name: str
    arrays: tuple[Array, ...]  # one for each field
    axes: tuple[str, ...]
    pieces: tuple[Problem, ...]
    zero: tuple[complex, ...]
    adds: bool = False

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.axes, self.arrays[0].shape, strict=True))

    @property
    def cell(self) -> tuple[Expr, ...]:
        return tuple(map(index, self.axes))

    @property
    def element(self) -> Element:
        """The loads of the cell itself."""
        return tuple(array.at(*self.cell) for array in self.arrays)


class Tap(NamedTuple):
    """Copies cells out of a recurrence: where `condition` holds, `value` is stored to the load `target`.

    All three are expressions of a cell of the table. Together a recurrence's taps fill each of their arrays.
    """

    table: str
    target: Expr
    value: Expr
    condition: Expr = TRUE


class Order(NamedTuple):
    """When each cell is made. Each entry maps the name of every table to something of its own.

    Cells that differ along a `batch` axis never read one another. The others are made in the lexicographic
    order of their `times`, which are forms of a table's axes. At one time, tables go in their listed order.
    """

    batch: tuple[Mapping[str, str], ...]
    times: tuple[Mapping[str, Affine], ...]


@dataclass(frozen=True, eq=False)
class Recurrence:
    """A statement of a graph. Other statements see only what its `taps` copy out of its tables."""

    title: str
    tables: tuple[Table, ...]
    order: Order
    taps: tuple[Tap, ...]
    checks: tuple[Check, ...] = ()  # made before any cell is, over the indices in `extents`
    extents: Mapping[str, int] = field(default_factory=dict)
    is_widened: bool = False  # whether its float64 cells stand for float32 ones: see `recurrent.binding`

    assignment: ClassVar[str] = ":="

    @property
    def pieces(self) -> Iterator[Problem]:
        return (piece for table in self.tables for piece in table.pieces)

    @cached_property
    def owners(self) -> dict[str, Table]:
        """The table that each of its own arrays belongs to, by the array's name."""
        return {array.name: table for table in self.tables for array in table.arrays}

    @cached_property
    def reads(self) -> dict[str, Array]:
        """The arrays that must exist before it runs, by name."""
        found = {name: array for piece in self.pieces for name, array in piece.reads.items()}
        checked = (x for check in self.checks for x in (check.condition, check.witness) if x)
        tapped = (x for tap in self.taps for x in (*tap.target.args, tap.value, tap.condition))
        found.update((load.value.name, load.value) for load in loads_in([*checked, *tapped]))
        return {name: array for name, array in found.items() if name not in self.owners}

    @cached_property
    def makes(self) -> tuple[Array, ...]:
        return tuple(dict.fromkeys(tap.target.value for tap in self.taps))

    @property
    def outputs(self) -> tuple[Array, ...]:
        return self.makes

    @cached_property
    def spans(self) -> tuple[range, ...]:
        """The values that each of the order's times takes."""
        tables, spans = [table for table in self.tables if 0 not in table.extents.values()], []
        for time in self.order.times:
            ends = [time[t.name].bounds({n: range(e) for n, e in t.extents.items()}) for t in tables]
            spans.append(range(min(low for low, _ in ends), max(high for _, high in ends) + 1))
        return tuple(spans)

    @property
    def steps(self) -> int:
        """The number of times, which is the longest that a chain of reads can be."""
        return prod(map(len, self.spans))

    def mapped(self, change: Callable[[Problem], Problem]) -> "Recurrence":
        """The recurrence with each of its pieces changed."""
        tables = (replace(table, pieces=tuple(map(change, table.pieces))) for table in self.tables)
        return replace(self, tables=tuple(tables))

    def with_arrays(self, arrays: Mapping[str, Array]) -> "Recurrence":
        """The recurrence, reading these arrays in place of those that have the names given."""
        if arrays.keys().isdisjoint(self.reads):
            return self
        read = {name: array for name, array in arrays.items() if name in self.reads}
        rewrite = partial(reading, read)
        taps = (Tap(tap.table, *rewrite([tap.target, tap.value, tap.condition])) for tap in self.taps)
        checks = tuple(check.rewritten(rewrite) for check in self.checks)
        return replace(self.mapped(lambda piece: piece.with_arrays(read)), taps=tuple(taps), checks=checks)


def whole_taps(table: Table) -> tuple[Tap, ...]:
    """The taps that leave a table in its own arrays."""
    return tuple(Tap(table.name, field, field) for field in table.element)


def guarded(wanted: Expr, array: Array, axis: int) -> Expr:
    """A subscript that is `wanted` wherever the element counts, and elsewhere just stays within the axis."""
    if (wanted.args[0] if wanted.op == "cast" else wanted).op == "min":  # which binding has kept in bounds
        return wanted
    if (form := affine(wanted)) and not form.coefficients and 0 <= form.constant < array.shape[axis]:
        return wanted
    inside = apply("min", apply("max", wanted, 0), size(f"{array.name}.last[{axis}]", array.shape[axis] - 1))
    return inside if inside.dtype == "int" else cast(inside, "int64")


def in_bounds_anywhere(roots: Iterable[Expr]) -> tuple[Expr, ...]:
    """The expressions, with every subscript kept within its axis whatever the indices are."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "load":
            return expr.value.at(*(guarded(at, expr.value, axis) for axis, at in enumerate(args)))
        return rebuilt(expr, args)

    return fold(roots, visit)


def unguarded(subscript: Expr) -> Expr:
    """What is wanted by a subscript of a table. A `clamp`, whose edges count, is nested the other way."""
    is_guarded = subscript.op == "min" and subscript.dtype == "int" and subscript.args[0].op == "max"
    return subscript.args[0].args[0] if is_guarded else subscript
