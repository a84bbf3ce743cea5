"""Keeps large temporaries from being stored whole: each becomes an inner statement of those that read it.

    D[i,j] := (X[i,k] - C[j,k])**2          (min) d[a] := E[a,b]
    (min) d[a] := D[a,b]             -->        with E[a,b] := (X[a,k] - C[b,k])**2

The inner statement has its reader's indices, so whatever cuts the reader into slices cuts it too. Each
reader makes the temporary afresh, unless `bands` finds that they can share it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod

from semigemm.passes.bands import Band, Followed, bands_of, runs_along
from semigemm.passes.gradient.guards import unguarded
from semigemm.problem.copies import elementwise
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.operands import Array, size_of
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence
from semigemm.problem.walk import Walk
from semigemm.scalar.affine import index
from semigemm.scalar.build import rebuilt, substitute
from semigemm.scalar.expr import Expr, fold, indices_in

_RATIO = 4  # of a large temporary to the operands and results together
_LEAST_SIZE = 1 << 21  # bytes
_MOST_REPEATS = 4  # times that an element may be made for one reader, as under a window
_MOST_COPIES = 32  # ways in which one reader may read a temporary, directly or through others
_MOST_LARGE = 32  # a graph with more keeps them all, since each reader would make long chains of them again


def largest_kept(graph: Graph, memory_limit: int | None) -> int:
    """The bytes above which a temporary of this graph is large."""
    size = max(_LEAST_SIZE, _RATIO * size_of((*graph.inputs.values(), *graph.outputs)))
    if memory_limit is None:
        return size
    made = {array for statement in graph.statements for array in statement.makes}.difference(graph.outputs)
    sizes = sorted(array.nbytes for array in made)
    # Those that are kept may all be alive at once, and must leave half of the limit to the blocks.
    surplus = [own for own, total in zip(sizes, accumulate(sizes), strict=True) if total > memory_limit // 2]
    if surplus and sum(own >= surplus[0] for own in sizes) <= _MOST_LARGE:
        size = min(size, surplus[0] - 1)
    return min(size, memory_limit // _RATIO)


def large_statements(graph: Graph, size: int) -> list[Problem]:
    """The statements that make a temporary of more than this size, which nothing writes into afterwards."""
    large = [s for s in _movable(graph) if any(array.nbytes > size for array in s.makes)]
    return large if len(large) <= _MOST_LARGE else []


def _movable(graph: Graph) -> list[Problem]:
    """The statements that make only temporaries, which nothing writes into afterwards."""
    fixed = {array.name for array in graph.outputs}
    for statement in graph.statements:
        if isinstance(statement, Either):
            fixed.update(array.name for array in statement.makes)
        elif isinstance(statement, Recurrence | Walk):
            fixed.update(statement.reads)
        elif statement.assignment != ":=":
            fixed.update(array.name for array in statement.outputs)
    problems = (statement for statement in graph.statements if isinstance(statement, Problem))
    return [p for p in problems if p.assignment == ":=" and fixed.isdisjoint(a.name for a in p.makes)]


def in_blocks(graph: Graph, size: int) -> Graph:
    """The graph with each temporary of more than this size made by its readers, where that saves memory."""
    large = large_statements(graph, size)
    while large:
        try:
            return embedded(graph, large, bands_of(graph, large, _movable(graph), size))
        except BetterStored as found:
            large.remove(found.maker)
    return graph


class BetterStored(Exception):
    """A reader would make all of this statement's result in each slice, or make it too many times."""

    def __init__(self, maker: Problem) -> None:
        self.maker = maker


def embedded(graph: Graph, large: Sequence[Problem], bands: Mapping[Problem, Band]) -> Graph:
    """The graph with the `large` statements, and those of the bands, inside their readers."""
    makers = {array.name: statement for statement in large for array in statement.makes}
    moved = {*large, *(statement for band in bands.values() for statement in band)}
    statements: list[Statement] = []
    for statement in (statement for statement in graph.statements if statement not in moved):
        if isinstance(statement, Problem):
            *copies, reader = _with_finalisers_reads(statement, makers)
            statements += [_Embedding(makers, {}).of(copy) for copy in copies]
            statements.append(_Embedding(makers, bands.get(statement, {})).of(reader))
        else:
            statements += Graph((statement,), ()).mapped(lambda p: _Embedding(makers, {}).of(p)).statements
    return unguarded(Graph(tuple(statements), graph.outputs))


