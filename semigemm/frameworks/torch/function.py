"""Runs a stage on tensors, as a node of autograd's graph if any of them needs a gradient.

The contractions of a backward pass are stages too, so it can be differentiated in its turn.
"""

import cmath
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from semigemm.errors import DomainError
from semigemm.passes.gradient import rules
from semigemm.passes.gradient.adjoints import Backward, seed_of
from semigemm.passes.gradient.problems import CHAIN, copied_array, extents_of, inputs_of
from semigemm.passes.gradient.shifted import is_shiftable, shortcuts
from semigemm.passes.gradient.weights import with_correction
from semigemm.planning.output import arg_outputs
from semigemm.planning.plan import Settings
from semigemm.planning.planner import plan
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.runtime.backend import Backend, Frame, Preferences, Target
from semigemm.runtime.eager import eager
from semigemm.runtime.executable import Executable
from semigemm.runtime.libraries.torch import LIBRARY as TORCH
from semigemm.scalar import dtypes
from semigemm.scalar.expr import valued_loads
from semigemm.semiring.algebra import algebra_for

Tensors = dict[str, torch.Tensor]
_WORTH_SHIFTING = {"cpu": 1 << 20, "cuda": 1 << 28}  # terms; on a GPU, the survey costs a wait
_WORTH_LOOKING = {"cpu": 1 << 14, "cuda": 1 << 28}  # terms, for a look at a gradient; likewise
_LEAST_DEPTH = 8  # terms for each element of a gradient, below which that look costs more than it saves


@dataclass(frozen=True)
class Site:
    """Where and how stages run."""

    device: str
    backend: Backend
    preferences: Preferences
    settings: Settings

    def for_backward(self) -> "Site":
        """The user's schedule, order and limit were chosen for the forward pass."""
        preferences = replace(self.preferences, schedule=None, progress=False)
        target = Target(self.backend, preferences)
        settings = replace(self.settings, target=target, arg=False, optimize="auto", memory_limit=None)
        return replace(self, preferences=preferences, settings=settings)

    @property
    def kind(self) -> str:
        """Either "cpu" or "cuda"."""
        return self.device.partition(":")[0]

    def shifts(self, problem: Problem) -> bool:
        """Whether the problem is a log product whose backward pass should look for a shortcut."""
        return self.settings.check and is_shiftable(problem, _WORTH_SHIFTING[self.kind])

    def allocate(self, size: int) -> tuple[Any, int]:
        if self.device == "cpu":
            return self.backend.allocate(size, 0)
        return TORCH.empty((size,), "uint8", self.device)


class Stage:
    """A problem, ready to run. With `corrects`, a log-sum also writes the correction of its weights."""

    def __init__(self, problem: Problem, site: Site, corrects: bool = True) -> None:
        self.problem, self.site, self.inputs = problem, site, inputs_of(problem)
        self.corrects = corrects and rules.needs_correction(problem)
        self._forward = with_correction(problem) if self.corrects else problem
        self._needs_winners = rules.needs_winners(problem)
        self._executables: dict[bool, Executable] = {}
        self._gradients: dict[frozenset[str], _Gradient] = {}

    def __call__(self, tensors: Tensors, scalars: dict[str, Any]) -> torch.Tensor:
        """The output, which is also added to `tensors`, as are any winners."""
        inputs = [tensors[name] for name in self.inputs]
        wanted = torch.is_grad_enabled() and frozenset(n for n in self._valued if tensors[n].requires_grad)
        arg = self.site.settings.arg or bool(wanted and self._needs_winners)
        if not wanted:
            outputs = self.run(arg, scalars, inputs)
        else:
            if wanted not in self._gradients:
                self._gradients[wanted] = _Gradient(self, wanted)
            outputs = _Contraction.apply(self._gradients[wanted], arg, scalars, *inputs)
        tensors.update(zip((array.name for array in self.outputs(arg)), outputs, strict=True))
        return outputs[0]

    def outputs(self, arg: bool) -> tuple[Array, ...]:
        return (*self.problem.outputs, *arg_outputs(self.problem)) if arg else self._forward.outputs

    def executable(self, arg: bool) -> Executable:
        if arg not in self._executables:
            settings = replace(self.site.settings, arg=arg)
            if self.corrects:  # its factors are fused, so there is no order to give
                settings = replace(settings, optimize="auto")
            planned = plan(self._forward, settings)
            self._executables[arg] = Executable(planned, self.site.backend, self.site.preferences)
        return self._executables[arg]

    def run(self, arg: bool, scalars: dict[str, Any], inputs: Iterable[Any]) -> tuple[torch.Tensor, ...]:
        device, executable = self.site.device, self.executable(arg)
        owners = {
            name: tensor if tensor.stride() == array.strides else _laid_out(tensor, array)
            for (name, array), tensor in zip(self.inputs.items(), inputs, strict=True)
        }
        addresses = {name: tensor.data_ptr() for name, tensor in owners.items()}
        outputs = []
        for array in self.outputs(arg):
            output, addresses[array.name] = TORCH.empty(array.shape, array.dtype, device)
            outputs.append(output)
        stream = 0 if device == "cpu" else TORCH.stream(None, device)
        executable(Frame(addresses, scalars, stream, self.site.allocate, owners, TORCH.allow_reordering))
        return tuple(outputs)

    @cached_property
    def _valued(self) -> set[str]:
        if dtypes.kind(self.problem.outputs[0].dtype) < 2:  # such as a search for winners
            return set()
        values = (*(factor.element[0] for factor in self.problem.factors), *(self.problem.finaliser or ()))
        return {load.value.name for load in valued_loads(values)}


