"""The ordinary call: it runs a graph's kernels on the operands' memory, and returns new arrays."""

from functools import cached_property, partial
from typing import Any, Self

from semigemm.passes.gradient.chain import completed
from semigemm.passes.gradient.splitting import in_stages
from semigemm.passes.writes import with_writes_last
from semigemm.problem.graph import Graph
from semigemm.runtime import mappings
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.backend import Frame
from semigemm.runtime.bound import Bound, Call
from semigemm.runtime.gradients import with_gradients
from semigemm.runtime.overlap import OverlapFinder, Overlaps
from semigemm.runtime.runs import APART, Run


class Direct:
    """Runs the bound script, or another `graph` of the same operands."""

    def __init__(self, bound: Bound, graph: Graph | None = None) -> None:
        self.bound, self.graph = bound, graph or _graph_of(bound)
        self._overlaps = OverlapFinder(bound.arrays, list(bound.given_outputs), bound.site.staged)
        self._fitting: set[Overlaps] = set()
        self.repeat: Any = None  # see `runtime.repeat`

    @cached_property
    def run(self) -> Run:
        return Run.in_blocks(self.graph, self.bound.site, self.bound.method)

    def __call__(self, arguments: Arguments) -> Any:
        bound, outputs = self.bound, []
        bound.check_laws(arguments)
        frame = self.finished_frame(arguments)
        for array in self.graph.outputs:
            if array.name in bound.given_outputs:
                outputs.append(bound.given_array(array.name, arguments))
                bound.signatures[array.name].library.written(outputs[-1], arguments.owners[array.name])
            else:
                outputs.append(bound.site.library.result(frame.owners[array.name], frame.stream))
        return bound.returned(outputs)

    def resolved(self, arguments: Arguments) -> Self:
        return self

    def finished_frame(self, arguments: Arguments) -> Frame:
        """Runs the graph, and returns the frame that holds its outputs."""
        overlaps = self.overlaps(arguments)
        if overlaps not in self._fitting:
            self.run.require(overlaps)
            self._fitting.add(overlaps)
        self.bound.convert(arguments.scalars)
        try:
            return self.bound.streams.run(partial(self._run, overlaps, arguments), arguments.owners)[0]
        except KeyboardInterrupt as interrupt:
            if names := dict.fromkeys(keyword for keyword, _ in self.bound.given_outputs.values()):
                interrupt.add_note(f"semigemm was stopped, and {' and '.join(names)} may be partly written")
            raise

    def overlaps(self, arguments: Arguments) -> Overlaps:
        """Which operands share memory with an output."""
        given, addresses = self.bound.given_outputs, arguments.addresses
        if not given:
            return APART
        if self.bound.site.device == "cpu":  # two mappings of one file have different addresses
            return self._overlaps(mappings.comparable(addresses, arguments.owners, list(given)))
        return self._overlaps(addresses)

    def _run(self, overlaps: Overlaps, arguments: Arguments, stream: int) -> Frame:
        allocate, is_deterministic = (
            self.bound.streams.allocator(stream),
            self.bound.site.library.is_deterministic,
        )
        frame = Frame(
            arguments.addresses, arguments.scalars, stream, allocate, arguments.owners, is_deterministic
        )
        self.run(frame, overlaps)
        return frame


class WithPaths:
    """Gives the values from a call that autograd records, and the paths from one that it does not see."""

    def __init__(self, values: Call, bound: Bound) -> None:
        self.bound, self._values = bound, values
        indices = Graph(bound.graph.statements, bound.winners)
        self._indices = Direct(bound, indices.pruned())

    def __call__(self, arguments: Arguments) -> Any:
        frame = self._indices.finished_frame(arguments)  # first, since the other call may write an operand
        result = self.bound.site.library.result
        indices = [result(frame.owners[array.name], frame.stream) for array in self.bound.winners]
        return self._values(
            Arguments(self.bound.script, self.bound.options.semiring, arguments.given)
        ), indices

    def resolved(self, arguments: Arguments) -> Self:
        return self


def _graph_of(bound: Bound) -> Graph:
    if not bound.wanted:
        return with_writes_last(bound.graph)
    wanted = [array for operand in bound.wanted for array in operand.arrays]
    graph = in_stages(bound.graph, [array.name for array in wanted])
    return completed(with_gradients(graph, wanted, bound.site, chooses=True)).pruned()
