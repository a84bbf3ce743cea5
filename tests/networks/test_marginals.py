"""`marginals`, against brute force and against einsum with each label kept."""

import math
import operator
import tracemalloc

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same
from tests.networks.models import (
    all_values,
    copies,
    extents_of,
    graph_network,
    grid_edges,
    random_network,
    scores,
)


def by_brute_force(arguments, plus, times):
    values = all_values(arguments, times)
    return plus(values.values()), {
        label: [plus(v for point, v in values.items() if point[axis] == x) for x in range(extent)]
        for axis, (label, extent) in enumerate(extents_of(arguments).items())
    }


def assert_marginals(found, expected, **how):
    assert_same(found[0], expected[0], **how)
    assert list(found[1]) == list(expected[1])
    for label, marginal in expected[1].items():
        assert_same(found[1][label], marginal, **how)


def from_einsum(arguments, labels, **options):
    return sg.einsum(*arguments, [], **options), {x: sg.einsum(*arguments, [x], **options) for x in labels}


@pytest.mark.parametrize("seed", range(30))
def test_sums_of_products(on, seed):
    arguments = random_network(seed)
    assert_marginals(on.marginals(*arguments), by_brute_force(arguments, sum, operator.mul), dtype=float)


@pytest.mark.parametrize("seed", [3, 7])
def test_max_marginals(on_any, seed):
    arguments = random_network(seed, scores)
    found = on_any.marginals(*arguments, semiring="max_plus")
    assert_marginals(found, by_brute_force(arguments, max, operator.add))


@pytest.mark.full
@pytest.mark.parametrize(
    "dtypes, options",
    [
        ("bool", {}),
        ("int8", {}),
        ("uint8", {"semiring": "min_plus"}),
        ("float16", {}),
        ("float32 int32", {"semiring": "max_min"}),
        ("float64", {"dtype": "float16"}),
        ("float64", {"dtype": "int32"}),
        ("int64", {"semiring": "log"}),
        ("int64", {"semiring": "gf2"}),
        ("int64", {"semiring": "boolean"}),
        ("complex64 float32", {}),
        ("float32", {"semiring": "counting_max_plus"}),
        ("int32", {"semiring": sg.modular(5)}),
    ],
)
def test_dtypes_are_those_of_einsum(dtypes, options):
    kinds = dtypes.split()
    tables = [[1, 2], [[0, 1], [2, 1]], [[1, 3], [2, 0]], [1, 1]]
    arrays = [np.array(table).astype(kinds[at % len(kinds)]) for at, table in enumerate(tables)]
    arguments = [x for pair in zip(arrays, ["a", "ab", "bc", "c"], strict=True) for x in pair]
    (total, found), expected = sg.marginals(*arguments, **options), from_einsum(arguments, "abc", **options)
    assert_marginals((total, found), expected, tolerance=1e-6)
    for mine, theirs in ((total, expected[0]), (found["b"], expected[1]["b"])):
        assert type(mine) is type(theirs)
        assert getattr(mine, "values", mine).dtype == getattr(theirs, "values", theirs).dtype


def test_only_the_results_must_fit_a_narrow_dtype():
    large, signs = np.int8([[100, 100], [100, 100]]), np.int8([1, -1])
    assert_same(sg.marginals("ij,i,j", large, signs, signs)[1]["i"], [0, 0], np.int8)
    with pytest.raises(OverflowError):
        sg.marginals("ij,i,j", large, signs, abs(signs))


def test_impossible_evidence_gives_the_zero():
    total, found = sg.marginals("i,ij,j", [1.0, 0.0], np.eye(2), [0.0, 1.0])
    assert total == 0
    assert_same(found["i"], [0, 0])
    assert_same(sg.marginals("i,j", np.ones(2), np.ones(0))[1]["i"], [0, 0])


def test_like_components_are_one_batch(on):
    """With 16 + 16 + 3 of them, each marginal is its component's own times the totals of the others."""
    arguments = copies(35, lambda rng, shape: rng.integers(-3, 4, shape).astype(float))
    parts = [[x for at in range(n, 105, 35) for x in arguments[2 * at : 2 * at + 2]] for n in range(35)]
    own = [by_brute_force(part, max, operator.add) for part in (*parts, arguments[-2:])]
    total, found = on.marginals(*arguments, semiring="max_plus")
    assert total == sum(value for value, _ in own)
    for value, by_label in own:
        for label, marginal in by_label.items():
            assert_same(found[label], np.add(marginal, total - value))


def test_numbers_lists_and_views_are_operands():
    A = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    expected = by_brute_force([2.0, [], A, ["i", "j"], [1, 2], ["j"], 3, []], sum, operator.mul)
    assert_marginals(sg.marginals(",ij,j,->", 2.0, A, [1, 2], 3), expected)
    assert not np.shares_memory(sg.marginals("i", x := np.ones(3))[1]["i"], x)


