"""The graphs of a call with gradients, for any array library."""

import math
from collections.abc import Collection, Sequence

from semigemm.passes.blocks import large_statements, largest_kept
from semigemm.passes.gradient import chain
from semigemm.passes.gradient.activity import dependents
from semigemm.passes.gradient.ledger import Thresholds
from semigemm.passes.sparse.pulling import pulled
from semigemm.problem.copies import copying, elementwise
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array, size_of
from semigemm.problem.sparse import holds_pattern
from semigemm.runtime.stage import Site
from semigemm.scalar import dtypes
from semigemm.scalar.build import const

WORTH_SHIFTING = {"cpu": 1 << 20, "cuda": 1 << 28}  # terms; on a GPU, the survey costs a wait
WORTH_LOOKING = {"cpu": 1 << 14, "cuda": 1 << 28}  # terms, for a look at a gradient; likewise


def thresholds_of(graph: Graph, site: Site, held: int = 0) -> Thresholds:
    """Of `memory_limit`, so many bytes are `held` by the results."""
    kind, options = "cpu" if site.backend.name == "cpu" else "cuda", site.options
    return Thresholds(
        shifting=WORTH_SHIFTING[kind],
        looking=WORTH_LOOKING[kind],
        large=largest_kept(chain.completed(graph), options.memory_limit),
        room=math.inf if options.memory_limit is None else options.memory_limit - held,
    )


def parts_of(site: Site) -> dict[str, Array]:
    """The arrays of sparse patterns along which gradients may be summed. The CPU scatters instead."""
    operands = {} if site.backend.scatters_in_order else site.operands
    return {name: array for name, array in operands.items() if holds_pattern(array)}


def with_gradients(graph: Graph, wanted: Sequence[Array], site: Site, chooses: bool) -> Graph:
    """A graph in stages, with more outputs: for each wanted input, the gradient of its output's sum.

    Of a tuple, that is the first field of floats.
    """
    output = next(array for array in graph.outputs if dtypes.kind(array.dtype) > 1)
    seeds = {output.name: output._replace(name=f"ones like {output.name}")}
    ones = [elementwise("start the gradient", seed, lambda *at: const(1)) for seed in seeds.values()]
    thresholds = thresholds_of(graph, site, size_of((*wanted, *graph.outputs, *seeds.values())))
    backward = pulled(chain.backward(graph, wanted, seeds, thresholds, chooses), graph, parts_of(site))
    statements, outputs = [*graph.statements, *ones, *backward.statements], list(graph.outputs)
    for array, gradient in zip(wanted, backward.outputs, strict=True):
        if gradient in outputs:  # two gradients are equal, but each must be an array of its own
            own = gradient._replace(name=f"own gradient for {array.name}")
            statements.append(copying(gradient, own, ":="))
            gradient = own
        outputs.append(gradient)
    return Graph(tuple(statements), tuple(outputs))


class Passes:
    """A graph in stages, as a forward pass that keeps what a later backward pass reads.

    A large temporary is not kept. The backward pass makes it again, in blocks. It may also read `parts`.
    """

    def __init__(
        self, graph: Graph, wanted: Sequence[Array], site: Site, parts: Collection[Array] = ()
    ) -> None:
        self._parts = {array.name: array for array in parts}
        self._graph, self._wanted, self.thresholds = graph, wanted, thresholds_of(graph, site)
        self._large = large_statements(graph, self.thresholds.large)
        self._prefix = "seed of "
        while any(name.startswith(self._prefix) for name in graph.inputs):  # it is a backward pass itself
            self._prefix += "seed of "
        self.differentiable = dependents(graph, [array.name for array in wanted])
        reached = graph.reached_from(array.name for array in wanted)  # if only through a step function
        self.differentiable.update(
            array.name for array in graph.outputs if array.name in reached and dtypes.kind(array.dtype) > 1
        )

        outputs = [array for array in graph.outputs if array.name in self.differentiable]
        seeds = {self.seed_for(array).name for array in outputs}
        reads = chain.completed(self.backward(outputs, chooses=True)).pruned().inputs
        self.kept = [array for name, array in reads.items() if name not in seeds]
        inputs = chain.completed(Graph(graph.statements, tuple(self.kept))).inputs
        made = (array for array in self.kept if array.name not in inputs)
        self.forward = Graph(graph.statements, tuple(dict.fromkeys((*graph.outputs, *made))))

    def backward(self, seeded: Collection[Array], chooses: bool) -> Graph:
        """The pass from the seeds of these outputs of the forward pass. Its outputs are the gradients."""
        seeds = {array.name: self.seed_for(array) for array in seeded}
        found = chain.backward(self._graph, self._wanted, seeds, self.thresholds, chooses)
        found = pulled(found, self._graph, self._parts)
        return Graph((*self._large, *found.statements), found.outputs)

    def seed_for(self, output: Array) -> Array:
        """The array that holds the gradient with respect to an output."""
        return Array.contiguous(self._prefix + output.name, output.dtype, output.shape)
