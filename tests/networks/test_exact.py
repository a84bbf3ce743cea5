"""`dtype=object`, `modular` and `polynomial`, against Python's integers and published counts."""

import math
import operator
import pickle
import random

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same
from tests.networks.models import PETERSEN, all_values, copies, graph_network, grid_edges, random_network

HARD_CORE = np.array([[1, 1], [1, 0]])
X, ONE = [0, 1], [1, 0]
INDEPENDENCE = np.array([ONE, X]), HARD_CORE[:, :, None]


def huge(rng, shape):
    return np.asarray(rng.integers(-9, 9, shape).astype(object) * 10**30 + 1, object)


@pytest.mark.parametrize("seed", range(8))
def test_integers_of_any_size_and_sign(device, seed):
    arguments = random_network(seed, huge)
    total = sg.einsum(*arguments, [], dtype=object, device=device)
    assert type(total) is int
    assert total == sum(all_values(arguments, operator.mul).values())


def test_an_output_and_its_marginals(any_device):
    A, x = np.array([[2**62, -3], [5, 2**63 - 1]]), [2**64, -1]
    expected = A.astype(object) * np.array(x, object)
    assert sg.einsum("ij,j->i", A, x, dtype=object, device=any_device).tolist() == expected.sum(1).tolist()
    total, found = sg.marginals("ij,j", A, x, dtype=object, device=any_device)
    assert (total, found["j"].tolist()) == (expected.sum(), expected.sum(0).tolist())


@pytest.mark.parametrize("limit", [None, 100_000])
def test_the_independent_sets_of_a_grid(limit):
    arguments = graph_network(grid_edges(11), np.ones(2, int), HARD_CORE)
    assert sg.einsum(*arguments, [], dtype=object, memory_limit=limit) == _by_transfer_matrix(11)


def _by_transfer_matrix(n):
    rows = [row for row in range(1 << n) if not row & row >> 1]
    counts = dict.fromkeys(rows, 1)
    for _ in range(n - 1):
        counts = {row: sum(count for other, count in counts.items() if not row & other) for row in rows}
    return sum(counts.values())


def test_an_overflow_points_to_exact_integers():
    with pytest.raises(OverflowError, match="dtype=object"):
        sg.einsum("i,i", [2**62], [2**62])


def test_like_components_are_exact():
    arguments = copies(16, lambda rng, shape: np.full(shape, 7))
    assert sg.einsum(*arguments, [], dtype=object) == (12 * 7**3) ** 16 * 28


def test_counts_of_optima_are_exact():
    """Each of 70 spins is free but for one that is forbidden, and each optimum has a multiplicity of 3."""
    chain = [x for at in range(70) for x in (np.zeros((2, 2)), [at, at + 1])]
    first = np.array([1.5, -math.inf]), [3, 0]
    found = sg.einsum(first, [0], *chain, [], semiring="counting_max_plus", dtype=object)
    assert found == (1.5, 3 * 2**70)
    assert type(found.counts) is int


def test_statements_and_matrix_functions():
    x = np.array([2**62, -(2**61), 7])
    assert (
        sg.contract("s := x[i] * x[i] * c", x=x, c=10**25, dtype=object)
        == sum(v * v for v in x.tolist()) * 10**25
    )
    program = pickle.loads(pickle.dumps(sg.compile("(+) y[i] := (x[i] - x[j])**3 * (j + 1)", dtype=object)))
    expected = [sum((a - b) ** 3 * (j + 1) for j, b in enumerate(x.tolist())) for a in x.tolist()]
    assert program(x=x).tolist() == expected
    assert sg.matrix_power([[1, 1], [1, 0]], 100, dtype=object)[0, 1] == 354224848179261915075


@pytest.mark.parametrize(
    "p",
    [
        2**63 - 25,
        *(pytest.param(p, marks=pytest.mark.full) for p in (2, 7, 10**9 + 7, 2**32 + 15, 2**61, 2**63 - 1)),
    ],
)
def test_products_modulo_p(on_any, p):
    rng = random.Random(p)
    ends = [0, 1, p - 1, p - 2, -1, -(2**63), 2**63 - 1]
    A, B = (
        np.array([[rng.choice([rng.randrange(p), rng.choice(ends)]) for _ in range(6)] for _ in range(6)])
        for _ in "AB"
    )
    assert_same(
        on_any.matmul(A, B, semiring=sg.modular(p)), A.astype(object) @ B.astype(object) % p, np.int64
    )


