"""The orders of networks, their size, and what `explain` says of them."""

import math
import random

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same
from tests.networks.models import copies, graph_network, grid_edges

VERTEX, EDGE = np.array([1.0, 2.0]), np.array([[1.0, 1.0], [1.0, 0.0]])


def cubic_edges(count, seed=0):
    """A ring with a random matching."""
    shuffled = random.Random(seed).sample(range(count), count)
    return [*((v, (v + 1) % count) for v in range(count)), *zip(shuffled[::2], shuffled[1::2], strict=True)]


def cotengra_tree(arguments, optimizer):
    symbols = {label: chr(256 + label) for sublist in arguments[1::2] for label in sublist}
    inputs = [tuple(map(symbols.get, sublist)) for sublist in arguments[1::2]]
    return optimizer.search(inputs, (), dict.fromkeys(symbols.values(), 2))


@pytest.mark.parametrize("vertices", [4, 70])
def test_a_batch_costs_no_more_than_its_separate_calls(vertices):
    single = graph_network(cubic_edges(vertices), VERTEX, EDGE)
    batched = list(single)
    batched[: 2 * vertices] = [x for v in range(vertices) for x in (np.ones((55, 2)), ["batch", v])]
    assert sg.explain(*batched, ["batch"]).cost <= 55 * sg.explain(*single, []).cost


def test_the_default_order_rivals_cotengra_and_its_tree_is_followed():
    cotengra = pytest.importorskip("cotengra")
    arguments = graph_network(cubic_edges(90), VERTEX, EDGE)
    tree = cotengra_tree(arguments, cotengra.RandomGreedyOptimizer(max_repeats=8, seed=0, parallel=False))
    assert sg.explain(*arguments, []).cost <= 2 * tree.contraction_cost()
    assert sg.explain(*arguments, [], optimize=tree).cost == tree.contraction_cost()
    assert_same(sg.marginals(*arguments, optimize=tree)[0] / sg.einsum(*arguments, []), 1, tolerance=1e-12)


def test_an_elimination_order_is_followed():
    arguments = graph_network(grid_edges(5), VERTEX, EDGE)
    order = sorted({v for edge in grid_edges(5) for v in edge}, key=lambda v: (-v[1], v[0]))
    explanation = sg.explain(*arguments, [], optimize=order)
    assert [label for _, summed in explanation.labels for label in summed][:15] == order[:15]
    assert sg.einsum(*arguments, [], optimize=order) == sg.marginals(*arguments, optimize=order)[0]


@pytest.mark.parametrize(
    "order, message",
    [("i", "lacks label j"), ("jkx", "'x', which is not a label"), ("ijkk", "repeats a label")],
)
def test_a_wrong_elimination_order_is_refused(order, message):
    with pytest.raises(sg.NotationError, match=message):
        sg.einsum("ij,jk,k->", EDGE, EDGE, VERTEX, optimize=list(order))


def test_the_order_is_searched_with_the_limit_in_mind():
    arguments = graph_network(cubic_edges(110), VERTEX, EDGE)
    whole = sg.explain(*arguments, [])
    sliced = sg.explain(*arguments, [], memory_limit=whole.memory // 8)
    assert sliced.memory <= whole.memory // 8
    assert sliced.cost < 3 * whole.cost


def test_costly_slices_are_announced():
    arguments = graph_network(cubic_edges(110), VERTEX, EDGE)
    with pytest.warns(UserWarning, match=r"slices with [\d,]+ times the work"):
        sg.explain(*arguments, [], optimize="greedy", memory_limit=20_000)


def test_explain_opens_with_the_width_and_names_the_labels():
    explanation = sg.explain(np.ones((8, 4)), ["<b>", 1], np.ones((4, 2)), [1, 2], np.ones(2), [2], ["<b>"])
    first, _, _, heading, one, two = repr(explanation).splitlines()
    assert first.startswith("width 3, cost 40 terms, about ")
    assert ("sums → keeps" in heading, "2 → 1" in one, "1 → <b>" in two) == (True, True, True)
    assert "1 → &lt;b&gt;" in explanation._repr_html_()


def test_a_long_chain_is_planned_as_a_few_programs(monkeypatch):
    made, original = [], sg.Program.__init__
    monkeypatch.setattr(sg.Program, "__init__", lambda *arguments: made.append(1) or original(*arguments))
    chain = [x for at in range(12_000) for x in (np.array([[0.0, 1.0], [3.0, 0.0]]), [at, at + 1])]
    assert_same(sg.einsum(*chain, [12_000, 0], semiring="max_plus"), [[24_000, 23_999], [23_997, 24_000]])
    assert len(made) < 10
    with pytest.raises(sg.NotationError, match="best gives its optimum"):
        sg.argeinsum(*chain, [], semiring="max_plus")


def test_many_like_components_take_few_steps():
    arguments = copies(4096 + 17, lambda rng, shape: np.full(shape, 0.5))
    assert len(sg.explain(*arguments, [], semiring="log").steps) < 40
    expected = (4096 + 17) * (1.5 + math.log(12)) + 0.5 + math.log(4)
    assert_same(sg.einsum(*arguments, [], semiring="log"), expected, tolerance=1e-12)


def test_a_large_network_keeps_the_rules_of_einsum():
    """An ellipsis, a stretched axis, a diagonal, an implied output and a narrow dtype."""
    ring = [x for at in range(1100) for x in (np.eye(2, dtype=np.int8), [at, (at + 1) % 1100])]
    extra = [
        np.int8([[1, 2], [3, 4], [5, 6]]),
        [..., 0],
        np.int8([[[1, 0], [0, 2]]]),
        [..., 5, 5],
        np.int8([1, 3]),
        [-1],
    ]
    assert_same(sg.einsum(*ring, *extra), np.outer([5, 11, 17], [1, 3]), np.int8)
