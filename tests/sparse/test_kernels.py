"""The kernels of sparse rows: long rows, tiles of columns, threads, and real sizes."""

import importlib.metadata
import re
from concurrent.futures import ThreadPoolExecutor
from math import inf

import numpy as np
import pytest
from scipy import sparse

import semigemm as sg
from semigemm.cpu.rows import launch as cpu
from semigemm.cuda.rows import launch as cuda
from semigemm.cuda.rows import patterns
from semigemm.cuda.rows.search import FrontierLaunch
from semigemm.linalg import _closure_call
from tests.cuda.test_compile import card
from tests.devices import assert_same, device_named, whole_numbers
from tests.sparse.matrices import SIMULATOR, filled, matrix, run

PRODUCT = "Y[i,c] := A[i,j] * X[j,c]"


def with_lengths(lengths, width):
    rng = np.random.default_rng(0)
    columns = np.concatenate([np.sort(rng.choice(width, length, replace=False)) for length in lengths])
    values = whole_numbers(1, len(columns), low=-2, high=2, dtype=np.float32)
    return sparse.csr_array((values, columns, np.cumsum([0, *lengths])), shape=(len(lengths), width))


def skewed(count, entries, dtype=np.float32):
    """A few rows hold much of the matrix."""
    rng = np.random.default_rng(0)
    rows, columns = (
        (count * rng.random(entries) ** 6).astype(np.int32),
        rng.integers(0, count, entries, np.int32),
    )
    return sparse.csr_array((rng.normal(size=entries).astype(dtype), (rows, columns)), shape=(count, count))


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        *(("simulator", columns) for columns in (1, 3)),
        *(("cpu", columns) for columns in (1, 150)),
        *(pytest.param("simulator", columns, marks=pytest.mark.full) for columns in (32, 70)),
        *(pytest.param("cpu", columns, marks=pytest.mark.full) for columns in (2, 3, 16, 17, 64)),
        *(pytest.param("cuda", columns, marks=pytest.mark.gpu) for columns in (1, 3, 32, 70, 150)),
    ],
)
def test_rows_that_start_and_end_anywhere_in_a_piece(name, columns, monkeypatch):
    """Many terms tie, so the winners show whether pieces are merged in order. One layer has a NaN."""
    for module in (cpu, cuda):
        monkeypatch.setattr(module, "LEAST_PIECE", 4)
    monkeypatch.setattr(cuda, "_MOST_TURNS", 4)  # so that some rows are long
    a, x = (
        with_lengths([0, 4, 3, 9, 0, 0, 8, 1, 21, 2], 24),
        whole_numbers(2, 2, 24, columns, high=-7, dtype=np.float32),
    )
    x[1, 11, -1] = np.nan
    terms = np.where(filled(a, -inf)[:, :, None] > -inf, filled(a, 0)[:, :, None] + x[:, None], -inf)

    def call(device=None, **operands):
        return sg.compile("Y[b,i,c] := A[i,j] * X[b,j,c]", semiring="max_plus", device=device).arg(**operands)

    values, at = run(call, device_named(name), A=a, X=x)
    assert_same((values, at["j"]), (terms.max(2), np.where(terms.max(2) > -inf, terms.argmax(2), -1)))


@pytest.mark.parametrize(
    ("semiring", "zero", "dtype"),
    [("max_plus", -inf, np.float32), pytest.param("min_plus", inf, np.float64, marks=pytest.mark.full)],
)
@pytest.mark.parametrize(
    "lengths",
    [
        [0, 1, 31, 32, 33, 0, 900, 64, 1100, 9000, 0, 5, 4095, 4096, 17, 0],
        [20, 30],  # so that one buffer holds a whole layer
        pytest.param([5, 0, 9, 17] * 200, marks=pytest.mark.full),
    ],
)
def test_rows_that_start_and_end_anywhere_in_the_buffer_of_terms(semiring, zero, dtype, lengths):
    """The last layer has NaNs."""
    a, x = with_lengths(lengths, 9000), np.random.default_rng(0).normal(size=(3, 9000)).astype(dtype)
    x[2, a.indices[[1, 40, -1]]] = np.nan
    program = sg.compile("Y[b,i] := A[i,j] * X[b,j]", semiring=semiring)
    assert "buffered terms" in str(program.explain(A=a, X=x))
    extremum = np.max if zero < 0 else np.min
    wanted = [extremum(row.data + x[:, row.indices], axis=1, initial=zero) for row in a]
    assert_same(program(A=a, X=x), np.transpose(wanted), dtype)


