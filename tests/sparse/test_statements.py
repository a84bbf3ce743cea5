"""A statement on sparse matrices gives what the dense call gives, with the zero in their gaps."""

from math import inf

import numpy as np
import pytest
from scipy import sparse

import semigemm as sg
from tests import algebras
from tests.devices import assert_same, device_named, whole_numbers
from tests.sparse.matrices import SIMULATOR, compare, filled, matrix, places

A, B, G = matrix(0, 6, 7), matrix(2, 7, 5), matrix(4, 6, 6, density=0.5)
OPERANDS = {
    "A": A,
    "B": B,
    "G": G,
    "M": matrix(6, 6, 5),
    "K": A.tocsc(),
    "x": whole_numbers(1, 7),
    "u": whole_numbers(2, 6),
    "w": whole_numbers(3, 5),
    "p": np.array([2, 0, 2, 3, 3, 1]),
    "X": whole_numbers(4, 7, 3),
    "U": whole_numbers(5, 6, 3),
    "W": whole_numbers(6, 3, 2),
    "Z": whole_numbers(7, 2, 7),
    "H": whole_numbers(8, 7, 2, 3),
    "y": whole_numbers(9, 6),
    "z": whole_numbers(10, 7),
    "D": whole_numbers(11, 6, 7),
}

DENSE_RESULTS = [
    "r[i] := A[i,j] * x[j]",
    "r[j] := A[i,j] * u[i]",
    "r[i,c] := A[i,j] * X[j,c]",
    "r[c,j] := U[i,c] * A[i,j]",
    "t := G[i,j] * G[j,k] * G[k,i]",
    "r[i] := K[i,j] * x[j]",
    "r[j] := K[i,j] * u[i]",
    "r[b,i] := Z[b,j] * A[i,j]",
    "r[i,h,c] := A[i,j] * H[j,h,c]",
    "r[i] := A[i,j]",
    "r := A[i,j]",
    "r := x[j] * A[i,j] * u[i]",
    "r[i] := A[i,j] * X[j,c] * U[i,c]",
    "r[i] := A[i,j] * x[j] * j",
    "r[j] := A[i,j] * u[i] |> max(_, -50) + x[j]",
    "r[i] := A[i,j] * K[i,j]",
    "r[i] := A[i,j] * B[j,k] * w[k]",
    "r[i,l] := A[i,j] * X[j,c] * W[c,l]",
    "r[i] := G[i,j] * G[j,k] * G[k,i]",
    "r := G[i,j] * G[j,k] * G[k,l] * G[l,i]",
    "r[n] := A[p[n],j] * x[j]",
    "r[j] := A[3,j] * x[j]",
    "r[i] := G[i,i]",
    "r[i] := A[i,j+1] * x[j+0] (j in 0:5)",
    "r[i] := G[i,j] * u[j] (j in 0:i+1)",
    "r[i,j,c] := A[i,j] * X[j,c]",
    "y[i] = A[i,j] * x[j]",
    "z[j] = A[i,j] * u[i]",
    "D[i,j] = A[i,j] * x[j]",
    "u[i] = G[i,j] * u[j]",
    "u[j] = G[i,j] * u[i]",
]
SPARSE_RESULTS = [
    "S[i,j] := A[i,j] * U[i,c] * X[j,c]",
    "S[i,k] := A[i,j] * B[j,k]",
    "S[i,k] := M[i,k] * A[i,j] * B[j,k]",
    "S[j,i] := A[i,j] * U[i,c] * X[j,c]",
    "S[j,k] := A[i,j] * A[i,k] * u[i]",
    "S[i,k] := K[i,j] * A[k,j]",
    "S[k,i] := K[i,j] * B[j,k]",
    "S[i,j] := A[i,j] * X[j,c] * W[c,l]",
]
WITHOUT_ARG = [
    "y[i] += A[i,j] * x[j]",
    "z[j] += A[i,j] * u[i]",
    "r[p[i]] := A[i,j] * x[j]",
    "r[p[i],p[j]] := G[i,j]",
    "y[p[j]] += G[i,j] * u[i]",
    "v[j] := B[j,k] * w[k];  r[i] := A[i,j] * v[j];  s[j] := A[i,j] * r[i];  return r, s",
    "S[i,j] := A[i,j] * U[i,c] * X[j,c];  r[j,c] := S[i,j] * U[i,c]",
    "S[i,k] := A[i,j] * B[j,k];  T[l,k] := G[l,i] * S[i,k];  r[l] := T[l,k] * w[k];  return T, r",
]