@pytest.mark.parametrize("limit", [40_000, 16_000])
def test_slices_give_the_same_marginals(on, limit):
    arguments = graph_network(grid_edges(7), np.array([1.0, 2.0]), np.array([[1.0, 1.0], [1.0, 0.0]]))
    assert_marginals(on.marginals(*arguments, memory_limit=limit), sg.marginals(*arguments))


def test_a_long_label_is_cut_into_parts():
    rng = np.random.default_rng(0)
    arguments = [
        x for scope in ("ij", "jk", "ki") for x in (rng.integers(0, 3, (60, 60)).astype(float), scope)
    ]
    assert_marginals(sg.marginals(*arguments, memory_limit=80_000), sg.marginals(*arguments))
    with pytest.raises(sg.ShapeError, match="even in slices, over memory_limit=100"):
        sg.marginals(*arguments, memory_limit=100)


@pytest.mark.full
@pytest.mark.parametrize(
    "question, options",
    [(sg.marginals, {}), (sg.sample, {"size": 50}), (sg.best, {"count": 50, "semiring": "max_plus"})],
)
def test_memory_stays_under_the_limit(question, options):
    clique = [(a, b) for a in range(23) for b in range(a)]
    arguments, limit = graph_network(clique, np.ones(2), np.array([[1.0, 0.5], [0.25, 1.0]])), 2_000_000
    peaks = []
    for memory_limit in (None, limit):
        question(*arguments, **options, memory_limit=memory_limit, progress=False)
        tracemalloc.start()
        question(*arguments, **options, memory_limit=memory_limit, progress=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] <= limit < peaks[0] / 2


def test_a_semiring_that_does_not_distribute_is_refused():
    broken = sg.Semiring("broken", operator.add, operator.add, 0, 0)
    with pytest.raises(sg.SemiringError, match="distribut"):
        sg.marginals("i,ij,j", [1.0, 2.0], [[3.0, 4.0], [5.0, 6.0]], [7.0, 8.0], semiring=broken)


@pytest.mark.parametrize(
    "arguments, options, error, message",
    [
        (("ij->i", np.ones((2, 2))), {}, sg.NotationError, "scalar output, but this one keeps i"),
        (("ij,j", np.ones((2, 2)), np.ones(3)), {}, sg.ShapeError, "label j has length 3 in operand 1 but 2"),
        (("ij", np.ones(2)), {}, sg.ShapeError, "operand 0 has 1 axes but 2 subscripts"),
        (("i,j", np.ones(2)), {}, sg.NotationError, "for 2 operands, but 1 were given"),
        (("...i", np.ones((2, 2))), {}, sg.ShapeError, "an ellipsis stands for 1 axes"),
        ((), {}, sg.NotationError, "a string and operands"),
        (("i", np.ma.masked_array([1.0], [True])), {}, sg.DomainError, "masked"),
        (("i", np.array(["a"])), {}, sg.DomainError, "not supported"),
        (("i", [1.0]), {"semirng": "log"}, sg.NotationError, "did you mean semiring"),
        (
            ("i", [1.0]),
            {"semiring": sg.Semiring("first", max, lambda a, b: a, -math.inf, 0, commutative=False)},
            sg.SemiringError,
            "a times that commutes",
        ),
    ],
)
def test_refusals(arguments, options, error, message):
    with pytest.raises(error, match=message):
        sg.marginals(*arguments, **options)


def test_a_sum_of_booleans_is_not_cut_down_to_true():
    votes, none = np.array([True, False]), np.zeros(2, bool)
    for function in (sg.marginals, sg.best):
        with pytest.raises(OverflowError, match="pass dtype='int64'"):
            function("a,a,a->", votes, votes, votes, semiring="max_plus")
        assert function("a,a,a->", votes, votes, votes, semiring="max_plus", dtype="int64")[0] == 3
    assert_same(sg.marginals("a,a,a->", votes, none, none, semiring="max_plus")[1]["a"], votes, bool)


def test_an_axis_of_a_diagonal_does_not_stretch():
    with pytest.raises(sg.ShapeError, match="repeated on axes of different lengths"):
        sg.marginals("aa", np.ones((1, 3)))


@pytest.mark.parametrize(("semiring", "zero"), [("plus_times", 0), ("log", -np.inf)])
def test_an_empty_sum_is_the_zero_even_beside_an_infinity(on, semiring, zero):
    total, by_label = on.marginals("a,b,->", np.zeros(0), np.array([np.inf, 1]), 2.0, semiring=semiring)
    assert_same((total, by_label["a"], by_label["b"]), (zero, np.zeros(0), [zero, zero]))
    chain = [part for at in range(1000) for part in (np.array([np.inf]), [at])]
    assert_same(on.einsum(*chain, np.zeros(0), [1000], [], semiring=semiring), zero)
