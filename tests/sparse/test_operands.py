"""Sparse matrices as users hold them: every format, untidy ones, and malformed ones."""

import gc
import pickle
import weakref
from functools import partial
from math import inf

import numpy as np
import pytest
from scipy import sparse

import semigemm as sg
from semigemm.cpu.rows.patterns import PATTERNS
from semigemm.cuda.rows.patterns import DevicePatterns
from semigemm.runtime.sparse.patterns import Compressed
from tests.devices import assert_same, whole_numbers
from tests.sparse.matrices import SIMULATOR, filled, matrix

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant"
)

A, X = matrix(0, 6, 8, low=1), whole_numbers(1, 8)
WANTED = (filled(A, -inf) + X).max(1)


def best(a, device=SIMULATOR, **options):
    x = torch.from_numpy(X) if isinstance(a, torch.Tensor) else X
    return sg.matmul(a, x, semiring="max_plus", device=device, **options)


def untidy():
    """The entries of A, each split into two that add up to it, in no order. Those of a row stay together."""
    entries, order = A.tocoo(), np.random.default_rng(0).permutation(2 * A.nnz)
    rows, columns = (np.tile(indices, 2)[order] for indices in (entries.row, entries.col))
    values, by_row = (
        np.concatenate([entries.data + 20, np.full(A.nnz, -20)])[order],
        np.argsort(rows, kind="stable"),
    )
    return rows[by_row], columns[by_row], values[by_row]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_each_format_of_scipy(format, kind):
    options = {"blocksize": (1, 1)} if format == "bsr" else {}
    given = getattr(sparse, f"{format}_{kind}")(A, **options)
    before = pickle.dumps(given)
    assert_same(best(given), WANTED)
    doubled = sg.contract("S[i,j] := 2 * a[i,j]", a=given, device=SIMULATOR)
    assert type(doubled) is getattr(sparse, f"{'csc' if format == 'csc' else 'csr'}_{kind}")
    assert_same(doubled.toarray(), 2 * A.toarray())
    assert pickle.dumps(given) == before


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_each_layout_of_pytorch(layout):
    """Every element of a stored block is an entry."""
    dense, blocks = torch.from_numpy(A.toarray()), {"blocksize": (3, 2)} if layout[0] == "b" else {}
    given = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), **blocks)
    assert_same(best(given), (filled(A.tobsr((3, 2)), -inf) + X).max(1) if blocks else WANTED)
    product = sg.contract("S[i,k] := a[i,j] * a[k,j]", a=given, device=SIMULATOR)
    assert product.layout in (torch.sparse_csr, torch.sparse_csc)
    assert_same(product.to_dense(), dense @ dense.T)


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64, np.uint16])
def test_unsorted_and_repeated_entries_are_added_and_the_operand_is_left_alone(index_dtype):
    rows, columns, values = untidy()
    given = sparse.csr_array((values, columns, 2 * A.indptr), shape=A.shape)
    given.indices, given.indptr = given.indices.astype(index_dtype), given.indptr.astype(index_dtype)
    given.has_canonical_format = True  # which is stale
    arrays = given.data, given.indices, given.indptr
    for array in arrays:
        array.flags.writeable = False
    assert_same(best(given), WANTED)
    assert all(
        mine is theirs for mine, theirs in zip(arrays, (given.data, given.indices, given.indptr), strict=True)
    )
    assert_same(best(sparse.coo_array((values, (rows, columns)), shape=A.shape)), WANTED)


def test_the_same_of_pytorch():
    rows, columns, values = (torch.from_numpy(array) for array in untidy())
    entries = torch.sparse_coo_tensor(torch.stack([rows, columns]), values, A.shape)
    compressed = torch.sparse_csr_tensor(
        torch.from_numpy(2 * A.indptr).to(columns.dtype), columns, values, A.shape
    )
    assert_same(best(entries), WANTED)
    assert_same(best(compressed), WANTED)
    assert not entries.is_coalesced() and torch.equal(compressed.col_indices(), columns)


@pytest.mark.gpu
def test_a_matrix_of_the_host_goes_to_a_gpu():
    _, columns, values = untidy()
    for given in (A, sparse.csr_array((values, columns, 2 * A.indptr), shape=A.shape)):
        assert_same(best(given, device="cuda"), WANTED)


