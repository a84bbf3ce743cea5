"""Draws assignments in proportion to their weight.

The root has one element. Each draw picks one of its terms in proportion, which fixes the labels that the
step reduced and an element of each operand, and so on down to the leaves.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf
from typing import Any

import numpy as np

from semigemm.errors import DomainError, SemiringError
from semigemm.networks import moving, tables
from semigemm.networks.fetching import Vector, fetched
from semigemm.networks.openings import Opening, blocks, opening_of, require_data
from semigemm.networks.solver import Solver
from semigemm.networks.tables import Table
from semigemm.scalar import dtypes
from semigemm.semiring.catalogue import counts_optima
from semigemm.semiring.definition import Semiring

Fields = Sequence[np.ndarray]
Weigh = Callable[[Sequence[Fields]], np.ndarray]
"""From the factors of rows of terms, to weights that are in proportion within each row."""


def weigher(semiring: Semiring) -> Weigh:
    traits = semiring.traits
    if traits.is_plus_times:
        return lambda factors: _product(np.multiply, factors, 0)
    if traits.is_log_sum and traits.times_is_sum:
        return _exponentials
    if counts_optima(semiring):
        return partial(_counts_of_optima, semiring.zero.values)
    raise SemiringError(
        f"sample draws over plus_times, log or a counting semiring, and not over {semiring.name}"
    )


def draws(
    solver: Solver, operands: Sequence[Table], weigh: Weigh, size: int, rng: np.random.Generator
) -> list[Any]:
    """The values of each of the model's labels."""
    require_data(solver)
    if any(map(dtypes.is_complex, solver.dtypes.working)):
        raise DomainError("sample needs weights that are real numbers")
    values = np.zeros((len(solver.model.extents), size), np.int64)
    with np.errstate(all="ignore"):  # rows that no draw reaches may have no weight
        if not solver.cuts:
            made = solver.inward(operands, {}, keeps=True)
            total, descent = made[-1], _Descent(solver, made, weigh, rng)
            _require_weight(solver, descent.total)
            descent.fill(values)
        else:
            total = _in_slices(solver, operands, weigh, rng, values)
    return moving.rows_beside(total, values[: len(solver.model.labels)], solver.options)


def _in_slices(
    solver: Solver, operands: Sequence[Table], weigh: Weigh, rng: np.random.Generator, values: np.ndarray
) -> Table:
    """Each slice takes over each draw with its share of the weight so far, so that it is contracted once."""
    total = None
    for starts in solver.slices():
        made = solver.inward(operands, starts, keeps=True)
        earlier: list[Fields] = [] if total is None else [_on_host(solver, total)]
        total, descent = solver.sum(total, made[-1], 0), _Descent(solver, made, weigh, rng)
        if not _flaw(solver, descent.total):
            weights = weigh([[np.array([fields]) for fields in zip(descent.total, *earlier, strict=True)]])[0]
            (taken,) = (rng.random(values.shape[1]) * weights.sum() <= weights[0]).nonzero()
            drawn = np.zeros((len(values), len(taken)), np.int64)
            descent.fill(drawn)
            for label, start in starts.items():
                drawn[label] += start
            values[:, taken] = drawn
        del descent  # before the next slice's tables are made
    _require_weight(solver, _on_host(solver, total))
    return total


