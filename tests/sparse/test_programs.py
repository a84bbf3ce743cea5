"""Sparse matrices in recurrences, and beside the temporaries of programs."""

from math import inf

import numpy as np
import pytest
from scipy import sparse

import semigemm as sg
from tests.devices import assert_same, device_named
from tests.sparse.matrices import SIMULATOR, compare, filled, matrix

CHAIN = "a[0,j] := E[0,j];  a[t,j] := a[t-1,i] * A[i,j] * E[t,j];  z := a[-1,j]"
A, E = matrix(4, 6, 6, density=0.5, low=1), np.random.default_rng(1).random((4, 6))


@pytest.mark.parametrize(
    "name",
    ["simulator", pytest.param("cpu", marks=pytest.mark.full), pytest.param("cuda", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize(
    ("semiring", "zero", "arg", "edges"),
    [
        ("max_plus", -inf, True, A),
        pytest.param("plus_times", 0, False, A.tocsc(), marks=pytest.mark.full),
        pytest.param("max_times", 0, True, A, marks=pytest.mark.full),
        pytest.param("log", -inf, False, A, marks=pytest.mark.full),
        pytest.param("max_plus", -inf, True, sparse.csr_array((6, 6)), marks=pytest.mark.full),
    ],
)
def test_a_chain_with_sparse_transitions(name, semiring, zero, arg, edges):
    compare(device_named(name), CHAIN, zero, arg, 1e-12, semiring=semiring, A=edges, E=E)


@pytest.mark.full
def test_paths_are_drawn_in_proportion_to_their_weight():
    paths = sg.compile(CHAIN).sample(20_000, 0, A=A, E=E[:2])["a"][:, :, 1]
    weights, counts = E[0][:, None] * filled(A, 0) * E[1], np.zeros((6, 6))
    np.add.at(counts, tuple(paths.T), 1)
    assert not counts[weights == 0].any()
    assert_same(counts / len(paths), weights / weights.sum(), tolerance=0.01)


def test_what_a_recurrence_refuses():
    with pytest.raises(sg.DomainError, match="max_times takes no negative values"):
        sg.contract(CHAIN, A=-A, E=E, semiring="max_times", device=SIMULATOR)
    with pytest.raises(sg.NotationError, match="no gradient, since it reads a sparse matrix"):
        sg.compile(CHAIN).grad("E", A=A, E=E)
    for text in (CHAIN.rpartition(";")[0], CHAIN + " * A[j,k]"):
        with pytest.raises(sg.NotationError, match="must end with statements that read none"):
            sg.argcontract(text, A=A, E=E, semiring="max_plus")


def test_attention_along_the_edges_of_a_graph():
    text = """
        S[i,j] := (A[i,j] != 0) * q[i,c] * k[j,c]
        (logsumexp) Z[i] := S[i,j]
        o[i,c] := where(A[i,j] != 0, exp(S[i,j] - Z[i]), 0) * k[j,c]
    """
    q, k = np.random.default_rng(0).normal(size=(2, 6, 2))
    weights = np.exp(q @ k.T) * (filled(A, 0) != 0)
    wanted = weights @ k / np.maximum(weights.sum(1, keepdims=True), 1e-300)
    assert_same(sg.contract(text, A=A, q=q, k=k, device=SIMULATOR), wanted, tolerance=1e-12)


def test_a_large_temporary_is_made_only_where_a_sparse_matrix_reads_it(device):
    """Stored whole, the distances would take 80 GB."""
    count, text = 100_000, "D[i,j] := (X[i,c] - X[j,c])**2;  y[i] := A[i,j] * D[i,j]"
    edges, x = sparse.eye_array(count, k=1, format="csr"), np.arange(2.0 * count).reshape(count, 2)
    assert sg.compile(text, device=device).explain(A=edges, X=x).terms < 10 * count
    assert_same(sg.contract(text, A=edges, X=x, device=device), [8] * (count - 1) + [0])


def test_a_scatter_of_entries_has_winners():
    text = "H[part[i],part[j]] := A[i,j]"
    compare(SIMULATOR, text, inf, arg=True, semiring="min_plus", A=A, part=np.array([0, 0, 1, 1, 2, 0]))


def test_slices_are_cut_along_the_rows_or_the_entries_but_not_both():
    """Each slice of the entries visits all of its rows."""
    edges, x = sparse.eye_array(20_000, format="csr"), np.ones((20_000, 32))
    plan = sg.compile("(max) y[i] := A[i,j] + X[j,c]", memory_limit=10**6).explain(A=edges, X=x)
    assert "i into" in plan.summary and "e0 into" not in plan.summary
