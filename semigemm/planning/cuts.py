"""Finds an order and cuts together, so that a network's tables shrink at the least cost in work.

The best order for a whole network is seldom the best for its slices. So the order is annealed after each cut,
and annealing alone may take the place of a cut.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from math import log
from random import Random
from typing import NamedTuple

from semigemm.planning.annealing import MOST_ANNEALED, annealed
from semigemm.planning.hypergraph import Groups, Network

MOST_SLICES = 1 << 24
_LAUNCH = 5_000  # what starting a step costs, in terms
_MOVES = 100  # of each annealing, for each factor
_MOST_MOVES = 50_000
_MOST_OVERHEAD, _LEAST_NOTICED = 4, 1 << 31  # the growth of the work, and the terms, that are worth a warning
_MOST_REORDERING_SAVES = 64  # times the memory
_LEAST_SAVING = 0.05  # the share of the bulk that must go, for another order to be worth a turn
_MOST_TRIED = 4096  # widths, for one that divides an extent


class Cut(NamedTuple):
    """The network of one slice, its order, and the number of slices. Each width divides its extent."""

    network: Network
    groups: Groups
    slices: int = 1

    @property
    def cost(self) -> int:
        """Of all the slices, in terms."""
        return self.slices * (self.network.cost(self.groups) + _LAUNCH * len(self.groups))

    @property
    def sizes(self) -> list[int]:
        """The elements of each contraction's result."""
        return [self.network.volume(merge.kept) for merge in self.network.merges(self.groups)]


def cut_to_fit(
    whole: Cut, cuttable: Collection[str], bulk: Callable[[Cut], float], room: float, reorder: bool
) -> Cut:
    """Cuts until a slice's `bulk` is at most `room`, or nothing more can be cut."""
    current, random, count = whole, Random(0), len(whole.network.inputs)
    is_hopeless = bulk(whole) > room * MOST_SLICES * _MOST_REORDERING_SAVES
    reorder = reorder and 2 < count <= MOST_ANNEALED and not is_hopeless

    def reordered(cut: Cut, largest: float) -> Cut:
        moves = min(_MOVES * count, _MOST_MOVES)
        return cut._replace(groups=annealed(cut.network, cut.groups, moves, random, largest))

    while (before := bulk(current)) > room:
        finer, cost = _cut_once(current, cuttable), current.cost
        rivals = [finer] if finer else []
        if reorder:
            rivals += [reordered(cut, max(cut.sizes)) for cut in rivals]
            narrower = reordered(current, max(current.sizes) / 2)
            if bulk(narrower) <= max(room, before * (1 - _LEAST_SAVING)):
                rivals.append(narrower)
        savings = [log(before / max(bulk(rival), room, 1)) for rival in rivals]
        merits = [
            saving / (max(log(rival.cost / cost), 0) + 0.02)
            for rival, saving in zip(rivals, savings, strict=True)
        ]
        if max(merits, default=0) <= 0:
            break
        current = rivals[merits.index(max(merits))]
    return current


def warn_if_costly(title: str, whole: float, sliced: float) -> None:
    """Tells the user when slices have made long work much longer. Both costs are in terms."""
    if sliced > max(_MOST_OVERHEAD * whole, _LEAST_NOTICED):
        message = f"to fit its memory, {title} is cut into slices with {sliced / whole:,.0f} times the work"
        warnings.warn(f"{message}; more memory, or a higher memory_limit, would save that", stacklevel=2)


def _cut_once(cut: Cut, cuttable: Collection[str]) -> Cut | None:
    """Halves the index that shrinks the largest tables most, for the work that it adds."""
    network, all_terms, all_squares = cut.network, _LAUNCH * len(cut.groups), 0
    terms: dict[str, int] = defaultdict(int)
    squares: dict[str, int] = defaultdict(int)  # which let the largest tables decide
    for _, kept, reduced in network.merges(cut.groups):
        size = network.volume(kept)
        work = size * network.volume(reduced)
        all_terms, all_squares = all_terms + work, all_squares + size**2
        for name in kept | reduced:
            terms[name] += work
            squares[name] += size**2 if name in kept else 0

    def merit(name: str) -> float:
        parts = network.extents[name] // widths[name]
        saving = -log(1 - (1 - parts**-2) * (squares[name] / all_squares))
        return saving / (log(parts - (parts - 1) * (terms[name] / all_terms)) + 0.02)

    widths = {name: _divisor(network.extents[name]) for name in cuttable if squares[name]}
    counts = {name: cut.slices * (network.extents[name] // width) for name, width in widths.items()}
    possible = [name for name in widths if cut.slices < counts[name] <= MOST_SLICES]
    if not possible:
        return None
    name = max(possible, key=merit)
    return Cut(replace(network, extents={**network.extents, name: widths[name]}), cut.groups, counts[name])


def _divisor(extent: int) -> int:
    """The widest part into which an extent can be cut evenly."""
    return next((extent // n for n in range(2, min(extent, _MOST_TRIED)) if extent % n == 0), 1)
