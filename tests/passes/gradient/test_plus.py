"""Gradients under a plus that is not a sum, a log-sum or a choice: `(*)`, and a user's own."""

from math import inf

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import semigemm as sg
from tests.passes.gradient.test_finite_differences import BINS, PRODUCT, check, tensors
from tests.passes.gradient.test_values import gradients

noisy_or = sg.Semiring("noisy or", lambda a, b: a + b - a * b, lambda a, b: a * b, 0, 1)
lengths = sg.Semiring("lengths", np.hypot, lambda a, b: a * b, 0, 1)
saturating = sg.Semiring("saturating", lambda a, b: min(a + b, 1), lambda a, b: a * b, 0, 1)


def leaf(values, device):
    return torch.tensor(values, dtype=torch.float64, device=device, requires_grad=True)


def fractions(*shapes, device):
    return [(x.detach().sigmoid() / 2).requires_grad_() for x in tensors(*shapes, device=device)]


def row_products(a):
    return sg.contract("(*) y[i] := a[i,k]", a=a)


def test_a_product_with_no_zero_one_zero_or_several(device):
    a = leaf([[2, 3, 5, 7, -1], [2, 0, 5, 7, -1], [2, 0, 5, 7, 0], [0, 0, 0, 1, 1]], device)
    (found,) = torch.autograd.grad(row_products(a).sum(), a)
    assert found.tolist() == [[-105, -70, -42, -30, 210], [0, -70, 0, 0, 0], [0] * 5, [0] * 5]
    assert gradgradcheck(row_products, a)


def test_running_products(device):
    x = leaf([2, 0, 5, 3], device)
    found = sg.contract("(*) y[i] := x[j] (i in 0:4, j in 0:i+1)", x=x)
    assert_close(gradients(found, x), gradients(x.cumprod(0), x))


def test_a_product_that_underflows_or_is_infinite_keeps_its_slopes(device):
    a = leaf([[2.0**-600, 2.0**-600, 3], [inf, 2, 3]], device)
    (found,) = torch.autograd.grad(row_products(a).sum(), a)
    assert found.tolist() == [[3 * 2.0**-600, 3 * 2.0**-600, 0], [6, inf, inf]]


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("(*) s := x[i] - w[k] |> sin", dict(x=(3,), w=(2,))),
        ("(*) y[i] := x[pad(i+a,1)] + w[i] (a in -1:2)", dict(x=(4,), w=(4,))),
        ("(*) y[i] += x[i,k]", dict(y=(2,), x=(2, 1))),
        ("(*) y[i] := x[i,k] |> _ * w[i]", dict(x=(2, 0), w=(2,))),
    ],
)
def test_products_match_finite_differences(device, text, shapes):
    def call(*inputs):
        return sg.contract(text, **{name: x.clone() for name, x in zip(shapes, inputs, strict=True)})

    check(call, *tensors(*shapes.values(), device=device))


@pytest.mark.parametrize("semiring", [noisy_or, lengths, saturating], ids=lambda semiring: semiring.name)
def test_a_smooth_plus_matches_finite_differences(device, semiring):
    a, b = fractions((2, 5), (5, 3), device=device)
    check(lambda a, b: sg.contract(PRODUCT, A=3 * a, B=b, semiring=semiring), a, b)


def test_a_network_under_a_smooth_plus(device):
    factors = fractions((2, 3), (3, 3), (3, 2), device=device)
    assert gradcheck(lambda *x: sg.einsum("ij,jk,kl->il", *x, semiring=lengths), factors)


def test_terms_that_absorb_the_others_or_add_nothing(device):
    a = leaf([[0.5, 1, 0.25], [1, 1, 0.5], [0, 0.5, 0.5], [0, 0, 0]], device)
    found = sg.einsum("ik->i", a, semiring=noisy_or)
    assert_close(gradients(found, a), gradients(1 - (1 - a).prod(1), a))
    found = sg.einsum("ik->i", a, semiring=lengths)
    assert_close(gradients(found, a), gradients(a.norm(dim=1), a))


def test_a_scatter_under_such_a_plus_is_refused():
    with pytest.raises(sg.SemiringError, match=r"the scatter .* has no gradient"):
        sg.contract("(*) y[bins[n]] := w[n]", bins=BINS, w=leaf([1, 2, 3, 4], "cpu"))
