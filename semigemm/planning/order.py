"""Orders a network's factors into pairwise contractions, as the option `optimize` asks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opt_einsum import get_symbol, paths

from semigemm.errors import NotationError
from semigemm.planning.elimination import in_sequence
from semigemm.planning.hypergraph import Groups, Network, chain
from semigemm.planning.search import searched, without_batches

_LARGEST_OPTIMAL = 4  # opt_einsum's "auto" tries every order of networks up to this size,
_LARGEST_SEARCHED = 14  # searches them up to this, and is greedy beyond


def find_order(
    network: Network, optimize: Any, commutative: bool, names: Mapping[str, str] | None = None
) -> Groups:
    """`optimize` is what opt_einsum takes, or the labels in the order of their elimination.

    `names` has the index of each label's text, where they differ. Without commutativity, only neighbours are
    contracted.
    """
    count = len(network.inputs)
    if isinstance(optimize, list | tuple) and (sequence := _eliminated(network, optimize, names)) is not None:
        if not commutative:
            raise NotationError("an elimination order may reorder factors that do not commute; give a path")
        return in_sequence(network, sequence)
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
        return chain(range(count), count)
    if not commutative:
        backwards = [pair[::-1] for pair in chain(range(count)[::-1], count)]
        return min(chain(range(count), count), backwards, key=network.cost)
    if automatic and count > _LARGEST_SEARCHED:
        return searched(network)
    if automatic and count > _LARGEST_OPTIMAL:
        orders = (_from_optimizer(optimizer, each) for each in (network, *without_batches(network)))
        return min(orders, key=network.cost)
    return _from_optimizer(optimizer, network)


def order_of_factors(
    network: Network, optimize: Any, commutative: bool, names: Mapping[str, str] | None = None
) -> Groups:
    """The order of the factors that have indices. A scalar joins the first of them, at no cost."""
    count = len(network.inputs)
    scalars = [at for at, indices in enumerate(network.inputs) if not indices]
    if not (commutative and optimize == "auto" and 0 < len(scalars) < count - 1):
        return find_order(network, optimize, commutative, names)
    others = [at for at, indices in enumerate(network.inputs) if indices]
    groups = [(scalar, count + at - 1 if at else others[0]) for at, scalar in enumerate(scalars)]
    numbers = [count + len(groups) - 1, *others[1:], *range(count + len(groups), 2 * count)]
    rest = find_order(replace(network, inputs=[network.inputs[at] for at in others]), "auto", commutative)
    return [*groups, *(tuple(numbers[at] for at in group) for group in rest)]


def _eliminated(network: Network, items: Sequence[Any], names: Mapping[str, str] | None) -> list[str] | None:
    """The indices of an elimination order, or None if the items are a path or one of NumPy's forms."""
    names = names or {name.lstrip("'"): name for name in network.extents}  # einsum quotes a reserved name
    given = [names.get(str(item)) for item in items]
    holders = Counter(name for indices in network.inputs for name in indices - network.output)
    listed = set(given)
    missing = [text for text, name in names.items() if holders[name] > 1 and name not in listed]
    if items and None not in listed and len(listed) == len(given) and not missing:
        return [name for name in given if name and holders[name]]
    if not items or isinstance(items[0], tuple | list) or given[0] is None:
        return None
    if None in listed:
        raise NotationError(f"the elimination order has {items[given.index(None)]!r}, which is not a label")
    problem = f"lacks label {missing[0]}" if missing else "repeats a label"
    raise NotationError(f"the elimination order {problem}")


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
        for group in chain(operands, len(spans)):
            (start, end), (other_start, other_end) = spans[group[0]], spans[group[-1]]
            if not commutative and len(group) == 2 and end + 1 != other_start:
                raise NotationError(f"the path's step {positions!r} reorders factors that do not commute")
            groups.append(group)
            spans.append((start, other_end))
        live.append(len(spans) - 1)
    if len(live) != 1:
        raise NotationError(f"the path leaves {len(live)} operands instead of one")
    return groups or [(0,)]
