"""Gradients within `memory_limit`, and of reductions whose terms are too many to keep."""

import pytest
from torch.testing import assert_close

import semigemm as sg
from tests.passes.gradient.test_finite_differences import PRODUCT, tensors
from tests.passes.gradient.test_plus import fractions, noisy_or
from tests.passes.gradient.test_values import gradients

TRIANGLE = "y := A[i,j] * B[j,k] * C[k,i]"


@pytest.mark.parametrize("semiring", ["plus_times", "log", "max_plus"])
def test_a_network_whose_intermediate_is_over_the_limit(device, semiring):
    A, B, C = tensors(*[(256, 256)] * 3, device=device)
    found = sg.contract(TRIANGLE, A=A, B=B, C=C, semiring=semiring, memory_limit=400_000)
    assert A.nbytes > 400_000
    whole = sg.contract(TRIANGLE, A=A, B=B, C=C, semiring=semiring)
    assert_close((found, *gradients(found, A, B, C)), (whole, *gradients(whole, A, B, C)))


def test_the_terms_of_a_smooth_plus_are_made_in_blocks(device):
    A, B = (x.detach().div(4).requires_grad_() for x in fractions((40, 100), (100, 40), device=device))
    found = sg.contract(PRODUCT, A=A, B=B, semiring=noisy_or, memory_limit=400_000)
    terms = A[:, :, None] * B
    assert terms.nbytes > 3 * 400_000
    assert_close(gradients(found, A, B), gradients(1 - (1 - terms).prod(1), A, B))
