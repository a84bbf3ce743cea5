"""Gives the search for an order a model as it needs it: whole, or in its components."""

from collections.abc import Sequence
from typing import Any

from semigemm.networks.model import Model, Scope
from semigemm.planning.hypergraph import Groups, Network
from semigemm.planning.order import order_of_factors

MANY_OPERANDS = 1000  # from which planning a network as one statement takes a second


def network_of(
    scopes: Sequence[Scope], output: Scope, extents: Sequence[int], kept_below: int = 0
) -> Network:
    """What the search for an order needs. Labels of length 1 are left out, but for the first `kept_below`."""
    names = {x: str(x) for scope in scopes for x in scope if extents[x] != 1 or x < kept_below}
    inputs = [frozenset([names[label] for label in scope if label in names]) for scope in scopes]
    kept = frozenset(names[label] for label in output if label in names)
    return Network(inputs, kept, {name: extents[label] for label, name in names.items()})


def whole_order(model: Model, optimize: Any, commutative: bool) -> Groups:
    """The order of all the operands at once. A statement searches with every label, so this does too."""
    is_like_statement = optimize == "auto" and len(model.scopes) < MANY_OPERANDS
    network = network_of(
        model.scopes, model.output, model.extents, len(model.labels) if is_like_statement else 0
    )
    names = {str(label): str(number) for number, label in enumerate(model.labels)}
    return order_of_factors(network, optimize, commutative, names)


def components_of(model: Model) -> list[list[int]]:
    """The operands of each part of the network that shares no label with the rest."""
    holders: list[list[int]] = [[] for _ in model.extents]
    for at, scope in enumerate(model.scopes):
        for label in scope:
            holders[label].append(at)
    components, is_seen = [], [False] * len(model.scopes)
    for start in range(len(model.scopes)):
        if not is_seen[start]:
            component, is_seen[start] = [start], True
            for at in component:  # which grows
                for label in model.scopes[at]:
                    while holders[label]:
                        if not is_seen[other := holders[label].pop()]:
                            is_seen[other] = True
                            component.append(other)
            components.append(sorted(component))
    return components
