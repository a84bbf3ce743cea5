"""`best`, against all the assignments in order."""

import math
import operator

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same
from tests.networks.models import PETERSEN, all_values, assignments_in, graph_network, random_network, scores


def assert_best(found, values, count, zero=-math.inf, descends=True):
    expected = sorted((value for value in values.values() if value != zero), reverse=descends)[:count]
    points = assignments_in(found[1]) if found[1] else [()] * len(expected)
    assert found[0].tolist() == expected == [values[point] for point in points]
    assert len(set(points)) == len(points)


@pytest.mark.parametrize("seed", range(30))
def test_the_best_scores(on, seed):
    arguments, count = random_network(seed, scores), [1, 7, 1000][seed % 3]
    found = on.best(*arguments, count=count, semiring="max_plus")
    assert_best(found, all_values(arguments, operator.add), count)


@pytest.mark.parametrize(
    "name, times, zero, descends",
    [
        ("min_plus", operator.add, math.inf, False),
        pytest.param("max_times", operator.mul, 0, True, marks=pytest.mark.full),
        pytest.param("max_min", min, -math.inf, True, marks=pytest.mark.full),
        pytest.param("min_max", max, math.inf, False, marks=pytest.mark.full),
    ],
)
def test_other_semirings(on_any, name, times, zero, descends):
    arguments = random_network(7)
    found = on_any.best(*arguments, count=9, semiring=name)
    assert_best(found, all_values(arguments, times), 9, zero, descends)


@pytest.mark.parametrize("count", [3, 40, 5000])
def test_steps_of_many_terms(count):
    rng = np.random.default_rng(count)
    arguments = [scores(rng, (40, 30)), "ij", scores(rng, (30, 12)), "jk", scores(rng, (12, 40)), "ki"]
    found = sg.best(*arguments, count=count, semiring="max_plus")
    assert_best(found, all_values(arguments, operator.add), count)


def test_a_sum_that_is_made_in_stages():
    rng = np.random.default_rng(0)
    arguments = [rng.random((130, 130)), "ij", rng.random((130, 130)), "ji"]
    assert_best(sg.best(*arguments, count=50, semiring="max_plus"), all_values(arguments, operator.add), 50)


@pytest.mark.parametrize("limit", [None, 16 * 10 * 100 + 1500])
def test_every_independent_set_is_listed(limit):
    arguments = graph_network(PETERSEN, np.array([0.0, 1.0]), np.array([[0.0, 0.0], [0.0, -math.inf]]))
    found = sg.best(*arguments, count=100, semiring="max_plus", memory_limit=limit)
    assert len(found[0]) == 76
    assert_best(found, all_values(arguments, operator.add), 100)


@pytest.mark.parametrize(
    "dtype, scale", [("int64", 2**58 + 1), pytest.param("int8", 1, marks=pytest.mark.full)]
)
def test_integers_are_exact_and_their_limit_is_impossible(dtype, scale):
    h, J = np.array([0, 3 * scale], dtype), np.array([[1, np.iinfo(dtype).min], [0, scale]], dtype)
    values, found = sg.best("i,ij", h, J, count=4, semiring="max_plus")
    assert_same(values, [4 * scale, 3 * scale, 1], dtype)
    assert assignments_in(found) == [(1, 1), (1, 0), (0, 0)]


@pytest.mark.full
def test_booleans_list_the_solutions():
    values, found = sg.best(
        "ij,jk", ~np.eye(2, dtype=bool), np.eye(2, dtype=bool), count=9, semiring="boolean"
    )
    assert_same(values, [True, True], bool)
    assert sorted(assignments_in(found)) == [(0, 1, 1), (1, 0, 0)]


def test_nothing_is_listed_if_nothing_is_possible():
    for operands, count in ((([0.0, -math.inf], [-math.inf, 0.0]), 3), (([], []), 3), (([1.0], [1.0]), 0)):
        values, found = sg.best("i,i", *operands, count=count, semiring="max_plus")
        assert values.shape == found["i"].shape == (0,)


def test_refusals():
    with pytest.raises(sg.SemiringError, match="unlike that of plus_times; pass max_plus"):
        sg.best("i", [1.0])
    with pytest.raises(sg.DomainError, match="NaN"):
        sg.best("i,i", [1.0, math.nan], [1.0, 1.0], semiring="max_plus")
    with pytest.raises(sg.DomainError, match="count must be a whole number"):
        sg.best("i", [1.0], count=2.5, semiring="max_plus")


def test_products_of_integers_are_not_rounded():
    least = sg.Semiring("least product", min, operator.mul, math.inf, 1)
    factors = [1, 999983], [1, 999983], [1, 1000003]
    assert sg.best("a,b,c", *factors, count=8, semiring=least)[0][-1].item() == 999983**2 * 1000003
