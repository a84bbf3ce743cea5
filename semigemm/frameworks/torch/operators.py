"""The operators `torch.ops.semigemm.run` and `run_waiting`. A CUDA graph can hold only the first.

They run a `Node`, and need nothing but their arguments to do so.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch

from semigemm.errors import ShapeError
from semigemm.frameworks.torch.descriptions import template_of
from semigemm.frameworks.torch.nodes import Node, operation_of, output_types, parsed_steps
from semigemm.runtime.libraries.torch import LIBRARY as TORCH
from semigemm.runtime.libraries.torch import device_name
from semigemm.runtime.operations.running import placed

_SCHEMA = (
    "(Tensor[] inputs, str description, str steps, SymInt[] sizes, float[] reals, SymInt[] lengths, "
    "str outputs) -> Tensor[]"
)
_TAGS = {"run": (), "run_waiting": (torch.Tag.cudagraph_unsafe,)}

REGISTRY = torch.library.Library("semigemm", "DEF")


def run(node: Node, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The node's outputs, unseen by autograd."""
    operator = (
        torch.ops.semigemm.run_waiting if _may_wait(node, tensors[0].device) else torch.ops.semigemm.run
    )
    with torch._C._AutoDispatchBelowAutograd():
        return operator.default(list(tensors), *node.arguments)


def _may_wait(node: Node, device: torch.device) -> bool:
    """Whether the host may wait for a GPU. Where the sizes are symbols, some plan of theirs may."""
    if device.type != "cuda":
        return False
    return not node.is_static or placed(node.operation, device_name(device)).may_wait


class _Kernel:
    """The operation for some sizes on one device, which must give the outputs that the graph expects."""

    def __init__(
        self, description: str, steps: str, sizes: Any, lengths: Any, outputs: str, device: torch.device
    ) -> None:
        self._template, self._device = template_of(description), device_name(device)
        operation = operation_of(description, parsed_steps(steps), sizes)
        self._inputs = [(getattr(torch, a.dtype), a.shape, device) for a in operation.inputs]
        made = [(getattr(torch, array.dtype), array.shape) for array in operation.outputs]
        if made != (expected := output_types(lengths, outputs)):
            raise ShapeError(
                f"{operation.title} gives {made} for these sizes, but the graph was traced for {expected}; "
                "trace it with static shapes"
            )
        first = sum(slot.axes for slot in self._template.slots)
        self._integers = sizes[first : first + len(self._template.integers)]
        self._makers = [TORCH.maker(array.shape, array.dtype, self._device) for array in operation.outputs]
        self._title, self._placed = operation.title, placed(operation, self._device)

    def __call__(self, inputs: Sequence[torch.Tensor], reals: Sequence[float]) -> list[torch.Tensor]:
        if (given := [(tensor.dtype, tensor.shape, tensor.device) for tensor in inputs]) != self._inputs:
            raise ShapeError(f"{self._title} was traced for {self._inputs}, but is given {given}")
        inputs = [tensor.contiguous() for tensor in inputs]
        outputs, written = zip(*(make() for make in self._makers), strict=True)
        stream = 0 if self._device == "cpu" else TORCH.stream(None, self._device)
        scalars = self._template.scalars(self._integers, reals)
        self._placed([tensor.data_ptr() for tensor in inputs], written, scalars, stream, self._allocate)
        return list(outputs)

    def _allocate(self, size: int) -> tuple[Any, int]:
        if self._device == "cpu":
            return self._placed.site.backend.allocate(size, 0)
        return TORCH.empty((size,), "uint8", self._device)


_kernel = lru_cache(maxsize=512)(_Kernel)


def _real(
    inputs: Any, description: str, steps: str, sizes: Any, reals: Any, lengths: Any, outputs: str
) -> Any:
    return _kernel(description, steps, tuple(sizes), tuple(lengths), outputs, inputs[0].device)(inputs, reals)


def _fake(
    inputs: Any, description: str, steps: str, sizes: Any, reals: Any, lengths: Any, outputs: str
) -> Any:
    return [inputs[0].new_empty(shape, dtype=dtype) for dtype, shape in output_types(lengths, outputs)]


for _name, _tags in _TAGS.items():
    REGISTRY.define(
        _name + _SCHEMA, tags=(*_tags, torch.Tag.pt2_compliant_tag, torch.Tag.needs_contiguous_strides)
    )
    # A compiled graph calls the kernel, which `torch.compile` must not then try to trace.
    REGISTRY.impl(_name, torch._disable_dynamo(_real), "CompositeExplicitAutograd")
    torch.library.register_fake(f"semigemm::{_name}", _fake, lib=REGISTRY)
