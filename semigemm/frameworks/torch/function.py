"""Runs a graph on tensors, as one node of autograd's graph if any of them needs a gradient.

A backward pass is a graph too, so it can be differentiated in its turn.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import torch

from semigemm.errors import DomainError
from semigemm.passes.gradient.chain import completed
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.runtime.backend import Frame
from semigemm.runtime.eager import never_compiled
from semigemm.runtime.gradients import Passes
from semigemm.runtime.libraries.base import TRACED
from semigemm.runtime.libraries.torch import LIBRARY as TORCH
from semigemm.runtime.runs import Run
from semigemm.runtime.stage import Site

Tensors = dict[str, torch.Tensor]


class Differentiable:
    """A graph in stages, ready to run on tensors. No temporary of more than `large` bytes is stored whole.

    `parts` are arrays of sparse patterns that its backward pass may read. They are among each call's tensors.
    """

    def __init__(
        self, graph: Graph, site: Site, large: int | None = None, parts: Collection[Array] = ()
    ) -> None:
        self.parts = parts
        self.graph, self.site, self._large = graph, site, large
        self._complete = completed(graph).pruned()
        self.inputs = self._complete.inputs
        self._nodes: dict[tuple[str, ...], _Node] = {}

    def __call__(self, tensors: Tensors, scalars: dict[str, Any]) -> list[torch.Tensor]:
        """The graph's outputs."""
        wanted = tuple(name for name in self.inputs if tensors[name].requires_grad)
        if not (wanted and torch.is_grad_enabled()):
            return self.run(tensors, scalars)
        if wanted not in self._nodes:
            self._nodes[wanted] = _Node(self, [self.inputs[name] for name in wanted])
        node = self._nodes[wanted]
        outputs = _Function.apply(node, scalars, *map(tensors.__getitem__, node.inputs))
        return [outputs[at] for at in node.places]

    def run(self, tensors: Tensors, scalars: dict[str, Any]) -> list[torch.Tensor]:
        """The graph's outputs, unseen by autograd."""
        device, owners, addresses = self.site.device, {}, {}
        for name, array in self.inputs.items():
            tensor = tensors[name]
            tensor = owners[name] = tensor if tensor.stride() == array.strides else _laid_out(tensor, array)
            addresses[name] = tensor.data_ptr()
        stream = 0 if device == "cpu" else TORCH.stream(None, device)
        self._run(Frame(addresses, scalars, stream, self._allocate, owners, TORCH.is_deterministic))
        return [owners[array.name] for array in self.graph.outputs]

    @cached_property
    def _run(self) -> Run:
        run = Run.in_blocks(self._complete, self.site, size=self._large)
        run.require()
        return run

    def _allocate(self, size: int) -> tuple[Any, int]:
        if self.site.device == "cpu":
            return self.site.backend.allocate(size, 0)
        return TORCH.empty((size,), "uint8", self.site.device)


class _Node:
    """The forward and backward passes of a graph, for gradients of some of its inputs."""

    def __init__(self, whole: Differentiable, wanted: list[Array]) -> None:
        self.passes, self.wanted = Passes(whole.graph, wanted, whole.site, whole.parts), wanted
        self.inputs = {**whole.inputs, **{array.name: array for array in whole.parts}}
        self.forward = Differentiable(self.passes.forward, whole.site, self.passes.thresholds.large)
        self.outputs, self._site = self.passes.forward.outputs, whole.site.for_backward()
        self.places = [self.outputs.index(array) for array in whole.graph.outputs]
        self._backward: dict[tuple[tuple[int, ...], bool], Differentiable] = {}

    def backward(self, seeded: tuple[int, ...]) -> Differentiable:
        """The pass from these outputs. One that autograd records cannot choose by the data."""
        key = seeded, not torch.is_grad_enabled()
        if key not in self._backward:
            graph = self.passes.backward([self.outputs[at] for at in seeded], chooses=key[1])
            self._backward[key] = Differentiable(graph, self._site, self.passes.thresholds.large)
        return self._backward[key]


class _Function(torch.autograd.Function):
    """What the backward pass reads is among the outputs, so that autograd knows where that came from."""

    @staticmethod
    def forward(ctx: Any, node: _Node, scalars: dict[str, Any], *inputs: torch.Tensor) -> Any:
        tensors = dict(zip(node.inputs, inputs, strict=True))
        outputs = node.forward.run(tensors, scalars)
        constants = []
        for array, tensor in zip(node.outputs, outputs, strict=True):
            tensors[array.name] = tensor
            if array.name not in node.passes.differentiable:
                constants.append(tensor)
        ctx.node, ctx.scalars = node, scalars
        ctx.save_for_backward(*(tensors[array.name] for array in node.passes.kept))
        ctx.mark_non_differentiable(*constants)
        ctx.set_materialize_grads(False)  # or each output that has no gradient would get one of zeros
        return tuple(outputs)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Any:
        node, gradients = ctx.node, {}
        given = {at: seed.contiguous() for at, seed in enumerate(seeds) if seed is not None}
        if given:
            backward = node.backward(tuple(given))
            arrays = *node.passes.kept, *(node.passes.seed_for(node.outputs[at]) for at in given)
            pairs = zip(arrays, (*ctx.saved_tensors, *given.values()), strict=True)
            tensors = {array.name: _checked(tensor, array, backward.site.device) for array, tensor in pairs}
            gradients = dict(zip((a.name for a in node.wanted), backward(tensors, ctx.scalars), strict=True))
        return None, None, *map(gradients.get, node.inputs)


def _checked(tensor: torch.Tensor, array: Array, device: str) -> torch.Tensor:
    """A tensor that autograd hands to a backward pass, in a form that kernels can read."""
    found, _, tensor = TORCH.view(tensor, array.name)
    if found.device is TRACED:
        raise DomainError(
            "the forward pass of this call was not traced or transformed, so its backward pass cannot be; "
            "use torch.func.vjp or jacrev, or trace both passes together"
        )
    if (found.device, found.dtype, found.shape) != (device, array.dtype, array.shape):
        raise DomainError(
            f"{array.name} was {array.dtype} {array.shape} on {device} in the forward pass, "
            f"but is now {found.dtype} {found.shape} on {found.device}"
        )
    return tensor


def _laid_out(tensor: torch.Tensor, array: Array) -> torch.Tensor:
    """The tensor with the strides that kernels expect. A clone or a hook may have changed them."""
    pairs = zip(array.shape, tensor.stride(), array.strides, strict=True)
    if all(length < 2 or has == wants for length, has, wants in pairs):
        return tensor
    copy = tensor.new_empty_strided(array.shape, array.strides)
    distinct = tuple(slice(None if stride else 1) for stride in array.strides)
    copy[distinct] = tensor.detach()[distinct]
    return copy
