"""Finds an order in which every cell of a recurrence is made before it is read.

A time is a sum of axes, each taken forwards or backwards, plus a delay for each table:

    a[t,j] reads a[t-1,i]                           t
    D[i,j] reads D[i-1,j] and D[i,j-1]              i + j, a wavefront
    c[i,j] reads c[i,k] and c[k,j], for i < k < j   j - i, by spans
    p[t,s] reads p[t-1,k] and p[t,s-1]              t, and within that s

No read may come from a later time. Reads from the same time are left to a further time, until the tables can
just take turns.
"""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, islice, product
from math import inf

from semigemm.problem.recurrence import Order, Table
from semigemm.problem.recurrent.dependencies import Dependency, dependencies_of
from semigemm.scalar.affine import ZERO, Affine
from semigemm.scalar.expr import Expr

Dimension = dict[str, str]
"""Axes that run alongside one another, by the names of their tables."""

Time = Mapping[str, Affine]
_MOST_TRIALS = 3**7  # for one time


class NoOrder(Exception):
    """No order could be proved to make this load's cell before the one that reads it."""

    def __init__(self, load: Expr) -> None:
        self.load = load


def ordered(tables: Sequence[Table]) -> tuple[tuple[Table, ...], Order]:
    """The tables in the order in which they take turns, and the order of their cells."""
    pending = dependencies_of(tables)
    dimensions = dimensions_of(tables, pending)
    batch = [d for d in dimensions if len(d) == len(tables) and all(_stays(each, d) for each in pending)]
    dimensions = [dimension for dimension in dimensions if dimension not in batch]
    times: list[Time] = []
    while (turns := _turns(tables, pending)) is None:
        best: tuple[Time, list[Dependency], Dimension] | None = None
        for time, used in islice(_trials(tables, dimensions), _MOST_TRIALS):
            if delayed := _delayed(time, pending):
                left = simultaneous(pending, delayed)
                if _turns(tables, left) is not None:
                    best = delayed, left, used
                    break
                if best is None or len(left) < len(best[1]):
                    best = delayed, left, used
        if best is None:
            raise NoOrder(_culprit(tables, pending, dimensions))
        times.append(best[0])
        pending = best[1]
        dimensions.remove(best[2])
    return turns, Order(tuple(batch), tuple(times))


def simultaneous(dependencies: Sequence[Dependency], time: Time) -> list[Dependency]:
    """The part of each dependency in which a cell reads one of its own time."""
    left = []
    for each in dependencies:
        lag = each.lag(time)
        if each.least(lag) <= 0 and not (where := each.where.including([lag, ZERO.plus(lag, -1)])).is_empty:
            left.append(each._replace(where=where))
    return left


def dimensions_of(tables: Sequence[Table], dependencies: Sequence[Dependency]) -> list[Dimension]:
    """Joins the axes that one table reads of another at its own index, and then those of one name."""
    dimensions = [{table.name: axis} for table in tables for axis in table.axes]
    pairs = [
        ((each.reader.name, *at.coefficients), (each.source.name, axis))
        for each in dependencies
        for axis, at in zip(each.source.axes, each.position, strict=True)
        if list(at.coefficients.values()) == [1] and set(at.coefficients) <= set(each.reader.axes)
    ]
    pairs += [
        ((a.name, axis), (b.name, axis))
        for a, b in combinations(tables, 2)
        for axis in a.axes
        if axis in b.axes
    ]
    for pair in pairs:
        first, second = (next(d for d in dimensions if d.get(name) == axis) for name, axis in pair)
        if first.keys().isdisjoint(second):
            dimensions.remove(second)
            first.update(second)
    return dimensions


def _stays(dependency: Dependency, dimension: Dimension) -> bool:
    """Whether the cell that is read has the reader's own position along this dimension."""
    lag = dependency.lag({name: Affine(0, {axis: 1}) for name, axis in dimension.items()})
    return lag == ZERO


def _trials(tables: Sequence[Table], dimensions: Sequence[Dimension]) -> Iterator[tuple[Time, Dimension]]:
    """Each sum of dimensions, those of the fewest first, with one dimension that it uses."""
    for count in range(1, len(dimensions) + 1):
        for chosen, signs in product(combinations(dimensions, count), product((1, -1), repeat=count)):
            terms = list(zip(chosen, signs, strict=True))
            time = {t.name: Affine(0, {d[t.name]: sign for d, sign in terms if t.name in d}) for t in tables}
            yield time, chosen[-1]


def _delayed(time: Time, dependencies: Sequence[Dependency]) -> Time | None:
    """The time, with the least delays by which no cell is read too early; or None if none would do."""
    lags = []
    for each in dependencies:
        lags.append(each.least(each.lag(time)))
        if lags[-1] == -inf or (lags[-1] < 0 and each.reader is each.source):
            return None
    delays = dict.fromkeys(time, 0)
    for _ in range(len(time) + 1):  # Bellman and Ford's longest paths
        before = dict(delays)
        for each, lag in zip(dependencies, lags, strict=True):
            if lag < inf:
                delays[each.reader.name] = max(delays[each.reader.name], delays[each.source.name] - int(lag))
        if delays == before:
            return {name: form._replace(constant=delays[name]) for name, form in time.items()}
    return None


def _turns(tables: Sequence[Table], dependencies: Sequence[Dependency]) -> tuple[Table, ...] | None:
    """The tables, each after those that it reads; or None if some read one another."""
    sorter = TopologicalSorter({table: () for table in tables})
    for each in dependencies:
        sorter.add(each.reader, each.source)
    try:
        return tuple(sorter.static_order())
    except CycleError:
        return None


def _culprit(tables: Sequence[Table], pending: Sequence[Dependency], dimensions: Sequence[Dimension]) -> Expr:
    """The first read that leaves no order, together with those before it."""
    for count in range(1, len(pending) + 1):
        some = pending[:count]
        trials = islice(_trials(tables, dimensions), _MOST_TRIALS)
        if _turns(tables, some) is None and not any(_delayed(time, some) for time, _ in trials):
            break
    return some[-1].load
