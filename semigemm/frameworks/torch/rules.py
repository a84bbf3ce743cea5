"""The operator's rules for autograd and `torch.func`. Each applies the operator again, to a derived node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import coerce_cinterpreter
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI
from torch.autograd import forward_ad

from semigemm.frameworks.torch import operators
from semigemm.frameworks.torch.nodes import Node
from semigemm.runtime.operations.derivatives import can_vary, derivative


def apply(node: Node, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The node's outputs, as whatever is differentiating or batching the tensors needs them."""
    transform = _functorch.peek_interpreter_stack()
    if transform is None and not any(map(_is_differentiated, tensors)):
        return operators.run(node, tensors)
    if transform is not None and transform.key() == _functorch.TransformType.Functionalize:
        # A `Function` cannot pass through `functionalize`, and the operator has nothing for that to do.
        interpreter: Any = coerce_cinterpreter(transform)
        layer: Any = FunctorchFunctionalizeAPI(interpreter)
        plain = layer.unwrap_tensors(tuple(tensors))
        with layer.redispatch_to_next():
            return list(layer.wrap_tensors(tuple(apply(node, plain))))
    return list(_Function.apply(_Use.of(node, tensors), *tensors))[: len(node.shapes)]


def _layers(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """The tensor as each of `torch.func`'s transforms sees it, the innermost first."""
    yield tensor
    while _functorch.is_functorch_wrapped_tensor(tensor):
        yield (tensor := _functorch.get_unwrapped(tensor))


def _needs_gradient(tensor: torch.Tensor) -> bool:
    return torch.is_grad_enabled() and any(layer.requires_grad for layer in _layers(tensor))


def _is_differentiated(tensor: torch.Tensor) -> bool:
    has_tangent = forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
    return has_tangent or _needs_gradient(tensor)


@dataclass(frozen=True, eq=False)
class _Use:
    """A node, and the `forward` node that runs in its place, to leave a tape for the `wanted` gradients."""

    node: Node
    forward: Node
    wanted: tuple[int, ...] = ()
    taped: tuple[int, ...] = ()

    @classmethod
    def of(cls, node: Node, tensors: Sequence[torch.Tensor]) -> "_Use":
        """What a tape holds depends on the sizes, so they must be known. Under `vmap`, it is chosen later."""
        operation = node.operation
        wanted = tuple(at for at, x in enumerate(tensors) if can_vary(operation, at) and _needs_gradient(x))
        is_batched = any(map(_functorch.is_batchedtensor, tensors))
        if not wanted or not node.is_static or is_batched or torch.compiler.is_exporting():
            return cls(node, node)
        found = derivative(operation, wanted, True)
        forward = node.then(("forward", wanted, True), [array.shape for array in found.forward.outputs])
        return cls(node, forward, wanted, found.taped)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(use: _Use, *tensors: torch.Tensor) -> Any:
        return tuple(operators.run(use.forward, tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        use, *tensors = inputs
        operation = use.node.operation
        ctx.use, ctx.count = use, len(tensors)
        ctx.save_for_backward(*tensors[: operation.arguments], *(output[at] for at in use.taped))
        ctx.save_for_forward(*tensors[: operation.arguments])
        ctx.varying = [at for at, x in enumerate(output[: operation.results]) if _is_continuous(x)]
        ctx.mark_non_differentiable(*(x for at, x in enumerate(output) if at not in ctx.varying))
        ctx.set_materialize_grads(False)  # or each output that has no gradient would get one of zeros

    @staticmethod
    @torch._disable_dynamo
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Any:
        use, saved, operation = ctx.use, ctx.saved_tensors, ctx.use.node.operation
        arguments, tape = saved[: operation.arguments], saved[operation.arguments :]
        needed = tuple(
            at for at in range(ctx.count) if ctx.needs_input_grad[1 + at] and can_vary(operation, at)
        )
        given = {at: seed for at, seed in enumerate(seeds) if seed is not None and at in ctx.varying}
        if not (needed and given):
            return (None,) * (1 + ctx.count)
        has_tape = set(needed) <= set(use.wanted)
        step = "backward", use.wanted if has_tape else needed, has_tape, tuple(given), needed
        node = use.node.then(step, [arguments[at].shape for at in needed])
        gradients = apply(node, [*arguments, *given.values(), *(tape if has_tape else ())])
        return None, *map(dict(zip(needed, gradients, strict=True)).get, range(ctx.count))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> Any:
        node, operation, found = ctx.use.node, ctx.use.node.operation, {}
        given = {at: x for at, x in enumerate(tangents) if x is not None and can_vary(operation, at)}
        varying = derivative(operation, tuple(given), False).varying if given else ()
        if varying:
            tangent = node.then(("tangent", tuple(given), False), [node.shapes[at] for at in varying])
            # PyTorch turns forward mode off here, which would hide this work from an outer `jvp`.
            with forward_ad._set_fwd_grad_enabled(True):
                arguments = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
                found = dict(zip(varying, apply(tangent, [*arguments, *given.values()]), strict=True))
        for at in set(ctx.varying).difference(found):
            dtype, device = getattr(torch, operation.outputs[at].dtype), ctx.saved_tensors[0].device
            found[at] = torch.zeros(node.shapes[at], dtype=dtype, device=device)
        return tuple(map(found.get, range(len(ctx.use.forward.shapes))))

    @staticmethod
    def vmap(info: Any, in_dims: Any, use: _Use, *tensors: torch.Tensor) -> Any:
        axes = {at: axis for at, axis in enumerate(in_dims[1:]) if axis is not None}
        node, has_axis = use.forward.batched(tuple(axes), info.batch_size)
        moved = [x.movedim(axes[at], 0) if at in axes else x for at, x in enumerate(tensors)]
        return tuple(apply(node, moved)), tuple(0 if has else None for has in has_axis)


def _is_continuous(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _in_a_graph(operator: Any, tensors: Sequence[torch.Tensor], *arguments: Any) -> list[torch.Tensor]:
    """Gives these rules to an operator that a graph calls directly, as an exported program does."""
    if torch._C._are_functorch_transforms_active() or any(map(_is_differentiated, tensors)):
        return apply(Node.of(*arguments), tensors)
    with torch._C._AutoDispatchBelowAutograd():
        return operator(tensors, *arguments)


for _operator in (torch.ops.semigemm.run.default, torch.ops.semigemm.run_waiting.default):
    for _key in ("Autograd", "FuncTorchDynamicLayerFrontMode"):
        operators.REGISTRY.impl(_operator, torch._disable_dynamo(partial(_in_a_graph, _operator)), _key)
