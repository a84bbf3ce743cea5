"""Runs the passes over recurrences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from semigemm.passes.recurrent.chunks import in_chunks
from semigemm.passes.recurrent.factoring import factored
from semigemm.passes.recurrent.inlining import with_makers_inside
from semigemm.passes.recurrent.running import with_running_totals
from semigemm.passes.recurrent.shifted import shifted
from semigemm.passes.recurrent.taps import with_narrow_taps
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.recurrence import Recurrence

Rewrite = Callable[[Recurrence], Sequence[Statement]]


def recurrent_passes(graph: Graph, large: int, splits_chains: bool) -> Iterator[tuple[str, Graph]]:
    """The graph after each pass, by the pass's name. A temporary of more than `large` bytes is not stored.

    `splits_chains` is for a device with thousands of threads.
    """
    if not any(isinstance(leaf, Recurrence) for leaf in graph.leaves):
        return
    passes: dict[str, Callable[[Graph], Graph]] = {
        "running totals": with_running_totals,
        "taps": with_narrow_taps,
        "inlining": partial(with_makers_inside, large=large),
        **({"chunks": partial(_each, in_chunks)} if splits_chains else {}),
        "factoring": partial(_each, factored),
        "shifted exponentials": partial(_each, shifted),
    }
    for name, change in passes.items():
        graph = change(graph)
        yield name, graph


def _each(rewrite: Rewrite, graph: Graph) -> Graph:
    """The graph with each recurrence replaced by some statements."""

    def rewritten(statements: Sequence[Statement]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, Either):
                then, otherwise = (tuple(rewritten(part)) for part in (statement.then, statement.otherwise))
                yield replace(statement, then=then, otherwise=otherwise)
            else:
                yield from rewrite(statement) if isinstance(statement, Recurrence) else [statement]

    return Graph(tuple(rewritten(graph.statements)), graph.outputs)