def operands_of(text):
    return {name: OPERANDS[name] for name in sg.compile(text)._script.mentions if name in OPERANDS}


def cases(texts, quick):
    """Each text in the simulator and on a GPU, and on the CPU, where only the first few are quick."""
    for number, text in enumerate(texts):
        yield pytest.param("simulator", text)
        yield pytest.param("cpu", text, marks=[] if number < quick else [pytest.mark.full])
        yield pytest.param("cuda", text, marks=pytest.mark.gpu)


@pytest.mark.parametrize(
    ("name", "text"), [*cases(DENSE_RESULTS, 4), *cases(SPARSE_RESULTS, 3), *cases(WITHOUT_ARG, 0)]
)
def test_sums(name, text):
    found = compare(device_named(name), text, **operands_of(text))
    assert sparse.issparse(found) == (text in SPARSE_RESULTS)


@pytest.mark.parametrize(("name", "text"), [*cases(DENSE_RESULTS, 1), *cases(SPARSE_RESULTS, 0)])
def test_winners(name, text):
    """Small numbers tie often. A network breaks ties in its own order, so there they are made to differ."""
    operands = operands_of(text)
    for seed, value in enumerate(operands.values() if text.count("*") > 1 else ()):
        noise = np.random.default_rng(seed).integers(0, 2**20, value.size) / 2**20
        if value.dtype.kind == "f":
            key = next(key for key in operands if operands[key] is value)
            operands[key] = value = value.copy()
            (value.data if sparse.issparse(value) else value.reshape(-1))[:] += noise
    is_cycle = text.startswith(("t :=", "r := G", "r[i] := G[i,j] * G"))  # which ties with its own rotations
    compare(device_named(name), text, -inf, arg=not is_cycle, semiring="max_plus", **operands)


@pytest.mark.full
@pytest.mark.parametrize(("name", "text"), [*cases(WITHOUT_ARG, 0)])
def test_maxima_of_the_statements_that_have_no_winners(name, text):
    compare(device_named(name), text, -inf, semiring="max_plus", **operands_of(text))


def test_the_winners_of_a_cycle_attain_its_weight():
    best, at = sg.argcontract("t := G[i,j] * G[j,k] * G[k,i]", G=G, semiring="min_plus", device=SIMULATOR)
    dense, (i, j, k) = filled(G, inf), at.values()
    assert (
        best
        == (dense[:, :, None] + dense + dense.T[:, None, :]).min()
        == dense[i, j] + dense[j, k] + dense[k, i]
    )


@pytest.mark.parametrize("dtype", ["float32", pytest.param("int64", marks=pytest.mark.full)])
@pytest.mark.parametrize("semiring", algebras.ALGEBRAS)
@pytest.mark.parametrize("name", ["simulator", pytest.param("cpu", marks=pytest.mark.full)])
def test_every_semiring(name, semiring, dtype):
    zero, arg = algebras.ALGEBRAS[semiring].zero, semiring in algebras.PICKING
    if semiring == "log" and dtype == "int64":
        dtype = "float64"
    operands = {
        "A": matrix(0, 5, 6, low=1, high=6, dtype=dtype),
        "X": whole_numbers(1, 6, 2, low=1, high=6, dtype=dtype),
    }
    options = {"semiring": algebras.semiring(semiring), "tolerance": 1e-6 * (semiring == "log")}
    if semiring in (
        "expectation",
        "triangular",
        "lexicographic",
    ):  # a plain number stands for no zero of theirs
        found = sg.contract(
            "r[i,c] := A[i,j] * X[j,c]", device=device_named(name), semiring=options["semiring"], **operands
        )
        rows = {
            "p": operands["A"].indptr,
            "col": operands["A"].indices,
            "v": operands["A"].data,
            "X": operands["X"],
        }
        text = "r[i,c] := v[e] * X[col[e],c] (e in p[i]:p[i+1])"
        assert_same(found, sg.contract(text, device=SIMULATOR, semiring=options["semiring"], **rows))
        return
    compare(device_named(name), "r[i,c] := A[i,j] * X[j,c]", zero, arg, **options, **operands)
    compare(
        device_named(name),
        "r[i,c] := A[j,i] * X[j,c]",
        zero,
        **options,
        **operands | {"A": operands["A"].T.tocsr()},
    )


