"""Lists the best assignments of a network.

A beam of `count` partial assignments walks down the tree. Each has fixed one element of each table that is
still to be opened. Those elements are optima, so their product is the value of the best completion, exactly.
No assignment that falls out of the beam could therefore have been among the best.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf
from typing import Any, NamedTuple

import numpy as np

from semigemm.errors import DomainError, IntegerOverflowError, SemiringError
from semigemm.networks import moving
from semigemm.networks.fetching import Distant, Vector, fetched
from semigemm.networks.openings import Opening, blocks, opening_of, require_data
from semigemm.networks.solver import Solver
from semigemm.networks.tables import Table
from semigemm.scalar import dtypes
from semigemm.scalar.operations import OPERATIONS
from semigemm.semiring.algebra import stored_as
from semigemm.semiring.catalogue import LOGICAL
from semigemm.semiring.definition import Semiring

_FEW = 256  # candidates that are sorted whole
_FEW_TERMS = 1024  # of a whole beam, which are all weighed with no search for repeats


def require_order(semiring: Semiring) -> None:
    if not (semiring.traits.is_extremum or semiring == LOGICAL):
        advice = "pass max_plus or min_plus for scores, or max_times for probabilities"
        raise SemiringError(
            f"best needs a plus that is a max or a min, unlike that of {semiring.name}; {advice}"
        )


def best(solver: Solver, operands: Sequence[Table], count: int) -> list[Any]:
    """The values of the best assignments, and then those of each of the model's labels."""
    require_data(solver)
    order, found = _Order.of(solver), None
    with np.errstate(all="ignore"):
        for starts in solver.slices():
            made = solver.inward(operands, starts, keeps=True)
            total = made[-1]
            values, labels = _Beam(solver, made, order, count).assignments()
            for label, start in starts.items():
                labels[label] += start
            if found:
                values, labels = (
                    np.concatenate([found[0], values]),
                    np.concatenate([found[1], labels], axis=1),
                )
            kept = order.first(values, count)
            found = values[kept], labels.take(kept, axis=1)
    assert found
    values = moving.beside(total, solver.options)(_encoded(found[0], solver.dtypes.working[0]))
    rows = moving.rows_beside(total, found[1][: len(solver.model.labels)], solver.options)
    return [solver.finished(values, 1), *rows]


class _Order(NamedTuple):
    """The semiring on the host, where an infinity is always a float's."""

    times: Callable[[Any, Any], Any]
    zero: float
    one: float
    descends: bool

    @classmethod
    def of(cls, solver: Solver) -> "_Order":
        semiring, traits = solver.dtypes.semiring, solver.dtypes.semiring.traits
        zero, one = float(semiring.zero), float(semiring.one)
        if semiring == LOGICAL:
            return cls(np.minimum, zero, one, True)
        times = (
            OPERATIONS[traits.times].function
            if traits.times
            else lambda a, b: semiring._times.evaluate(a, b)[0]
        )
        return cls(times, zero, one, traits.plus == "max")

    def first(self, values: np.ndarray, count: int) -> np.ndarray:
        """The places of the best values, best first, but for those that are the zero."""
        keys = -values if self.descends else values
        if len(keys) > max(_FEW, 2 * count):
            (near,) = (keys <= np.partition(keys, count)[count]).nonzero()
            places = near[keys[near].argsort(kind="stable")[:count]]
        else:
            places = keys.argsort(kind="stable")[:count]
        if len(places) and values[places[-1]] == self.zero:
            return places[values[places] != self.zero]
        return places