def test_an_untidy_or_malformed_matrix_is_found_before_an_output_is_written():
    _, columns, values = untidy()
    program, y = sg.compile("y[i] += a[i,j] * x[j]", device=SIMULATOR), np.ones(6)
    program(a=sparse.csr_array((values, columns, 2 * A.indptr), shape=A.shape), x=X, y=y)
    for call in (program, program.explain):
        with pytest.raises(sg.DomainError, match="not a well-formed"):
            call(a=changed(A, "indices", 0, 8), x=X, y=y)
    assert_same(y, 1 + A @ X)


def test_room_for_more_entries_and_strided_arrays():
    given = A.copy()
    given.data, given.indices = (
        np.repeat(np.append(A.data, inf), 2)[::2],
        np.repeat(np.append(A.indices, -7), 2)[::2],
    )
    assert_same(best(given), WANTED)


def test_a_stored_zero_is_a_number():
    given = sparse.csr_array(([0.0], [1], [0, 1, 1]), shape=(2, 2))
    values, at = sg.argeinsum("ij,j->i", given, [5.0, 3.0], semiring="min_plus", device=SIMULATOR)
    assert_same((values, at["j"]), ([3, inf], [1, -1]))


def test_each_call_sees_the_matrix_as_it_is_then():
    program, given = sg.compile("y[j] := a[i,j]", device=SIMULATOR), sparse.csr_array(np.eye(2, 3))
    assert_same(program(a=given), [1, 1, 0])
    given.indices[:] = 2
    assert_same(program(a=given), [0, 0, 2])
    assert_same(program(a=given.toarray()), [0, 0, 2])
    assert_same(program(a=sparse.csr_array(np.ones((2, 3)))), [2, 2, 2])


@pytest.mark.parametrize("library", ["scipy", "torch"])
def test_a_repeated_call_still_looks_at_its_matrix(library, monkeypatch):
    program, x = sg.compile("y[i] := a[i,j] * x[j]"), X if library == "scipy" else torch.from_numpy(X)

    def call(a):
        arrays = a.indptr, a.indices, a.data
        layout = getattr(torch, f"sparse_{a.format}")
        held = a if library == "scipy" else torch.sparse_compressed_tensor(*arrays, a.shape, layout=layout)
        return program(a=held, x=x).tolist()

    square = matrix(0, 8, 8)
    first = square.copy()
    indices = weakref.ref(first.indices)
    call(first)
    del first
    gc.collect()
    assert indices() is None
    with monkeypatch.context() as patch:
        patch.delattr(sg.Program, "_arguments")  # which only the long way needs
        assert_same(call(2 * square), 2 * square @ X)
    repeated = changed(square, "indices", square.indptr[3], square.indices[square.indptr[3] + 1])
    for other in (square.T, square, repeated, square):
        assert_same(call(other), other.toarray() @ X)
    with pytest.raises(sg.DomainError, match="a column index is outside"):
        call(changed(square, "indices", 0, 2**30))


def test_sparse_and_dense_tensors_take_turns():
    dense = torch.from_numpy(A.toarray())
    for given in (dense.to_sparse_csr(), dense, dense.to_sparse_csr(), dense.to_sparse(), dense):
        assert_same(sg.matmul(given, torch.from_numpy(X)), A @ X)


def test_a_backward_pass_has_the_indices_of_its_forward_pass():
    starts, columns, x = torch.tensor([0, 2, 3]), torch.tensor([0, 1, 1]), torch.ones(2, requires_grad=True)
    y = sg.matmul(torch.sparse_csr_tensor(starts, columns, [1.0, 2.0, 3.0], (2, 2)), x)
    starts[1], columns[1] = 3, 2**40
    assert_same(torch.autograd.grad(y, x, torch.tensor([1.0, 10.0]))[0], [1, 32])


def changed(given, name, at, value):
    given = given.copy()
    getattr(given, name)[at] = value
    return given


def with_array(given, name, array):
    given = given.copy()
    setattr(given, name, array)
    return given