@pytest.mark.parametrize(
    ("text", "zero"),
    [
        ("r[i] := abs(A[i,j])**2 |> sqrt", 0),
        ("r[i] := A[i,j] != 0", 0),
        ("r[i] := tanh(A[i,j] * x[j]) / 2", 0),
        ("r[i] := abs(A[i,j])**power", 0),
        ("(|) r[i] := A[i,j] > 3", 0),
        ("(*) r[j] := A[i,j]", 1),
        ("(min) r[i] := max(A[i,j], x[j])", inf),
        ("(argmin) r[i] := A[i,j] - x[j]", inf),
        ("(logsumexp) r[i] := A[i,j] / power + x[j]", -inf),
        ("(max) r[i] := where(A[i,j] != -inf, A[i,j] * x[j], -inf)", -inf),
        ("(max 3) r[i,rank] := A[i,j] + x[j]", -inf),
        ("(max 2) r[j,rank] := A[i,j]", -inf),
    ],
)
def test_terms_that_keep_the_zero(text, zero):
    compare(
        SIMULATOR,
        text,
        zero,
        tolerance=1e-12,
        **operands_of(text),
        **({"power": 2.0} if "power" in text else {}),
    )


def test_a_rank_beyond_a_rows_entries_has_no_position():
    found = sg.contract(
        "(argmax 2) r[i,k] := A[i,j]", A=sparse.csr_array([[0, 5, 0, 7], [3, 0, 0, 0]]), device=SIMULATOR
    )
    assert_same(found, [[3, 1], [0, -1]])


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("r[i] := exp(A[i,j]) * x[j]", sg.DomainError, "A is sparse.*not sure to be 0"),
        ("r[i] := ((A[i,j] == 0) + (A[i,j] == 0) - 1) * x[j]", sg.DomainError, "A is sparse"),
        ("(+) r[i] := A[i,j] + x[j]", sg.DomainError, "A is sparse"),
        ("r[i] := (A[i,j] - K[i,j])**2", sg.DomainError, "is sparse"),
        ("r[i] := where(x[j] > 100, 1, A[i,j])", sg.DomainError, "A is sparse"),
        ("(max) r[i] := A[i,j] * x[j]", sg.DomainError, r"where\(A\[…\] != -inf, term, -inf\)"),
        ("(max) r[i] := A[i,j] / scale", sg.DomainError, "not sure to be -inf"),
        ("S[i,j] := A[i,j] * x[j] |> exp", sg.DomainError, "finaliser does not keep the zero"),
        ("r[i] := x[j] |> _ + G[i,0]", sg.NotationError, "G is sparse, so it can only be a value"),
        ("r[i] := A[i,2j] * x[j+0]", sg.NotationError, "would try every place"),
        ("S[l,k] := G[l,i] * A[i,j] * B[j,k]", sg.NotationError, "three or more sparse matrices"),
        ("A[i,j] = D[i,j]", sg.DomainError, "cannot be written into"),
        ("r[i] := A[i,j] * u[j]", sg.ShapeError, "index j has length 7 in A but 6 in u"),
    ],
)
def test_refusals(text, error, message):
    with pytest.raises(error, match=message):
        sg.contract(
            text, device=SIMULATOR, **operands_of(text), **({"scale": -2.0} if "scale" in text else {})
        )


def test_absent_entries_form_no_terms(any_device):
    """In the dense call, each zero would meet an infinity and give NaN."""
    a, b = sparse.csr_array([[1.0, 0], [0, inf]]), sparse.csr_array([[2.0, 0], [0, 0]])
    assert_same(sg.contract("r[i] := a[i,j] * x[j]", a=b, x=[1, inf], device=any_device), [2, 0])
    found = sg.contract("r[i] := a[i,j] * b[j,k] * x[k]", a=a, b=b, x=[1, np.nan], device=SIMULATOR)
    assert_same(found, [2, 0])


