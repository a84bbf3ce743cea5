"""Questions about networks on one thread, in CPU time. For real models, see `benchmarks.networks`."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cotengra
import numpy as np
import opt_einsum

import semigemm as sg
from benchmarks import networks
from benchmarks.cpu_common import threads
from benchmarks.harness import Figure
from benchmarks.networks import HARD_CORE, cubic_graph, values_of


def seconds(call: Callable[[], Any], repeats: int = 5) -> float:
    """The least time of some calls."""
    times = []
    with threads(1):
        for _ in range(repeats):
            start = time.process_time()
            call()
            times.append(time.process_time() - start)
    return min(times)


def network_at(path: Path | None) -> list[Any]:
    return networks.log_weights(path) if path else networks.spin_glass(14)


def against_total(network: list[Any], question: Callable[[], Any], semiring: str, most: float) -> Figure:
    alone = partial(sg.einsum, *network, [], semiring=semiring)
    total, asked = np.min([(seconds(alone, 2), seconds(question, 2)) for _ in range(7)], axis=0)  # in turns
    return Figure(asked / total, "× the total", at_most=most, note=f"total {total * 1e3:.3g} ms")


def marginals(path: Path | None) -> Figure:
    question = partial(sg.marginals, *(network := network_at(path)), semiring="log")
    total, found = question()
    if path:
        expected = dict(enumerate(networks.published_marginals(path)))
    else:
        expected = {(3, 4): np.exp(sg.einsum(*network, [(3, 4)], semiring="log") - total)}
    for label, marginal in expected.items():
        np.testing.assert_allclose(np.exp(found[label] - total), marginal, atol=1e-6)
    return against_total(network, question, "log", 4)


def samples(path: Path | None) -> Figure:
    question = partial(sg.sample, *(network := network_at(path)), size=1000, rng=0, semiring="log")
    drawn, (total, found) = question(), sg.marginals(*network, semiring="log")
    for label, marginal in found.items():
        shares = np.bincount(drawn[label], minlength=len(marginal)) / 1000
        np.testing.assert_allclose(shares, np.exp(marginal - total), atol=0.08)
    return against_total(network, question, "log", 5)


def ten_best(path: Path | None) -> Figure:
    question = partial(sg.best, *(network := network_at(path)), count=10, semiring="max_plus")
    values, assignments = question()
    np.testing.assert_allclose(values, values_of(network, assignments))
    np.testing.assert_allclose(values[0], sg.einsum(*network, [], semiring="max_plus"))
    return against_total(network, question, "max_plus", 5)


def order(path: Path | None) -> Figure:
    network = network_at(path)
    inputs, _, sizes = cotengra.interface.canonicalize_inputs(
        network[1::2], (), [x.shape for x in network[::2]]
    )[:3]
    theirs = (
        cotengra.RandomGreedyOptimizer(seed=0, parallel=False).search(inputs, (), sizes).contraction_cost()
    )
    ours = sg.explain(*network, [], semiring="log").cost
    return Figure(ours / theirs, "× cotengra's terms", at_most=2, note=f"{ours:.2g} terms")


def all_optima() -> Figure:
    network = cubic_graph(np.array([0.0, 1.0]), np.where(HARD_CORE, 0, -np.inf))
    question = partial(sg.best, *network, count=264, semiring="max_plus")
    assert values_of(network, question()[1]).tolist() == [53] * 264
    return Figure(seconds(question), "s", at_most=5)


def exact_count() -> Figure:
    count = partial(sg.einsum, *cubic_graph(np.ones(2, int), HARD_CORE), [], dtype=object)
    assert count() == networks.INDEPENDENT_SETS
    return Figure(seconds(count), "s", at_most=1)


def independence_polynomial(dtype: type) -> Figure:
    network = cubic_graph(np.eye(2, dtype=int), HARD_CORE[:, :, None])
    coefficients = partial(sg.einsum, *network, [], semiring=sg.polynomial(53), dtype=dtype)
    assert coefficients()[[0, 1, 53]].tolist() == [1, 120, 264]
    return Figure(seconds(coefficients, 1), "s")


def batch() -> Figure:
    fugacities, edge = np.random.default_rng(0).random((55, 2)), HARD_CORE.astype(float)
    together = partial(sg.einsum, *cubic_graph(fugacities, edge, ("batch",)), ["batch"])
    singles = [cubic_graph(row, edge) for row in fugacities]
    np.testing.assert_allclose(together(), [sg.einsum(*single, []) for single in singles])
    apart = seconds(lambda: [sg.einsum(*single, []) for single in singles], 3)
    return Figure(seconds(together), "s", at_most=apart, peers={"separate calls": apart})


def first_call(count: int, length: int, most: float | None = None) -> Figure:
    """The first call on so many chains of this length, once their kernels have been compiled."""
    tables = np.random.default_rng(0).random((count * length, 2, 2))
    tables /= tables.sum(2, keepdims=True)  # so that each chain sums to 2
    starts = (at + at // length for at in range(len(tables)))
    network = [x for table, at in zip(np.log(tables), starts, strict=True) for x in (table, [at, at + 1])]
    sg.einsum(*network[: min(len(network) // 4 * 2, 30_000)], [], semiring="log")
    totals = []
    ours = seconds(lambda: totals.append(sg.einsum(*network, [], semiring="log")), 1)
    np.testing.assert_allclose(totals[0], count * np.log(2), atol=1e-6)
    if count == 1:
        return Figure(ours, "s", at_most=most)
    parts = [
        [x for at, table in enumerate(own) for x in (table, [at, at + 1])] for own in np.split(tables, count)
    ]
    theirs = seconds(lambda: [opt_einsum.contract(*part, []) for part in parts], 1)
    return Figure(ours, "s", at_most=theirs, peers={"opt_einsum on each": theirs})


ROWS = {
    **{
        f"{path.stem if path else 'spin glass, 14 × 14'}: {row.__name__.replace('_', ' ')}": partial(
            row, path
        )
        for path in (None, *networks.MODELS)
        for row in (marginals, samples, ten_best, order)
    },
    "cubic graph: all 264 optima": all_optima,
    "cubic graph: exact count": exact_count,
    "cubic graph: polynomial in float64": partial(independence_polynomial, float),
    "cubic graph: exact polynomial": partial(independence_polynomial, object),
    "cubic graph: a batch of 55": batch,
    "first call: a chain of 9,000": partial(first_call, 1, 9000, 1),
    "first call: 20,000 chains of 3": partial(first_call, 20_000, 3),
    "first call: a chain of 1,000,000": partial(first_call, 1, 1_000_000),
}
