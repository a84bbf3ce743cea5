"""Gradients for PyTorch tensors against finite differences."""

from functools import partial
from math import inf

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import semigemm as sg
from semigemm.scalar.build import apply
from semigemm.scalar.derivatives import derivative
from semigemm.scalar.evaluate import evaluate
from semigemm.scalar.expr import variables
from semigemm.scalar.operations import OPERATIONS

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"
MAIN = ("plus_times", "log", "max_plus")
BINS = torch.tensor([1, 1, 0, 2])


def tensors(*shapes, dtype=torch.float64, device="cpu"):
    random = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=random, dtype=dtype).to(device).requires_grad_() for shape in shapes]


def check(function, *inputs, checker=gradcheck):
    """The values are those of a call with no gradients, and the gradients those of finite differences."""
    with torch.no_grad():
        expected = function(*inputs)
    assert_close(function(*inputs), expected)
    assert checker(function, inputs)


def check_statement(text, operands, dtype=torch.float64, checker=gradcheck, **options):
    """An operand that is a shape gets a gradient."""
    shapes = {name: shape for name, shape in operands.items() if isinstance(shape, tuple)}

    def call(*inputs):
        copies = {name: tensor.clone() for name, tensor in zip(shapes, inputs, strict=True)}  # not leaves
        return sg.contract(text, **{**operands, **copies}, **options)

    check(call, *tensors(*shapes.values(), dtype=dtype), checker=checker)


STATEMENTS = {
    PRODUCT: dict(A=(2, 3), B=(3, 4)),
    "s := x[i] * x[j]": dict(x=(3,)),
    "y[i] := abs(x[i,k] - z[k]) * scale * c": dict(x=(2, 3), z=(3,), scale=0.5, c=()),
    "y[i] := x[i+a] * w[a] |> tanh(_ + b[i])": dict(x=(6,), w=(3,), b=(4,)),
    "y[i+_] := x[pad(i-a, 1)] * w[a+1] (a in -1:2)": dict(x=(6,), w=(3,)),
    "y[i] := x[mod(i+a)] * x[clamp(i-a)] * w[a] (i in 0:5)": dict(x=(5,), w=(3,)),
    "y[t] := E[s,bins[t]] * p[2s+1]": dict(E=(2, 3), bins=BINS, p=(5,)),
    "y[i+j] := a[i] * b[j] |> sin": dict(a=(3,), b=(2,)),
    "H[bins[n]] += w[n,k]": dict(H=(4,), bins=BINS, w=(4, 2)),
    "y[i] = A[i,i] * A[0,k]": dict(y=(3,), A=(3, 3)),
    "y[i] := A[i,j] * B[j,k] * C[k,l] * v[l]": dict(A=(2, 3), B=(3, 2), C=(2, 3), v=(3,)),
    "s := A[a,b] * A[b,c] * A[c,d] * B[d,e] * B[e,f] * B[f,g] * B[g,a]": dict(A=(2, 2), B=(2, 2)),
    "y[i] := A[i,k] * x[k] |> exp(_) + b[i]": dict(A=(2, 0), x=(0,), b=(2,)),
}


@pytest.mark.parametrize("semiring", MAIN)
@pytest.mark.parametrize("text", STATEMENTS)
def test_statements_match_finite_differences(text, semiring):
    check_statement(text, STATEMENTS[text], semiring=semiring)


nearest = sg.Semiring("nearest", lambda a, b: a if abs(a) < abs(b) else b, lambda a, b: a * b, inf, 1)


@pytest.mark.parametrize(
    ("text", "operands", "semiring"),
    [
        ("C[i,j] := A[i,k] * B[k,j]", dict(A=(2, 3), B=(3, 2)), "max_min"),
        ("C[i,j] := A[i,k] * B[k,j]", dict(A=(2, 3), B=(3, 2)), nearest),
        ("y[i] := exp(A[i,k]) * abs(x[k])", dict(A=(2, 3), x=(3,)), "max_times"),
        ("(min) y[i] := f(A[i,k], k)", dict(A=(2, 3), f=lambda a, k: a * k if a > 0 else a * a), None),
        ("y[i] := (A[i,k] ⊕ x[k]) * x[k]", dict(A=(2, 3), x=(3,)), "log"),
        ("D[i,i] := v[i] * w[i]", dict(v=(3,), w=np.arange(3)[::-1]), None),
        ("y[i,j+_] := x[i+a,j-b] * w[a,b]", dict(x=(3, 4), w=(2, 2)), None),
        ("y[i] := p[i,k] * p[i,k] |> _ * b[i]", dict(p=BINS.reshape(2, 2) > 0, b=(2,)), "gf2"),
        ("y[i] := floor(x[i])", dict(x=(2,)), None),
    ],
)
def test_other_semirings_and_forms(text, operands, semiring):
    check_statement(text, operands, semiring=semiring)


@pytest.mark.parametrize("text", [PRODUCT, "y[i] := conj(A[i,k]) * exp(B[k,0]) |> abs"])
def test_complex(text):
    check_statement(text, dict(A=(2, 3), B=(3, 2)), dtype=torch.complex128)


def test_a_real_tensor_in_a_complex_product():
    check(sg.matmul, *tensors((2, 3)), *tensors((3, 2), dtype=torch.complex128))


