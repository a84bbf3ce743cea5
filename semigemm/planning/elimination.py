"""Orders a network by eliminating one index after another, which contracts all the tables that have it."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable
from math import log2
from random import Random

from semigemm.planning.hypergraph import Groups, Network, chain

_HUB = (
    64  # holders or neighbours, beyond which an index's surroundings are too large to measure again and again
)


class _Eliminator:
    """The tables that are left of a network, and the contractions that have made them."""

    def __init__(self, network: Network) -> None:
        self.network, self.indices = network, dict(enumerate(network.inputs))
        self.holders: dict[str, set[int]] = defaultdict(set)
        self.groups: Groups = []
        for operand, names in self.indices.items():
            for name in names:
                self.holders[name].add(operand)

    def contract(self, operands: Collection[int]) -> frozenset[str]:
        """Contracts these tables, the smallest first, and returns the indices of the result."""
        network, indices, holders = self.network, self.indices, self.holders
        ordered = sorted(operands, key=lambda at: (network.volume(indices[at]), at))
        self.groups += chain(ordered, len(network.inputs) + len(self.groups))
        result, present = len(network.inputs) + len(self.groups) - 1, set()
        for operand in ordered:
            for name in indices.pop(operand):
                holders[name].remove(operand)
                present.add(name)
        indices[result] = frozenset([name for name in present if holders[name] or name in network.output])
        for name in indices[result]:
            holders[name].add(result)
        return indices[result]

    def finished(self) -> Groups:
        if len(self.indices) > 1 or not self.groups:
            self.contract(list(self.indices))
        return self.groups


def in_sequence(network: Network, names: Iterable[str]) -> Groups:
    """Eliminates the indices in this order."""
    state = _Eliminator(network)
    for name in names:
        if len(state.holders[name]) > 1:
            state.contract(state.holders[name])
    return state.finished()


def by_size(network: Network) -> Groups:
    """Eliminates next the index whose holders have the fewest terms together."""
    state, rank = _Eliminator(network), {name: at for at, name in enumerate(network.extents)}
    indices, holders = state.indices, state.holders

    def priority(name: str) -> tuple[int, int, int, str]:
        if len(holders[name]) > _HUB:
            return 1, len(holders[name]), rank[name], name
        return 0, network.volume(frozenset().union(*[indices[at] for at in holders[name]])), rank[name], name

    latest = {name: priority(name) for name in holders if name not in network.output}
    queue = sorted(latest.values())
    while queue:
        queued = heapq.heappop(queue)
        if len(holders[name := queued[-1]]) > 1 and queued is latest[name]:
            for neighbour in state.contract(holders[name]) - network.output:
                latest[neighbour] = priority(neighbour)
                heapq.heappush(queue, latest[neighbour])
    return state.finished()


def by_sweep(network: Network) -> Groups:
    """Eliminates the indices breadth first, which suits a lattice."""
    state, rank = _Eliminator(network), {name: at for at, name in enumerate(network.extents)}
    reached = set(network.output)
    for start in network.extents:
        front = [] if start in reached else [start]
        reached.add(start)
        for name in front:  # which grows
            if len(state.holders[name]) > 1:
                new = sorted(state.contract(state.holders[name]) - reached, key=rank.__getitem__)
                front += new
                reached.update(new)
    return state.finished()


def by_fill(network: Network, random: Random) -> Groups:
    """Eliminates next the index that joins the fewest pairs of its neighbours anew, with some noise."""
    neighbours: dict[str, set[str]] = {name: set() for name in network.extents}
    for names in network.inputs:
        for name in names:
            neighbours[name] |= names - {name}
    bits = {name: log2(max(extent, 1)) for name, extent in network.extents.items()}
    noise = {name: random.uniform(1, 1.3) for name in network.extents}

    def priority(name: str) -> tuple[float, float, str]:
        near = neighbours[name]
        if len(near) > _HUB:
            return len(near) ** 2 * noise[name], 0, name
        fill = sum([len(near - neighbours[other]) - 1 for other in near])
        return fill * noise[name] / max(bits[name], 1), noise[name], name

    latest = {name: priority(name) for name in network.extents if name not in network.output}
    queue, order = sorted(latest.values()), []
    while queue:
        queued = heapq.heappop(queue)
        if queued is latest.get(name := queued[-1]):
            order.append(name)
            del latest[name]
            near = neighbours.pop(name)
            for other in near:
                neighbours[other] |= near
                neighbours[other] -= {name, other}
            for other in near & latest.keys():
                latest[other] = priority(other)
                heapq.heappush(queue, latest[other])
    return in_sequence(network, order)