@pytest.mark.full
@pytest.mark.parametrize("p", [1000, 2**62 + 135, 2**63 - 25])
def test_networks_and_lone_factors_modulo_p(p):
    arguments = graph_network(grid_edges(11), np.ones(2, int), HARD_CORE)
    assert sg.einsum(*arguments, [], semiring=sg.modular(p)) == _by_transfer_matrix(11) % p
    x, y = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 100_000))
    assert sg.einsum("i->i", x, semiring=sg.modular(p)).tolist() == (x.astype(object) % p).tolist()
    assert sg.einsum("i,i->i", x, y, semiring=sg.modular(p)).tolist() == (x.astype(object) * y % p).tolist()


def test_the_independence_polynomial_of_the_petersen_graph(on):
    arguments = graph_network(PETERSEN, *(table.astype(float) for table in INDEPENDENCE))
    assert_same(on.einsum(*arguments, [], semiring=sg.polynomial(6)), [1, 10, 30, 30, 5, 0, 0])
    assert_same(on.einsum(*arguments, [], semiring=sg.polynomial(2), memory_limit=600), [1, 10, 30])
    assert_same(
        on.marginals(*arguments, semiring=sg.polynomial(4))[1][0], [[1, 9, 24, 21, 3], [0, 1, 6, 9, 2]]
    )


def test_the_degree_is_not_compiled_in(on_any, kernels):
    a, b = np.array([[1.0, 2.0, 3.0], [0.0, 1.0, 0.0]]), np.array([[4.0, 5.0], [1.0, 1.0]])
    assert_same(on_any.matmul(a, b, semiring=sg.polynomial(3)), [4, 14, 23, 15])
    kernels.clear()
    assert_same(
        on_any.contract("s := a[i] * b[i]", a=a, b=b, semiring=sg.polynomial(60)), [4, 14, 23, 15] + [0] * 57
    )
    assert not kernels


def test_exact_coefficients():
    binomial = [x for at in range(100) for x in (np.array([ONE, X]), [at])]
    found = sg.einsum(*binomial, [], semiring=sg.polynomial(101), dtype=object)
    assert found.tolist() == [math.comb(100, k) for k in range(102)]


@pytest.mark.parametrize(
    "call, error, message",
    [
        (
            lambda: sg.einsum("i", [0.5], dtype=object),
            sg.DomainError,
            "operand 0 has a value that is not one",
        ),
        (lambda: sg.einsum("i", [1], dtype=object, semiring="max_plus"), sg.SemiringError, "over max_plus"),
        (lambda: sg.einsum("i", [1], dtype=object, out=np.ones(1)), sg.NotationError, "takes no .* out="),
        (lambda: sg.argeinsum("i->", [1], dtype=object), sg.NotationError, "takes no arg"),
        (lambda: sg.closure([[[1]]], semiring=sg.polynomial(1)), sg.NotationError, "takes no .*closure"),
        (lambda: sg.compile("y[i] := x[i+1]", dtype=object), sg.NotationError, "a subscript that is not one"),
        (lambda: sg.compile("y := exp(x[i])", dtype=object), sg.NotationError, "this in a term"),
        (lambda: sg.compile("y := x[i]; z := y", dtype=object), sg.NotationError, "several statements"),
        (lambda: sg.compile("y := x[i]", dtype=object).grad("x", x=[1]), sg.NotationError, "or grad"),
        (lambda: sg.contract("y := x[i] * z[i]", x=[1], z=[1, 2], dtype=object), sg.ShapeError, "length 2"),
        (lambda: sg.contract("y := 1 // x[i]", x=[0], dtype=object), sg.DomainError, "divided by zero"),
        (lambda: sg.compile("y := 2 * x[i]", semiring=sg.polynomial(1)), sg.NotationError, "this in a term"),
        (lambda: sg.einsum(",", 2, [1], semiring=sg.polynomial(1)), sg.ShapeError, "no last axis"),
        (lambda: sg.einsum("i,i", [1.0], [1.0], semiring=sg.modular(5)), sg.DomainError, "takes integers"),
        (lambda: sg.register_semiring(sg.polynomial(1)), sg.SemiringError, "cannot be registered"),
        (lambda: sg.compile("y[i] := i", dtype=object), sg.NotationError, "in no operand"),
        (lambda: sg.modular(2**63), sg.SemiringError, "from 2 to"),
        (lambda: sg.polynomial(-1), sg.SemiringError, "from 0 to"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        ([np.ma.array([1, 2], mask=[0, 1])], "masked elements"),
        ([np.ones((2, 2), int), np.ones((2, 3), int)], "cannot be made an array"),
        (np.array([["2020-01-01"]], "M8[ns]"), "not one"),
    ],
)
def test_what_is_no_array_of_integers_is_refused(operand, message):
    for call in (
        lambda: sg.einsum("ab->", operand, dtype=object),
        lambda: sg.matmul(operand, [1], dtype=object),
    ):
        with pytest.raises(sg.SemigemmError, match=message):
            call()
