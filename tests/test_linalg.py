"""`matmul`, `tensordot`, `matrix_power`, `closure` and `argclosure`."""

import numpy as np
import pytest
from scipy.sparse import csgraph

import semigemm as sg
from tests import oracle
from tests.algebras import ALGEBRAS, arrays, random_elements, semiring
from tests.devices import assert_same, whole_numbers
from tests.oracle import inf, nan


@pytest.mark.parametrize(
    "shapes",
    [[(4,), (4,)], [(3, 4), (4,)], [(4,), (2, 4, 5)], [(2, 1, 3, 4), (3, 4, 5)], [(0, 3, 4), (4, 5)]],
    ids=str,
)
def test_matmul(on, shapes):
    a, b = (whole_numbers(seed, *shape) for seed, shape in enumerate(shapes))
    assert_same(on.matmul(a, b), a @ b)


@pytest.mark.parametrize(
    "shapes", [[(), (4,)], [(3, 4), (5, 2)], [(3, 1), (4, 2)], [(2, 3, 4), (3, 4, 5)]], ids=str
)
def test_matmul_refuses_what_numpy_does(shapes):
    with pytest.raises(sg.ShapeError):
        sg.matmul(*map(np.ones, shapes))


@pytest.mark.parametrize("axes", [0, 1, 2, (1, 0), ([1, 2], [1, 0]), ([-1], [-2]), ([], [])], ids=str)
def test_tensordot(axes):
    a, b = whole_numbers(1, 2, 3, 3), whole_numbers(2, 3, 3, 4)
    assert_same(sg.tensordot(a, b, axes), np.tensordot(a, b, axes))


@pytest.mark.parametrize(
    "axes", [4, (0, 0), ([1, 2], [0]), ([1, 1], [0, 1]), ([5], [0]), ([1], [2])], ids=str
)
def test_tensordot_refuses_bad_axes(axes):
    with pytest.raises(sg.SemigemmError):
        sg.tensordot(np.ones((2, 3, 3)), np.ones((3, 3, 1)), axes)


def identity(algebra, n):
    return oracle.loop(algebra, [n, n], [], lambda i, j: algebra.one if i == j else None)


@pytest.mark.parametrize(("name", "dtype"), [("plus_times", "f8"), ("min_plus", "i4"), ("triangular", "f8")])
def test_matrix_power(on, name, dtype):
    algebra, a = ALGEBRAS[name], random_elements(name, dtype, (3, 3), 1)
    expected = identity(algebra, 3)
    for power in range(7):
        result = on.matrix_power(arrays(name, a, dtype), power, semiring=semiring(name))
        assert_same(result, arrays(name, expected, dtype), dtype)
        expected = oracle.einsum(algebra, "ik,kj->ij", expected, a)


def test_matrix_power_of_a_stack():
    a = whole_numbers(1, 2, 3, 3)
    for power in (0, 1, 5):
        result = sg.matrix_power(a, power)
        assert_same(result, np.linalg.matrix_power(a, power))
        assert not np.shares_memory(result, a)


@pytest.mark.parametrize(("shape", "power"), [((3, 3), -1), ((3, 3), 1.5), ((3, 4), 1), ((3,), 2)])
def test_matrix_power_refuses(shape, power):
    with pytest.raises(sg.SemigemmError):
        sg.matrix_power(np.ones(shape), power)


def graph(n, seed, degree=3, low=1):
    rng = np.random.default_rng(seed)
    return np.where(rng.random((n, n)) < degree / max(n, 1), whole_numbers(seed, n, n, low=low, high=20), inf)


def shortest(lengths):
    return csgraph.floyd_warshall(csgraph.csgraph_from_dense(lengths, null_value=inf))


@pytest.mark.parametrize("n", [1, 2, 127, 128, 129, 300])
def test_shortest_paths(on, n):
    lengths = graph(n, n)
    assert_same(on.closure(lengths, semiring="min_plus"), shortest(lengths), np.float64)


def assert_routes(lengths, distances, predecessors, times=np.add, zero=inf, tolerance=0):
    """Walking back from each end reaches its start, along edges that make up its distance."""
    starts, ends = np.indices(lengths.shape)
    walking = (distances != zero) & (starts != ends)
    assert predecessors.dtype == np.int64
    assert_same(predecessors == -1, ~walking)
    totals = np.where(distances != zero, distances[0, 0], zero)
    for _ in lengths:
        previous = np.where(walking, predecessors[starts, ends], ends)
        totals = np.where(walking, times(totals, lengths[previous, ends]), totals)
        ends, walking = previous, walking & (previous != starts)
        if not walking.any():
            break
    assert not walking.any(), "the predecessors form a cycle"
    assert_same(totals, distances, tolerance=tolerance)


@pytest.mark.parametrize("n", [1, 5, 129, 300])
@pytest.mark.parametrize("low", [1, -20], ids=["positive", "cycles of length 0"])
def test_routes(on, n, low):
    lengths = np.maximum(graph(n, n, low=low), 0)
    distances, predecessors = on.argclosure(lengths, semiring="min_plus")
    assert_same(distances, shortest(lengths))
    assert_routes(lengths, distances, predecessors)


