"""Makes temporaries inner statements of their readers wherever each reader then runs as one fused step.

    D[i,j] := (X[i,k] - C[j,k])**2          (min) d[i] := D[i,j]
    (min) d[i] := D[i,j]             -->        with D[i,j] := (X[i,k] - C[j,k])**2

That is the form which `blocks` makes too. But fusion also pays for a temporary that is not large beside the
operands, as with ten queries against a million points, and a fused reader gains nothing by sharing a band.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod

from semigemm.passes.blocks import BetterStored, embedded, large_statements
from semigemm.passes.riders import with_riders
from semigemm.passes.siblings import with_siblings_joined
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.problem import Problem
from semigemm.semiring.joint import Joint

_LEAST_SIZE = 1 << 21  # bytes, up to which a temporary stays in the cache
_SHALLOW = 16  # terms of an element, up to which making it for each of several readers beats storing it


def fused(graph: Graph, large: int, is_forced: bool, fuses: Callable[[Problem], bool]) -> Graph | None:
    """The graph with every temporary of over `large` bytes fused, and the others for which that pays.

    With `is_forced`, it pays for any. The result is None if nothing would be fused, or if a reader of a large
    temporary would need blocks. Siblings and riders share one pass, if that pass is fused.
    """
    makers = large_statements(graph, 0 if is_forced else min(large, _LEAST_SIZE))
    together = with_siblings_joined(graph, {array.name for maker in makers for array in maker.makes})
    if len(together.statements) < len(graph.statements):
        found = _fused(together, large, is_forced, fuses)
        if found and all(problem.inner for problem in found.problems if isinstance(problem.algebra, Joint)):
            return with_riders(found, fuses)
    found = _fused(graph, large, is_forced, fuses)
    return found and with_riders(found, fuses)


def _fused(graph: Graph, large: int, is_forced: bool, fuses: Callable[[Problem], bool]) -> Graph | None:
    def attempt(makers: Sequence[Problem]) -> Graph | None:
        try:
            changed = embedded(graph, makers, {})
        except BetterStored:
            return None
        readers = [problem for problem in _usual(changed.statements) if problem.inner]
        return changed if readers and all(map(fuses, readers)) else None

    needed = large_statements(graph, large)
    others = [s for s in large_statements(graph, 0 if is_forced else _LEAST_SIZE) if s not in needed]
    optional = [s for s in others if is_forced or _is_cheap_to_remake(s, graph)]
    if optional and (everything := attempt([*needed, *optional])):
        return everything
    best = attempt(needed) if needed else None
    if needed and not best:
        return None
    for maker in optional:
        if further := attempt([*needed, maker]):
            best, needed = further, [*needed, maker]
    return best


def _is_cheap_to_remake(maker: Problem, graph: Graph) -> bool:
    names = {array.name for array in maker.makes}
    readers = sum(not names.isdisjoint(statement.reads) for statement in graph.statements)
    return readers == 1 or prod(maker.extents[name] for name in maker.reduced) <= _SHALLOW


def _usual(statements: Iterable[Statement]) -> Iterator[Problem]:
    for statement in statements:
        if isinstance(statement, Either):
            yield from _usual(statement.then)
        elif isinstance(statement, Problem):
            yield statement