class _Beam:
    """Each column is a partial assignment. Each row after the first is a table on the stack of those to open.

    `positions` has the element that is fixed in that table. `products` has the product of that element and
    those beneath it on the stack; in its first row is the product of the leaves that have been reached.
    """

    def __init__(self, solver: Solver, made: list[Table], order: _Order, count: int) -> None:
        self._solver, self._order, self._count = solver, order, count
        vectors = [vector for (vector,) in fetched(solver, made)]
        self._is_wide = _needs_python_integers(solver, vectors[: len(solver.tree.leaves)])
        self._tables: dict[int, Any] = dict(enumerate(vectors))
        if not dtypes.is_float(solver.dtypes.working[0]):
            decoded = partial(_Decoded, object if self._is_wide else float, _infinities(solver))
            self._tables = dict(enumerate(map(decoded, vectors)))

    def assignments(self) -> tuple[np.ndarray, np.ndarray]:
        """Their values, and a row of values for each label."""
        tree, (times, zero, one, _) = self._solver.tree, self._order
        first, total = len(tree.leaves), self._tables[len(tree.scopes) - 1].take(np.zeros(1, np.intp))
        if total[0] != total[0]:
            raise DomainError("best cannot rank the assignments, since the value of one is NaN")
        width, leaves = int(total[0] != zero and self._count > 0), _leaves_under(self._solver)
        depth = len(tree.leaves).bit_length() + 2
        positions = np.zeros((depth, width), np.intp)
        products = np.full(
            (depth, width),
            int(one) if self._is_wide and abs(one) < inf else one,
            object if self._is_wide else float,
        )
        stack, history = [len(tree.scopes) - 1] * width, []
        while stack:
            top, (operands, reduced, form, _) = len(stack), tree.steps[stack.pop() - first]
            opening, fields = opening_of(form), [self._tables.pop(operand) for operand in operands]
            below, factors = opening.starts(positions[top]), None
            if opening.width > 1:
                others = times(products[0], products[top - 1]) if stack else products[0]
                if len(others) * opening.width <= _FEW_TERMS:
                    places = (below[:, :, None] + opening.terms()[:, None]).reshape(len(fields), -1)
                    factors = [field.take(places[at]) for at, field in enumerate(fields)]
                    values = times(others.repeat(opening.width), reduce(times, factors))
                    winners = self._order.first(values, self._count)
                    (parents, chosen), below = np.divmod(winners, opening.width), places.take(winners, axis=1)
                else:
                    parents, chosen = self._best_of_many(opening, fields, positions[top], below, others)
                    below = below.take(parents, axis=1) + opening.terms().take(chosen, axis=1)
                positions, products = positions.take(parents, axis=1), products.take(parents, axis=1)
                history.append((opening, reduced, parents, chosen))
            # The smaller subtree is opened first, which keeps the stack short.
            for at in (1, 0) if leaves[operands[0]] < leaves[operands[-1]] else range(len(operands)):
                element = factors[at].take(winners) if factors else fields[at].take(below[at])
                if operands[at] < first:
                    products[0] = times(products[0], element)
                else:
                    stack.append(operands[at])
                    positions[len(stack)] = below[at]
                    products[len(stack)] = times(products[len(stack) - 1], element) if stack[1:] else element
        labels, columns = (
            np.zeros((len(tree.extents), products.shape[1]), np.int64),
            np.arange(products.shape[1]),
        )
        for opening, reduced, parents, chosen in reversed(history):
            own = (label for label in reduced if tree.extents[label] > 1)
            for label, values in zip(own, opening.values(chosen.take(columns)), strict=True):
                labels[label] = values
            columns = parents.take(columns)
        return products[0], labels

    def _best_of_many(
        self,
        opening: Opening,
        fields: list[Any],
        positions: np.ndarray,
        starts: np.ndarray,
        others: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next beam: the column that each of its assignments extends, and the term that it takes."""
        order, count, offsets = self._order, self._count, opening.terms()[:, None]

        # Each distinct element is opened once, and only its own best terms can be among the best of all.
        _, examples, rows = np.unique(positions, return_index=True, return_inverse=True)
        kept, found = min(count, opening.width), [others[:0], positions[:0], positions[:0]]
        for block in blocks(self._solver, len(examples), opening.width):
            places = starts[:, examples[block], None] + offsets
            terms = reduce(order.times, [field.take(own) for field, own in zip(fields, places, strict=True)])
            shortlist = np.argpartition(-terms if order.descends else terms, kept - 1, axis=1)[:, :kept]
            terms = np.take_along_axis(terms, shortlist, axis=1)
            (columns,) = ((block.start <= rows) & (rows < block.stop)).nonzero()
            for part in blocks(self._solver, len(columns), kept, least=count):
                own = rows[columns[part]] - block.start
                values = order.times(others[columns[part], None], terms[own]).ravel()
                column, rank = np.divmod(places := order.first(values, count), kept)
                new = values[places], columns[part][column], shortlist[own[column], rank]
                found = [np.concatenate(pair) for pair in zip(found, new, strict=True)]
                places = order.first(found[0], count)
                found = [array[places] for array in found]
        return found[1], found[2]


class _Decoded(NamedTuple):
    """A vector of integers or booleans, whose entries are read as floats or as Python's numbers."""

    dtype: type
    infinities: dict[float, int]
    vector: Vector

    def take(self, places: np.ndarray) -> np.ndarray:
        values = self.vector.take(places)
        decoded: np.ndarray = values.astype(self.dtype)
        for end, limit in self.infinities.items():
            decoded[values == limit] = end
        return decoded


def _leaves_under(solver: Solver) -> list[int]:
    counts = [1] * len(solver.tree.leaves)
    for step in solver.tree.steps:
        counts.append(counts[step.operands[0]] + (counts[step.operands[1]] if step.operands[1:] else 0))
    return counts


def _infinities(solver: Solver) -> dict[float, int]:
    """The integer that stands for each infinity."""
    (dtype,) = solver.dtypes.working
    ends = stored_as(solver.dtypes.semiring, 0, dtype, False).bounds.infinities if dtype != "bool" else ()
    return {end: dtypes.limits(dtype)[end > 0] for end in ends}


def _needs_python_integers(solver: Solver, leaves: list[Vector]) -> bool:
    """Whether the leaves have integers whose products a float might round."""
    if not dtypes.is_integer(solver.dtypes.working[0]):
        return False
    limits = [np.dtype(solver.dtypes.working[0]).type(limit) for limit in _infinities(solver).values()]
    largest = max(_largest_finite(values, limits) for values in leaves)
    # Under any other times, a later assignment's value may be far beyond all that the tables hold.
    return solver.dtypes.semiring.traits.times not in ("add", "max", "min") or largest * len(leaves) >= 2**53


def _largest_finite(values: Vector, limits: list[Any]) -> float:
    """The largest magnitude of the integers that are not among these limits."""
    if isinstance(values, Distant):
        named = {f"limit{at}": limit for at, limit in enumerate(limits)}
        term = "abs(1.0 * a[n])"
        for name in named:
            term = f"where(a[n] == {name}, 0.0, {term})"
        return float(values.reduced(f"(max) out := {term}", **named))
    for limit in limits:
        values = values[values != limit]
    return float(np.abs(values.astype(float)).max(initial=0))


def _encoded(values: np.ndarray, dtype: str) -> np.ndarray:
    if not dtypes.is_integer(dtype):
        return values.astype(dtype)
    low, high = dtypes.limits(dtype)
    numbers = [high if x == inf else low if x == -inf else int(x) for x in values.tolist()]
    if not all(low <= number <= high for number in numbers):
        raise IntegerOverflowError(f"the value of one of the best assignments does not fit {dtype}")
    return np.array(numbers, dtype)