def test_sparse_results_have_the_entries_that_the_manual_says():
    sampled = sg.contract(
        "S[i,j] := A[i,j] * U[i,c] * X[j,c]", A=A, U=np.zeros((6, 3)), X=OPERANDS["X"], device=SIMULATOR
    )
    assert places(sampled) == places(A)
    assert not np.shares_memory(sampled.indices, A.indices) and not np.shares_memory(sampled.indptr, A.indptr)
    product = sg.matmul(A, B, device=SIMULATOR)
    assert places(product) == {(i, k) for i, j in places(A) for other, k in places(B) if j == other}
    product.check_format(full_check=True)
    assert all((np.diff(row) > 0).all() for row in np.split(product.indices, product.indptr[1:-1]))


def test_integers_are_exact_or_raise():
    big = sparse.csr_array(np.array([[2**62, 2**62, -(2**62)], [2**62, 2**62, 0]]))
    assert_same(sg.contract("r[i] := a[i,j] * x[j]", a=big[:1], x=[1, 1, 1], device=SIMULATOR), [2**62])
    for text in ("r[i] := a[i,j] * x[j]", "r := a[i,j] * a[i,j] * a[i,j] * x[j]"):
        with pytest.raises(OverflowError):
            sg.contract(text, a=big, x=[1, 1, 1], device=SIMULATOR)


def test_values_are_checked_as_a_dense_operands_are():
    with pytest.raises(sg.DomainError, match="max_times takes no negative values"):
        sg.matmul(A, np.ones(7), semiring="max_times", device=SIMULATOR)
    with pytest.raises(sg.DomainError, match="max_times takes no negative values"):
        sg.matmul(abs(A), -np.ones(7), semiring="max_times", device=SIMULATOR)


@pytest.mark.parametrize(
    "call",
    [
        lambda A, B, G, **options: sg.matmul(A, OPERANDS["X"], **options),
        lambda A, B, G, **options: sg.matmul(OPERANDS["U"].T, A, **options),
        lambda A, B, G, **options: sg.matmul(OPERANDS["u"], A, np.empty(7), **options),
        lambda A, B, G, **options: sg.matmul(A, OPERANDS["H"].transpose(1, 0, 2), **options),
        lambda A, B, G, **options: sg.einsum("ij,jk->ik", A, B, order="F", casting="safe", **options),
        lambda A, B, G, **options: sg.einsum("ij,jk,ki", G, G, G, optimize=True, **options),
        lambda A, B, G, **options: sg.tensordot(A, B, 1, **options),
        lambda A, B, G, **options: sg.matrix_power(G, 3, **options),
    ],
)
def test_the_other_functions(call):
    options = {"semiring": "min_plus", "device": SIMULATOR}
    wanted = call(*(filled(each, inf) for each in (A, B, G)), **options)
    assert_same(filled(call(A, B, G, **options), inf), wanted)


@pytest.mark.parametrize("text", DENSE_RESULTS[:5] + SPARSE_RESULTS[:3])
@pytest.mark.parametrize("name", ["simulator", pytest.param("cpu", marks=pytest.mark.full)])
def test_a_matrix_with_no_entries(name, text):
    operands = operands_of(text)
    last = [key for key, value in operands.items() if sparse.issparse(value)][-1]
    operands[last] = sparse.csr_array(operands[last].shape)
    compare(device_named(name), text, -inf, arg=True, semiring="max_plus", **operands)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (0, 0)])
def test_a_matrix_with_no_rows_or_no_columns(shape):
    empty = sparse.csr_array(shape)
    compare(SIMULATOR, "r[i] := A[i,j] * x[j]", inf, True, semiring="min_plus", A=empty, x=np.ones(shape[1]))
    compare(SIMULATOR, "r[j] := A[i,j] * x[i]", A=empty, x=np.ones(shape[0]))
    compare(SIMULATOR, "S[i,k] := A[i,j] * A[k,j]", A=empty)


def test_a_product_whose_terms_cannot_be_listed_is_refused_at_once():
    column = sparse.csr_array(np.ones((2_000_000, 1)))
    with pytest.raises(MemoryError, match="to list its 4,000,000,000,000 terms"):
        sg.matmul(column, sparse.csr_array(column.T))
