"""The default search for the order of a large network. It goes on for longer the more the order costs.

Its effort is counted, never timed, and its random numbers are seeded. So a network always gets one order.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from random import Random

from semigemm.planning.annealing import MOST_ANNEALED, annealed, weight_of
from semigemm.planning.elimination import by_fill, by_size, by_sweep
from semigemm.planning.hypergraph import Groups, Network
from semigemm.planning.step import MOST_TERMS

_NEGLIGIBLE = 100  # terms for each factor, which take far less time than starting its step does
_NOTICEABLE = 2000  # terms for each factor, from which the search takes its least number of rounds
_TERMS_IN_A_MOVE = 500  # that a kernel does while the annealing makes one move
_INDICES_IN_A_MOVE = 500  # each so many more in the network make a move take as long again
_FIRST_MOVES = 100  # for each factor
_LEAST_ROUNDS = 4
_MOST_MOVES = 1 << 22  # a few seconds
_HOPELESS = MOST_TERMS << 24  # terms, from which no search would find an order that can run


def searched(network: Network) -> Groups:
    """The cheapest order that is found. It is remembered, since planning a call asks for it several times."""
    if len(network.inputs) > MOST_ANNEALED:
        return _search(network)
    numbers = {name: str(at) for at, name in enumerate(network.extents)}  # so that names make no difference
    *inputs, output = (frozenset(map(numbers.__getitem__, own)) for own in (*network.inputs, network.output))
    return list(_remembered(tuple(inputs), output, tuple(network.extents.values())))


def without_batches(network: Network) -> Iterator[Network]:
    """The networks of separate calls: one for each value of the output's shared indices, or of all of them.

    With such a network's order, the whole has no more terms than those calls have together.
    """
    holders = Counter(name for names in network.inputs for name in names & network.output)
    shared = frozenset(name for name, count in holders.items() if count > 1)
    return (network.without(batch) for batch in dict.fromkeys((shared, network.output)) if batch)


@lru_cache(maxsize=64)
def _remembered(
    inputs: tuple[frozenset[str], ...], output: frozenset[str], extents: tuple[int, ...]
) -> Groups:
    return _search(Network(inputs, output, {str(at): n for at, n in enumerate(extents)}))


def _search(network: Network) -> Groups:
    count, random, weigh = len(network.inputs), Random(0), partial(weight_of, network)
    best = by_size(network)
    if network.cost(best) <= _NEGLIGIBLE * count:
        return best
    separate = [searched(single) for single in without_batches(network)]
    best = min(best, by_sweep(network), *separate, key=weigh)
    if network.cost(best) > _HOPELESS:
        return best
    if count > MOST_ANNEALED:
        return min(best, by_fill(network, random), key=weigh)

    # Each round anneals a new start and the best so far, for twice as long as the round before.
    most = _MOST_MOVES // (1 + len(network.extents) // _INDICES_IN_A_MOVE)
    moves, spent, rounds = _FIRST_MOVES * count, 0, 0
    while (cost := network.cost(best)) > _NEGLIGIBLE * count and spent < most:
        is_due = rounds < _LEAST_ROUNDS and cost > _NOTICEABLE * count
        if (rounds and cost > MOST_TERMS) or not (is_due or spent * _TERMS_IN_A_MOVE < cost):
            break
        starts = best, by_fill(network, random)
        best = min(*starts, *(annealed(network, start, moves // 2, random) for start in starts), key=weigh)
        spent, rounds = spent + moves, rounds + 1
        moves = min(2 * moves, most - spent)
    return min([best, *separate], key=network.cost)