class _Descent:
    """The draws from the tables of one slice."""

    def __init__(self, solver: Solver, made: list[Table], weigh: Weigh, rng: np.random.Generator) -> None:
        self._solver, self._tables, self._weigh, self._rng = solver, fetched(solver, made), weigh, rng
        self.total = [field.take(np.array(0)) for field in self._tables[-1]]
        if not solver.dtypes.semiring.traits.is_log_sum:
            for leaf, operand in enumerate(solver.tree.leaves):
                if self._tables[leaf][-1].min(initial=0) < 0:
                    where = f"operand {operand}" if isinstance(operand, int) else "an operand"
                    raise DomainError(f"sample needs weights that are not negative, but {where} has one")

    def fill(self, values: np.ndarray) -> None:
        """Writes a draw into each column. In a batch, each draw has a position for each component."""
        tree, size = self._solver.tree, values.shape[1]
        first, positions = len(tree.leaves), {len(tree.scopes) - 1: np.zeros(size, np.intp)}
        for table, (operands, reduced, form, halves) in reversed(tree.numbered_steps() if size else []):
            own = positions.pop(table)
            if halves:
                positions[operands[0]] = np.concatenate([own, own + form.size])
                continue
            opening, chosen = opening_of(form), None
            if opening.width > 1:
                chosen = self._chosen(opening, [self._tables[at] for at in operands], own)
                labels = [label for label in reduced if tree.extents[label] > 1]
                for label, drawn in zip(labels, opening.values(chosen), strict=True):
                    values[tree.members.get(label, label)] = (
                        drawn.reshape(-1, size) if label in tree.members else drawn
                    )
            for side, operand in enumerate(operands):
                self._tables[operand].clear()
                if operand >= first:
                    positions[operand] = opening.factors(side, own, chosen)

    def _chosen(self, opening: Opening, operands: list[list[Vector]], positions: np.ndarray) -> np.ndarray:
        """The number of a random term of each of these elements, which are weighed once each."""
        uniform = self._rng.random(len(positions))
        if opening.is_small:
            return _searched(self._weights(operands, opening.whole), positions, uniform)
        distinct, rows = np.unique(positions, return_inverse=True)
        chosen, starts, terms = np.empty_like(positions), opening.starts(distinct), opening.terms()
        for block in blocks(self._solver, len(distinct), opening.width):
            weights = self._weights(operands, starts[:, block, None] + terms[:, None])
            (own,) = ((block.start <= rows) & (rows < block.stop)).nonzero()
            chosen[own] = _searched(weights, rows[own] - block.start, uniform[own])
        return chosen

    def _weights(self, operands: list[list[Vector]], places: np.ndarray) -> np.ndarray:
        return self._weigh([[field.take(places[at]) for field in own] for at, own in enumerate(operands)])


def _searched(weights: np.ndarray, rows: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """For each draw, the first term in its row at which the weights so far pass its share of them all."""
    if (width := weights.shape[1]) == 2:
        share = weights[:, 0] / np.add(weights[:, 0], weights[:, 1], dtype=np.float64)
        return (share.take(rows) <= uniform).astype(np.intp)
    sums = weights.cumsum(axis=1, dtype=np.float64)
    shares = (sums / sums[:, -1:]).ravel()
    starts = rows * width
    found = starts.copy()
    while half := width // 2:
        found += half * (shares[half - 1 :].take(found) <= uniform)
        width -= half
    return found - starts


def _product(times: np.ufunc, factors: Sequence[Fields], field: int) -> np.ndarray:
    first, *second = factors
    return times(first[field], second[0][field], dtype=np.float64) if second else first[field]


def _exponentials(factors: Sequence[Fields]) -> np.ndarray:
    logarithms = _product(np.add, factors, 0)
    return np.exp(logarithms - np.maximum.reduce(logarithms, axis=1, keepdims=True))


def _counts_of_optima(zero: float, factors: Sequence[Fields]) -> np.ndarray:
    """Values are added in their own dtype, so that they tie just where they tied in the kernel."""
    values = reduce(np.add, [factor[0] for factor in factors])
    if values.dtype.kind != "f":
        infinity = dtypes.limits(values.dtype.name)[zero > 0]
        if infinity:  # an unsigned 0 is a number
            values = np.where(reduce(np.logical_or, [x[0] == infinity for x in factors]), infinity, values)
    optima = (np.min if zero > 0 else np.max)(values, axis=1, keepdims=True)
    return np.where(values == optima, _product(np.multiply, factors, 1), 0)


def _on_host(solver: Solver, total: Table) -> list[np.ndarray]:
    return [moving.on_host(field, solver.options) for field in tables.fields_of(total)]


def _flaw(solver: Solver, total: Fields) -> str:
    """Why nothing can be drawn in proportion to this total, if that is so."""
    semiring, weight = solver.dtypes.semiring, float(total[-1])
    is_log, value = semiring.traits.is_log_sum, total[0]
    limits = dtypes.limits(value.dtype.name) if value.dtype.kind == "i" else (-inf, inf)
    if np.isnan(total).any() or weight == inf:
        return "infinite or NaN"
    is_impossible = semiring.fields and value == limits[semiring.zero.values > 0]
    return "zero" if is_impossible or weight == (-inf if is_log else 0) else ""


def _require_weight(solver: Solver, total: Fields) -> None:
    if flaw := _flaw(solver, total):
        cause = ", as when the evidence is impossible" if flaw == "zero" else ""
        is_plain = solver.dtypes.semiring.traits.is_plus_times
        advice = "; if a float cannot hold it, pass logarithms with semiring='log'" if is_plain else ""
        raise DomainError(f"sample has nothing to draw from: the total weight is {flaw}{cause}{advice}")
