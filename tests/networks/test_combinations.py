"""Batches, slices, tuples, polynomials and exact integers, taken together."""

import math
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same
from tests.networks.models import PETERSEN, all_values, assignments_in, copies, graph_network, value_at

pytestmark = pytest.mark.full


def small_integers(rng, shape):
    return rng.integers(0, 2, shape)


@pytest.mark.parametrize("dtype", [None, object])
def test_counts_in_a_batch(on, dtype):
    arguments = copies(17, lambda rng, shape: small_integers(rng, shape).astype(float))
    options = {"semiring": "counting_max_plus", "dtype": dtype}
    call = on.call if dtype is None else lambda function, *a, **k: function(*a, **k, device=on.device)
    total, found = call(sg.marginals, *arguments, **options)
    for label in ((3, 1), (16, 0), "odd"):
        expected = sg.einsum(*arguments, [label], semiring="counting_max_plus")
        assert_same(tuple(np.array(field, float) for field in found[label]), expected)
    drawn = on.sample(*arguments, size=20, rng=0, semiring="counting_max_plus")
    for point in assignments_in(drawn):
        assert value_at(arguments, dict(zip(drawn, point, strict=True)), operator.add) == total.values


def test_exact_counts_of_narrow_integers():
    never = np.iinfo(np.int8).min
    arguments = graph_network(PETERSEN, np.int8([0, 1]), np.int8([[0, 0], [0, never]]))
    total, found = sg.marginals(*arguments, semiring="counting_max_plus", dtype=object)
    assert (total, total.values.dtype) == ((4, 5), np.int8)
    assert found[0].counts.tolist() == [3, 2]


@pytest.mark.parametrize("dtype, limit", [(float, None), (object, None), (float, 60_000), (object, 60_000)])
def test_polynomials_in_a_batch_or_in_slices(dtype, limit):
    if limit:
        clique = [(a, b) for a in range(9) for b in range(a)]
        arguments = graph_network(clique, np.eye(2, dtype=int), np.array([[[1], [1]], [[1], [2]]]))
    else:
        arguments = copies(16, lambda rng, shape: small_integers(rng, (*shape, 2)) + 1)
    degree = 9 if limit else 49
    total, found = sg.marginals(*arguments, semiring=sg.polynomial(degree), dtype=dtype, memory_limit=limit)
    at_two = [x @ [1, 2][: x.shape[-1]] if isinstance(x, np.ndarray) else x for x in arguments]
    powers, label = np.array([2**k for k in range(degree + 1)], object), arguments[1][0]
    expected = sg.einsum(*at_two, [label], dtype=object)
    if dtype is object:
        assert [total @ powers, *(found[label] @ powers)] == [expected.sum(), *expected]
    else:
        assert math.isclose(found[label][1] @ powers, expected[1])


def test_a_semiring_of_ones_own_is_ranked():
    def times(a, b):
        return max(a + b - 1, 0)

    rng = np.random.default_rng(0)
    arguments = [x for scope in ("ij", "jk", "ki") for x in (rng.integers(4, 9, (3, 3)) / 8, scope)]
    values, _ = sg.best(*arguments, count=27, semiring=sg.Semiring("mine", max, times, 0, 1))
    assert values.tolist() == sorted(filter(None, all_values(arguments, times).values()), reverse=True)


def test_an_executor_and_threads_share_a_plan():
    arguments = graph_network(PETERSEN, np.ones(2), np.array([[1.0, 1.0], [1.0, 0.0]]))
    with ThreadPoolExecutor(4) as pool, ThreadPoolExecutor(1) as executor:
        totals = pool.map(lambda _: sg.marginals(*arguments, executor=executor)[0], range(8))
        assert list(totals) == [76] * 8
