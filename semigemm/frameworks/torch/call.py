"""A call in which some tensor needs a gradient."""

from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import torch

from semigemm.errors import DeviceError, DomainError, NotationError, SemigemmError, SemiringError
from semigemm.frameworks.torch.function import Site, Stage, Tensors
from semigemm.passes.gradient.problems import inputs_of
from semigemm.passes.gradient.rules import needs_winners
from semigemm.passes.gradient.stages import OLD, added_to_old, laid_over_old, positions_written, stages_of
from semigemm.planning.network import MOST_FUSED
from semigemm.planning.plan import Settings, peak_memory
from semigemm.planning.planner import plan
from semigemm.problem.operands import Array, Operand, size_of
from semigemm.runtime import fitting
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.backend import Target
from semigemm.runtime.bound import Bound
from semigemm.runtime.libraries.base import Signature
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.libraries.torch import LIBRARY as TORCH
from semigemm.scalar import dtypes
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import valued_loads


class Tracked(Bound):
    """Runs as stages under autograd. A given output is computed apart, and then copied into by PyTorch."""

    _is_checked = False

    def __call__(self, arguments: Arguments) -> Any:
        if not self._is_checked:
            self._check(arguments)
        self._convert(arguments.scalars)
        if self._laws.is_due:
            self._check_laws(arguments)
        tensors = {name: _as_tensor(owner) for name, owner in arguments.owners.items()}
        if self.given_outputs:
            tensors.update(self._copies_of_overwritten(tensors))
        if self.statement.assignment == "+=" or self.problem.spares_unreached:
            tensors[OLD] = tensors[self.given_outputs[0]].clone(memory_format=torch.contiguous_format)
        for stage in self._stages:
            values = stage(tensors, arguments.scalars)
        winners = self._winners(tensors)
        if self.given_outputs:
            values = arguments.given[self.statement.target.value].copy_(values)
        if self.statement.transposed:
            values, *winners = map(TORCH.transposed, (values, *winners))
        return (values, winners) if self.arg else values

    def _operand(self, name: str, described: Any) -> Operand:
        if isinstance(described, Signature) and described.library is NUMPY:  # see `_as_tensor`
            return Array.contiguous(name, described.dtype, described.shape)
        return super()._operand(name, described)

    def _copies_of_overwritten(self, tensors: Tensors) -> Tensors:
        """Copies the inputs that share the output's storage, whose old values the backward pass reads."""
        output = tensors[self.given_outputs[0]]
        return {name: tensors[name].clone() for name in self._read if _share_storage(tensors[name], output)}

    def _winners(self, tensors: Tensors) -> list[torch.Tensor]:
        """Stages count each index from 0, so that -1 can only mean no winner."""
        found = (tensors[array.name] for array in self.winners)
        starts = map(self.problem.starts.__getitem__, self.problem.reduced)
        return [at.where(at < 0, at + start) for at, start in zip(found, starts, strict=False)]

    @cached_property
    def _stages(self) -> list[Stage]:
        problem, options, (output,) = self.problem, self.options, self.problem.outputs
        dtype = dtypes.computed_in(output.dtype) if problem.assignment == "+=" else output.dtype
        result = Array.contiguous("the result", dtype, output.shape)
        apart = replace(problem, outputs=(result,), assignment=":=", starts=dict.fromkeys(problem.starts, 0))
        problems = stages_of(apart, self._reduces_tracked, options.optimize)
        if problem.assignment == "+=":
            problems += added_to_old(apart, output.dtype)
        elif problem.spares_unreached:
            problems += laid_over_old(apart)
        target, is_whole = Target(self.backend, options.preferences), problems[0].factors is problem.factors
        shared = len(problem.factors) > MOST_FUSED
        settings = Settings(target, options.check, memory_limit=options.memory_limit, shared=shared)
        first = replace(settings, arg=self.arg, optimize=options.optimize) if is_whole else settings
        stages = []
        for at, part in enumerate(problems):
            site = Site(self.device, *target, settings if at else first)
            stages.append(Stage(part, site, corrects=self._reduces_tracked and not site.shifts(part)))
        return stages

    @cached_property
    def _read(self) -> list[str]:
        return list(inputs_of(self.problem))

    @cached_property
    def _tracked(self) -> list[str]:
        return [name for name, signature in self.signatures.items() if signature.tracked]

    @cached_property
    def _reduces_tracked(self) -> bool:
        """Whether a gradient must pass through the reduction, and not only the finaliser."""
        loads = valued_loads(factor.element[0] for factor in self.problem.factors)
        return self.problem.algebra.dtypes != (EXACT,) and any(
            load.value.name in self._tracked for load in loads
        )

    def _check(self, arguments: Arguments) -> None:
        """Raises if the call has no gradient, or does not fit the memory."""
        if refusal := self._refusal():
            error, reason = refusal
            advice = "for the values alone, pass tensor.detach() or call under torch.no_grad()"
            raise error(f"{self._tracked[0]} requires a gradient, but {reason}\n    {advice}")
        if self.arg or self.problem.scatters:
            self.executable(arguments.addresses)  # which raises for the forms that are not defined
        kept = temporary = 0
        for stage in self._stages:
            arg = stage.site.settings.arg or (needs_winners(stage.problem) and self._reduces_tracked)
            kept += size_of(stage.outputs(arg))
            temporary = max(temporary, peak_memory(stage.executable(arg).plan))
        fitting.require(self, kept + temporary, sliced=False)
        self._is_checked = True

    def _refusal(self) -> tuple[type[SemigemmError], str] | None:
        problem, output = self.problem, self.problem.outputs[0]
        if self.method.plan is not plan:
            return DomainError, f"{self.statement.target.value} has none here"
        if self.semiring.fields:
            return SemiringError, f"the tuples of {self.semiring.name} have none"
        passed = (output.dtype, *problem.algebra.working * self._reduces_tracked)
        discrete = [dtype for dtype in passed if dtypes.kind(dtype) < 2]
        if discrete and set(self._tracked) - set(self.given_outputs):
            return DomainError, f"{problem.title} gives {discrete[0]}, which has none"
        if self.staged:
            return DeviceError, "it is on the CPU and the call is not; move the tensors to the GPU first"
        for name, signature in self.signatures.items():
            is_constant = signature.library is NUMPY and name not in self.given_outputs
            if signature.library is not TORCH and not is_constant:
                return DomainError, f"{name} is not a PyTorch tensor; convert it with torch.from_dlpack"
        if problem.assignment == "=" and prod(positions_written(problem)[1].values()) != prod(output.shape):
            return NotationError, f"= writes only a part of {output.name}; write := or += instead"
        return None


def _share_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Autograd takes a write to any part of a storage as a change to all of it."""
    first, second = sorted((a.untyped_storage(), b.untyped_storage()), key=lambda storage: storage.data_ptr())
    return second.data_ptr() < first.data_ptr() + first.nbytes()


def _as_tensor(array: Any) -> torch.Tensor:
    """A NumPy array is copied, since autograd could not tell if it changed before the backward pass."""
    if isinstance(array, torch.Tensor):
        return array
    copy = np.array(array, order="C")
    if copy.dtype.name == "bfloat16":  # which `from_numpy` does not know
        return torch.from_numpy(copy.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(copy)
