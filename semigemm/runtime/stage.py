"""One statement of a call, and where it runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from semigemm.passes.gradient.paths import Rewriting
from semigemm.passes.sparse.matrices import Matrices
from semigemm.planning.plan import Plan, Settings
from semigemm.planning.planner import plan
from semigemm.problem.graph import Leaf
from semigemm.problem.operands import Array, size_of
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.problem.walk import Walk
from semigemm.runtime import layouts
from semigemm.runtime.backend import Backend, Frame
from semigemm.runtime.executable import Executable
from semigemm.runtime.libraries.base import Library
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.options import Options
from semigemm.semiring.laws import Law


class Method(NamedTuple):
    """How a call's statement is planned, and the arrays that its arg form returns beside the values."""

    name: str = "contraction"
    plan: Callable[[Problem, Settings], Plan] = plan
    winners: Callable[[Problem], tuple[Array, ...]] = arg_outputs
    laws: tuple[Law, ...] = ()  # that the plan relies on, beyond those of the problem itself
    for_gradients: Callable[[Problem], Rewriting] | None = None  # needed unless it is a contraction
    for_dask: Callable[..., list[Any]] | None = None  # makes the lazy result, if slices cannot
    can_be_sliced: bool = False  # whether its problem means the sum that `planning.slices` cuts
    for_sparse: Callable[[Problem, Matrices, bool], Problem] | None = (
        None  # needed unless it is a contraction
    )


CONTRACTION = Method(can_be_sliced=True)
L = TypeVar("L", bound=Leaf | Walk)


@dataclass(frozen=True)
class Site:
    """Where a call's arrays lie, what runs its kernels, and what makes its new arrays."""

    device: str
    backend: Backend
    backend_for: Callable[[str], Backend]
    library: Library
    options: Options
    operands: Mapping[str, Array]  # as they lie in memory, where a problem may have the layouts of copies
    is_strict: bool = True  # whether work that cannot be cut to fit `memory_limit` is refused

    @cached_property
    def staged(self) -> bool:
        """Whether the arrays are the host's, and are copied to the back end's device."""
        return self.device == "cpu" and not self.backend.shares_host_memory

    def make(self, array: Array, is_kept: bool, frame: Frame) -> None:
        """Gives a new array its memory. One that `is_kept` outlives the run."""
        if is_kept and frame.outputs is None:
            made = self.library.empty(array.shape, array.dtype, self.device)
        elif is_kept and frame.outputs and array.name in frame.outputs:
            made = None, frame.outputs[array.name]
        elif self.staged:
            made = NUMPY.empty((array.nbytes,), "uint8", "cpu")
        else:
            made = frame.allocate(max(1, array.nbytes))
        frame.owners[array.name], frame.addresses[array.name] = made

    def number_in(self, array: Array, frame: Frame) -> Any:
        """The one element of an array that a statement has made. On a GPU, this waits for it."""
        return self.numbers_in(array, frame).item()

    def numbers_in(self, array: Array, frame: Frame) -> np.ndarray:
        """A copy, on the host, of an array that a statement has made. On a GPU, this waits for it."""
        address, numbers = frame.addresses[array.name], np.empty(array.shape, array.dtype)
        if self.device != "cpu" and numbers.size:
            self.backend.read(address, numbers, frame.stream)
        elif numbers.size:
            numbers[...] = layouts.host_view(array, address).view(array.dtype)
        return numbers

    def for_backward(self) -> "Site":
        """The user's schedule was chosen for the forward pass, and their limit leaves out the gradients."""
        return replace(self, options=replace(self.options, schedule=None, progress=False), is_strict=False)


@dataclass(frozen=True, eq=False)
class Stage(Generic[L]):
    """A statement at a site. Earlier statements' arrays take `held` bytes while it runs."""

    problem: L
    site: Site
    method: Method = CONTRACTION
    held: int = 0

    @cached_property
    def inputs(self) -> list[Array]:
        """The arrays that it reads or writes into, as they lie in memory."""
        return [self.site.operands.get(name, array) for name, array in self.problem.reads.items()]

    @cached_property
    def new_outputs(self) -> tuple[Array, ...]:
        values = self.problem.outputs if self.problem.assignment == ":=" else ()
        problem: Leaf | Walk = self.problem
        if isinstance(problem, Problem) and problem.arg:
            return (*values, *self.method.winners(problem))
        return values

    @cached_property
    def outputs(self) -> tuple[Array, ...]:
        """All the arrays that it writes, as they lie in memory."""
        given = () if self.problem.assignment == ":=" else self.problem.outputs
        return (*(self.site.operands.get(array.name, array) for array in given), *self.new_outputs)

    def whole(self: "Stage[Problem]", settings: Settings) -> Executable:
        """The stage's plan, with nothing cut into slices."""
        plan = self.method.plan(self.problem, settings)
        given = {array.name for array in (*self.inputs, *self.outputs)}
        return Executable.of(plan, given, self.site.backend, self.site.options.preferences)

    def memory(self, executable: Executable) -> int:
        """The most bytes that the call adds to the device's use while this runs, new outputs included."""
        if executable.takes_host_arrays:
            return executable.temporary_memory()
        others = sum(map(layouts.stored_size, self.inputs)) if self.site.staged else self.held
        return others + size_of(self.new_outputs) + executable.temporary_memory()
