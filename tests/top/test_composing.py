"""A top-k works with programs, slices, Dask, gradients and explanations."""

import pickle

import dask.array as da
import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

import semigemm as sg
from tests.devices import assert_same, whole_numbers
from tests.memories import Card, Inline, Watched, cut_at_random
from tests.top.reference import awkward, ranked

DISTANCES = "D[i,j] := (X[i,k] - Y[j,k])**2"
NEAREST = f"{DISTANCES}; (min $n) d[i,r] := D[i,j]; (argmin $n) p[a,s] := D[a,b]; return d, p"


def test_the_neighbours_of_the_digits_are_scikit_learns(on):
    digits = load_digits().data
    distances, positions = on.contract(NEAREST, X=digits, Y=digits, n=10)
    wanted, theirs = NearestNeighbors(n_neighbors=11, algorithm="brute").fit(digits).kneighbors(digits)
    assert_same(np.sqrt(distances), wanted[:, :10], tolerance=1e-9)
    has_no_tie = (np.diff(wanted) > 1e-6).all(1)
    assert has_no_tie.sum() > 1000
    assert_same(positions[has_no_tie], theirs[has_no_tie, :10])


def test_values_and_positions_are_one_piece_of_work():
    explanation = sg.compile(NEAREST).explain(X=np.ones((5, 2)), Y=np.ones((7, 2)), n=3)
    assert explanation.passes["as written"].count("(min 3)") == 2
    assert explanation.passes["sharing"].count("(min 3)") == 1


def test_a_top_k_is_not_the_same_work_as_a_broadcast_minimum():
    terms = awkward(0, 3, 6)
    text = """
        (min 2) a[i,r] := D[i,j]
        (min) b[i,r] := D[i,j] (r in 0:2)
        (min 3) c[i,r] := D[i,j]
        return a, b, c
    """
    wanted = ranked(terms, 3)[0]
    assert_same(sg.contract(text, D=terms), (wanted[:, :2], wanted[:, [0, 0]], wanted))


@pytest.mark.parametrize("count", [10, 100])
def test_a_large_temporary_is_never_stored_whole(count):
    x, y, device = whole_numbers(0, 1500, 3), whole_numbers(1, 4000, 3), Watched()
    found = sg.contract(NEAREST, X=x, Y=y, n=count, device=device, memory_limit=8_000_000)
    assert_same(found, ranked(((x[:, None] - y) ** 2).sum(2), count))
    assert device.peak < 8_000_000


def test_a_top_k_that_is_itself_a_large_temporary():
    x, y = whole_numbers(0, 300), whole_numbers(1, 200)
    text = "(max 150) t[i,r] := x[i] * y[j]; s[i] := t[i,r] * r"
    program = sg.compile(text, memory_limit=200_000)
    assert "with (max 150)" in program.explain(x=x, y=y).passes["blocks"]
    assert_same(program(x=x, y=y), ranked(np.outer(x, y), 150, "max")[0] @ np.arange(150))


@pytest.mark.parametrize("manner", ["in place", "streamed", "executor"])
@pytest.mark.parametrize("seed", range(3))
def test_any_cut_gives_the_same_ranks(manner, seed):
    terms, lengths, w = awkward(seed, 3, 4, 5, levels=1), np.array([5, 0, 2]), whole_numbers(0, 3, dtype="f4")
    options = {
        "device": (Card if manner == "streamed" else Watched)("simulator"),
        "executor": Inline() if manner == "executor" else None,
    }
    wanted, flat = ranked(terms.reshape(3, 20), 9, present=np.arange(20) % 5 < lengths[:, None])
    with cut_at_random(seed, copied=manner != "in place"):
        program = sg.compile("(min 9) d[i,r] := T[i,a,b] |> _ + w[i] (b in 0:L[i])", **options)
        values, winners = program.arg(T=terms, L=lengths, w=w)
        assert_same(program(T=terms, L=lengths, w=w), wanted + w[:, None])
    assert_same(values, wanted + w[:, None])
    assert_same((winners["a"], winners["b"]), tuple(np.where(flat < 0, -1, at) for at in divmod(flat, 5)))


@pytest.mark.parametrize("seed", range(3))
def test_any_cut_of_integers(seed):
    terms = whole_numbers(seed, 2, 9, dtype=np.int8)
    terms[0, 3] = -128
    with cut_at_random(seed, copied=False):
        values, winners = sg.compile("(max 10) d[i,r] := D[i,j]", device=Watched("simulator")).arg(D=terms)
    assert_same((values, winners["j"]), ranked(terms, 10, "max", zero=-128))


def test_dask_merges_its_chunks():
    x, y = whole_numbers(0, 6, 2), whole_numbers(1, 22, 2)
    found = sg.contract(NEAREST, X=da.from_array(x, (3, 2)), Y=da.from_array(y, (4, 2)), n=5)
    assert_same(tuple(lazy.compute() for lazy in found), ranked(((x[:, None] - y) ** 2).sum(2), 5))


def test_after_a_recurrence():
    x = whole_numbers(0, 300, 300)
    text = "c[b,0] := x[b,0]; c[b,t] := c[b,t-1] + x[b,t]; (max 3) best[b,r] := c[b,t]"
    assert_same(sg.contract(text, x=x), ranked(x.cumsum(1), 3, "max")[0])


@pytest.mark.parametrize("limit", [None, 200_000])
def test_gradients_are_those_of_torch_topk(device, limit):
    rng = np.random.default_rng(0)
    x, y, w = (torch.tensor(rng.random(shape), device=device) for shape in [(150, 3), (200, 3), (150, 4)])
    x.requires_grad = y.requires_grad = True
    text = f"{DISTANCES}; (min 4) d[i,r] := D[i,j] |> sqrt"
    ours = sg.contract(text, X=x, Y=y, memory_limit=limit)
    theirs = ((x[:, None] - y) ** 2).sum(2).topk(4, largest=False).values.sqrt()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad((d * w).sum(), (x, y)) for d in (ours, theirs)))


def test_a_rank_with_no_term_has_no_gradient(any_device):
    program = sg.compile("(max 3) d[i,r] := 2 * D[i,j] (j in 0:i+1)", device=any_device)
    _, gradients = program.grad("D", D=np.array([[1.0, 9, 9, 9], [1, 1, 9, 9], [0, 0, 0, 9], [5, 5, 5, 5]]))
    assert_same(gradients["D"], [[2, 0, 0, 0], [2, 2, 0, 0], [2, 2, 2, 0], [2, 2, 2, 0]])


def test_positions_beside_tracked_values():
    x = torch.tensor([3.0, 1.0, 2.0], requires_grad=True)
    d, p = sg.contract("(min 2) d[r] := x[j]; (argmin 2) p[r] := x[j]; return d, p", x=x)
    (d * torch.tensor([10.0, 20.0])).sum().backward()
    assert (p.tolist(), x.grad.tolist()) == ([1, 2], [0, 10, 20])


def test_it_pickles_explains_and_displays(any_device):
    program, terms = sg.compile("(argmin 2) p[i,r] := D[i,j]"), awkward(0, 3, 5)
    assert_same(pickle.loads(pickle.dumps(program))(D=terms), ranked(terms, 2)[1])
    assert r"\operatorname*{arg\,min}^{(r)}_{j}" in program._repr_latex_()
    explanation = sg.compile("(min 2) d[i,r] := D[i,j]", device=any_device).explain(D=terms)
    assert explanation.rows[1][:6] == ("the output", "1", "3", "2", "5", "15")
    assert "D_ptr" in explanation.source
    assert "for each row" in explanation._repr_html_()