def _with_finalisers_reads(problem: Problem, large: Collection[str]) -> list[Problem]:
    """A finaliser runs when a slice's inner arrays are gone, so what it reads of them is copied out first."""
    copies: list[Problem] = []

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        load = rebuilt(expr, args)
        if load.op != "load" or load.value.name not in large:
            return load
        names = indices_in([load])
        name = f"{load.value.name} for {problem.outputs[0].name} {len(copies)}"
        copy = Array.contiguous(name, load.value.dtype, [problem.extents[name] for name in names])

        def element(*at: Expr) -> Expr:
            return substitute([load], dict(zip(map(index, names), at, strict=True)))[0]

        copies.append(elementwise(f"read {load.value.name} for {problem.title}", copy, element))
        return copy.at(*map(index, names))

    finaliser = problem.finaliser and fold(problem.finaliser, visit)
    return [*copies, replace(problem, finaliser=finaliser)] if copies else [problem]


class _Embedding:
    """Collects the inner statements of one reader. There is one for each way in which an array is read.

    The statements of its `band` are each made once, however they are read.
    """

    def __init__(self, makers: Mapping[str, Problem], band: Band) -> None:
        self._makers = {**makers, **{array.name: maker for maker in band for array in maker.makes}}
        self._band = band
        self._inner: list[Problem] = []
        self._made: dict[tuple[Problem, Followed], Problem] = {}
        self._extents: dict[str, int] = {}
        self._cuttable: Collection[str] = ()
        self._copies = 0

    def of(self, reader: Problem) -> Problem:
        if self._makers.keys().isdisjoint(reader.reads):
            return reader
        self._extents.update(reader.extents)
        self._cuttable = reader.extents
        return replace(self._reading_inner(reader), inner=tuple(self._inner))

    def _reading_inner(self, problem: Problem) -> Problem:
        return problem.rewritten(lambda roots: fold(roots, self._visit))

    def _visit(self, expr: Expr, args: list[Expr]) -> Expr:
        if expr.op != "load" or expr.value.name not in self._makers:
            return rebuilt(expr, args)
        maker = self._makers[expr.value.name]
        followed = self._followed(maker, args)
        if (maker, followed) not in self._made:
            self._made[maker, followed] = self._instance(maker, followed)
        array = self._made[maker, followed].makes[maker.makes.index(expr.value)]
        whole = (subscript for subscript, given in zip(args, followed, strict=True) if not given)
        return array.at(*map(index, indices_in(filter(None, followed))), *whole)

    def _followed(self, maker: Problem, subscripts: Sequence[Expr]) -> Followed:
        """Which positions to make for a load at these subscripts."""
        if maker in self._band:
            return self._band[maker]
        shape = maker.outputs[0].shape
        can = [at if runs_along(maker, axis) else None for axis, at in enumerate(subscripts)]
        lengths = [n for n, at in zip(shape, can, strict=True) if at]
        if prod(self._extents[name] for name in indices_in(filter(None, can))) <= _MOST_REPEATS * prod(
            lengths
        ):
            return tuple(can)
        plain = tuple(at if at and len(indices_in([at])) == 1 else None for at in can)
        return plain if any(plain) else tuple(can)

    def _instance(self, maker: Problem, followed: Sequence[Expr | None]) -> Problem:
        """The maker, at the reader's subscripts. Its other indices get names that no other statement has."""
        self._copies += 1
        given = {own.value: at for own, at in zip(maker.subscripts, followed, strict=True) if at}
        renamed = {name: f"{name}#{self._copies}" for name in maker.extents if name not in given}
        shared = indices_in(given.values())
        changes = {index(name): given.get(name) or index(renamed[name]) for name in maker.extents}
        moved = maker.rewritten(lambda roots: substitute(roots, changes))
        self._extents.update((new, maker.extents[old]) for old, new in renamed.items())

        whole = [axis for axis, at in enumerate(followed) if not at]
        shape = [*(self._extents[name] for name in shared), *(maker.outputs[0].shape[axis] for axis in whole)]
        cut = prod(self._extents[name] for name in shared if name in self._cuttable)
        never_shrinks = prod(shape) >= cut * prod(maker.outputs[0].shape)
        if never_shrinks or sum(made is maker for made, _ in self._made) >= _MOST_COPIES:
            raise BetterStored(maker)
        instance = replace(
            moved,
            extents={name: self._extents[name] for name in (*shared, *renamed.values())},
            starts=dict.fromkeys(shared, 0) | {new: maker.starts[old] for old, new in renamed.items()},
            free=(*shared, *_renamed(maker.free, renamed)),
            reduced=_renamed(maker.reduced, renamed),
            outputs=tuple(
                Array.contiguous(f"{a.name}#{self._copies}", a.dtype, shape, a.field_of)
                for a in maker.outputs
            ),
            subscripts=(*map(index, shared), *(moved.subscripts[axis] for axis in whole)),
        )
        instance = self._reading_inner(instance)
        self._inner.append(instance)
        return instance


def _renamed(names: Collection[str], renamed: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(renamed[name] for name in names if name in renamed)