@pytest.mark.parametrize("name", ["simulator", pytest.param("cpu", marks=pytest.mark.full)])
@pytest.mark.parametrize("dtype", ["complex64", "float16", "bool", "uint8"])
def test_other_dtypes_and_strided_operands(name, dtype):
    a, x = matrix(0, 5, 6, low=0, high=3), whole_numbers(1, 6, 6, low=0, high=3)
    x = (x * (1 + 2j) if dtype == "complex64" else x).astype(dtype)
    for given in (x, x[::-1, ::2]):
        for left in (a, a.tocsc()):
            wanted = a.toarray().astype(dtype) @ given
            left = left.astype(np.int8 if dtype == "float16" else dtype)
            assert_same(sg.matmul(left, given, device=device_named(name)), wanted, dtype)


def test_a_long_row_of_float32_keeps_its_accuracy(device):
    count = 3 * 10**6
    a = sparse.csr_array(
        (np.full(count, 0.1, np.float32), np.arange(count, dtype=np.int32), np.int32([0, 0, count]))
    )
    assert_same(run(sg.matmul, device, a, np.ones(count, np.float32)) / 3e5, [0, 1], tolerance=1e-4)


def test_sums_are_the_same_to_the_bit_on_any_number_of_threads(monkeypatch):
    a, x = skewed(50_000, 10**6), np.random.default_rng(1).normal(size=50_000).astype(np.float32)
    found = {}
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        found[threads] = [
            sg.compile(text)(A=a, x=x) for text in ("y[i] := A[i,j] * x[j]", "y[j] := A[i,j] * x[i]")
        ]
    assert_same(tuple(found["1"]), tuple(found["3"]))
    assert_same(tuple(found["1"]), (a.astype(float) @ x, x @ a.astype(float)), tolerance=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("columns", [1, 64])
def test_real_sizes_on_a_gpu_are_right_and_repeat_to_the_bit(columns):
    a, x = (
        skewed(10**6, 16 * 10**6),
        np.random.default_rng(1).normal(size=(10**6, columns)).astype(np.float32),
    )
    for left in (a, a.T):
        found = run(sg.matmul, "cuda", left, x)
        assert_same(found, left.astype(float) @ x, tolerance=2e-2)
        assert_same(run(sg.matmul, "cuda", left, x), found)


@pytest.mark.gpu
@pytest.mark.parametrize("semiring", ["plus_times", "log", "max_plus"])
def test_gradients_along_columns_repeat_to_the_bit_on_a_gpu(semiring):
    a, x = (
        skewed(50_000, 10**6).T.tocsr(),
        np.random.default_rng(1).normal(size=(50_000, 3)).astype(np.float32),
    )

    def gradient(device=None, **operands):
        return sg.compile(PRODUCT, semiring=semiring, device=device).grad("A", "X", **operands)[1]

    found = run(gradient, "cuda", A=a, X=x)
    for other, tolerance in ((run(gradient, "cuda", A=a, X=x), 0), (gradient("cpu", A=a, X=x), 1e-3)):
        assert_same((found["A"].data, found["X"]), (other["A"].data, other["X"]), tolerance=tolerance)


@pytest.mark.parametrize(
    "text",
    [
        "Y[i,c] := A[i,j] * X[j,c]",
        "Y[j,c] := A[i,j] * X[i,c] |> _ + X[j,c]",
        "Y[i,c] := A[i,j] * A[j,k] * X[k,c]",
        "S[i,j] := A[i,j] * X[i,c] * X[j,c];  y[i] := S[i,j]",
        "S[i,k] := A[i,j] * A[j,k];  y[i] := S[i,k]",
        "t := A[i,j] * A[j,k] * A[k,i]",
        "(max) t := A[i,j] + X[j,c] + X[i,c]",
        "(logsumexp) y[i] := A[i,j] + X[j,0]",
        "T[j,c,d] := X[j,c] * X[j,d];  (max) y[i] := A[i,j] + T[j,c,d]",
    ],
)
@pytest.mark.parametrize("name", [pytest.param("cpu", marks=pytest.mark.full), "cuda"])
def test_no_step_of_a_call_or_its_gradient_costs_what_a_dense_matrix_would(name, text):
    count = 100_000
    a = sparse.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 1], shape=(count, count), format="csr")
    program = sg.compile(text, device=name)
    for gradients in ((), ("A", "X") if "X" in text else ("A",)):
        plan = program.explain(*gradients, A=a, **{"X": np.zeros((count, 8))} if "X" in text else {})
        assert plan.terms < 5_000 * count and plan.memory < 5_000 * count


