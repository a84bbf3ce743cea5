"""Binds a group of statements as one `Recurrence`: finds its arrays' shapes and dtypes, then its order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from semigemm.errors import NotationError
from semigemm.notation.contraction import Contraction, Node, outside_subscripts
from semigemm.notation.groups import Group, check_pieces
from semigemm.problem.limits import conjuncts
from semigemm.problem.operands import Array, Operand, arrays_of, operand_of
from semigemm.problem.problem import Check, Problem
from semigemm.problem.recurrence import Recurrence, Table, whole_taps
from semigemm.problem.recurrent.order import NoOrder, ordered
from semigemm.problem.recurrent.pieces import Piece, bind_piece, by_cell
from semigemm.problem.recurrent.scope import Context, PieceScope
from semigemm.problem.recurrent.shapes import OPEN, shapes_of
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import FALSE, TRUE, apply, substitute
from semigemm.scalar.expr import Expr
from semigemm.scalar.facts import Facts
from semigemm.scalar.machine import both
from semigemm.semiring.algebra import stored_as
from semigemm.semiring.definition import Semiring

Kinds = Mapping[str, tuple[str, ...]]
"""The dtype of each field of each array."""

# The steps beyond which cells of float32 are carried in float64. Logarithms grow with each step, and their
# differences are what counts, so they lose digits much sooner than other numbers.
_MOST_STEPS, _MOST_LOG_STEPS = 2**16, 32
_DOUBLE = {"float16": "float64", "bfloat16": "float64", "float32": "float64", "complex64": "complex128"}
_MOST_ROUNDS = 8  # for the dtypes to settle, each of which can only rise


class BoundGroup(NamedTuple):
    """A recurrence, and its arrays in the dtypes that users see. `Context` describes the rest."""

    recurrence: Recurrence
    seen: Mapping[str, tuple[Array, ...]]
    zeros: Mapping[str, tuple[complex, ...]]
    made: Mapping[str, Bounds]


class GroupBinder:
    """Binds one group. The `context` has all that its statements read, but not its own arrays."""

    def __init__(
        self,
        group: Group,
        context: Context,
        semiring_of: Callable[[Contraction], Semiring],
        dtype_of: Callable[[Contraction], str | None],
    ) -> None:
        check_pieces(group)
        self._statements, self._semiring_of = group.statements, semiring_of
        self._forced = {statement: dtype_of(statement) for statement in group.statements}
        self._last = {statement.target.value: statement for statement in group.statements}
        zeros = {name: tuple(semiring_of(statement)._zero) for name, statement in self._last.items()}
        self._context = replace(context, names=group.names, zeros={**context.zeros, **zeros})
        self._shapes = {name: (OPEN,) * len(last.target.children) for name, last in self._last.items()}

    def bind(self, carried: Mapping[str, Operand]) -> BoundGroup:
        """`carried` has the operands that earlier recurrences hold in wider dtypes than users see."""
        kinds: Kinds = {name: self._lowest(name, len(self._context.zeros[name])) for name in self._last}
        self._shapes = shapes_of(self._scopes(kinds))
        self._context = replace(self._context, has_shapes=True)
        kinds, pieces = self._settled(kinds)
        recurrence = self._recurrence(kinds, pieces)

        is_log = any(piece.algebra.traits.is_log_sum for piece in recurrence.pieces)
        reads_carried = any(name in carried for statement in self._statements for name in statement.mentions)
        is_double = reads_carried or recurrence.steps > (_MOST_LOG_STEPS if is_log else _MOST_STEPS)
        widen = doubled if is_double else dtypes.computed_in  # half floats are never rounded on the way
        wider = {name: tuple(map(widen, own)) for name, own in kinds.items()}
        if wider != kinds or reads_carried:
            self._context = replace(self._context, operands={**self._context.operands, **carried})
            self._forced = {statement: dtype and widen(dtype) for statement, dtype in self._forced.items()}
            recurrence = self._recurrence(wider, [bind_piece(scope) for scope in self._scopes(wider)])
            is_single = not any(dtype in _DOUBLE.values() for own in kinds.values() for dtype in own)
            recurrence = replace(recurrence, is_widened=is_single)
        seen = {name: self._arrays(name, kinds) for name in kinds}
        return BoundGroup(recurrence, seen, self._context.zeros, dict(self._bounds(kinds)))

    def _lowest(self, name: str, fields: int) -> tuple[str, ...]:
        """Dtypes that yield to any other: booleans, or small integers if the cells serve as positions."""
        places = (
            place
            for statement in self._statements
            for place in (*statement.ends, *(at for access in statement.accesses for at in access.children))
        )
        is_position = any(node.value == name for place in places for node in place.walk())
        return ("int8" if is_position else "bool",) * fields

    def _arrays(self, name: str, kinds: Kinds) -> tuple[Array, ...]:
        fields = self._semiring_of(self._last[name]).fields
        if len(kinds[name]) == 1 or not fields:
            return (Array.contiguous(f"{name}'", kinds[name][0], self._shapes[name]),)
        pairs = zip(fields, kinds[name], strict=True)
        return tuple(
            Array.contiguous(f"{name}'.{f}", kind, self._shapes[name], f"{name}'") for f, kind in pairs
        )

    def _bounds(self, kinds: Kinds) -> Iterator[tuple[str, Bounds]]:
        """What each array of integers may hold: a limit is an infinity if it is so for any piece."""
        for name in self._last:
            own = [statement for statement in self._statements if statement.target.value == name]
            for at, array in enumerate(self._arrays(name, kinds)):
                if dtypes.is_integer(array.dtype):
                    semirings = ((self._semiring_of(s), s.reducer is not None) for s in own)
                    found = (
                        stored_as(s, at, array.dtype, r).bounds for s, r in semirings if at < len(s._zero)
                    )
                    ends = frozenset[float]().union(*(bounds.infinities for bounds in found))
                    yield array.name, Bounds.of_dtype(array.dtype, ends)

    def _scopes(self, kinds: Kinds) -> list[PieceScope]:
        own = {name: operand_of(self._arrays(name, kinds)) for name in self._last}
        made = {**self._context.made, **dict(self._bounds(kinds))}
        context = replace(self._context, operands={**self._context.operands, **own}, made=made)
        return [PieceScope(s, self._semiring_of(s), self._forced[s], context) for s in self._statements]

    def _settled(self, kinds: Kinds) -> tuple[Kinds, list[Piece]]:
        """Binds the pieces until each array has the dtype of all its pieces together.

        A piece that has read no array of a known dtype is weak, as a Python number is: `D[0,0] := 0`.
        """
        typed = set(self._context.operands)
        for _ in range(_MOST_ROUNDS + len(self._last)):
            pieces = [bind_piece(scope) for scope in self._scopes(kinds)]
            strong = [piece for piece in pieces if self._is_strong(piece.scope, typed)]
            known = typed.union(piece.scope.statement.target.value for piece in strong)
            joined = {name: _joined(name, pieces, strong) for name in self._last}
            if known != typed:  # the others wait until nothing more is known
                joined |= {name: self._lowest(name, len(joined[name])) for name in joined.keys() - known}
            if (joined, known) == (kinds, typed):
                return kinds, pieces
            kinds, typed = joined, known
        targets = [statement.target for statement in self._last.values()]
        raise NotationError(self._statements[0].pointing("these arrays have no dtype; pass dtype=", targets))

    @staticmethod
    def _is_strong(scope: PieceScope, typed: set[str]) -> bool:
        statement = scope.statement
        nodes = (
            node for root in (statement.term, *statement.finalisers) for node in root.walk(outside_subscripts)
        )
        values = (node.value for node in nodes if statement.is_mention(node) and node.value in typed)
        return scope.promotion.forced or any(arrays_of(scope.operands[name]) for name in values)

    def _recurrence(self, kinds: Kinds, pieces: Sequence[Piece]) -> Recurrence:
        tables, written = [], dict[Expr, Node]()
        for name in self._last:
            own = [piece for piece in pieces if piece.scope.statement.target.value == name]
            arrays, axes = self._arrays(name, kinds), _axes([piece.scope.statement for piece in own])
            turned = [by_cell(piece, axes) for piece in own]
            problems = _exclusive([replace(problem, outputs=arrays) for problem, _ in turned])
            tables.append(Table(name, arrays, axes, problems, self._context.zeros[name][: len(arrays)]))
            written = {load: node for _, reads in turned for load, node in reads.items()} | written
        try:
            in_turn, order = ordered(tables)
        except NoOrder as failure:
            message = "no order is sure to make this cell before the one that reads it"
            advice = "each read must lie behind the cell along some axis, or along a sum of axes"
            raise NotationError(
                self._statements[0].pointing(message, [written[failure.load]], advice)
            ) from None
        checks, extents = _placing(pieces)
        taps = tuple(tap for table in tables for tap in whole_taps(table))
        title = "\n".join(piece.problem.title for piece in pieces)
        return Recurrence(title, in_turn, order, taps, checks, extents)


def doubled(dtype: str) -> str:
    """The dtype in double precision, if it is one of floats."""
    return _DOUBLE.get(dtype, dtype)


def _joined(name: str, pieces: Sequence[Piece], strong: Sequence[Piece]) -> tuple[str, ...]:
    own = [piece for piece in pieces if piece.scope.statement.target.value == name]
    if len({len(piece.problem.outputs) for piece in own}) > 1:
        targets = [piece.scope.statement.target for piece in own]
        message = f"some pieces of {name} give the semiring's tuples, and others plain numbers"
        raise NotationError(own[0].scope.statement.pointing(message, targets))
    fields = []
    for at in range(len(own[0].problem.outputs)):
        found = [
            piece.problem.outputs[at].dtype
            if any(piece is other for other in strong)
            else dtypes.weakened(piece.problem.outputs[at].dtype)
            for piece in own
        ]
        common = dtypes.promote(*found)
        if "int" in found and dtypes.is_integer(common) and common != "uint64":
            common = "int64"  # the integers in the text may be far larger than those in the data
        fields.append(dtypes.WEAK.get(common, common))
    return tuple(fields)


def _axes(statements: Sequence[Contraction]) -> tuple[str, ...]:
    """A name for each axis, after an index that a piece gives it."""
    axes: list[str] = []
    for subscripts in zip(*(statement.target.children for statement in reversed(statements)), strict=True):
        pairs = zip(reversed(statements), subscripts, strict=True)
        names = (name for statement, subscript in pairs for name in statement.indices_in(subscript))
        axes.append(next((name for name in names if name not in axes), f"axis {len(axes)}"))
    return tuple(axes)


def _exclusive(problems: Sequence[Problem]) -> tuple[Problem, ...]:
    """The pieces that define some cell, each arriving only where no earlier one does."""
    kept, earlier = [], list[Expr]()
    for problem in (problem for problem in problems if problem.arrives is not FALSE):
        extents = {name: problem.extents[name] for name in problem.free}
        facts = Facts.within(extents).given(*conjuncts(problem.arrives))
        overlaps = (covers for covers in earlier if not facts.given(*conjuncts(covers)).is_empty)
        arrives = both(problem.arrives, *(apply("not", _within(facts, covers)) for covers in overlaps))
        earlier.append(problem.arrives)
        if arrives is not FALSE:
            kept.append(replace(problem, arrives=arrives))
    return tuple(kept)


def _within(facts: Facts, covers: Expr) -> Expr:
    """A cover, less its conditions that the facts imply. Its loads stay safe for any cell."""
    return both(*(part for part in conjuncts(covers) if facts.simplified([part]) != (TRUE,)))


def _placing(pieces: Sequence[Piece]) -> tuple[tuple[Check, ...], dict[str, int]]:
    """The pieces' checks of where they write, with indices that are apart from one another's."""
    checks, extents = list[Check](), dict[str, int]()
    for number, piece in enumerate(pieces):
        names = {name: f"{name} of piece {number}" for name in piece.problem.extents}
        apart = {index(old): index(new) for old, new in names.items()}
        checks += (check.rewritten(partial(substitute, replacements=apart)) for check in piece.placing)
        extents.update((new, piece.problem.extents[old]) for old, new in names.items())
    return tuple(checks), extents
