"""Gradients of closures, and of the power 0."""

from functools import partial
from math import inf

import pytest
import torch
from torch.autograd import gradgradcheck

import semigemm as sg
from tests.algebras import semiring
from tests.passes.gradient.test_finite_differences import check, tensors
from tests.passes.gradient.test_plus import fractions, leaf


@pytest.mark.parametrize("name", ["min_plus", "max_min", "max_times"])
def test_closures_match_finite_differences(device, name):
    (a,) = fractions((2, 5, 5), device=device)
    check(lambda a: sg.closure(a**3, semiring=name).clamp(max=9), a)


@pytest.mark.parametrize("n", [0, 1, 2])
def test_the_smallest_closures(device, n):
    check(partial(sg.closure, semiring="min_plus"), *fractions((n, n), device=device))


def test_a_closure_has_second_derivatives(device):
    inputs = fractions((4, 4), device=device)  # a GPU adds up a scatter in any order
    assert gradgradcheck(lambda a: sg.closure(a**3, semiring="max_times"), inputs, nondet_tol=1e-12)


def test_a_closure_of_tuples(device):
    def best(cost, hops):
        return tuple(sg.closure((cost**3, hops), semiring=semiring("lexicographic")))

    check(best, *fractions((4, 4), (4, 4), device=device))


def test_a_closure_of_tuples_with_a_field_of_integers(device):
    hops = torch.ones(4, 4, dtype=torch.int32, device=device)

    def best(cost):
        return tuple(sg.closure((cost**3, hops), semiring=semiring("lexicographic")))

    check(best, *fractions((4, 4), device=device))


@pytest.mark.parametrize("n", [5, 6, 34])
def test_the_longest_path_there_can_be(device, n):
    ring = torch.full((n, n), inf, dtype=torch.float64, device=device)
    ring[range(n), [*range(1, n), 0]] = 1
    distances = sg.closure(ring.requires_grad_(), semiring="min_plus")
    (found,) = torch.autograd.grad(distances[1, 0], ring)
    assert distances[1, 0] == n - 1
    assert found.nonzero().tolist() == [[at, (at + 1) % n] for at in range(1, n)]
    assert found.sum() == n - 1


def test_among_ties_the_gradient_follows_the_predecessors(device):
    """Vertices 0 and 1 form a cycle of length 0, three paths to 3 tie, and nothing reaches 4."""
    rows = [[0, 0, 1, 2, inf], [0, 3, 1, inf, inf], [inf, inf, 0, 1, inf], [inf] * 5, [1, inf, inf, inf, inf]]
    a = leaf(rows, device)
    distances, before = sg.argclosure(a, semiring="min_plus")
    plain = sg.argclosure(a.detach(), semiring="min_plus")
    assert (distances.tolist(), before.tolist()) == tuple(x.tolist() for x in plain)
    for i in range(5):
        for j in range(5):
            expected, vertex = torch.zeros_like(a), j
            while (previous := before[i, vertex].item()) >= 0:
                expected[previous, vertex], vertex = 1, previous
            assert torch.autograd.grad(distances[i, j], a, retain_graph=True)[0].equal(expected)


def test_a_diverging_cycle_still_raises(device):
    with pytest.raises(sg.DomainError, match="diverges"):
        sg.closure(leaf([[0, 1], [-2, 0]], device), semiring="min_plus")


def test_a_closure_in_which_no_one_path_is_best_is_refused():
    def larger(a, b):
        return max(a.x, b.x), max(a.y, b.y)

    both = sg.Semiring(
        "both", larger, lambda a, b: (a.x + b.x, a.y + b.y), (-inf, -inf), (0, 0), fields=("x", "y")
    )
    a = leaf([[-1, -2], [-3, -4]], "cpu")
    with pytest.raises(sg.SemiringError, match="no one path"):
        sg.closure((a, a), semiring=both)


@pytest.mark.parametrize(
    ("name", "identity"), [("plus_times", [[1, 0], [0, 1]]), ("log", [[0, -inf], [-inf, 0]])]
)
def test_the_power_0_has_a_gradient_of_zero(device, name, identity):
    (a,) = tensors((2, 2), device=device)
    power = sg.matrix_power(a, 0, semiring=name)
    assert power.tolist() == identity
    assert torch.autograd.grad(power.sum(), a)[0].tolist() == [[0, 0], [0, 0]]
