"""`einsum` accepts what NumPy's does and gives what it gives."""

import random

import numpy as np
import opt_einsum
import pytest

import semigemm as sg
from tests import oracle
from tests.devices import assert_same, whole_numbers


def operands(*shapes):
    return [whole_numbers(seed, *shape, low=-3, high=3) for seed, shape in enumerate(shapes)]


FORMS = [
    ("ik,kj->ij", (3, 4), (4, 5)),
    ("ik,kj", (3, 4), (4, 5)),
    (" i k , k j -> j i ", (3, 4), (4, 5)),
    ("ji", (3, 4)),
    ("bA,aB", (2, 3), (4, 2)),  # capitals sort first
    ("ii", (4, 4)),
    ("ii->i", (4, 4)),
    ("iji,jj->ij", (3, 2, 3), (2, 2)),
    ("ij->", (3, 4)),
    ("i,j", (3,), (4,)),
    (",ij", (), (2, 3)),
    (",->", (), ()),
    ("", ()),
    ("...ik,...kj->...ij", (2, 1, 3, 4), (3, 4, 2)),
    ("...ik,...kj", (2, 3, 4), (4, 2)),
    ("i...i", (3, 2, 3)),
    ("k...,jk->j...", (3, 2, 2), (4, 3)),
    ("...,...", (2, 1), (3,)),
    ("ij...->ji...", (2, 3)),
    ("ij,ij->ij", (3, 1), (1, 4)),
    ("ik,kj->ij", (3, 1), (4, 5)),
    ("ij,ij->i", (1, 0), (3, 1)),
    ("ij,kl->il", (2, 3), (4, 2)),
    ("ab,bc,cd,da->", (2, 3), (3, 4), (4, 2), (2, 2)),
    ("ak,bk,ck->abc", (2, 3), (3, 3), (2, 3)),
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form[0])
def test_form(on_any, form):
    subscripts, *shapes = form
    arrays = operands(*shapes)
    assert_same(on_any.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays), np.float64)


def test_interleaved_form():
    a, b = operands((2, 3, 4), (4, 5))
    for arguments in [
        (a, [0, 1, 2], b, [2, 3], [3, 0]),
        (a, [30, 2, 1], b, [1, 10]),
        (a, [..., 1], b, [1, 2], [2, ...]),
        (a, (0, ..., 1), b, (1, 2)),
    ]:
        assert_same(sg.einsum(*arguments), np.einsum(*arguments))


def test_labels_may_be_any_hashable():
    a, b = operands((3, 4), (4, 5))
    assert_same(sg.einsum(a, ["row", (0, 1)], b, [(0, 1), None], [None, "row"]), (a @ b).T)
    assert_same(sg.einsum(a, [1, "1"], b, ["1", -7], [1, -7]), a @ b)


def test_more_labels_than_letters():
    shift = np.roll(np.eye(7), 1, axis=1)
    chain = [item for at in range(200) for item in (shift, [at, at + 1])]
    assert_same(sg.einsum(*chain, [0, 200]), np.roll(np.eye(7), 200, axis=1))


def test_out(on_any):
    a, b = operands((3, 4), (4, 5))
    out = np.full((5, 3), np.nan).T
    assert on_any.einsum("ik,kj->ij", a, b, out=out) is out
    assert_same(out, a @ b)


def test_the_result_is_never_a_view():
    (a,) = operands((3, 4))
    assert not np.shares_memory(sg.einsum("ij->ij", a), a)


CHAIN = "ab,bc,cd,de->ae", *operands((2, 3), (3, 4), (4, 2), (2, 3))
PATH = [(1, 2), (0, 2), (0, 1)]
ORDERS = [
    True,
    False,
    "greedy",
    "optimal",
    "dp",
    "auto-hq",
    PATH,
    ["einsum_path", *PATH],
    [(0, 1, 2), (0, 1)],
]


@pytest.mark.parametrize(
    "optimize", [*ORDERS, opt_einsum.RandomGreedy(max_repeats=4)], ids=lambda o: str(o)[:24].split(" o")[0]
)
def test_optimize(optimize):
    expected = oracle.einsum(oracle.ALGEBRAS["max_plus"], *CHAIN)
    assert_same(sg.einsum(*CHAIN, optimize=optimize, semiring="max_plus"), expected)


def test_an_optimizer_from_cotengra():
    import cotengra

    hyper = cotengra.HyperOptimizer(methods=["greedy"], max_repeats=2, optlib="random", parallel=False)
    for optimizer in hyper, cotengra.GreedyOptimizer():
        assert_same(sg.einsum(*CHAIN, optimize=optimizer), np.einsum(*CHAIN))


@pytest.mark.parametrize(
    "optimize", ["fastest", [(0, 1)], [(0, 9), (0, 1), (0, 1)], [(0, 0), (0, 1), (0, 1)], lambda *_: None]
)
def test_a_bad_order_is_refused(optimize):
    with pytest.raises(sg.SemigemmError, match=r"optimize|path"):
        sg.einsum(*CHAIN, optimize=optimize)


MALFORMED = [
    ("ij,jk->ik", (2, 3)),
    ("ij", (2, 3), (3, 4)),
    ("ij->k", (2, 3)),
    ("ij->ii", (2, 2)),
    ("ijk", (2, 3)),
    ("i", (2, 3)),
    ("ii", (2, 3)),
    ("ii", (1, 3)),
    ("ij,jk", (2, 3), (4, 5)),
    ("i..j", (2, 3)),
    ("...i...", (2, 3)),
    ("...i->i", (2, 3)),
    ("...,...", (2,), (3,)),
    ("ij->i->j", (2, 3)),
    ("ij-i", (2, 3)),
    ("i$", (2, 3)),
]


@pytest.mark.parametrize("form", MALFORMED, ids=str)
def test_what_numpy_refuses(form):
    subscripts, *shapes = form
    with pytest.raises(ValueError):
        np.einsum(subscripts, *operands(*shapes))
    with pytest.raises((sg.NotationError, sg.ShapeError)):
        sg.einsum(subscripts, *operands(*shapes))


def random_einsum(rng):
    lengths = {label: rng.choice([1, 2, 2, 3, 3, 4]) for label in "abcdeXY"}
    batch = [rng.randint(1, 3) for _ in range(rng.choice([0, 0, 1, 2]))]
    terms, shapes = [], []
    for _ in range(rng.randint(1, 4)):
        labels = rng.choices(list(lengths), k=rng.randint(0, 3))
        broadcast = {label for label in labels if rng.random() < 0.1}
        shape = [1 if label in broadcast else lengths[label] for label in labels]
        if batch and rng.random() < 0.7:
            at = rng.randint(0, len(labels))
            labels.insert(at, "...")
            shape[at:at] = [rng.choice([1, length, length]) for length in batch[rng.randint(0, 1) :]]
        terms.append(labels)
        shapes.append(shape)
    output = [label for label in sorted(set().union(*terms)) if label == "..." or rng.random() < 0.4]
    rng.shuffle(output)
    return ",".join(map("".join, terms)) + rng.choice(["", *["->" + "".join(output)] * 3]), shapes


@pytest.mark.parametrize("seed", range(4))
def test_random_subscripts(on, seed):
    rng = random.Random(seed)
    for _ in range(40):
        subscripts, shapes = random_einsum(rng)
        arrays = operands(*shapes)
        actual, expected = on.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays)
        assert np.array_equal(actual, expected), (subscripts, shapes)
