"""A call in which some tensor needs a gradient."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from semigemm.errors import DeviceError, DomainError, NotationError, SemigemmError
from semigemm.frameworks.torch.function import Differentiable
from semigemm.passes.gradient.activity import depends_on
from semigemm.passes.gradient.splitting import in_stages
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.problem.sparse import Part, Role, Sparse
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.bound import Bound, Request
from semigemm.runtime.direct import Direct
from semigemm.runtime.gradients import parts_of, with_gradients
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.libraries.torch import LIBRARY as TORCH
from semigemm.scalar import dtypes


class Tracked:
    """Runs as one node of autograd. A given output is computed apart, and then copied into by PyTorch."""

    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self._tracked = [name for name, signature in bound.signatures.items() if signature.tracked]
        self._differentiable: Differentiable | None = None
        self._solution: tuple[Array, ...] = ()  # see `Rewriting`

    def __call__(self, arguments: Arguments) -> Any:
        bound = self.bound
        differentiable = self._differentiable = self._differentiable or self._prepared()
        bound.convert(arguments.scalars)
        bound.check_laws(arguments)
        tensors = {name: as_tensor(owner) for name, owner in arguments.owners.items()}
        for output in map(
            arguments.owners.get, bound.given_outputs
        ):  # the backward pass reads the old values
            for name in differentiable.inputs:
                if _share_storage(tensors[name], output):
                    tensors[name] = tensors[name].clone()
        for name in _trusted_indices(arguments):  # autograd misses a change to those that made the matrix
            if isinstance(arguments.owners.get(name), torch.Tensor):
                tensors[name] = tensors[name].clone()
        winners: list[torch.Tensor] = []
        if self._solution:
            values, winners = self._solver(arguments)
            solved = (*(values if isinstance(values, tuple) else [values]), *winners)
            tensors.update(zip((array.name for array in self._solution), solved, strict=True))
        outputs = differentiable(tensors, arguments.scalars)
        given = {
            at: bound.given_array(array.name, arguments)
            for at, array in enumerate(bound.graph.outputs)
            if array.name in bound.given_outputs
        }
        for at in sorted(given, key=lambda at: not _is_parameter(given[at])):  # refusals precede any write
            outputs[at] = given[at].copy_(outputs[at])
        return bound.returned([*outputs, *winners] if bound.request.arg else outputs)

    def resolved(self, arguments: Arguments) -> Self:
        return self

    def _prepared(self) -> Differentiable:
        bound = self.bound
        wanted = [array for operand in bound.wanted for array in operand.arrays]
        try:
            self._check()
            graph = in_stages(self._graph(), [*self._tracked, *(array.name for array in wanted)])
        except SemigemmError as error:
            advice = "for the values alone, pass tensor.detach() or call under torch.no_grad()"
            raise type(error)(f"{self._tracked[0]} requires a gradient, but {error}\n    {advice}") from None
        copies = {
            name: Array.contiguous(name, signature.dtype, signature.shape, bound.arrays[name].field_of)
            for name, signature in bound.signatures.items()
            if signature.library is NUMPY  # see `as_tensor`
        }
        graph = Graph(tuple(leaf.with_arrays(copies) for leaf in graph.leaves), graph.outputs)
        if wanted:
            graph = with_gradients(graph, wanted, bound.site, chooses=False)
        return Differentiable(graph, bound.site, parts=parts_of(bound.site).values())

    def _graph(self) -> Graph:
        """The call as ordinary statements, which a matrix function such as `closure` is not."""
        bound = self.bound
        if bound.method.for_gradients is None:
            return bound.graph
        statements, self._solution = bound.method.for_gradients(*bound.problems)
        return Graph(tuple(statements), statements[-1].outputs)

    @cached_property
    def _solver(self) -> Direct:
        """The arg form of the call, with no gradients. Only a checked call makes sure of its winners."""
        bound = self.bound
        options, backend_for = replace(bound.options, check=True), bound.site.backend_for
        return Direct(Bound(bound.script, options, bound.key, backend_for, bound.method, Request(arg=True)))

    def _check(self) -> None:
        """Raises if the call has no gradient."""
        bound, (*earlier, problem) = self.bound, self.bound.problems
        passed = [max((array.dtype for array in problem.outputs), key=dtypes.kind)]
        if depends_on(replace(problem, finaliser=None), self._tracked) and problem.algebra.dtypes == (
            "bool",
        ):
            passed.append("bool")  # a gradient would have to pass through the reduction too
        discrete = [dtype for dtype in passed if dtypes.kind(dtype) < 2]
        may_be_discrete = earlier or bound.script.statements[0].gives_position
        if discrete and not may_be_discrete and set(self._tracked) - set(bound.given_outputs):
            raise DomainError(f"{problem.title} gives {discrete[0]}, which has none")
        if bound.options.executor is not None:
            raise NotationError("executor= records none")
        if bound.site.staged:
            raise DeviceError("it is on the CPU and the call is not; move the tensors to the GPU first")
        for name, signature in bound.signatures.items():
            is_constant = signature.library is NUMPY and name not in bound.given_outputs
            if signature.library is not TORCH and not is_constant:
                raise DomainError(f"{name} is not a PyTorch tensor; convert it with torch.from_dlpack")


def _is_parameter(tensor: torch.Tensor) -> bool:
    """A leaf that requires a gradient, or a view of one. PyTorch refuses to write into those."""
    base = tensor if tensor._base is None else tensor._base
    return base.is_leaf and base.requires_grad


def _share_storage(a: torch.Tensor, b: Any) -> bool:
    """Autograd takes a write to any part of a storage as a change to all of it."""
    first, second = sorted((a.untyped_storage(), b.untyped_storage()), key=lambda storage: storage.data_ptr())
    return second.data_ptr() < first.data_ptr() + first.nbytes()


def _trusted_indices(arguments: Arguments) -> set[str]:
    """The names of the index arrays of sparse operands that kernels do not keep in bounds."""
    patterns = (value.pattern for value in arguments.given.values() if isinstance(value, Sparse))
    return {
        Part(role, each).name for each in patterns if each.is_checked for role in (Role.STARTS, Role.COLUMNS)
    }


def as_tensor(array: Any) -> torch.Tensor:
    """A NumPy array is copied, since autograd could not tell if it changed before the backward pass."""
    if isinstance(array, torch.Tensor):
        return array
    copy = np.array(array, order="C")
    if copy.dtype.name == "bfloat16":  # which `from_numpy` does not know
        return torch.from_numpy(copy.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(copy)
