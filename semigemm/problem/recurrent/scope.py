"""Translates one piece of a recurrence, in which the arrays being defined bound the indices only loosely."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from semigemm.errors import NotationError, OutOfBoundsError
from semigemm.notation.contraction import Contraction, Node, is_boundary
from semigemm.problem.dependent import dependent_ranges, reach
from semigemm.problem.operands import Operand, arrays_of
from semigemm.problem.problem import Check
from semigemm.problem.promotion import Promotion
from semigemm.problem.ranges import Use, infer_ranges
from semigemm.problem.recurrence import guarded
from semigemm.problem.subscripts import affine_uses, constant, has_array, integer, margins
from semigemm.problem.translate import Translator
from semigemm.problem.validate import check_operands
from semigemm.scalar.affine import affine, index, size
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import apply, cast, const, substitute
from semigemm.scalar.expr import Expr, indices_in
from semigemm.scalar.machine import both
from semigemm.semiring.definition import Semiring


@dataclass(frozen=True)
class Context:
    """What the pieces of one recurrence are bound in. The `operands` include the arrays being defined."""

    names: Collection[str]  # of the arrays being defined
    operands: Mapping[str, Operand]
    zeros: Mapping[str, tuple[complex, ...]]  # of these arrays, and of those that earlier recurrences made
    made: Mapping[str, Bounds]  # see `Promotion`
    pad: Expr | None
    has_shapes: bool = False  # whether the lengths of the arrays being defined are known yet


class PieceScope(Translator):
    """A translator whose ranges are set. It also collects the conditions under which a cell is covered."""

    def __init__(self, statement: Contraction, semiring: Semiring, dtype: str | None, context: Context):
        check_operands(statement, context.operands)
        self.given_ranges = dependent_ranges(statement, context.operands)
        promotion = Promotion.of(statement, context.operands, semiring, dtype, context.made)
        super().__init__(
            statement, context.operands, promotion, context.pad, self.given_ranges, context.zeros
        )
        self.names, self._has_shapes = context.names, context.has_shapes
        self.covers: list[Expr] = []
        self.reads: dict[Expr, Node] = {}  # where each load of an array being defined is written

        self.uses = list(affine_uses(self, statement.accesses))
        given = [use for use in self.uses if use.access.value not in self.names]
        self.unfitted = frozenset(use.subscript for use in given if self._is_optional(use))
        given = [use for use in given if use.subscript not in self.unfitted]
        self.is_idle = any(not use.allowed and not use.position.coefficients for use in given)
        self._infer_ranges([use for use in given if use.allowed or use.position.coefficients])

    def always_reads(self, access: Node) -> bool:
        return False  # an earlier piece may cover the cell

    def _is_optional(self, use: Use) -> bool:
        """Whether this is a shift such as the `x[i-1]` of `where(i > 0, x[i-1], 0)`, which leaves `i` its 0.

        It is checked where its branch is taken. It still gives a length to an index that has no other.
        """
        statement, names = self.statement, set(use.position.coefficients)
        if use.access not in self.in_branches or use.subscript.kind == "name" or names & self.dependent:
            return False
        bounded = {given.index.value for given in statement.ranges}
        bare = (other.subscript.value for other in self.uses if other.subscript.kind == "name")
        bounded.update(name for name in bare if name in statement.reduced)
        bounded.update(statement.free if self._has_shapes else ())
        return names <= bounded and not names.isdisjoint(statement.free)

    def _infer_ranges(self, uses: list[Use]) -> None:
        explicit = {
            given.index.value: range(*(constant(self, end, "a range's end") for end in given.ends))
            for given in self.statement.ranges
            if given.index.value not in self.dependent
        }
        reaches = {name: partial(reach, self, given) for name, given in self.given_ranges.items()}
        ranges, unmeasured = infer_ranges(self.statement, explicit, reaches, uses, list(self._narrowing()))
        if unmeasured:
            given = self.given_ranges[unmeasured[0]]
            message = f"in a recurrence, the range of index {unmeasured[0]} needs an axis to bound it"
            raise NotationError(self.statement.pointing(message, [given.index]))
        self.set_ranges(ranges)

    def _narrowing(self) -> Iterator[Use]:
        """The subscripts of the arrays being defined that bear on the ranges.

        An axis holds the writes as they are before reads narrow them, so reads wait until it has a length.
        """
        for use in (use for use in self.uses if use.access.value in self.names):
            free = use.position.coefficients.keys() & self.statement.free
            is_ragged, waits = free & self.dependent, free and not self._has_shapes
            is_optional = use.access in self.in_branches and use.subscript.kind != "name"
            if use.access is self.statement.target or not (is_ragged or is_optional or waits):
                yield use

    def note_loads(self, access: Node, loads: list[Expr]) -> None:
        if access.value in self.names:
            self.reads.update(dict.fromkeys(loads, access))

    def position(self, access: Node, axis: int, length: int) -> Expr:
        subscript = access.children[axis]
        if access.value not in self.names:
            return super().position(access, axis, length)
        array, boundary = (
            arrays_of(self.operands[access.value])[0],
            is_boundary(subscript, self.operands) and subscript.value,
        )
        inner = subscript.children[0] if boundary else subscript
        if boundary == "clamp" and length:  # see `unguarded`
            last = size(f"{array.name}.last[{axis}]", length - 1)
            inside = apply("max", apply("min", integer(self, inner), last), 0)
            return inside if inside.dtype == "int" else cast(inside, "int64")
        if boundary in ("mod", "reflect") or has_array(inner) or inner.value == "_":
            return super().position(access, axis, length)
        wanted = integer(self, inner)
        if not affine(wanted):
            return super().position(access, axis, length)

        def starts(at: Expr, low: int) -> Expr:
            return apply("le", -low, at)

        def ends(at: Expr, high: int) -> Expr:
            return apply("lt", at, size(f"{access.value}.shape[{axis}]+{high}", length + high))

        low, high = margins(self, subscript) if boundary else (0, 0)
        if boundary:
            self.masks.append(both(starts(wanted, 0), ends(wanted, 0)))
        if self._narrows(access, wanted):
            self.covers += starts(self._extreme(wanted, -1), low), ends(self._extreme(wanted, 1), high)
            return guarded(wanted, array, axis) if boundary else wanted
        message = f"this subscript of {access.value} leaves its axis, which has length {length}"
        outside = apply("not", both(starts(wanted, low), ends(wanted, high)))
        self.check(Check(outside, OutOfBoundsError, self.statement.pointing(message, [subscript]), wanted))
        return guarded(wanted, array, axis)

    def _narrows(self, access: Node, wanted: Expr) -> bool:
        """Whether the piece leaves out the cells at which this subscript would leave its axis."""
        names, reduced = indices_in([wanted]), self.statement.reduced
        has_terms = all(self.loops[name] and name not in self.dependent for name in names if name in reduced)
        return has_terms and access not in self.in_branches and any(name not in reduced for name in names)

    def _extreme(self, wanted: Expr, sign: int) -> Expr:
        """The greatest value of a subscript over the reduced indices or, for a sign of -1, the least."""
        form, ends = affine(wanted), {}
        assert form
        for name in (name for name in indices_in([wanted]) if name in self.statement.reduced):
            is_last = sign * form.coefficients.get(name, 0) > 0
            ends[index(name)] = size(f"{name}.last", len(self.loops[name]) - 1) if is_last else const(0)
        return substitute([wanted], ends)[0]