@pytest.mark.full
@pytest.mark.parametrize(
    "text", [PRODUCT, "Y[j,c] := A[i,j] * X[i,c]", "t := A[i,j] * A[j,k] * A[k,i] * X[i,0]"]
)
def test_slices(text):
    a, x = skewed(3_000, 30_000, np.float64), whole_numbers(1, 3_000, 40)
    wanted = sg.contract(text, A=a, X=x)
    with ThreadPoolExecutor(2) as executor:
        for options in ({"executor": executor}, {"memory_limit": 1_100_000}):
            assert_same(sg.contract(text, A=a, X=x, **options), wanted, tolerance=1e-9)


def test_an_explanation_counts_entries_and_shows_the_pass():
    plan = sg.compile(PRODUCT, device=SIMULATOR).explain(A=matrix(0, 5, 6), X=np.ones((6, 2)))
    assert plan.terms == 2 * matrix(0, 5, 6).nnz
    assert "columns of A" in plan.passes["as written"] and "columns_of_A_ptr[entry]" in plan.source


@pytest.mark.skipif(
    not list(importlib.metadata.distributions(name="numba-cuda")), reason="needs cu12 or cu13"
)
@pytest.mark.parametrize(
    ("capability", "text", "columns"),
    [
        ((9, 0), "(max) Y[i,c] := A[i,j] + X[j,c]", 1),
        pytest.param((9, 0), "(argmax) Y[i,c] := A[i,j] + X[j,c]", 64, marks=pytest.mark.full),
        pytest.param((7, 5), "(logsumexp) Y[c,i] := A[i,j] + X[j,c]", 300, marks=pytest.mark.full),
        pytest.param((8, 0), "t := A[i,j] * A[j,k] * A[k,i] * X[i,0]", 1, marks=pytest.mark.full),
        pytest.param((10, 0), "(|) Y[i,c] := (A[i,j] > 0) & (X[j,c] > 0)", 2, marks=pytest.mark.full),
    ],
)
def test_the_kernels_compile_and_keep_to_registers(capability, text, columns):
    from semigemm.cuda.primitives import compiler

    plan = sg.compile(text, device=card(capability)).explain(
        A=skewed(999, 16_000), X=np.zeros((999, columns), "f")
    )
    rows = next(each.launch for each in plan.steps if isinstance(each.launch, cuda.RowsLaunch))
    for source in rows.identity():
        ptx = compiler.to_ptx(source, capability)
        assert compiler.to_cubin(ptx, capability).startswith(b"\x7fELF")
        assert not re.search(r"(ld|st)\.local|atom\.", ptx)


@pytest.mark.full
@pytest.mark.skipif(
    not list(importlib.metadata.distributions(name="numba-cuda")), reason="needs cu12 or cu13"
)
@pytest.mark.parametrize(("capability", "dtype", "resident"), [((7, 5), "int32", 2), ((9, 0), "int64", 4)])
def test_the_look_at_a_pattern_compiles(capability, dtype, resident):
    from semigemm.cuda.primitives import compiler

    ptx = compiler.to_ptx(patterns.source_of(dtype, dtype, 512, resident).text, capability)
    assert compiler.to_cubin(ptx, capability).startswith(b"\x7fELF")


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant")
def test_the_gpus_benchmarks_run_at_tiny_sizes():
    suite = pytest.importorskip("benchmarks.gpu_sparse")
    cases = suite.by_dense(1, True, False, 99, "cpu"), suite.by_dense(4, False, True, 99, "cpu")
    for case in (*cases, suite.gradient(99, "cpu"), suite.by_sparse(99, "cpu"), suite.paths(9, "cpu")):
        assert case.check(case.call())


@pytest.mark.full
@pytest.mark.skipif(
    not list(importlib.metadata.distributions(name="numba-cuda")), reason="needs cu12 or cu13"
)
@pytest.mark.parametrize(
    ("semiring", "dtype", "is_closure"),
    [
        ("plus_times", "complex64", False),
        ("plus_times", "int64", False),
        ("counting_min_plus", "float32", False),
        ("max_min", "uint8", False),
        ("min_plus", "float64", True),
        ("boolean", "bool", True),
    ],
)
def test_other_states_and_the_frontier_of_a_closure_compile(semiring, dtype, is_closure):
    from semigemm.cuda.primitives import compiler

    a, options = (
        skewed(999, 16_000).astype(bool).astype(dtype),
        {"semiring": semiring, "device": card((9, 0))},
    )
    program, operands = sg.compile(PRODUCT, **options), {"A": a, "X": np.zeros((999, 3), dtype)}
    if is_closure:
        program, operands = _closure_call("closure", a, [0, 1], options)
    launches = [each.launch for each in program.explain(**operands).steps]
    (rows,) = (launch for launch in launches if isinstance(launch, cuda.RowsLaunch | FrontierLaunch))
    for source in rows.identity():
        assert compiler.to_cubin(compiler.to_ptx(source, (9, 0)), (9, 0)).startswith(b"\x7fELF")