class _Product:
    """One contraction of a backward pass, in which zero times an infinite slope must be zero.

    A guarded multiplication is several times slower than a plain one, so a large product runs plainly, and
    again with the guard only if a NaN comes out.
    """

    def __init__(self, problem: Problem, site: Site, is_finite: bool) -> None:
        self.first = Stage(problem, site)
        self._copied, self._second = copied_array(problem), None
        if is_finite or len(problem.factors) == 1:
            return
        guarded = Stage(replace(problem, algebra=algebra_for(CHAIN, problem.algebra.dtypes)), site)
        work, size = math.prod(extents_of(problem).values()), math.prod(problem.outputs[0].shape)
        if work < max(_WORTH_LOOKING[site.kind], _LEAST_DEPTH * size):
            self.first = guarded
        elif site.settings.check or site.kind == "cpu":
            self._second = guarded

    def __call__(self, tensors: Tensors, scalars: dict[str, Any]) -> torch.Tensor:
        if self._copied:
            return tensors[self._copied]
        value = self.first(dict(tensors), scalars)
        if self._second and cmath.isnan(value.detach().sum().item()):
            return self._second(dict(tensors), scalars)
        return value


class _Pass:
    """A backward pass, ready to run."""

    def __init__(self, backward: Backward, site: Site) -> None:
        self.prelude = [Stage(problem, site) for problem in backward.prelude]
        self.adjoints = [
            (array, [_Product(part, site, backward.is_finite) for part in parts])
            for array, parts in backward.adjoints
        ]
        self.stages = [*self.prelude, *(part.first for _, parts in self.adjoints for part in parts)]

    def __call__(self, tensors: Tensors, scalars: dict[str, Any]) -> Tensors:
        for stage in self.prelude:
            stage(tensors, scalars)
        gradients: Tensors = {}
        for name, products in self.adjoints:
            parts = [product(tensors, scalars) for product in products]
            value = torch.complex(*parts) if len(parts) == 2 else parts[0]
            gradients[name] = gradients[name] + value if name in gradients else value
        return gradients


class _Gradient:
    """The gradients of a stage with respect to some of its inputs. `reads` is what must be kept for them."""

    def __init__(self, stage: Stage, wanted: frozenset[str]) -> None:
        self.stage, self.wanted, site = stage, wanted, stage.site.for_backward()
        self._general = _Pass(rules.backward(stage.problem, wanted, stage.corrects), site)
        faster = shortcuts(stage.problem, wanted) if not stage.corrects and site.shifts(stage.problem) else []
        self._shortcuts = [
            ([Stage(problem, site) for problem in survey], most_risk, _Pass(backward, site))
            for survey, most_risk, backward in faster
        ]
        surveys = (part for survey, _, _ in self._shortcuts for part in survey)
        self.reads = {n: a for part in (*self._general.stages, *surveys) for n, a in part.inputs.items()}
        self.seed: Array = seed_of(stage.problem).value

    def __call__(self, tensors: Tensors, scalars: dict[str, Any]) -> Tensors:
        gradients = self._choose(tensors, scalars)(tensors, scalars)
        for name in self.wanted - gradients.keys():
            array = self.stage.inputs[name]
            gradients[name] = TORCH.empty(array.shape, array.dtype, self.stage.site.device)[0].zero_()
        return gradients

    def _choose(self, tensors: Tensors, scalars: dict[str, Any]) -> _Pass:
        """The first shortcut that the data allows. Only the general pass can be differentiated."""
        risk = math.inf
        for survey, most_risk, shortcut in () if torch.is_grad_enabled() else self._shortcuts:
            if survey:
                risk = [stage(tensors, scalars) for stage in survey][-1].item()
            if risk <= most_risk:
                return shortcut
        return self._general


class _Contraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: _Gradient, arg: bool, scalars: dict[str, Any], *inputs: Any) -> Any:
        stage = gradient.stage
        outputs = stage.run(arg, scalars, inputs)
        names = (*stage.inputs, *(array.name for array in stage.outputs(arg)))
        kept = {
            n: tensor for n, tensor in zip(names, (*inputs, *outputs), strict=True) if n in gradient.reads
        }
        ctx.gradient, ctx.scalars, ctx.names = gradient, scalars, tuple(kept)
        ctx.save_for_backward(*kept.values())
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.set_materialize_grads(False)  # or each array of winners would get one of zeros
        return outputs

    @staticmethod
    @eager
    def backward(ctx: Any, seed: torch.Tensor | None, *_: Any) -> Any:
        gradient, stage, gradients = ctx.gradient, ctx.gradient.stage, {}
        if seed is not None:
            arrays = gradient.seed, *map(gradient.reads.get, ctx.names)
            pairs = zip(arrays, (seed.contiguous(), *ctx.saved_tensors), strict=True)
            tensors = {array.name: _checked(tensor, array, stage.site.device) for array, tensor in pairs}
            gradients = gradient(tensors, ctx.scalars)
        return None, None, None, *map(gradients.get, stage.inputs)


def _checked(tensor: torch.Tensor, array: Array, device: str) -> torch.Tensor:
    """A tensor that autograd hands to a backward pass, in a form that kernels can read."""
    found, _, tensor = TORCH.view(tensor, array.name)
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
