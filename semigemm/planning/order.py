"""Orders a network's factors into pairwise contractions."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from opt_einsum import get_symbol, paths

from semigemm.errors import NotationError
from semigemm.planning.step import MOST_TERMS

Groups = list[tuple[int, ...]]
"""The operands of each contraction. Factors are numbered from 0, and each result takes the next number."""

_LARGEST_SEARCHED = 14  # opt_einsum's "auto" searches networks up to this size, and is greedy beyond


@dataclass(frozen=True)
class Merge:
    """One contraction: its operands, the indices that it keeps, and those that it reduces."""

    operands: tuple[int, ...]
    kept: frozenset[str]
    reduced: frozenset[str]


@dataclass(frozen=True)
class Network:
    """The indices of each factor and of the output."""

    inputs: Sequence[frozenset[str]]
    output: frozenset[str]
    extents: Mapping[str, int]

    def volume(self, indices: Collection[str]) -> int:
        return prod(self.extents[name] for name in indices)

    def merges(self, groups: Groups) -> Iterator[Merge]:
        """An index is reduced as soon as no factor outside the contraction has it."""
        indices = list(self.inputs)
        holders = Counter(name for names in (*indices, self.output) for name in names)
        for group in groups:
            for operand in group:
                holders.subtract(indices[operand])
            present = frozenset().union(*(indices[operand] for operand in group))
            indices.append(frozenset(name for name in present if holders[name]))
            holders.update(indices[-1])
            yield Merge(group, indices[-1], present - indices[-1])

    def cost(self, groups: Groups) -> int:
        return sum(self.volume(merge.kept | merge.reduced) for merge in self.merges(groups))


def find_order(network: Network, optimize: Any, commutative: bool) -> Groups:
    """`optimize` is what opt_einsum takes. Without commutativity, only neighbours are contracted."""
    count = len(network.inputs)
    if isinstance(optimize, list | tuple) and optimize and isinstance(optimize[0], str):
        optimize = optimize[1:] if optimize[0] == "einsum_path" else optimize[0]  # numpy.einsum's two forms
    if isinstance(optimize, list | tuple):
        return _from_positions(optimize, count, commutative)
    if not (optimize is None or isinstance(optimize, bool | str) or callable(optimize)):
        raise NotationError(f"optimize must be a name, a path or an optimizer, not {optimize!r}")
    automatic = optimize is True or optimize is None or optimize == "auto"
    try:
        chosen = "auto" if automatic else optimize
        optimizer = paths.get_path_fn(chosen) if isinstance(chosen, str) else chosen
    except KeyError as error:
        raise NotationError(f"unknown optimize={optimize!r}: {error.args[0]}") from None
    if count <= 2 or optimize is False:
        return _chain(range(count), count)
    if not commutative:
        backwards = [pair[::-1] for pair in _chain(range(count)[::-1], count)]
        return min(_chain(range(count), count), backwards, key=network.cost)
    if automatic and count > _LARGEST_SEARCHED:
        return _best_heuristic(network)
    return _from_optimizer(optimizer, network)


def order_of_factors(network: Network, optimize: Any, commutative: bool) -> Groups:
    """The order of the factors that have indices. A scalar joins the first of them, at no cost."""
    count = len(network.inputs)
    scalars = [at for at, names in enumerate(network.inputs) if not names]
    if not (commutative and optimize == "auto" and 0 < len(scalars) < count - 1):
        return find_order(network, optimize, commutative)
    others = [at for at, names in enumerate(network.inputs) if names]
    groups = [(scalar, count + at - 1 if at else others[0]) for at, scalar in enumerate(scalars)]
    numbers = [count + len(groups) - 1, *others[1:], *range(count + len(groups), 2 * count)]
    rest = find_order(replace(network, inputs=[network.inputs[at] for at in others]), "auto", commutative)
    return [*groups, *(tuple(numbers[at] for at in group) for group in rest)]


def _chain(operands: Sequence[int], first_result: int) -> Groups:
    """Folds the operands from left to right."""
    if len(operands) == 1:
        return [(operands[0],)]
    return [
        (first_result + at - 1 if at else operands[0], operand) for at, operand in enumerate(operands[1:])
    ]


def _from_optimizer(optimizer: Any, network: Network) -> Groups:
    symbols = {name: get_symbol(at) for at, name in enumerate(network.extents)}
    inputs = [frozenset(map(symbols.__getitem__, names)) for names in network.inputs]
    sizes = {symbols[name]: extent for name, extent in network.extents.items()}
    arguments = inputs, frozenset(map(symbols.__getitem__, network.output)), sizes
    # opt_einsum passes a memory limit too, which some of cotengra's optimizers have no parameter for.
    path = optimizer(*arguments) if hasattr(optimizer, "search") else optimizer(*arguments, None)
    if not isinstance(path, Iterable):
        raise NotationError(f"the optimizer must return a path, not {path!r}")
    return _from_positions(list(path), len(inputs), commutative=True)


def _from_positions(path: Sequence[Any], count: int, commutative: bool) -> Groups:
    """Renumbers opt_einsum's path, whose positions are in a list that each result is appended to."""
    live, spans = list(range(count)), [(at, at) for at in range(count)]
    groups: Groups = []
    for positions in path:
        if (
            not isinstance(positions, list | tuple)
            or not positions
            or not all(p in range(len(live)) for p in positions)
            or len(set(positions)) < len(positions)
        ):
            raise NotationError(
                f"the path's step {positions!r} does not name some of the {len(live)} operands left"
            )
        operands = sorted(
            (live.pop(int(at)) for at in sorted(positions, reverse=True)), key=spans.__getitem__
        )
        for group in _chain(operands, len(spans)):
            (start, end), (other_start, other_end) = spans[group[0]], spans[group[-1]]
            if not commutative and len(group) == 2 and end + 1 != other_start:
                raise NotationError(f"the path's step {positions!r} reorders factors that do not commute")
            groups.append(group)
            spans.append((start, other_end))
        live.append(len(spans) - 1)
    if len(live) != 1:
        raise NotationError(f"the path leaves {len(live)} operands instead of one")
    return groups or [(0,)]


