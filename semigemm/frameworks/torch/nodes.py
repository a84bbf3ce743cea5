"""One use of an operation in a PyTorch graph, where sizes may be symbols."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any

import torch

from semigemm.backends import backend_for
from semigemm.errors import ShapeError
from semigemm.frameworks.torch.descriptions import template_of
from semigemm.runtime.libraries.torch import LIBRARY
from semigemm.runtime.operations.batched import batched
from semigemm.runtime.operations.derivatives import derivative
from semigemm.runtime.operations.operation import Operation
from semigemm.runtime.operations.template import Host

HOST = Host(LIBRARY, backend_for)

Shape = Sequence[Any]
Step = tuple[Any, ...]
"""How one operation is derived from another: a kind, and then what `_derived` needs for it."""


@dataclass(frozen=True, eq=False)
class Node:
    """The call that `description` describes, taken through the `steps`. Its outputs have these `shapes`.

    `sizes` are the template's, and then the length of each batch.
    """

    description: str
    steps: tuple[Step, ...]
    sizes: tuple[Any, ...]
    reals: tuple[float, ...]
    shapes: tuple[Shape, ...]

    @classmethod
    def of(cls, description: str, steps: str, sizes: Any, reals: Any, lengths: Any, outputs: str) -> "Node":
        """The node whose `arguments` these are."""
        shapes = tuple(shape for _, shape in output_types(lengths, outputs))
        return cls(description, parsed_steps(steps), tuple(sizes), tuple(reals), shapes)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The node in the types that a PyTorch operator can take."""
        lengths = [length for shape in self.shapes for length in shape]
        outputs = " ".join(f"{array.dtype}:{len(array.shape)}" for array in self.operation.outputs)
        return self.description, json.dumps(self.steps), list(self.sizes), list(self.reals), lengths, outputs

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.sizes)

    @property
    def operation(self) -> Operation:
        """The operation for the sizes that are being traced."""
        return operation_of(self.description, self.steps, tuple(map(hint, self.sizes)))

    def batched(self, places: tuple[int, ...], length: Any) -> tuple["Node", list[bool]]:
        """The node with a batch axis on the inputs at these places, and which of its outputs have one."""
        has_axis = batched(self.operation, places, hint(length)).has_axis
        shapes = (
            (length, *shape) if has else shape for shape, has in zip(self.shapes, has_axis, strict=True)
        )
        return replace(self.then(("batch", places), list(shapes)), sizes=(*self.sizes, length)), has_axis

    def then(self, step: Step, shapes: Sequence[Shape]) -> "Node":
        return replace(self, steps=(*self.steps, step), shapes=tuple(shapes))


def hint(size: Any) -> int:
    """The value that a size has in the example that is being traced. Nothing comes to depend on it."""
    if isinstance(size, int):
        return size
    if not size.node.has_hint():
        raise ShapeError(f"the length {size} depends on data; pad the tensor to a length that does not")
    return int(size.node.hint)


def output_types(lengths: Sequence[Any], outputs: str) -> list[tuple[torch.dtype, Shape]]:
    rest, pairs = iter(lengths), (output.split(":") for output in outputs.split())
    return [(getattr(torch, dtype), tuple(islice(rest, int(axes)))) for dtype, axes in pairs]


@lru_cache(maxsize=512)
def parsed_steps(text: str) -> tuple[Step, ...]:
    return tuple(tuple(tuple(x) if isinstance(x, list) else x for x in step) for step in json.loads(text))


@lru_cache(maxsize=512)
def operation_of(description: str, steps: tuple[Step, ...], sizes: tuple[int, ...]) -> Operation:
    if not steps:
        return template_of(description).operation(HOST, sizes)
    kind, *details = steps[-1]
    if kind == "batch":
        return batched(operation_of(description, steps[:-1], sizes[:-1]), details[0], sizes[-1])
    return _derived(operation_of(description, steps[:-1], sizes), kind, *details)


def _derived(
    operation: Operation, kind: str, wanted: tuple[int, ...], may_tape: bool, *places: Any
) -> Operation:
    found = derivative(operation, wanted, may_tape)
    if kind == "backward":
        return found.backward(*places)
    return found.forward if kind == "forward" else found.tangent
