"""`sample`, by seeded chi-square tests against the weights that brute force gives."""

import math
import operator
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import semigemm as sg
from tests.networks.models import PETERSEN, all_values, assignments_in, copies, graph_network, random_network

INDEPENDENT = graph_network(PETERSEN, np.array([0.0, 1.0]), np.array([[0.0, 0.0], [0.0, -math.inf]]))


def assert_in_proportion(points, weights):
    counts, possible = Counter(points), {point: weight for point, weight in weights.items() if weight}
    assert counts.keys() <= possible.keys()
    expected = np.array(list(possible.values())) * len(points) / sum(possible.values())
    assert len(possible) == 1 or chisquare([counts[point] for point in possible], expected).pvalue > 1e-3


def positive(rng, shape):
    return np.where(rng.random(shape) < 0.05, 0.0, rng.integers(1, 4, shape))


def logarithms(arguments):
    with np.errstate(divide="ignore"):
        return [np.log(x) - 500 if at % 2 == 0 else x for at, x in enumerate(arguments)]


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 5, 7, 9, 10])
@pytest.mark.parametrize("semiring", ["plus_times", "log"])
def test_draws_are_in_proportion(on, seed, semiring):
    arguments = random_network(seed, positive, labels=4)
    given = logarithms(arguments) if semiring == "log" else arguments
    found = on.sample(*given, size=20_000, rng=seed, semiring=semiring)
    assert all(values.dtype == np.int64 and values.shape == (20_000,) for values in found.values())
    assert_in_proportion(assignments_in(found), all_values(arguments, operator.mul))


def test_steps_of_many_terms(on_any):
    rng = np.random.default_rng(0)
    arguments = [positive(rng, (40, 30)), ["i", "j"], positive(rng, 30), ["j"], positive(rng, 40), ["i"]]
    found = on_any.sample(*arguments, size=100_000, rng=1)
    assert_in_proportion(assignments_in(found), all_values(arguments, operator.mul))


def test_a_sum_that_is_made_in_stages():
    rng = np.random.default_rng(0)
    arguments = [positive(rng, (130, 130)), "ij", 1.0 * (rng.random((130, 130)) < 0.05), "ji"]
    found = sg.sample(*arguments, size=50_000, rng=0)
    assert_in_proportion(assignments_in(found), all_values(arguments, operator.mul))


@pytest.mark.parametrize("limit", [None, 16 * 10 * 5000 + 3000])
def test_a_counting_semiring_draws_uniformly_among_the_optima(limit):
    found = sg.sample(*INDEPENDENT, size=5000, rng=0, semiring="counting_max_plus", memory_limit=limit)
    optima = {point: value == 4 for point, value in all_values(INDEPENDENT, operator.add).items()}
    assert sum(optima.values()) == 5
    assert_in_proportion(assignments_in(found), optima)


def test_booleans_are_weights_of_one():
    arguments = graph_network(PETERSEN, np.ones(2, bool), np.array([[True, True], [True, False]]))
    found = sg.sample(*arguments, size=20_000, rng=0)
    assert_in_proportion(assignments_in(found), all_values(arguments, operator.mul))


def test_slices_draw_in_proportion():
    arguments = graph_network(PETERSEN, np.array([1.0, 2.0]), np.array([[1.0, 1.0], [1.0, 0.0]]))
    found = sg.sample(*arguments, size=20_000, rng=0, memory_limit=16 * 10 * 20_000 + 1500)
    assert_in_proportion(assignments_in(found), all_values(arguments, operator.mul))


def test_like_components_draw_apart(on):
    arguments = copies(17, lambda rng, shape: rng.integers(1, 4, shape).astype(float))
    found = on.sample(*arguments, size=20_000, rng=0)
    for first, second in ((0, 8), (5, 16)):
        pair = [x for n in (first, second) for at in range(n, 51, 17) for x in arguments[2 * at : 2 * at + 2]]
        own = {label: found[label] for sublist in pair[1::2] for label in sublist}
        assert_in_proportion(assignments_in(own), all_values(pair, operator.mul))


def test_a_seed_repeats_and_a_generator_moves_on():
    def drawn(rng, size=50):
        return sg.sample("i,ij", np.ones(4), np.ones((4, 4)), size=size, rng=rng)["j"].tolist()

    rng = np.random.default_rng(0)
    assert drawn(3) == drawn(3) != drawn(4)
    assert drawn(rng) != drawn(rng)
    assert drawn(0, size=0) == []


@pytest.mark.parametrize(
    "operands, options, error, message",
    [
        (([1.0, 0.0], [0.0, 1.0]), {}, sg.DomainError, "zero, as when the evidence is impossible"),
        (([0, -math.inf], [-math.inf, 0]), {"semiring": "log"}, sg.DomainError, "is zero"),
        (([0, -math.inf], [-math.inf, 0]), {"semiring": "counting_max_plus"}, sg.DomainError, "is zero"),
        (([1e200], [1e200]), {}, sg.DomainError, "infinite or NaN; .* semiring='log'"),
        (([1.0, -1.0], [1.0, -1.0]), {}, sg.DomainError, "not negative, but operand 0"),
        (([1.0], [1j]), {}, sg.DomainError, "real numbers"),
        (([1.0], [1.0]), {"semiring": "max_plus"}, sg.SemiringError, "not over max_plus"),
        (([1], [1]), {"dtype": object}, sg.NotationError, "does not take dtype=object"),
        (([1], [1]), {"semiring": sg.polynomial(2)}, sg.NotationError, r"does not take polynomial\(2\)"),
        (([1.0], [1.0]), {"size": -1}, sg.DomainError, "size must be a whole number"),
        (([1.0], [1.0]), {"rng": "x"}, sg.DomainError, "rng must be"),
    ],
)
def test_refusals(operands, options, error, message):
    with pytest.raises(error, match=message):
        sg.sample("i,i", *operands, **options)
