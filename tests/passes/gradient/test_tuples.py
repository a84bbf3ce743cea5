"""Gradients under semirings whose elements are tuples."""

from math import inf

import pytest
import torch
from torch.testing import assert_close

import semigemm as sg
from tests.algebras import semiring
from tests.passes.gradient.test_finite_differences import BINS, PRODUCT, check, tensors
from tests.passes.gradient.test_plus import leaf

NETWORK = "C[i,l] := A[i,j] * B[j,k] * A[l,k]"
STATEMENTS = [
    PRODUCT,
    NETWORK,
    "C[i] := A[pad(i+a,1),k] * B[k,0] (a in -1:2)",
]


def checked(text, name, device, **given):
    """Checks the gradients for every field of A and B."""
    ring = semiring(name)
    count = len(sg.semirings[ring].fields if isinstance(ring, str) else ring.fields)

    def call(*fields):
        a, b, old = (tuple(x.clone() for x in fields[at : at + count]) for at in range(0, 3 * count, count))
        output = {} if ":=" in text else {"C": old}
        return tuple(sg.contract(text, A=a, B=b, **output, **given, semiring=ring))

    check(call, *tensors(*[(2, 3)] * count, *[(3, 3)] * count, *[(2, 3)] * count, device=device))


@pytest.mark.parametrize("text", STATEMENTS)
@pytest.mark.parametrize("name", ["expectation", "lexicographic", "counting_max_plus"])
def test_tuples_match_finite_differences(device, name, text):
    checked(text, name, device)


def test_tuples_that_do_not_commute(device):
    checked(NETWORK, "triangular", device)


@pytest.mark.parametrize(
    "text", ["C[i,j] += A[i,k] * B[k,j]", "C[i,1] += A[i,k] * B[k,0]", "C[i,1] = A[i,k] * B[k,0]"]
)
@pytest.mark.parametrize("name", ["expectation", "lexicographic"])
def test_tuples_into_given_outputs(device, name, text):
    checked(text, name, device)


@pytest.mark.parametrize("name", ["expectation", "lexicographic"])
def test_a_scatter_of_tuples(device, name):
    checked("C[i,bins[j]] += A[i,k] * B[k,j]", name, device, bins=BINS[:3].to(device))


def test_a_finaliser_makes_one_number_of_a_tuple(device):
    def mean(mass, moment):
        text = "m[i] := A[i,k] |> ratio"
        return sg.contract(
            text, A=(mass, moment), ratio=lambda x: x.moment / x.mass, semiring=semiring("expectation")
        )

    check(mean, *tensors((2, 3), (2, 3), device=device))


def test_counting_gives_the_first_best_term_the_value_and_every_best_term_a_count(device):
    values, counts = leaf([[1, 3, 0, 3, 3], [-inf] * 5], device), leaf([[1, 2, 3, 4, 5]] * 2, device)
    best, ways = sg.einsum("ik->i", (values, counts), semiring="counting_max_plus")
    assert (best.tolist(), ways[0].item()) == ([3, -inf], 11)
    assert torch.autograd.grad(best.sum(), values, retain_graph=True)[0].tolist() == [
        [0, 1, 0, 0, 0],
        [0] * 5,
    ]
    assert torch.autograd.grad(ways[0], counts)[0].tolist() == [[0, 1, 0, 1, 1], [0] * 5]


@pytest.mark.parametrize("counts", [None, torch.int32], ids=["implied", "int32"])
def test_whole_counts_are_constants(device, counts):
    a = leaf([[1, 1, 0], [0, 1, 1], [2, 0, 2]], device)
    edges = a if counts is None else (a, torch.ones(3, 3, dtype=counts, device=device))
    found = sg.einsum("ij,jk,kl->", edges, edges, edges, semiring="counting_max_plus")
    with torch.no_grad():
        assert_close(found, sg.einsum("ij,jk,kl->", edges, edges, edges, semiring="counting_max_plus"))
    assert torch.autograd.grad(found.values, a)[0].sum() == 3
    best = sg.einsum("ij->", edges, semiring="counting_max_plus")
    assert torch.autograd.grad(best.values, a)[0].tolist() == [[0, 0, 0], [0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize("text", ["y[i] = A[i,k]", "y[k//4] = A[0,k]"])
def test_the_first_of_equal_tuples_wins(device, text):
    cost, hops = leaf([[2, 1, 1, 1]], device), leaf([[0, 5, 4, 4]], device)
    y = tuple(torch.zeros(1, dtype=torch.float64, device=device) for _ in range(2))
    best = sg.contract(text, A=(cost, hops), y=y, semiring=semiring("lexicographic"))
    found = torch.autograd.grad(best[0] + 2 * best[1], (cost, hops))
    assert [x.tolist() for x in found] == [[[0, 0, 1, 0]], [[0, 0, 2, 0]]]
