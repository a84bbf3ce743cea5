"""Inputs that have broken libraries of this kind. Each stands for a kind of fault.

Faults of caches, threads and processes are in tests/runtime/test_faults.py.
"""

import importlib

import numpy as np
import pytest

import semigemm as sg
from tests.devices import On, assert_same
from tests.oracle import inf, nan

Z = np.iinfo(np.int32).min
DOTS = {
    "NaN first": ("max_plus", "f4", [nan, 1], [0, 2], nan),
    "NaN second": ("max_plus", "f4", [1, nan], [0, 2], nan),
    "NaN third": ("max_plus", "f4", [0, 2], [nan, 1], nan),
    "NaN fourth": ("max_plus", "f4", [0, 2], [1, nan], nan),
    "opposite infinities": ("max_plus", "f4", [-inf, 1], [inf, 2], nan),
    "log overflows": ("log", "f4", [3e38, 0], [3e38, 0], inf),
    "log underflows": ("log", "f4", [0, -110], [-110, 0], -109.30685),
    "log underflows further": ("log", "f4", [0, -200], [-200, 0], -199.30685),
    "log of nothing": ("log", "f4", [-inf, 4], [1, -inf], -inf),
    "integer zero loses": ("max_plus", "i4", [Z, 4], [-7, 1], 5),
    "integer zero absorbs": ("max_plus", "i4", [Z], [9], Z),
    "integer zero squared": ("max_plus", "i4", [Z], [Z], Z),
    "legal values pass a sentinel": ("min_plus", "i4", [600_000_000], [600_000_000], 1_200_000_000),
    "integers avoid floats": ("max_plus", "i8", [2**53], [1], 2**53 + 1),
    "no start from 0": ("max_plus", "f4", [-9, -4], [-1, -2], -6),
}


@pytest.mark.parametrize("name", DOTS)
def test_dot_product(on_any, name):
    semiring, dtype, a, b, expected = DOTS[name]
    result = on_any.einsum("k,k->", np.array(a, dtype), np.array(b, dtype), semiring=semiring)
    assert_same(result, expected, dtype, tolerance=1e-6 * (semiring == "log"))


@pytest.mark.parametrize("name", DOTS)
def test_dot_product_within_a_large_product(on, name):
    """The same terms among zeros, at a size that takes the tiled kernels and their fast paths."""
    semiring, dtype, a, b, expected = DOTS[name]
    low, high = (-inf, inf) if dtype == "f4" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rows, columns = (np.full((300, 300), high if semiring == "min_plus" else low, dtype) for _ in "ab")
    rows[:, [7, 299][: len(a)]], columns[:, [7, 299][: len(b)]] = a, b
    result = on.matmul(rows, columns.T, semiring=semiring)
    assert_same(result, np.full((300, 300), expected), dtype, tolerance=1e-6 * (semiring == "log"))


def test_a_sum_that_does_not_fit(on_any):
    big = np.array([2_000_000_000], np.int32)
    with pytest.raises(OverflowError, match="int32") as caught:
        on_any.einsum("k,k->", big, big, out=np.array(7, np.int32), semiring="min_plus")
    assert isinstance(caught.value, sg.DomainError)


def test_stale_output_is_not_read(on_any):
    out = np.full((1, 1), nan)
    on_any.matmul(np.array([[1, -inf]]), np.array([[2.0], [5]]), out=out, semiring="max_plus")
    assert_same(out, [[3]])


def test_the_old_output_is_counted_once(on):
    assert_same(on.contract("s += x[k]", s=np.array(5.0), x=np.ones(100_000)), 100_005)


def test_scatter_combines_duplicates(on_any):
    result = on_any.contract("C[I[k]] += v[k]", C=np.zeros(2), I=np.array([1, 1, 0]), v=np.array([2.0, 5, 9]))
    assert_same(result, [9, 7])


def test_scatter_under_contention(on):
    result = on.contract("C[I[k]] += v[k]", C=np.zeros(2), I=np.arange(400_001) % 2, v=np.ones(400_001))
    assert_same(result, [200_001, 200_000])


