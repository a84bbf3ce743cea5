"""A call that PyTorch traces or transforms."""

import sys
from typing import Any

import torch

from semigemm.errors import DeviceError
from semigemm.frameworks.torch.call import as_tensor
from semigemm.frameworks.torch.descriptions import described, template_of
from semigemm.frameworks.torch.nodes import Node
from semigemm.frameworks.torch.rules import apply
from semigemm.frameworks.torch.shapes import output_shapes
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.forks import imported
from semigemm.runtime.libraries.torch import device_name
from semigemm.runtime.operations.template import Unbound


def call(unbound: Unbound, arguments: Arguments) -> Any:
    """A given output is computed apart, and then copied into by PyTorch."""
    template, operands = unbound.split(arguments, _device_of(arguments), as_tensor)
    if "torch._dynamo" in sys.modules:
        imported("semigemm.frameworks.torch.captures").note_traces(
            unbound.script, unbound.options.semiring, arguments
        )
    description, sizes = described(template), operands.sizes
    shapes = output_shapes(template_of(description), sizes)
    node = Node(description, (), tuple(map(_simplest, sizes)), tuple(operands.reals), tuple(shapes))
    bound, tensors = node.operation.bound, operands.arrays
    if bound.given_outputs and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        tensors = [tensor.clone() for tensor in tensors]  # the backward pass reads the old values
    outputs = apply(node, tensors)
    for at, array in enumerate(bound.graph.outputs):
        if array.name in bound.given_outputs:
            outputs[at] = bound.given_array(array.name, arguments).copy_(outputs[at])
    return bound.returned(outputs)


def _simplest(size: Any) -> Any:
    """A symbol that has been fixed becomes its number."""
    return int(size) if isinstance(size, torch.SymInt) and size.node.expr.is_number else size


def _device_of(arguments: Arguments) -> str:
    """NumPy's arrays are the CPU's."""
    arrays = ((name, x) for name, x in arguments.owners.items() if hasattr(x, "shape"))
    devices = {device_name(x.device) if torch.is_tensor(x) else "cpu": name for name, x in arrays}
    if len(devices) > 1:
        places = ", ".join(f"{name} is on {device}" for device, name in devices.items())
        raise DeviceError(f"the operands must be on one device, but {places}")
    return next(iter(devices), "cpu")