def test_widest_routes(on):
    widths = -graph(200, 1)  # every bottleneck is shared by many routes
    values, predecessors = on.argclosure(widths, semiring="max_min")
    expected = np.where(np.eye(200), inf, widths)
    for k in range(200):
        expected = np.maximum(expected, np.minimum(expected[:, [k]], expected[k]))
    assert_same(values, expected)
    assert_routes(widths, values, predecessors, np.minimum, -inf)


def test_negative_edges_without_a_negative_cycle(on):
    heights = whole_numbers(1, 150, low=-50, high=50)
    lengths = graph(150, 2) + heights[:, None] - heights
    assert_same(on.closure(lengths, semiring="min_plus"), shortest(lengths))


def test_reachability(on):
    lengths = graph(200, 3, degree=1.2)
    assert_same(on.closure(lengths < inf, semiring="boolean"), shortest(lengths) < inf, bool)


def test_integer_distances(on):
    lengths, none = graph(150, 4), np.iinfo("i4").max
    result = on.closure(np.minimum(lengths, none).astype("i4"), semiring="min_plus")
    assert_same(result, np.minimum(shortest(lengths), none), np.int32)
    with pytest.raises(OverflowError):
        on.closure(np.where(np.eye(3, k=1), 2**30 + 1, none).astype("i4"), semiring="min_plus")


def test_likeliest_paths(on):
    lengths = graph(20, 5)
    assert_same(on.closure(2**-lengths, semiring="max_times"), 2 ** -shortest(lengths))


def test_closure_over_tuples(on):
    lengths = graph(20, 6)
    cost, hops = on.closure((lengths, np.where(lengths < inf, 1, inf)), semiring=semiring("lexicographic"))
    assert_same(100 * cost + hops, shortest(100 * lengths + 1))


def test_closure_of_nothing(on):
    assert on.closure(np.ones((0, 0)), semiring="min_plus").shape == (0, 0)


@pytest.mark.parametrize("n", [1, 3, 200])
@pytest.mark.parametrize("function", ["closure", "argclosure"])
def test_a_diverging_cycle(on, function, n):
    ring = np.where(np.roll(np.eye(n), 1, axis=1), 1.0, inf)
    ring[-1, 0] = -n
    for lengths in (ring, np.full((n, n), -1e300)):
        with pytest.raises(sg.DomainError, match="cycle"):
            getattr(on, function)(lengths, semiring="min_plus")


def test_nan_in_a_closure_is_not_lost(on):
    assert np.isnan(on.closure(np.array([[0, nan], [inf, 0]]), semiring="min_plus")[0, 1])


@pytest.mark.parametrize("name", ["plus_times", "log", "counting_min_plus"])
def test_closure_needs_an_idempotent_plus(name):
    with pytest.raises(sg.SemiringError, match="idempotent"):
        sg.closure(np.ones((2, 2)), semiring=name)


@pytest.mark.parametrize("shape", [(2, 3), (3,), ()], ids=str)
def test_closure_needs_a_square(shape):
    with pytest.raises(sg.ShapeError, match="square"):
        sg.closure(np.ones(shape), semiring="min_plus")


def test_rounding_makes_no_loop_of_predecessors(on_any):
    lengths = np.array([[inf, 0.1, inf], [inf, inf, 5.1], [inf, -5.1, inf]])
    _, before = on_any.argclosure(np.stack([lengths, lengths[::-1, ::-1]]), semiring="min_plus")
    assert_same(before[0], [[-1, 0, 1], [-1, -1, 1], [-1, 2, -1]])
    assert_same(before[1], [[-1, 0, -1], [1, -1, -1], [1, 2, -1]])


def with_cycles_of_length_zero(n, seed):
    """Vertices come in pairs, joined by edges of opposite lengths. All other edges are longer."""
    rng = np.random.default_rng(seed)
    lengths, firsts = graph(n, seed, low=10) + rng.random((n, n)), np.arange(0, n, 2)
    lengths[firsts, firsts + 1] = 9 * rng.random(n // 2)
    lengths[firsts + 1, firsts] = -lengths[firsts, firsts + 1]
    return lengths


@pytest.mark.parametrize(("name", "dtype"), [("min_plus", "f8"), ("max_plus", "f4"), ("lexicographic", "f8")])
def test_routes_through_cycles_that_round(on, name, dtype):
    for seed in range(3):
        lengths, sign = with_cycles_of_length_zero(40, seed).astype(dtype), -1 if name == "max_plus" else 1
        edges = (lengths, np.where(lengths < inf, 1, inf)) if name == "lexicographic" else sign * lengths
        distances, before = on.argclosure(edges, semiring=semiring(name))
        distances = distances.cost if name == "lexicographic" else sign * distances
        assert_routes(lengths, distances, before, tolerance=100 * np.finfo(dtype).eps)