def test_the_lowest_index_wins_a_tie(on_any):
    value, indices = on_any.argeinsum("k,k->", np.array([1.0, 3, 2]), np.arange(3.0), semiring="max_plus")
    assert (value, indices["k"]) == (4, 1)


def test_output_overlaps_input(on_any):
    a = np.array([[1.0, 2], [3, 4]])
    on_any.matmul(a, a, out=a, semiring="max_plus")
    assert_same(a, [[5, 6], [7, 8]])


def test_a_transposed_view(on_any):
    assert_same(on_any.matmul(np.arange(6.0).reshape(3, 2).T, np.zeros(3), semiring="max_plus"), [4, 5])


def test_negative_and_zero_strides(on_any):
    powers = np.array([1.0, 10, 100])
    assert_same(on_any.einsum("k,k->", np.array([1.0, 2, 5])[::-1], powers), 125)
    assert_same(on_any.einsum("k,k->", np.broadcast_to(np.array([2.0]), 3), powers), 222)


def test_strided_output_with_a_cast(on_any):
    buffer = np.full(4, -1.0)
    on_any.einsum("i,i->i", np.array([2, 3], "f4"), np.array([4, 5], "f4"), out=buffer[::2])
    assert_same(buffer, [8, -1, 15, -1])


def test_empty_axes_and_scalars(on_any):
    assert_same(on_any.matmul(np.ones((2, 0)), np.ones((0, 3)), semiring="min_plus"), np.full((2, 3), inf))
    assert_same(on_any.einsum(",->", np.array(2.0), np.array(3.0), semiring="max_plus"), 5)


def test_more_batches_than_a_grid_has_rows(on):
    a = np.arange(65_537, dtype="f4").reshape(-1, 1, 1)
    assert_same(on.matmul(a, a, out=np.full_like(a, nan), semiring="max_plus"), 2 * a)


@pytest.mark.parametrize("axis", ["M", "N"])
def test_more_tiles_than_a_grid_has_rows(on, axis):
    long = (np.arange(65_536 * 128 + 1, dtype="f4") % 1021).reshape(-1, 1)
    short = np.array([[1, 2]], "f4")
    a, b = (long, short) if axis == "M" else (short.T, long.T)
    result = on.matmul(a, b, out=np.full((len(a), b.shape[1]), nan, "f4"), semiring="max_plus")
    assert np.array_equal(result, a + b)


def test_offsets_beyond_32_bits(device):
    library = importlib.import_module("cupy" if device == "cuda" else "numpy")
    flags = library.zeros(2**31 + 3, bool)  # on the host, untouched pages take no memory
    flags[-1] = True
    assert sg.einsum("i->", flags, semiring="boolean")
    assert sg.einsum("i->", flags[2 :: 2**30], semiring="boolean")
    assert not sg.einsum("i->", flags[1 :: 2**30], semiring="boolean")


@pytest.mark.gpu
def test_the_callers_stream():
    import torch

    a = torch.zeros(64, 64, device="cuda")
    sg.matmul(a, a, semiring="max_plus", check=False)  # compiling would outlast the delay
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        a.fill_(3)
        result = sg.matmul(a, a, semiring="max_plus", check=False).cpu()
    assert_same(result.numpy(), np.full((64, 64), 6))


@pytest.mark.gpu
def test_barriers_at_the_edge_of_a_tile():
    for n in (17, 33, 65, 129, 257):
        ones = np.ones((n, n), "f4")
        assert_same(On("cuda").matmul(ones, ones), np.full((n, n), n))


def test_factors_keep_their_order(on_any):
    keep_left = sg.Semiring("keep_left", max, lambda a, b: a, -inf, 0, commutative=False)
    assert_same(on_any.einsum("k,k->", np.array([1.0, 2]), np.array([7.0, 8]), semiring=keep_left), 2)


def test_self_hops_do_not_overwrite_a_path(on_any):
    chain = np.array([[0, 1, inf], [inf, 0, 1], [inf, inf, 0]])
    distances, predecessors = on_any.argclosure(chain, semiring="min_plus")
    assert_same(distances, [[0, 1, 2], [inf, 0, 1], [inf, inf, 0]])
    assert_same(predecessors, [[-1, 0, 1], [-1, -1, 1], [-1, -1, -1]])
