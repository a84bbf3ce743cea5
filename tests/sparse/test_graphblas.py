"""Sparse products against python-graphblas, which comes with the extra `benchmarks`."""

import numpy as np
import pytest
from scipy import sparse

import semigemm as sg
from tests.devices import assert_same, whole_numbers

pytestmark = pytest.mark.full
ZEROS = {"plus_times": 0, "min_plus": np.inf, "max_plus": -np.inf, "max_min": -np.inf}


@pytest.fixture
def gb():
    return pytest.importorskip("graphblas")


def graph(seed):
    """It has empty rows, and stored zeros."""
    matrix = sparse.random_array((300, 300), density=0.01, format="csr", rng=seed)
    matrix.data = whole_numbers(seed, matrix.nnz)
    return matrix


@pytest.mark.parametrize("name", ZEROS)
@pytest.mark.parametrize("shape", [(300,), (300, 5)])
def test_by_a_dense_operand(gb, name, shape):
    a, x = graph(1), whole_numbers(2, *shape)
    dense = (gb.Vector if x.ndim == 1 else gb.Matrix).from_dense(x)
    for mine, theirs in ((a, gb.io.from_scipy_sparse(a)), (a.T, gb.io.from_scipy_sparse(a).T)):
        expected = getattr(gb.semiring, name)(theirs @ dense).new().to_dense(ZEROS[name])
        assert_same(sg.matmul(mine, x, semiring=name), expected)


@pytest.mark.parametrize("name", ZEROS)
def test_by_a_sparse_operand(gb, name):
    a, b = graph(1), graph(2)
    product = getattr(gb.semiring, name)(gb.io.from_scipy_sparse(a) @ gb.io.from_scipy_sparse(b))
    found = sg.matmul(a, b, semiring=name)
    assert_same((found.indptr, found.indices, found.data), product.new().to_csr())


def test_the_weight_of_all_triangles(gb):
    a = sparse.csr_array(graph(1) + graph(2) + graph(3))
    theirs = gb.io.from_scipy_sparse(a)
    expected = ((theirs @ theirs).new(mask=theirs.T.new().S) * theirs.T).new().reduce_scalar().value
    assert sg.einsum("ij,jk,ki", a, a, a) == expected != 0