MALFORMED = [
    (changed(A, "indices", 0, 8), "a column index is outside 0:8"),
    (changed(A, "indices", -1, -1), "a column index is outside 0:8"),
    (changed(A, "indices", 5, -(2**31)), "a column index is outside 0:8"),
    (changed(A.tocsc(), "indices", 3, 6), "a row index is outside 0:6"),
    (changed(A, "indptr", 0, 1), "pointers must run from 0"),
    (changed(A, "indptr", 0, -(2**30)), "pointers must run from 0"),
    (changed(A, "indptr", 2, 2**30), "pointers must run from 0"),
    (changed(A, "indptr", 4, 0), "never fall"),
    (changed(A, "indptr", -1, 2**30), "pointers must run from 0"),
    (with_array(A, "indptr", A.indptr[:-1]), "6 pointers for 6 rows"),
    (with_array(A, "data", A.data[:-1]), "values for"),
    (with_array(A, "indices", A.indices + 0.5), "must be integers"),
    (changed(A.tocoo(), "row", 0, 2**30), "a row index is outside 0:6"),
    (changed(A.tocoo(), "col", 0, -1), "a column index is outside 0:8"),
    (changed(A.tobsr((3, 2)), "indptr", 1, 2**30), "pointers must run from 0"),
    (changed(A.tolil(), "data", 0, []), "as many values as indices"),
]


@pytest.mark.parametrize(("given", "message"), MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_matrix_is_refused(given, message):
    with pytest.raises(sg.DomainError, match=f"operand 0 is not a well-formed sparse matrix: .*{message}"):
        best(given)


def test_a_malformed_tensor_is_refused():
    for given in (
        torch.sparse_csr_tensor([0, 1, 2], [0, 8], [1.0, 1.0], (2, 8)),
        torch.sparse_csr_tensor([0, 9, 2], [0, 1], [1.0, 1.0], (2, 8)),
        torch.sparse_coo_tensor([[0, 2], [0, 1]], [1.0, 1.0], (2, 8)),
        torch.sparse_coo_tensor([[1, 0], [0, 1]], [1.0, 1.0], (2, 8), is_coalesced=True),
    ):
        with pytest.raises(sg.DomainError, match="not a well-formed sparse matrix"):
            best(given)


@pytest.mark.parametrize("given", [MALFORMED[at][0] for at in (2, 5, 6)], ids=range(3))
def test_unchecked_kernels_stay_in_bounds_and_no_pattern_is_derived_unchecked(given):
    """The indices point a gigabyte away, where a load would end the process."""
    given = given.copy() if given.indptr[0] == 0 else given
    given.has_canonical_format = True
    assert best(given, check=False).shape == (6,)
    with pytest.raises(sg.DomainError, match="not a well-formed"):
        sg.argeinsum("ij->j", given, semiring="max_plus", check=False, device=SIMULATOR)
    with pytest.raises(sg.DomainError, match="not a well-formed"):
        best(given, check=False, device="cpu")


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "y[i] := a[i,j] * x[j]",
        "(min 2) y[i,r] := a[i,j] + x[j]",
        "h[0,i] := x[i]; h[t,i] := a[i,j] * h[t-1,j] (t in 1:3)",
        "closure",
    ],
)
def test_pointers_whose_difference_overflows(text, check):
    """A kernel that followed them would end the process."""
    given, options = sparse.csr_array(np.ones((4, 4))), {"check": check, "device": SIMULATOR}
    given.indptr, given.has_canonical_format = np.array([0, 2**63 - 1, -(2**63), 2, 16]), True
    try:
        if text == "closure":
            found = sg.closure(given, [1], semiring="min_plus", **options)[0]
        else:
            found = sg.contract(text, a=given, x=np.ones(4), **options)
    except sg.DomainError as error:
        assert "pointers must run from 0" in str(error)
    else:
        assert not check and len(found) == 4