@pytest.mark.parametrize("semiring", MAIN)
@pytest.mark.parametrize(
    "text", [t if t == PRODUCT or "+=" in t else pytest.param(t, marks=pytest.mark.full) for t in STATEMENTS]
)
def test_second_derivatives(text, semiring):
    def curved(function, inputs):
        return gradgradcheck(lambda *arrays: function(*arrays).exp(), inputs)

    check_statement(text, STATEMENTS[text], checker=curved, semiring=semiring)


@pytest.mark.parametrize(
    "op", [op for op, rule in OPERATIONS.items() if rule.rule not in ("compare", "bits")]
)
@pytest.mark.parametrize("point", [(0.7, 0.3, 0.2), (-0.4, 0.9, 0.6)])
def test_every_operation_has_its_derivative(op, point):
    arguments = variables("x", ["float64"] * OPERATIONS[op].arity)
    root, at = apply(op, *arguments), dict(zip(arguments, point, strict=False))
    for x in arguments:
        low, high = (evaluate([root], {**at, x: at[x] + step})[0] for step in (-1e-6, 1e-6))
        if not np.isnan(low):
            slope = derivative(root, x)
            found = evaluate([slope.value], at)[0] if slope else 0
            assert found == pytest.approx((high - low) / 2e-6, abs=1e-6)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (partial(sg.einsum, "...ij,...jk->...ik", order="F"), [(1, 2, 3), (2, 1, 2)]),
        (partial(sg.tensordot, axes=([0], [1])), [(3, 2), (2, 3)]),
        (partial(sg.matrix_power, n=3), [(2, 2)]),
        (lambda a, b, **options: sg.matmul(a.T, b.expand(2, 3), **options), [(2, 3), (3,)]),
        (partial(sg.einsum, "ab,bc,cd->ad", optimize=[(1, 2), (0, 1)]), [(2, 2)] * 3),
    ],
)
@pytest.mark.parametrize("semiring", MAIN)
def test_einsum_and_matrix_functions(function, shapes, semiring):
    check(partial(function, semiring=semiring), *tensors(*shapes))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("y[i] := x[pad(i-1,1)] + w[i] * x[pad(i+1,1)] - 2 * x[i]", {}),
        ("y[i] := max(x[pad(i-1,1)], w[pad(i+1,1)]) * x[i]", {}),
        ("y[i] := where(i > 0, exp(x[pad(i-1,1)]), w[i])", {}),
        ("y[i] := (x[pad(i-1,1)] ⊕ w[pad(i+1,1)]) * w[i]", {"semiring": "log"}),
        ("y[i] := (x[pad(i+a,1)] ⊕ w[pad(i-a,1)]) * w[i] (a in -1:2)", {"semiring": "log"}),
        ("y[i] := (x[pad(i+a,1)] ⊕ w[pad(i-a,1)]) * w[i] (a in -1:2)", {"semiring": "max_plus"}),
        ("y[i] := sin(x[pad(i-1,1)] + x[pad(i+1,1)]) * w[i]", {"pad": 0.5}),
        ("y[i] := x[pad(i-a,3,0)] * w[a]", {"pad": 2}),
        ("y[i] := x[pad(i-a,3,0)] * w[a]", {"pad": 0.25, "semiring": "log"}),
        ("y[i] := x[pad(i-a,3,0)] * w[a]", {"pad": 0.25, "semiring": "max_plus"}),
    ],
)
def test_padded_reads(text, options):
    check_statement(text, dict(x=(4,), w=(4,)), **options)


@pytest.mark.parametrize(
    ("text", "semiring"),
    [
        *(("y[i] := A[i,k] * n[k]", semiring) for semiring in (*MAIN, "min_plus")),
        ("y[i] := (n[k] * n[k] - 7 * k) * A[i,k]**2 |> _ / (n[0] + i)", None),
        ("y[i] := A[i,k] * (n[k] > 1) + (A[i,k] > 0) * n[k] // 2", None),
        ("y[i] := n[k] * n[k] |> _ * A[i,0]", None),
        ("y[i] := n[k] * n[k] |> _ * A[i,0]", "max_times"),
        ("(logsumexp) y[i] := A[i,k] * (n[k] + k) / 100 + n[j] % 3", None),
        ("y[i] := exp(A[i,k]) * n[k] * n[j]", "max_times"),
        ("(max) y[i] := A[i,k]**(n[k] % 4)", None),
    ],
)
@pytest.mark.parametrize("dtype", [torch.uint8, pytest.param(torch.int64, marks=pytest.mark.full)], ids=str)
def test_integers_beside_floats(text, semiring, dtype):
    check_statement(text, dict(A=(2, 3), n=torch.tensor([200, 1, 3], dtype=dtype)), semiring=semiring)


@pytest.mark.parametrize("semiring", MAIN)
@pytest.mark.parametrize(
    "text",
    ["D[i,i] = v[i,k] * v[k,i]", "D[1,i+1] = v[i,k] |> sin (i in 0:2)", "D[i+0,0] = v[i+0,0] (i in 0:0)"],
)
def test_equals_into_a_part_of_the_output(device, text, semiring):
    check(
        lambda D, v: sg.contract(text, D=D.clone(), v=v, semiring=semiring),
        *tensors((3, 3), (3, 3), device=device),
    )
