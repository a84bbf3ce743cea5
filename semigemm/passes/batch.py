"""Gives a graph one more index, so that one run does the work of many. This is what `vmap` asks for.

    t[k] := exp(w[k])                       t[k] := exp(w[k])
    y[i] := A[i,k] * t[k]         -->       y[b,i] := A[b,i,k] * t[k]

Only the statements that depend on a batched array get the index, and it is the first axis of what they write.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from math import prod

from semigemm.passes.gradient.chain import completed
from semigemm.passes.gradient.problems import MAXIMUM, contraction
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.problem.recurrence import Order, Recurrence, Tap
from semigemm.problem.walk import Link, Walk, Way
from semigemm.scalar.affine import index
from semigemm.scalar.build import rebuilt
from semigemm.scalar.expr import Expr, fold


def batched(graph: Graph, names: Collection[str], length: int) -> tuple[Graph, set[str]]:
    """The graph in which the arrays of these names have a batch axis, and the names of all that then do."""
    whole = completed(graph)
    found = _with_dependents(whole, names)
    # A recurrence keeps its checkpoints before it is batched, since their shapes say where it is cut.
    pairs = zip(graph.statements, whole.statements, strict=True)
    statements = [full if isinstance(full, Recurrence) else plain for plain, full in pairs]
    batcher = _Batcher(found, _unused_index(graph), length)
    return Graph(tuple(batcher.statements(statements)), tuple(map(batcher.array, graph.outputs))), found


def stacked(array: Array, length: int) -> Array:
    """The array that holds this many of a contiguous one."""
    return array._replace(shape=(length, *array.shape), strides=(prod(array.shape), *array.strides))


def _with_dependents(graph: Graph, names: Collection[str]) -> set[str]:
    """A statement's arrays are batched together. A later write into one may batch an earlier statement."""
    found, known = set(names), -1
    while len(found) > known:
        known = len(found)
        for statement in (*graph.leaves, *(s for s in graph.statements if isinstance(s, Walk))):
            written = {array.name for array in (*statement.outputs, *statement.makes)}
            if isinstance(statement, Recurrence):
                written.update(statement.owners)
            if not (found.isdisjoint(statement.reads) and found.isdisjoint(written)):
                found |= written
    return found


def _unused_index(graph: Graph) -> str:
    taken: set[str] = set()
    for leaf in graph.leaves:
        taken.update(leaf.extents)
        if isinstance(leaf, Recurrence):
            taken.update(*(table.extents for table in leaf.tables), *(piece.extents for piece in leaf.pieces))
    for walk in (statement for statement in graph.statements if isinstance(statement, Walk)):
        taken.update(name for stop in walk.stops for name in stop.extents)
    return next(name for number in count() if (name := f"batch {number}") not in taken)


class _Batcher:
    def __init__(self, names: Collection[str], name: str, length: int) -> None:
        self._names, self._name, self._index, self._length = names, name, index(name), length

    def array(self, array: Array) -> Array:
        return stacked(array, self._length) if array.name in self._names else array

    def statements(self, statements: Iterable[Statement]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, Either):
                yield from self._either(statement)
            elif not any(array.name in self._names for array in statement.outputs):
                yield statement
            elif isinstance(statement, Recurrence):
                yield self._recurrence(statement)
            elif isinstance(statement, Walk):
                yield self._walk(statement)
            else:
                yield self._problem(statement)

    def _expressions(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        def visit(expr: Expr, args: list[Expr]) -> Expr:
            if expr.op == "load" and expr.value.name in self._names:
                return self.array(expr.value).at(self._index, *args)
            return rebuilt(expr, args)

        return fold(roots, visit)

    def _problem(self, problem: Problem) -> Problem:
        problem = problem.rewritten(self._expressions)
        return replace(
            problem,
            extents={self._name: self._length, **problem.extents},
            starts={self._name: 0, **problem.starts},
            free=(self._name, *problem.free),
            outputs=tuple(map(self.array, problem.outputs)),
            subscripts=(self._index, *problem.subscripts),
        )

    def _recurrence(self, recurrence: Recurrence) -> Recurrence:
        tables = (
            replace(table, arrays=tuple(map(self.array, table.arrays)), axes=(self._name, *table.axes))
            for table in recurrence.mapped(self._problem).tables
        )
        axes = {table.name: self._name for table in recurrence.tables}
        return replace(
            recurrence,
            tables=tuple(tables),
            order=Order((axes, *recurrence.order.batch), recurrence.order.times),
            taps=tuple(Tap(tap.table, *self._expressions(tap[1:])) for tap in recurrence.taps),
            checks=tuple(check.rewritten(self._expressions) for check in recurrence.checks),
            extents={self._name: self._length, **recurrence.extents},
        )

    def _either(self, either: Either) -> Iterator[Statement]:
        """The whole batch takes one branch, which is `otherwise` if any of its entries needs that."""
        risk = either.risk
        if risk.name in self._names:
            each = Factor((self.array(risk).at(self._index),))
            risk = risk._replace(name=f"greatest {risk.name}")
            yield contraction(f"find the {risk.name}", risk.at(), [each], {self._name: self._length}, MAXIMUM)
        then, otherwise = (tuple(self.statements(branch)) for branch in (either.then, either.otherwise))
        yield Either(risk, either.most, then, otherwise, tuple(map(self.array, either.makes)))

    def _walk(self, walk: Walk) -> Walk:
        pieces = {way.piece: self._problem(way.piece) for stop in walk.stops for way in stop.ways}

        def link(given: Link) -> Link:
            stop, *position = self._expressions([given.stop, *given.position])
            return Link(stop, (self._index, *position))

        def way(given: Way) -> Way:
            (counts,), winners = self._expressions([given.counts]), tuple(map(self.array, given.winners))
            if any(array.name not in self._names for array in winners):  # the entries share one piece's
                winners = tuple(stacked(a, self._length)._replace(strides=(0, *a.strides)) for a in winners)
            return Way(pieces[given.piece], counts, tuple(map(link, given.links)), given.selects, winners)

        stops = (
            replace(stop, extents={self._name: self._length, **stop.extents}, ways=tuple(map(way, stop.ways)))
            for stop in walk.stops
        )
        piece, winners = walk.reported
        return replace(
            walk, stops=tuple(stops), reported=(piece and pieces[piece], winners), batches=walk.batches + 1
        )
