"""Gradients at large scales and at zeros: known cases, and seeded data against the oracle in `slopes`."""

from math import inf, nan

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import semigemm as sg
from semigemm.runtime.gradients import WORTH_LOOKING, WORTH_SHIFTING
from tests.passes.gradient.test_values import leaf, ran  # noqa: F401
from tests.slopes import Dual, largest, log_sum, sqrt, total, variable

N = range(4)
BINS = [1, 0, 1, 1]
SCALES = {torch.float32: [1, 2**10, 2**20, 2**24, 2**100], torch.float64: [2**20, 2**49, 2**53, 2**1000]}


def assert_gradients(text, formula, operands, rng, **options):
    """`formula` takes arrays of duals and lists the outputs. Each output has a weight, of either sign."""
    given = {name: tensor.requires_grad_().clone() for name, tensor in operands.items()}
    if "bins" in text:
        given |= {"bins": torch.tensor(BINS).to(given["A"].device), "y": given["A"].new_zeros(2)}
    output = sg.contract(text, **given, **options)
    seed = rng.choice([-2.0, 0, 1, 3], size=tuple(output.shape))
    found = torch.autograd.grad(output, list(operands.values()), torch.tensor(seed).to(output))

    duals = {name: np.empty(tuple(tensor.shape), object) for name, tensor in operands.items()}
    for name, array in duals.items():
        for at in np.ndindex(array.shape):
            array[at] = variable((name, at), operands[name][at].item())
    loss = total(Dual(w) * y for w, y in zip(np.ravel(seed).tolist(), formula(**duals), strict=True))
    for (name, array), gradient in zip(duals.items(), found, strict=True):
        expected = [float(loss.slopes.get((name, at), 0)) for at in np.ndindex(array.shape)]
        tolerance = 2e-5 if gradient.dtype == torch.float32 else 1e-12
        assert gradient.ravel().tolist() == pytest.approx(expected, rel=tolerance, abs=tolerance), operands


def shapes_in(text):
    return {name: (4, 4) if name.isupper() else (4,) for name in "ABx" if f"{name}[" in text}


LOG_SUMS = {
    "y[i,j] := A[i,k] * B[k,j]": lambda A, B: [log_sum(A[i] + B[:, j]) for i in N for j in N],
    "y[i] := A[i,k] * x[k] * B[i,k]": lambda A, B, x: [log_sum(A[i] + x + B[i]) for i in N],
    "y[bins[n]] = A[n,k]": lambda A: [log_sum(A[np.equal(BINS, b)].ravel()) for b in range(2)],
    "y[i] := A[i,0] ⊕ x[i]": lambda A, x: [log_sum([A[i, 0], x[i]]) for i in N],
    "x[i] += A[i,1]": lambda A, x: [log_sum([x[i], A[i, 1]]) for i in N],
    "y[i] := A[i,pad(i+a, 1)] (a in -1:2)": lambda A: [log_sum(A[i, max(i - 1, 0) : i + 2]) for i in N],
}


@pytest.mark.parametrize("dtype", SCALES, ids=str)
@pytest.mark.parametrize("text", LOG_SUMS)
def test_log_weights_are_right_at_any_scale(text, dtype, device):
    """The terms are exact in the dtype, and many of them tie. Their log-sum is not exact."""
    rng = np.random.default_rng(0)
    for scale in SCALES[dtype] * 2:
        step = max(0.5, 8 * scale * torch.finfo(dtype).eps)
        operands = {
            name: torch.tensor(
                float(scale) * rng.choice([-1, 1, 1], shape) + step * rng.integers(3, size=shape)
            )
            for name, shape in shapes_in(text).items()
        }
        operands = {name: tensor.to(device, dtype) for name, tensor in operands.items()}
        assert_gradients(text, LOG_SUMS[text], operands, rng, semiring="log")


