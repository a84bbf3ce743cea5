"""Gradients with respect to the dense operands and the stored values."""

from functools import partial
from math import inf

import numpy as np
import pytest
from scipy import sparse

import semigemm as sg
from tests.devices import assert_same, device_named
from tests.sparse.matrices import SIMULATOR, filled, matrix, places, run

RNG = np.random.default_rng(0)


def noisy(given):
    given.data = RNG.uniform(0.5, 2, given.nnz)
    return given


OPERANDS = {
    "A": noisy(matrix(0, 5, 6)),
    "B": noisy(matrix(2, 6, 4)),
    "G": noisy(matrix(4, 5, 5, density=0.6)),
    **{
        name: RNG.normal(size=shape)
        for name, shape in {"x": 6, "u": 5, "w": 4, "X": (6, 2), "U": (5, 2)}.items()
    },
}
TEXTS = [
    "r[i,c] := A[i,j] * X[j,c]",
    "r[j] := A[i,j] * u[i] |> _ + x[j]",
    "r[i] := A[i,j] * B[j,k] * w[k]",
    "t := G[i,j] * G[j,k] * G[k,i]",
    "S[i,j] := A[i,j] * U[i,c] * X[j,c];  r[i] := S[i,j] * x[j]",
    "S[i,k] := A[i,j] * B[j,k];  r[k] := S[i,k] * u[i]",
]


def cases():
    for number, text in enumerate(TEXTS):
        for semiring, zero in (("plus_times", 0), ("max_plus", -inf), ("log", -inf)):
            is_quick = number == 0 or (semiring == "plus_times" and number in (3, 4))
            yield pytest.param(
                "simulator", text, semiring, zero, marks=[] if is_quick else [pytest.mark.full]
            )
            yield pytest.param("cpu", text, semiring, zero, marks=pytest.mark.full)
            yield pytest.param("cuda", text, semiring, zero, marks=pytest.mark.gpu)


@pytest.mark.parametrize(("name", "text", "semiring", "zero"), list(cases()))
def test_gradients_are_those_of_the_dense_call_at_the_entries(name, text, semiring, zero):
    given = {key: OPERANDS[key] for key in sg.compile(text, semiring=semiring)._script.mentions}

    def gradients(device=None, **operands):
        return sg.compile(text, semiring=semiring, device=device).grad(*operands, **operands)[1]

    found = run(gradients, device_named(name), **given)
    wanted = gradients(SIMULATOR, **{key: filled(value, zero) for key, value in given.items()})
    for key, value in given.items():
        if sparse.issparse(value):
            assert places(found[key]) == places(value)
            wanted[key] *= filled(value, 0) != 0
        assert_same(filled(found[key], 0), wanted[key], tolerance=1e-12)


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant")
@pytest.mark.parametrize(
    "layout", ["csr", *(pytest.param(each, marks=pytest.mark.full) for each in ("coo", "csc"))]
)
def test_autograd_reaches_a_sparse_tensor_and_passes_through_a_sparse_result(layout):
    torch = pytest.importorskip("torch")
    dense, x, u = (torch.tensor(filled(OPERANDS[name], 0), requires_grad=True) for name in ("A", "x", "u"))
    given = dense.detach().to_sparse(layout=getattr(torch, f"sparse_{layout}")).requires_grad_()
    scaled = sg.contract("S[i,j] := A[i,j]**2 * x[j]", A=given, x=x, device="cpu")
    found = torch.autograd.grad(sg.contract("s := S[i,j] * u[i]", S=scaled, u=u), (given, x, u))
    wanted = torch.autograd.grad(u @ dense**2 @ x, (dense, x, u))
    assert found[0].layout is not torch.strided
    for mine, theirs in zip(found, wanted, strict=True):
        assert_same(mine.to_dense(), theirs, tolerance=1e-12)


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant")
@pytest.mark.full
def test_autograd_makes_nothing_dense():
    """A dense gradient would take 8 TB."""
    torch, count = pytest.importorskip("torch"), 10**6
    values = torch.tensor([2.0, 3.0], dtype=torch.float64, requires_grad=True)
    given = torch.sparse_coo_tensor([[0, 5], [7, 1]], values, (count, count))
    x = torch.ones(count, dtype=torch.float64)
    scaled = sg.contract("S[i,j] := A[i,j]**2 * x[j]", A=given, x=x)
    sg.contract("s := S[i,j] * u[i]", S=scaled, u=x).backward()
    assert_same(values.grad, [4, 6])


@pytest.mark.parametrize(
    ("text", "semiring"),
    [(TEXTS[0], "plus_times"), (TEXTS[0], "max_plus"), (TEXTS[1], "log"), (TEXTS[4], "plus_times")],
)
def test_a_gpu_sums_the_gradients_of_dense_operands_with_no_scatter(text, semiring):
    program = sg.compile(text, semiring=semiring, device="cuda")
    given = {key: OPERANDS[key] for key in program._script.mentions}
    steps = program.explain(*sorted(given.keys() - {"A"}), **given).steps
    assert steps and not [each.name for each in steps if getattr(each.step, "scatter", None)]


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant")
@pytest.mark.parametrize("name", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_first_and_second_derivatives_on_a_gpu(name):
    torch, place = pytest.importorskip("torch"), "cuda" if name == "cuda" else "cpu"
    dense, x = (torch.tensor(filled(OPERANDS[key], 0), device=place) for key in ("A", "x"))
    product = partial(sg.matmul, dense.to_sparse_csr(), device=device_named(name))
    found = []
    for times in (product, dense.matmul):
        (first,) = torch.autograd.grad(times(x.requires_grad_()).pow(3).sum(), x, create_graph=True)
        found.append((first.tolist(), torch.autograd.grad(first.square().sum(), x)[0].tolist()))
    assert_same(*found, tolerance=1e-12)


def test_scipy_beside_a_tensor_that_needs_a_gradient():
    torch = pytest.importorskip("torch")
    x = torch.tensor(OPERANDS["x"], requires_grad=True)
    sg.matmul(OPERANDS["A"], x, device="cpu").sum().backward()
    assert_same(x.grad, OPERANDS["A"].sum(0), tolerance=1e-12)
    with pytest.raises(sg.DomainError, match="would lose its gradient"):
        sg.contract("S[i,j] := A[i,j]**2 * x[j]", A=OPERANDS["A"], x=x)
