"""Real matrices of CuPy and PyTorch on a GPU: tidy ones, untidy ones and malformed ones."""

from math import inf

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

import semigemm as sg
from tests.devices import assert_same, whole_numbers
from tests.sparse.matrices import filled, matrix

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant"),
    pytest.mark.parametrize("library", ["cupy", "torch"]),
]
A, X = matrix(0, 8, 8, low=1), whole_numbers(1, 8)


def dense(library, array):
    module = pytest.importorskip(library)
    return module.asarray(array) if library == "cupy" else module.tensor(array, device="cuda")


def held(library, format, arrays, shape=A.shape):
    """A matrix of just these arrays: the values, then the rows and columns or the indices and pointers."""
    values, first, second = (dense(library, array) for array in arrays)
    if library == "torch":
        import torch

        if format == "coo":
            return torch.sparse_coo_tensor(
                torch.stack([first, second]), values, shape, check_invariants=False
            )
        layout = getattr(torch, f"sparse_{format}")
        return torch.sparse_compressed_tensor(
            second, first, values, shape, layout=layout, check_invariants=False
        )
    from cupyx.scipy import sparse as gpu

    made = getattr(gpu, f"{format}_matrix")(shape, dtype=values.dtype)
    vars(made).pop("_has_canonical_format", None)
    if format == "coo":
        made.data, made.row, made.col, made.has_canonical_format = values, first, second, False
    else:
        made.data, made.indices, made.indptr = values, first, second
    return made


def arrays_of(given, format, is_tidy=True):
    """In an untidy matrix, each entry is split into two that add up to it, and the entries are shuffled."""
    entries = (given.T if format == "csc" else given).tocsr().tocoo()
    values, rows, columns = entries.data, entries.row.astype(np.int32), entries.col.astype(np.int32)
    if not is_tidy:
        order = np.random.default_rng(0).permutation(2 * given.nnz)
        values = np.concatenate([values + 20, np.full(given.nnz, -20)])[order]
        rows, columns = np.tile(rows, 2)[order], np.tile(columns, 2)[order]
    if format == "coo":
        return [values, rows, columns]
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(entries.shape[0] + 1)).astype(np.int32)
    return [values[order], columns[order], starts]


@pytest.mark.parametrize("is_tidy", [True, False])
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_each_format_gives_what_a_clean_matrix_does_and_is_left_alone(library, format, is_tidy):
    arrays = arrays_of(A, format, is_tidy)
    given = held(library, format, arrays)
    assert_same(
        sg.matmul(given, dense(library, X), semiring="max_plus").tolist(), (filled(A, -inf) + X).max(1)
    )
    square = sg.matmul(given, given)
    assert_same((square.toarray() if library == "cupy" else square.to_dense()).tolist(), (A @ A).toarray())
    assert_same(sg.closure(given, [0, 3], semiring="min_plus").tolist(), csgraph.dijkstra(A, indices=[0, 3]))
    values = given.data if library == "cupy" else given._values() if format == "coo" else given.values()
    assert_same(values.tolist(), arrays[0])


@pytest.mark.parametrize(
    ("format", "array", "at", "value", "message"),
    [
        ("csr", 1, 0, 8, "a column index is outside 0:8"),
        ("csr", 1, -1, -(2**31), "a column index is outside 0:8"),
        ("csc", 1, 3, 2**30, "a row index is outside 0:8"),
        ("csr", 2, 0, -(2**30), "pointers must run from 0"),
        ("csr", 2, 2, 2**30, "pointers must run from 0"),
        ("csr", 2, -1, 2**30, "pointers must run from 0"),
        ("csc", 2, 5, 0, "never fall"),
        ("coo", 1, 0, 2**30, "a row index is outside 0:8"),
        ("coo", 2, 0, -1, "a column index is outside 0:8"),
    ],
)
def test_a_malformed_matrix_is_refused_and_harms_nothing(library, format, array, at, value, message):
    arrays, x, y = arrays_of(A, format), dense(library, X), dense(library, X)
    sg.matmul(held(library, format, arrays), x, semiring="max_plus")  # so that the next call repeats this one
    arrays[array][at] = value
    given = held(library, format, arrays)
    for call in (
        lambda: sg.matmul(given, x, semiring="max_plus"),
        lambda: sg.matmul(given, x, semiring="max_plus", out=y),
        lambda: sg.matmul(given, given),
        lambda: sg.closure(given, [0], semiring="min_plus"),
    ):
        with pytest.raises(sg.DomainError, match=f"not a well-formed sparse matrix: .*{message}"):
            call()
    assert_same(y.tolist(), X)


def test_one_repeat_anywhere_in_a_large_matrix_is_found(library):
    count, rng = 200_000, np.random.default_rng(0)
    large = sparse.csr_array(
        (np.ones(16 * count), rng.integers(0, count, (2, 16 * count))), shape=(count, count)
    )
    x, program = dense(library, np.zeros(count)), sg.compile("y[i] := A[i,j] * x[j]", semiring="max_plus")
    for row in (0, count // 3, count - 1):
        values, columns, starts = arrays = arrays_of(large, "csr")
        assert float(program(A=held(library, "csr", arrays, large.shape), x=x)[row]) < 50
        at = starts[row + 1] - 1
        columns[at], values[at - 1 : at + 1] = columns[at - 1], 50
        assert float(program(A=held(library, "csr", arrays, large.shape), x=x)[row]) == 100


def test_the_look_follows_the_work_that_is_queued_on_the_current_stream(library):
    """The matrix is malformed until the last of many queued additions has run."""
    module, arrays = pytest.importorskip(library), arrays_of(A, "csr")
    arrays[1] -= 50
    given, x, busy = held(library, "csr", arrays), dense(library, X), dense(library, np.zeros(10**7))
    columns = given.indices if library == "cupy" else given.col_indices()
    sg.matmul(held(library, "csr", arrays_of(A, "csr")), x).tolist()
    with (
        module.cuda.Stream(non_blocking=True)
        if library == "cupy"
        else module.cuda.stream(module.cuda.Stream())
    ):
        for _ in range(50):
            busy += 1
            columns += 1
        assert_same(sg.matmul(given, x).tolist(), A @ X)
