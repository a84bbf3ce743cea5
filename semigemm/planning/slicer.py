"""Chooses greedily which indices to cut, and how finely."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from math import inf, log, prod
from typing import NamedTuple

import numpy as np

from semigemm.planning.cuts import MOST_SLICES, Cut, cut_to_fit
from semigemm.planning.hypergraph import Groups
from semigemm.planning.network import network_of
from semigemm.planning.output import entries_of
from semigemm.planning.slices import cuttable
from semigemm.problem.operands import size_of
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, ceil_div
from semigemm.scalar.expr import Expr, indices_in, loads_in

_MOST_RAGGED = 3  # indices that do not divide evenly; each doubles the number of plans
_TOLERATED = 1.2  # the growth of the work beyond which other orders are tried
_ROUND = 128  # a wide slice is a multiple of this, which suits the kernels' tiles

# Costs, in terms of a product.
_LAUNCH = 50_000
_BYTE_STORED = 8
_RANK_KEPT = 10_000  # a top-k starts afresh in each slice, where many terms are at first among the best


class _Sum:
    """A sum of weighted volumes, each of which shrinks when one of its indices is cut."""

    def __init__(
        self, parts: Sequence[tuple[float, Collection[str]]], extents: Mapping[str, int], power: int
    ) -> None:
        rows = defaultdict(list)
        for row, (_, names) in enumerate(parts):
            for name in names:
                rows[name].append(row)
        volumes = [weight * prod(extents[name] for name in names) for weight, names in parts]
        self.power, self.terms = power, np.array(volumes, float) ** power
        self.rows = {name: np.array(rows[name], int) for name in extents}

    def share_left(self, name: str, ratio: float) -> float:
        total = self.terms.sum()
        return 1 - (1 - ratio**self.power) * self.terms[self.rows[name]].sum() / total if total else 1

    def cut(self, name: str, ratio: float) -> None:
        self.terms[self.rows[name]] *= ratio**self.power


class _Cut(NamedTuple):
    name: str
    width: int
    saving: float  # the logarithm of the factor by which the arrays shrink
    overhead: float  # and of that by which the work grows


class Slicer:
    """Narrows `widths` step by step. `freight` is the cost of a byte if operands travel to each slice."""

    def __init__(self, problem: Problem, order: Groups, arg: bool, freight: int) -> None:
        copied = freight > 0
        self.widths: dict[str, int] = {}
        self.order, self.count = order, 1
        self._problem, self._arg, self._freight = problem, arg, freight
        self._extents, self._names = problem.extents, cuttable(problem, arg)
        merges, element = list(network_of(problem).merges(order)), _element_size(problem, arg)
        total = [name for name in entries_of(problem)[1] if name in problem.extents]
        stored = [(element, merge.kept) for merge in merges[:-1]] + [(element * (1 + copied), total)]
        statements = (*problem.inner, problem)
        extents = {name: extent for statement in statements for name, extent in statement.extents.items()}
        for inner in problem.inner:
            names = frozenset(inner.free).intersection(problem.extents)
            stored.append((size_of(inner.makes) // max(1, prod(extents[name] for name in names)), names))
        loads = [
            (dtypes.itemsize(load.value.dtype), _spanned(load, extents))
            for statement in statements
            for load in loads_in(statement.expressions)
            if load.value.name in problem.reads
        ]
        if problem.inner:  # each slice of an inner product packs its operands again
            freight = max(freight, _BYTE_STORED)
        # An operand that stays in place counts a little, for the converted or packed copies made of it.
        held = [*stored, *((size * (2 if copied else 1 / 16), names) for size, names in loads)]
        work = [
            (_LAUNCH * (len(merges) + len(problem.inner)), ()),
            *((1, merge.kept | merge.reduced) for merge in merges),
            *((1, tuple(inner.extents)) for inner in problem.inner),
            *((size * _BYTE_STORED, names) for size, names in stored),
            *((size * freight, names) for size, names in loads),
        ]
        if problem.rank:
            work.append((_RANK_KEPT, total))
        # Squares let the largest arrays decide, and yet reward a cut that leaves one of them as it is.
        shrinking = [(size, names) for size, names in held if not set(names).isdisjoint(self._names)]
        self._memory, self._work = _Sum(shrinking, extents, 2), _Sum(work, extents, 1)

    @property
    def cost(self) -> float:
        """Of all the slices, in terms."""
        return self.count * self._work.terms.sum()

    @property
    def bulk(self) -> float:
        """The bytes of the few largest arrays, to which the peak is roughly proportional."""
        return np.sqrt(np.sort(self._memory.terms)[-3:]).sum()

    def shrunk(self, ratio: float, reorder: bool) -> "Slicer | None":
        """This, or a slicer with another order, cut to `ratio` of the bulk. None if nothing can be cut."""
        bulk, count, cost = ratio * self.bulk, self.count, self.cost
        rivals = [self._cut_to(bulk)]
        if reorder and (self.bulk > bulk or self.cost > _TOLERATED * cost):
            rivals.append(self._reordered(ratio)._cut_to(bulk))
        best = min(rivals, key=lambda slicer: (max(slicer.bulk, bulk), slicer.cost))
        return best if best is not self or self.count > count else None

    def trimmed(self, ratio: float, most_cost: float) -> bool:
        """Cuts towards `ratio` of the bulk, for as long as it costs no more. Says whether it cut at all."""
        count = self.count
        return self._cut_to(ratio * self.bulk, most_cost).count > count

    def spread(self, count: int, least_work: float, most_overhead: float) -> None:
        """Cuts into about `count` slices, unless they become too small or the work grows by too much."""
        allowed = log(most_overhead)
        while self.count < count and self._work.terms.sum() > 2 * least_work:
            cut = self._best(lambda cut: 1 / (cut.overhead + 0.02))
            if not cut or (allowed := allowed - cut.overhead) < 0:
                return
            self._apply(cut.name, cut.width)

    def _cut_to(self, bulk: float, most_cost: float = inf) -> "Slicer":
        def merit(most_overhead: float, cut: _Cut) -> float:
            return cut.saving / (cut.overhead + 0.02) if cut.overhead <= most_overhead else 0

        while self.bulk > bulk and (cut := self._best(partial(merit, log(most_cost / self.cost)))):
            self._apply(cut.name, cut.width)
        return self

    def _reordered(self, ratio: float) -> "Slicer":
        """A slicer whose order and cuts have been searched for together, for `ratio` of the whole's bulk."""

        def bulk(cut: Cut) -> int:
            return sum(sorted(cut.sizes)[-3:])

        whole = Cut(network_of(self._problem), self.order)
        found = cut_to_fit(whole, self._names, bulk, ratio * bulk(whole), reorder=True)
        rival = Slicer(self._problem, found.groups, self._arg, self._freight)
        for name in self._names:
            if found.network.extents[name] < self._extents[name]:
                rival._apply(name, found.network.extents[name])
        return rival

    def _best(self, merit: Callable[[_Cut], float]) -> _Cut | None:
        best = max(self._cuts(), key=merit, default=None)
        return best if best and merit(best) > 0 else None

    def _cuts(self) -> Iterator[_Cut]:
        ragged = {name for name, width in self.widths.items() if self._extents[name] % width}
        for name in self._names:
            extent = self._extents[name]
            old = self.widths.get(name, extent)
            new = _halved(old, extent, evenly=len(ragged - {name}) >= _MOST_RAGGED)
            more = ceil_div(extent, new) / ceil_div(extent, old)
            if new < old and self.count * more <= MOST_SLICES:
                saving = -log(max(self._memory.share_left(name, new / old), 1e-30))
                yield _Cut(name, new, saving, max(0, log(more * self._work.share_left(name, new / old))))

    def _apply(self, name: str, width: int) -> None:
        ratio = width / self.widths.get(name, self._extents[name])
        self._memory.cut(name, ratio)
        self._work.cut(name, ratio)
        self.widths[name] = width
        self.count = prod(ceil_div(self._extents[cut], self.widths[cut]) for cut in self.widths)


def _halved(width: int, extent: int, evenly: bool) -> int:
    half = ceil_div(width, 2)
    if evenly or extent <= 16:
        return next(part for part in range(min(half, 4096), 0, -1) if extent % part == 0)
    return ceil_div(half, _ROUND) * _ROUND if half > 4 * _ROUND else half


def _element_size(problem: Problem, arg: bool) -> int:
    return sum(map(dtypes.itemsize, problem.algebra.working)) + 4 * arg


def _spanned(load: Expr, extents: Mapping[str, int]) -> set[str]:
    """For each axis that a window narrows, the index that spans most of it."""
    spans = (indices_in([subscript]) for subscript in load.args if affine(subscript))
    return {max(names, key=extents.__getitem__) for names in spans if names}
