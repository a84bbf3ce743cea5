"""Reads einsum's arguments as a network, with no statement made of them."""

from collections.abc import Sequence
from typing import Any

from semigemm.errors import NotationError, ShapeError
from semigemm.networks.solver import Network
from semigemm.notation.einsum import (
    interleaved_sublists,
    interleaved_subscripts,
    operand_name,
    parse_subscripts,
    to_contraction,
)
from semigemm.notation.script import Script
from semigemm.runtime.labels import check_labels, is_labelled


def network_in(arguments: Sequence[Any]) -> Network:
    """The network of a string and operands, or of operands that are each followed by their labels."""
    if arguments and isinstance(first := arguments[0], str | bytes):
        subscripts = parse_subscripts(text := first if isinstance(first, str) else first.decode("latin-1"))
        *inputs, output = (
            tuple(label.value for label in term) for term in (*subscripts.inputs, subscripts.output)
        )
        network = Network(arguments[1:], tuple(inputs), output if ">" in text else None)
    else:
        network = Network(arguments[: len(arguments) // 2 * 2 : 2], *interleaved_sublists(arguments))
    kinds = {type(operand): operand for operand in network.operands}
    if any(map(is_labelled, kinds.values())) or any(issubclass(kind, tuple) for kind in kinds):
        _check_labels(network)
    return network


def closed(network: Network, function: str) -> Network:
    """The network with every label summed, for a function that takes no other."""
    if network.output and network.output != (...,):
        message = f"{function} takes a network with a scalar output, but this one keeps {network.output[0]}"
        raise NotationError(f"{message}; leave the output out, or make it empty")
    return network._replace(output=())


def _check_labels(network: Network) -> None:
    """Refuses pandas and xarray operands whose labels disagree."""
    labelled = [
        (array, sublist)
        for operand, sublist in zip(network.operands, network.inputs, strict=False)
        for array in (operand if isinstance(operand, tuple) else [operand])
        if is_labelled(array)
    ]
    if labelled:
        arrays, inputs = zip(*labelled, strict=True)
        subscripts = interleaved_subscripts(inputs, (...,))
        statement = to_contraction(subscripts, tuple(array.ndim for array in arrays), ":=", False, False)
        try:
            check_labels(Script.of(statement), [(operand_name(at), array) for at, array in enumerate(arrays)])
        except ShapeError as error:
            error.add_note("only the operands that have labels are shown and counted")
            raise