def test_entries_in_a_matrix_with_no_columns():
    given = sparse.csr_array((2, 0))
    given.data, given.indices, given.indptr = np.ones(1), np.zeros(1, int), np.array([0, 1, 1])
    given.has_canonical_format = True
    with pytest.raises(sg.DomainError, match="a column index is outside 0:0"):
        sg.matmul(given, np.ones(0), check=False, device=SIMULATOR)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sg.einsum("i->", sparse.coo_array([1.0, 2.0])), sg.ShapeError, "must have two axes"),
        (lambda: sg.einsum("ij->", torch.eye(2).to_sparse(1)), sg.ShapeError, "has a dense one"),
        (lambda: sg.matmul(A, A.T, out=A @ A.T), sg.DomainError, "cannot be written into"),
        (lambda: sg.matrix_power(A @ A.T, 0), sg.DomainError, "identity takes no sparse matrix"),
        (lambda: sg.matmul((A, A), X, semiring="counting_max_plus"), sg.DomainError, "is sparse"),
        (lambda: sg.matmul(A, X, stream=1), sg.NotationError, "stream= takes no sparse matrix"),
        (
            lambda: torch.func.vmap(lambda x: sg.matmul(A, x))(torch.ones(2, 8)),
            sg.DomainError,
            "cannot be traced",
        ),
        (
            lambda: torch.func.vmap(partial(sg.matmul, torch.eye(2).to_sparse_csr()))(torch.ones(2, 2)),
            sg.DomainError,
            "cannot be traced",
        ),
        (lambda: sg.matmul(A, pytest.importorskip("dask.array").ones(8)), sg.DomainError, "Dask"),
    ],
)
def test_what_takes_no_sparse_matrix(call, error, message):
    with pytest.raises(error, match=message):
        call()


class Simulated(DevicePatterns):
    def backend(self, device):
        return SIMULATOR


def _torch_patterns():
    from semigemm.runtime.sparse.torch import Operations

    return Simulated(Operations(torch.device("cpu"))), torch.from_numpy


def _cupy_patterns():
    import cupy

    return DevicePatterns(cupy), cupy.asarray


@pytest.mark.parametrize(
    "made",
    [
        lambda: (PATTERNS, np.asarray),
        lambda: (Simulated(np), np.asarray),
        pytest.param(_torch_patterns, marks=pytest.mark.full),
        pytest.param(_cupy_patterns, marks=pytest.mark.gpu),
    ],
)
def test_work_on_patterns_is_alike_on_the_host_and_on_a_gpu(made):
    """The matrices span several words and blocks of the host's kernels."""
    patterns, adopted = made()
    rng = np.random.default_rng(0)
    first, second = (
        sparse.random_array(shape, density=p, format="csr", rng=rng)
        for shape, p in (((600, 40), 0.1), ((40, 300_000), 2e-5))
    )

    def pattern(given):
        return Compressed(given.shape, adopted(given.indptr), adopted(given.indices))

    assert patterns.survey(pattern(first)) == (True, True, True, np.diff(first.indptr).max())
    assert patterns.survey(pattern(sparse.csr_array((3, 0)))) == (True, True, True, 0)
    for row in np.flatnonzero(np.diff(first.indptr) > 1)[[0, 250, -1]]:
        at = first.indptr[row]
        assert patterns.survey(pattern(changed(first, "indices", at + 1, first.indices[at])))[:3] == (
            True,
            True,
            False,
        )
    for given, message in MALFORMED[:9]:
        found = patterns.survey(pattern(given.T if given.format == "csc" else given))
        assert not (found.has_rows if "index" not in message else found.is_inside)

    assert_same(patterns.rows(pattern(first)).tolist(), first.tocoo().row)
    (_, *arrays), order = patterns.transposed(pattern(first))
    starts, columns, order = (np.array(array.tolist()) for array in (*arrays, order))
    turned = first.tocsc()
    assert_same((starts, columns, first.data[order]), (turned.indptr, turned.indices, turned.data))

    (_, *arrays), *terms = patterns.product(pattern(first), pattern(second))
    starts, columns, bounds, left, right = (np.array(array.tolist()) for array in (*arrays, *terms))
    wanted = (first @ second).sorted_indices()
    assert_same((starts, columns), (wanted.indptr, wanted.indices))
    assert_same(
        np.add.reduceat(first.data[left] * second.data[right], bounds[:-1]), wanted.data, tolerance=1e-12
    )


def test_a_result_that_scipy_could_not_use_is_refused():
    with pytest.raises(sg.DomainError, match=r"matrix of float16, which scipy\.sparse does not support"):
        sg.matmul(A, A.T, dtype="float16", device=SIMULATOR)


def test_tensors_with_narrow_indices_or_no_data():
    arrays = (torch.tensor(indices, dtype=torch.uint8) for indices in (A.indptr, A.indices))
    narrow = torch.sparse_csr_tensor(*arrays, torch.tensor(A.data), A.shape, check_invariants=False)
    assert_same(best(narrow), torch.from_numpy(WANTED))
    with pytest.raises(sg.DomainError, match="a meta tensor has no data"):
        best(torch.tensor(A.toarray()).to_sparse_csr().to("meta"))