@pytest.mark.parametrize("dtype", SCALES, ids=str)
@pytest.mark.parametrize(
    "text",
    [
        "(logsumexp) s := -0.3 * A[i,k] * B[i,k] + 0.7 * A[k,i] + x[k]",
        "(logsumexp) s := A[i,j] + B[j,k] + A[k,l] + x[l]",
        "(logsumexp) s[] += A[i,k] * 1.1 + x[k] |> _",
    ],
)
def test_log_weights_add_up_to_one_however_the_terms_round(text, dtype, device):
    """x is in each term once, so its gradient adds up the weights."""
    rng = np.random.default_rng(1)
    for scale in [1e3, 1e5, 1e6, 3e6, 1e7, 1e9, 1e15, 1e18]:
        operands = {
            name: torch.tensor(scale + rng.normal(size=shape)).to(device, dtype).requires_grad_()
            for name, shape in shapes_in(text).items()
        }
        old = torch.tensor(2.1 * scale, dtype=dtype, device=device, requires_grad=True)
        sg.contract(text, **operands, **({"s": old.clone()} if "+=" in text else {})).backward()
        weight = operands["x"].grad.sum() + (old.grad if "+=" in text else 0)
        assert weight.item() == pytest.approx(1, rel=20 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(
    "text", ["(logsumexp) s := -c*D[j] + h[j]", "s := logaddexp(-c*D[0] + h[0], -c*D[1] + h[1])"]
)
def test_a_sharp_soft_minimum(text, any_device):
    D, h = (leaf(x, "cuda" if any_device == "cuda" else "cpu") for x in ([20.3, 25.3], [0.7, 0.2]))
    sg.contract(text, D=D, h=h, c=1e6, device=any_device).backward()
    assert ((D.grad / 1e6).tolist(), h.grad.tolist()) == ([-1, 0], [1, 0])


@pytest.mark.parametrize("text", ["(logsumexp) s := x[k]", "s := logaddexp(x[0], x[1])"])
@pytest.mark.parametrize("level", [0, 1e8, -1e30])
def test_second_derivatives_of_a_tie(text, level):
    x = leaf([level, level])
    hessian = torch.autograd.functional.hessian(lambda x: sg.contract(text, x=x), x)
    assert_close(hessian, torch.tensor([[0.25, -0.25], [-0.25, 0.25]]))


@pytest.mark.parametrize("text", ["(logsumexp) s := x[k]", "s := logaddexp(logaddexp(x[0], x[1]), x[2])"])
def test_infinite_terms_share_the_weight(text):
    x = leaf([inf, inf, 3])
    sg.contract(text, x=x).backward()
    assert x.grad.tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("level", "spread"), [(2**13, 1), (2**20, 1), (-(2**22), 1), (2**20, 200), (2**90, 0)]
)
def test_a_large_log_product_at_a_large_scale(level, spread, create_graph, device, ran, monkeypatch):  # noqa: F811
    monkeypatch.setitem(WORTH_SHIFTING, "cuda", WORTH_SHIFTING["cpu"])
    rng = np.random.default_rng(2)
    a, b = (
        torch.tensor(spread * rng.integers(-3, 4, shape), dtype=float) for shape in [(128, 67), (67, 129)]
    )
    A, B = ((x + float(level)).to(device, torch.float32).requires_grad_() for x in (a, b))
    loss = sg.matmul(A, B, semiring="log").sum()
    found = torch.autograd.grad(loss, (A, B), create_graph=create_graph)
    weights = (a[:, :, None] + b).softmax(1).to(A)
    assert_close(found, (weights.sum(2), weights.sum(0)), rtol=1e-4, atol=1e-5)
    if spread < 200 and not create_graph:
        assert any(problem.title.startswith("scaled gradient") for problem in ran)


def squares(differences):
    return total(d * d for d in differences)


AT_ZEROS = {
    ("y[i,j] := (A[i,k] - A[j,k])**2 |> sqrt", None): lambda A: [
        sqrt(squares(A[i] - A[j])) for i in N for j in N
    ],
    ("y[i] := x[k] * sqrt(abs2(A[i,k]))", None): lambda A, x: [
        total(x[k] * sqrt(A[i, k] * A[i, k]) for k in N) for i in N
    ],
    ("y[i] := hypot(A[i,k], x[k])", None): lambda A, x: [
        total(sqrt(squares([A[i, k], x[k]])) for k in N) for i in N
    ],
    ("y[i] := A[i,k] * x[k] * x[k] * A[i,k] |> sqrt", None): lambda A, x: [
        sqrt(squares(A[i] * x)) for i in N
    ],
    ("y[i] := A[i,k] * x[k]", "max_times"): lambda A, x: [largest(A[i] * x) for i in N],
    ("y[i] := A[i,0] * x[i]", "max_times"): lambda A, x: A[:, 0] * x,
    ("x[i] += A[i,k] * B[k,i]", "max_times"): lambda A, B, x: [largest([x[i], *A[i] * B[:, i]]) for i in N],
    ("y[bins[n]] = A[n,0] * x[n]", "max_times"): lambda A, x: [
        largest((A[:, 0] * x)[np.equal(BINS, b)]) for b in range(2)
    ],
    ("y[i] := A[i,a] * x[pad(i+a-2, 2, 1)]", "max_times"): lambda A, x: [
        largest(A[i, a] * x[i + a - 2] for a in N if i + a - 2 in N) for i in N
    ],
}


