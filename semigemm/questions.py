"""The public questions about a network. Each takes `einsum`'s arguments and options."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from semigemm.api import einsum_call, runs_as_tree
from semigemm.errors import DomainError, NotationError, SemiringError
from semigemm.networks import draws, ranking
from semigemm.networks import marginals as outward
from semigemm.networks.exact import exactly
from semigemm.networks.explanation import NetworkExplanation
from semigemm.networks.fitting import Question
from semigemm.networks.reading import closed, network_in
from semigemm.networks.solver import Network, solver_for
from semigemm.networks.values import tree_for
from semigemm.runtime.draws import seed_from
from semigemm.runtime.eager import one_node
from semigemm.runtime.options import Options
from semigemm.semiring.catalogue import DEFAULT


@one_node
def marginals(*network: Any, **options: Any) -> tuple[Any, dict[Hashable, Any]]:
    """The network's total, and for each label what `einsum` gives with that label kept.

    >>> total, by_label = sg.marginals("i,ij", [1.0, 3.0], [[1.0, 1.0], [0.0, 2.0]])
    >>> total, by_label["j"] / total
    (np.float64(8.0), array([0.125, 0.875]))
    """
    given, parsed = _read(network, options, Question.MARGINALS)
    if parsed.dtype == "object":
        solver, found = exactly(given, Question.MARGINALS, parsed, outward.marginals)
    else:
        solver, operands = solver_for(given, Question.MARGINALS, parsed)
        found = outward.marginals(solver, operands)
    return found[0], dict(zip(solver.model.labels, found[1:], strict=True))


@one_node
def sample(*network: Any, size: int = 1, rng: Any = None, **options: Any) -> dict[Hashable, Any]:
    """Draws `size` assignments, each in proportion to its weight; over a counting semiring, among the optima.

    `rng` is a seed or anything else that `numpy.random.default_rng` takes.

    >>> sg.sample("i,ij", [0.0, 3.0], [[1.0, 1.0], [0.0, 2.0]], size=3, rng=0)
    {'i': array([1, 1, 1]), 'j': array([1, 1, 1])}
    """
    given, parsed = _read(network, options, Question.SAMPLE)
    weigh, size = draws.weigher(parsed.semiring or DEFAULT), _whole(size, "size")
    solver, operands = solver_for(given, Question.SAMPLE, parsed, size)
    generator = np.random.default_rng(seed_from(rng, is_traced=False))
    return dict(zip(solver.model.labels, draws.draws(solver, operands, weigh, size, generator), strict=True))


@one_node
def best(*network: Any, count: int = 1, **options: Any) -> tuple[Any, dict[Hashable, Any]]:
    """The values of the `count` best assignments, best first, and each label's value in each of them.

    They are all different. There are fewer if fewer are possible: one whose value is the zero is not.

    >>> sg.best("i,ij", [0, 3], [[1, 5], [0, 1]], count=3, semiring="max_plus")
    (array([5, 4, 3]), {'i': array([0, 1, 1]), 'j': array([1, 1, 0])})
    """
    given, parsed = _read(network, options, Question.BEST)
    ranking.require_order(parsed.semiring or DEFAULT)
    solver, operands = solver_for(given, Question.BEST, parsed, count := _whole(count, "count"))
    values, *labels = ranking.best(solver, operands, count)
    return values, dict(zip(solver.model.labels, labels, strict=True))


def explain(
    *network: Any, out: Any = None, order: str = "K", casting: Any = None, **options: Any
) -> NetworkExplanation:
    """What `einsum` would run: the width, the cost and a rough time, and then each step with its labels.

    Nothing is compiled or run.

    >>> sg.explain("ij,jk,k->i", np.ones((8, 8)), np.ones((8, 8)), np.ones(8)).labels
    ((('j',), ('k',)), (('i',), ('j',)))
    """
    if not network:
        network_in(network)  # which refuses it
    if runs_as_tree(network, out, order, casting, options) and (
        found := tree_for(network_in(network), Options.parse(options))
    ):
        return NetworkExplanation.of_tree(*found)
    program, named = einsum_call(network, out, order, casting, options)
    return NetworkExplanation.of_statement(program.explain(**named), program._script.statements[0].labels)


def _read(arguments: tuple[Any, ...], given: dict[str, Any], question: Question) -> tuple[Network, Options]:
    options, name = Options.parse(given), question.value
    if options.semiring and not options.semiring.commutative:
        raise SemiringError(f"{name} needs a times that commutes, unlike that of {options.semiring.name}")
    if options.has_long_elements and question is not Question.MARGINALS:
        advice = (
            "; float64 holds counts of any size closely enough to draw by"
            if options.dtype == "object"
            else ""
        )
        raise NotationError(
            f"{name} does not take {options.long_elements}{advice if name == 'sample' else ''}"
        )
    return closed(network_in(arguments), name), options


def _whole(number: Any, name: str) -> int:
    if isinstance(number, bool) or not hasattr(number, "__index__") or np.ndim(number) or number < 0:
        raise DomainError(f"{name} must be a whole number from 0 up, not {number!r}")
    return int(number)
