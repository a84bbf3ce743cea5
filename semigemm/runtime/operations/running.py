"""Runs an operation on a framework's memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from semigemm.errors import HostMemoryError
from semigemm.passes.gradient.chain import completed
from semigemm.problem.operands import size_of
from semigemm.runtime.backend import Frame
from semigemm.runtime.operations.operation import Operation, remembered
from semigemm.runtime.placement import Allocator, backend_of
from semigemm.runtime.runs import APART, Run


@remembered
def placed(operation: Operation, device: str) -> "Placed":
    return Placed(operation, device)


class Placed:
    """An operation, planned for one device. Raises as it is made if the work cannot fit its memory."""

    def __init__(self, operation: Operation, device: str) -> None:
        self._operation, site = operation, operation.bound.site
        site = replace(site, device=device, backend=backend_of(device, site.options, site.backend_for))
        site = replace(site.for_backward() if operation.order else site, operands={})
        graph, solver, large = operation.form
        graph = completed(graph).pruned()
        self.site, self._runs = site, [Run.in_blocks(graph, site, size=large)]
        self._solved = 0  # the bytes of the solver's outputs
        if solver and any(array.name in graph.inputs for array in solver.graph.outputs):
            options = replace(site.options, check=site.options.check or solver.must_check)
            self._runs.insert(0, Run.in_blocks(solver.graph, replace(site, options=options), solver.method))
            self._solved = size_of(set(solver.graph.outputs).difference(graph.outputs))
        for run in self._runs:
            run.require()
        self._inputs, self._outputs = (
            [a.name for a in arrays] for arrays in (operation.inputs, graph.outputs)
        )

    def __call__(
        self,
        inputs: Sequence[int],
        outputs: Sequence[int],
        scalars: Mapping[str, Any],
        stream: int,
        allocate: Allocator,
    ) -> None:
        """Reads and writes the arrays at these addresses, or queues the kernels that will."""
        frame = Frame(
            dict(zip(self._inputs, inputs, strict=True)),
            dict(scalars),
            stream,
            allocate,
            is_deterministic=self.site.library.is_deterministic,
            outputs=dict(zip(self._outputs, outputs, strict=True)),
        )
        self._operation.bound.convert(frame.scalars)
        if self._has_operands:
            self._operation.bound.check_laws_in(frame, self.site)
        try:
            for run in self._runs:
                run(frame)
        except MemoryError as error:
            raise HostMemoryError.of(error) from error

    @cached_property
    def _has_operands(self) -> bool:
        """Whether the inputs begin with those of one whole call, which an empty batch's do not."""
        pairs = zip(self._operation.inputs, self._operation.bound.arrays.values(), strict=False)
        return all(own.nbytes >= single.nbytes for own, single in pairs)

    @cached_property
    def temporary_memory(self) -> int:
        """The most bytes that a usual run allocates at once."""
        most, made = 0, set[Any]()
        for step in (step for run in self._runs for step in run.usual_steps()):
            made.update(array for array in step.stage.new_outputs if array.name in self._outputs)
            most = max(most, step.stage.memory(step.executable(APART)) - size_of(made))
        return most + self._solved

    @cached_property
    def may_wait(self) -> bool:
        """Whether the host may wait for the device during a run, so that a CUDA graph cannot hold one."""
        return self.site.options.tune or any(run.may_wait for run in self._runs)