@pytest.mark.parametrize(("text", "semiring"), AT_ZEROS)
def test_gradients_at_zeros(text, semiring, device):
    rng = np.random.default_rng(3)
    for _ in range(12):
        operands = {
            name: torch.tensor(rng.choice([0, 0, 0, 0, 1, 2.5], shape), device=device)
            for name, shape in shapes_in(text).items()
        }
        assert_gradients(text, AT_ZEROS[text, semiring], operands, rng, semiring=semiring)


def test_distances_have_first_and_second_derivatives(any_device):
    def spread(X):
        return sg.contract("D[i,j] := (X[i,k] - X[j,k])**2 |> sqrt", X=X, device=any_device).sum()

    X = leaf([[0, 0], [3, 4]], "cuda" if any_device == "cuda" else "cpu")
    assert_close(torch.autograd.grad(spread(X), X)[0], X.new_tensor([[-1.2, -1.6], [1.2, 1.6]]))
    hessian = torch.autograd.functional.hessian
    assert_close(hessian(spread, X), hessian(lambda X: 2 * (X[0] - X[1]).norm(), X))


@pytest.mark.parametrize("check", [True, False])
def test_an_infinite_slope_meets_a_zero_in_a_large_product(check, device, monkeypatch):
    if check:
        monkeypatch.setitem(WORTH_LOOKING, "cuda", WORTH_LOOKING["cpu"])
    A, B = torch.ones(40, 40, device=device, requires_grad=True), torch.ones(40, 40, device=device) / 10
    B[:, 7] = 0
    sg.contract("C[i,j] := A[i,k] * B[k,j] |> sqrt", A=A, B=B, check=check).sum().backward()
    assert_close(A.grad, torch.full_like(A, 39 * 0.1 / 4))


@pytest.mark.parametrize("spread", [1, 100])
def test_an_infinite_slope_meets_a_term_of_no_weight_in_a_large_log_product(spread):
    A, B = (spread * torch.randn(128, 128, generator=torch.Generator().manual_seed(n)) for n in (0, 1))
    A[:, 0], seed = -inf, torch.ones(128, 128)
    seed[3, 5] = inf
    sg.matmul(A.requires_grad_(), B, semiring="log").backward(seed)
    assert (A.grad[3, 0], A.grad[3].max()) == (0, inf)
    assert not A.grad.isnan().any()


def test_a_nan_or_an_infinity_that_meets_no_zero_stays():
    x = leaf([nan, 0, 0, 4])
    sg.contract("s := w[i] * sqrt(x[i])", x=x, w=[1.0, 1, 0, 1]).backward()
    assert_close(x.grad, torch.tensor([nan, inf, 0, 0.25]), equal_nan=True)


@pytest.mark.parametrize("text", ["y[i] := a[i] * b[i]", "y[i] := a[i+k] * b[i] * c[l] (k in 0:1)"])
def test_a_finite_zero_has_a_gradient_and_nan_has_none(text):
    a = leaf([0, nan, 2])
    ones = {"c": torch.ones(2)} if "c[" in text else {}
    y = sg.contract(text, a=a, b=torch.full([3], 3.0), **ones, semiring="max_times")
    y.mul_(1).backward(torch.ones(3))  # the result is the caller's to change
    assert a.grad.tolist() == [3, 0, 3]


def test_an_update_may_read_its_output(device):
    start, r = leaf([0, -inf], device), leaf([1], device)
    c = start.clone()
    sg.contract("c[1] += c[0] * r[k]", c=c, r=r, semiring="log")
    c[1].backward()
    assert (c.tolist(), r.grad.tolist(), start.grad.tolist()) == ([0, 1], [1], [1, 0])


def test_a_recurrence_may_write_one_row_of_a_table_from_another():
    start, W = leaf([1, 2]), leaf([[1, 2], [3, 4]])
    table = torch.zeros(3, 2)
    table[0] = start
    for t in (1, 2):
        sg.matmul(table[t - 1], W, out=table[t])
    found = torch.autograd.grad(table[2].sum(), (start, W))
    assert_close(found, torch.autograd.grad((start @ W @ W).sum(), (start, W)))
