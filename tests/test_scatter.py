"""A scatter with `=` leaves alone what it does not reach, and one with `:=` finds its own shape."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same, whole_numbers
from tests.memories import Card, cut_at_random

p, x, X = np.array([4, 1, 4, 0, 4]), np.array([1.0, 2, 4, 0, 8]), whole_numbers(0, 5, 3)
SUMS = np.array([0.0, 2, 0, 0, 13])


def test_a_new_array_is_long_enough_for_its_largest_position(on_any):
    for positions in (p, p[::-1] * 2, np.zeros(5, np.uint8)):
        assert_same(on_any.contract("y[p[i]] := x[i]", p=positions, x=x), np.bincount(positions, x))
    assert on_any.contract("y[p[i],c] := X[i,c]", p=p[:0], X=X[:0]).shape == (0, 3)


NEW = [
    ("y[p[i]] := 1", {"p": p}, [1, 1, 0, 0, 3]),
    ("y[p[i]] := x[i]", {"p": p, "x": x, "semiring": "min_plus"}, [0, 2, np.inf, np.inf, 1]),
    ("y[p[i]] := x[i] |> _ + 1", {"p": p, "x": x}, SUMS + 1),
    ("y[i // 2] := x[i]", {"x": x}, [3, 4, 8]),
    ("y[p[i] // 3, i % 2] := x[i]", {"p": p, "x": x}, [[0, 2], [13, 0]]),
    ("y[c, p[i] + c] := x[i] (c in 0:2)", {"p": p, "x": x}, [[*SUMS, 0], [0, *SUMS]]),
    ("y[P[$t,i]] := x[i]", {"P": np.stack([9 - p, p]), "x": x, "t": 1}, SUMS),
]


@pytest.mark.parametrize(("text", "keywords", "expected"), NEW, ids=[row[0] for row in NEW])
def test_new_arrays(on, text, keywords, expected):
    assert_same(on.contract(text, **keywords), expected)


def test_a_warm_program_measures_each_call():
    program, positions = sg.compile("y[p[i]] := x[i]"), p.copy()
    for last in (4, 9, 2):
        positions[::2] = last
        assert_same(program(p=positions, x=x), np.bincount(positions, x))
        assert program.explain(p=positions, x=x).problem.outputs[0].shape == (last + 1,)


@pytest.mark.parametrize(
    ("positions", "error", "cause"),
    [
        ([-1, -2], IndexError, "takes the value -1"),
        ([0, 2**50], sg.SemigemmError, "bytes"),
        (np.array([0, 2**64 - 1], np.uint64), sg.ShapeError, "too large for any array"),
        ([0.0, 1.0], sg.DomainError, "integer"),
    ],
)
def test_positions_that_give_no_new_array(positions, error, cause):
    with pytest.raises(error, match=cause):
        sg.contract("y[p[i]] := x[i]", p=positions, x=x[:2])


def test_a_new_array_has_gradients(device):
    torch = pytest.importorskip("torch")
    tracked = torch.tensor(x, device=device, requires_grad=True)
    y = sg.contract("y[p[i]] := x[i]", p=torch.tensor(p, device=device), x=tracked)
    (y * y).sum().backward()
    assert_same(tracked.grad.cpu().numpy(), 2 * SUMS[p])


@pytest.mark.parametrize("manner", ["in place", "streamed", "executor"])
def test_a_new_array_in_slices(manner):
    with cut_at_random(1, copied=manner != "in place"), ThreadPoolExecutor(1) as pool:
        options = (
            {"executor": pool} if manner == "executor" else {"device": Card()} if manner == "streamed" else {}
        )
        program = sg.compile("y[p[i],c] := X[i,c]", **options)
        assert "slices" in repr(program.explain(p=p, X=X))
        assert_same(program(p=p, X=X), np.eye(5)[p].T @ X)
