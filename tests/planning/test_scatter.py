"""A scatter with `=` leaves alone what it does not reach, and one with `:=` finds its own shape."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same, whole_numbers
from tests.memories import Card, Watched, cut_at_random
from tests.oracle import ALGEBRAS, fold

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
        assert program.explain(p=positions, x=x).outputs[0].shape == (last + 1,)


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


def sevens(*shape, dtype=float):
    return np.full(shape, 7, dtype)


NETWORK = np.where([1, 1, 0, 0, 1], np.bincount(p, X @ X.T @ x), 7)
WRITES = [
    # text, keywords, the old values, the new
    ("y[p[i]] = x[i]", {"p": [0, 2], "x": [1, 2]}, sevens(4, dtype=int), [1, 7, 2, 7]),
    ("y[p[i]] = x[i]", {"p": p, "x": x}, sevens(6), [0, 2, 7, 7, 13, 7]),
    ("y[p[i]] = x[i]", {"p": p[:0], "x": x[:0]}, sevens(2), [7, 7]),
    ("y[p[i]] = x[i] |> _ + 1", {"p": p, "x": x}, sevens(5), [1, 3, 7, 7, 14]),
    ("y[p[i]] = X[i,k]", {"p": p, "X": X[:, :0]}, sevens(5), [0, 0, 7, 7, 0]),
    ("y[p[i]] = x[pad(i+1, 1)]", {"p": [3, 1], "x": x[:2]}, sevens(4), [7, 0, 7, 2]),
    ("y[p[i]] = y[i+0]", {"p": [2, 0]}, np.array([1.0, 2, 3, 4]), [2, 2, 1, 4]),
    ("y[p[i],c] = X[i,c]", {"p": [2], "X": X[:1]}, sevens(3, 3), [[7] * 3, [7] * 3, X[0]]),
    ("y[i,p[i]] = x[i]", {"p": [1, 0], "x": x[:2]}, sevens(2, 3), [[7, 1, 7], [2, 7, 7]]),
    ("y[2i+2j] = x[i] * x[j]", {"x": x[:2]}, sevens(6), [1, 7, 4, 7, 4, 7]),
    ("y[pad(p[i], 2)] = x[i]", {"p": [-2, 1, 4], "x": x[:3]}, sevens(3), [7, 2, 7]),
    ("y[mod(i-1)] = x[i]", {"x": x[:2]}, sevens(4), [2, 7, 7, 1]),
    ("y[p[i]] = X[i,k] * X[j,k] * x[j]", {"p": p, "X": X, "x": x}, sevens(5), NETWORK),
]
CASES = pytest.mark.parametrize(("text", "keywords", "old", "new"), WRITES, ids=[row[0] for row in WRITES])


@CASES
def test_assignment_leaves_alone_what_it_does_not_reach(on_any, text, keywords, old, new):
    y, arrays = old.copy(), {name: np.asarray(value) for name, value in keywords.items()}
    assert on_any.contract(text, y=y, **arrays) is y
    assert_same(y, new)


@CASES
@pytest.mark.parametrize("manner", ["in place", "streamed", "executor"])
def test_assignment_in_slices(manner, text, keywords, old, new):
    for seed in range(3):
        with cut_at_random(seed, copied=manner != "in place"), ThreadPoolExecutor(1) as pool:
            device, executor = (Card if manner == "streamed" else Watched)("simulator"), pool
            program = sg.compile(text, device=device, executor=executor if manner == "executor" else None)
            assert_same(program(y=old.copy(), **keywords), new)


def test_assignment_keeps_to_a_memory_limit():
    values, old, backend = whole_numbers(1, 5, 300), whole_numbers(2, 6, 300), Watched()
    program = sg.compile("y[p[i],c] = X[i,c]", device=backend, memory_limit=6000)
    explanation = program.explain(y=old, p=p, X=values)
    expected = np.where(np.isin(range(6), p)[:, None], np.eye(6)[p].T @ values, old)
    assert_same(program(y=old, p=p, X=values), expected)
    assert "slices" in repr(explanation) and 0 < backend.peak <= explanation.memory <= 6000


@pytest.mark.parametrize("name", ALGEBRAS)
def test_assignment_over_each_semiring(on, name):
    algebra, dtype = ALGEBRAS[name], bool if name in ("boolean", "gf2") else float
    values = np.array([1, 0, 3, 2, 3]).astype(dtype)
    is_pair = isinstance(algebra.zero, tuple)
    terms = [(value, 1) if is_pair else value for value in values]
    y = (sevens(5), sevens(5)) if is_pair else sevens(5, dtype=dtype)
    old = (7, 7) if is_pair else dtype(7)
    expected = [
        fold(algebra, [terms[i] for i in np.flatnonzero(p == at)]) if at in p else old for at in range(5)
    ]
    on.contract("y[p[i]] = x[i]", y=y, p=p, x=values, semiring=name)
    assert_same(np.transpose(y), np.array(expected), tolerance=1e-12)


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("(min) y[p[i]] = x[i]", np.uint8, [3, 7, 1]),
        ("(max) y[p[i]] = x[i]", np.uint8, [3, 7, 2]),
        ("y[p[i]] = x[i] |> _ - 3", np.uint8, [0, 7, 0]),
        ("y[p[i]] = x[i] |> 2 ** (_ - 1)", np.int64, [4, 7, 4]),
    ],
)
def test_a_position_that_is_not_reached_raises_nothing(on, text, dtype, expected):
    y = sevens(3, dtype=dtype)
    assert_same(on.contract(text, y=y, p=np.array([2, 0, 2]), x=np.array([1, 3, 2])), expected)


@pytest.mark.parametrize(
    ("text", "positions", "values", "slopes"),
    [
        ("y[p[i]] = x[i] |> _ * _", [2, 0, 2], [4, 7, 25, 7], [10, 4, 10]),
        ("(max) y[p[i]] = x[i]", [2, 0, 2], [2, 7, 4, 7], [0, 1, 1]),
        ("(logsumexp) y[pad(p[i], 1)] = x[i]", [2, 0, 4], [2, 7, 1, 7], [1, 1, 0]),
    ],
)
def test_the_old_values_that_stay_keep_their_gradients(device, text, positions, values, slopes):
    torch = pytest.importorskip("torch")
    old, tracked = (torch.tensor(array, device=device, requires_grad=True) for array in (sevens(4), x[:3]))
    y = sg.contract(text, y=old.clone(), p=torch.tensor(positions, device=device), x=tracked)
    y.sum().backward()
    assert_same(y.detach().cpu().numpy(), values)
    assert_same(tracked.grad.cpu().numpy(), slopes)
    assert_same(old.grad.cpu().numpy(), [0, 1, 0, 1])


@pytest.mark.parametrize("text", ["y[i,0] = X[i+5,k]", "y[p[i],c] = X[i,c+3]"])
def test_an_empty_range_writes_nothing(on_any, text):
    positions = {"p": p} if "p[" in text else {}
    assert_same(on_any.contract(text, y=sevens(5, 2), X=X, **positions), sevens(5, 2))