def _best_heuristic(network: Network) -> Groups:
    """The cheapest of opt_einsum's greedy order and two eliminations, which suit lattices."""
    candidates = [_by_elimination(network, sweep) for sweep in (False, True)]
    cheapest = min(candidates, key=network.cost)
    degrees = Counter(name for names in network.inputs for name in names)
    greedy_cost = 2000 * sum(degree**2 for degree in degrees.values())  # its time, in terms of a product
    if not greedy_cost < network.cost(cheapest) < MOST_TERMS:
        return cheapest
    return min(cheapest, _from_optimizer(paths.greedy, network), key=network.cost)


def _by_elimination(network: Network, sweep: bool) -> Groups:
    """Contracts the holders of one index after another: cheapest first, or in a breadth-first sweep."""
    indices = dict(enumerate(network.inputs))
    holders: dict[str, set[int]] = defaultdict(set)
    for operand, names in indices.items():
        for name in sorted(names):
            holders[name].add(operand)
    groups: Groups = []
    rank = {name: at for at, name in enumerate(network.extents)}
    reached: dict[str, int] = {}

    def priority(name: str) -> tuple[int, ...]:
        if sweep:
            return reached.get(name, len(rank)), rank[name]
        if len(holders[name]) > 64:  # a hub, whose neighbourhood is too large to measure again and again
            return 1, len(holders[name]), rank[name]
        return 0, network.volume(frozenset().union(*(indices[at] for at in holders[name]))), rank[name]

    def contract(operands: Collection[int]) -> int:
        ordered = sorted(operands, key=lambda at: (network.volume(indices[at]), at))
        groups.extend(_chain(ordered, len(network.inputs) + len(groups)))
        result, present = len(network.inputs) + len(groups) - 1, set()
        for operand in ordered:
            for name in indices.pop(operand):
                holders[name].remove(operand)
                present.add(name)
        indices[result] = frozenset(name for name in present if holders[name] or name in network.output)
        for name in indices[result]:
            holders[name].add(result)
        return result

    queue = sorted((priority(name), name) for name in holders if name not in network.output)
    while queue:
        queued, name = heapq.heappop(queue)
        if len(holders[name]) > 1 and queued == priority(name):
            for neighbour in sorted(indices[contract(holders[name])] - network.output, key=rank.__getitem__):
                reached.setdefault(neighbour, len(reached))
                heapq.heappush(queue, (priority(neighbour), neighbour))
    if len(indices) > 1:
        contract(list(indices))
    return groups
