"""Improves an order by simulated annealing, after Kalachev, Panteleev and Yung (2021).

A move regroups three tables, (a b) c into (a c) b, and changes the cost of only those two contractions.
"""

from collections.abc import Mapping
from math import inf, log2
from random import Random

from semigemm.planning.hypergraph import Groups, Network

MOST_ANNEALED = 5_000  # factors; the masks of more would take too much memory
_HOTTEST, _COLDEST = 4.0, 24.0  # a move that doubles its own cost is taken once in 2 to this power
_STORE = 2  # what an element of a result costs, in terms
_OVERSIZE = 8.0  # the power by which a cost rises with a result that is larger than it should be
_MOST_BITS = 900  # beyond which a cost would not fit a float


def weight_of(network: Network, groups: Groups) -> int:
    """What the annealing makes small: the terms of all the contractions, and the elements that they store."""
    volume = network.volume
    return sum(volume(kept) * (volume(reduced) + _STORE) for _, kept, reduced in network.merges(groups))


def annealed(network: Network, groups: Groups, moves: int, random: Random, largest: float = inf) -> Groups:
    """The order after about this many moves. Results of over `largest` elements are avoided."""
    # A set of indices is a mask in which each has bits in proportion to the logarithm of its extent. So one
    # count of bits finds a volume.
    per_doubling = 1 if all(n & (n - 1) == 0 for n in network.extents.values()) else 5
    bits, total = _bits_of(network.extents, per_doubling)
    count = len(network.inputs)
    masks = [sum(map(bits.__getitem__, names)) for names in network.inputs]
    masks += (sum(map(bits.__getitem__, merge.kept)) for merge in network.merges(groups))
    children: list[list[int]] = [[]] * count + [list(group) for group in groups]
    terms = [2.0 ** min(n / per_doubling, _MOST_BITS) for n in range(total + 1)]
    stores = [_STORE * size * min(max(size / largest, 1), 1e3) ** _OVERSIZE for size in terms]

    sweeps, uniform = max(moves // len(groups), 2), random.random
    for sweep in range(sweeps):
        temperature = 1 / (_HOTTEST + (_COLDEST - _HOTTEST) * sweep / (sweeps - 1))
        pending = [len(masks) - 1]
        while pending:
            parent = pending.pop()
            pair, choice = children[parent], int(4 * uniform())
            side = choice & 1 if pair[choice & 1] >= count else 1 - (choice & 1)
            if (inner := pair[side]) < count:
                continue
            lower, stays = children[inner], choice >> 1
            a, b, c = masks[lower[stays]], masks[lower[1 - stays]], masks[pair[1 - side]]
            old, new = masks[inner], (a | c) & (b | masks[parent])
            before = terms[(a | b).bit_count()] + terms[(old | c).bit_count()] + stores[old.bit_count()]
            after = terms[(a | c).bit_count()] + terms[(new | b).bit_count()] + stores[new.bit_count()]
            if after <= before or after * uniform() ** temperature < before:
                lower[1 - stays], pair[1 - side], masks[inner] = pair[1 - side], lower[1 - stays], new
            if pair[0] >= count:
                pending.append(pair[0])
            if pair[1] >= count:
                pending.append(pair[1])
    return _in_post_order(children, count)


def _bits_of(extents: Mapping[str, int], per_doubling: int) -> tuple[dict[str, int], int]:
    """The mask of each index, and the bits that they take together."""
    bits, used = {}, 0
    for name, extent in extents.items():
        width = round(log2(max(extent, 1)) * per_doubling)
        bits[name], used = ((1 << width) - 1) << used, used + width
    return bits, used


def _in_post_order(children: list[list[int]], count: int) -> Groups:
    """Numbers the contractions depth first, so that few results wait to be used."""
    order, pending = [], [len(children) - 1]
    while pending:
        if (table := pending.pop()) >= count:
            order.append(table)
            pending += children[table]
    numbers = {table: number for number, table in enumerate(reversed(order), count)}
    return [tuple(numbers.get(child, child) for child in children[table]) for table in reversed(order)]
