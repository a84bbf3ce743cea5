"""A scalar that only moves a statement along its arrays, as in `e[$t,j]`, needs no new plan."""

import numpy as np
import pytest

import semigemm as sg
from semigemm.runtime import bound
from tests.devices import assert_same, whole_numbers
from tests.memories import Card

e, x, w = whole_numbers(0, 7, 4), whole_numbers(1, 12), whole_numbers(2, 3)
A, p = whole_numbers(3, 4, 4), np.array([[2, 0], [1, 1], [0, 3], [5, 2], [4, 4], [3, 0], [1, 6]])


@pytest.fixture
def bindings(monkeypatch):
    """The statements that have been bound to operands, as a list that grows."""
    made, bind = [], bound.bind_script
    monkeypatch.setattr(
        bound, "bind_script", lambda *arguments: made.append(arguments[0]) or bind(*arguments)
    )
    return made


WARM = [
    # text, operands, the values of t that are in bounds, the result
    ("y[j] := e[$t,j]", {"e": e}, range(7), lambda t: e[t]),
    ("y[j] := e[$t,j]", {"e": e[::-1, ::2]}, range(7), lambda t: e[::-1, ::2][t]),
    ("y[i] := e[i,$t]", {"e": e}, range(4), lambda t: e[:, t]),
    ("y[j] := e[$t,j] - e[$t-1,j]", {"e": e}, range(1, 7), lambda t: e[t] - e[t - 1]),
    ("y[j] := e[5-$t,j] |> _ * x[2*$t+3]", {"e": e, "x": x}, range(-1, 5), lambda t: e[5 - t] * x[2 * t + 3]),
    ("s := A[$t,$t]", {"A": A}, range(4), lambda t: A[t, t]),
    ("y[n] := x[p[$t,n]]", {"x": x, "p": p}, range(7), lambda t: x[p[t]]),
    ("y[i] := x[i+$t] (i in 0:n)", {"x": x, "n": 5}, range(8), lambda t: x[t : t + 5]),
    (
        "y[i] := x[i+a+$t] * w[a] (i in 0:2)",
        {"x": x, "w": w},
        range(9),
        lambda t: np.correlate(x, w)[t : t + 2],
    ),
]


@pytest.mark.parametrize(("text", "operands", "inside", "expected"), WARM, ids=[row[0] for row in WARM])
def test_a_new_offset_is_a_warm_call_and_is_checked(on_any, bindings, text, operands, inside, expected):
    on_any.contract(text, t=inside[2], **operands)
    bindings.clear()
    for t in inside:
        assert_same(on_any.contract(text, t=t, **operands), expected(t))
    assert not bindings
    for t in (inside.start - 1, inside.stop, 2**70):
        with pytest.raises(IndexError, match="has shape"):
            on_any.contract(text, t=t, **operands)


PLANNED = [
    ("y[i] := x[i+$t] (i in 0:$t)", {"x": x}, lambda t: x[t : 2 * t]),
    ("s := x[i+$t] * v[i]", {"x": x[:5], "v": x[:3]}, lambda t: x[t:5][:3] @ x[: min(3, 5 - t)]),
    ("y[j] := e[$t,j] - e[0,j]", {"e": e}, lambda t: e[t] - e[0]),
    ("y[j] := e[$t,j] - x[$t//2]", {"e": e, "x": x}, lambda t: e[t] - x[t // 2]),
    ("y[i+_] := x[pad(i, t)] * e[$t,0]", {"e": e, "x": x}, lambda t: np.pad(x, t) * e[t, 0]),
    ("y[$t*i] := w[i] * x[$t]", {"w": w[:1], "x": x}, lambda t: w[:1] * x[t]),
]


@pytest.mark.parametrize(("text", "operands", "expected"), PLANNED, ids=[row[0] for row in PLANNED])
@pytest.mark.parametrize("order", [[1, 4, 2, 3], [4, 3, 2, 1]])
def test_a_scalar_that_does_more_than_move_is_followed(text, operands, expected, order):
    program = sg.compile(text)
    for t in order:
        assert_same(program(t=t, **operands), expected(t))


@pytest.mark.parametrize("options", [{}, {"device": Card()}], ids=["cpu", "staged"])
def test_a_recurrence_in_place(bindings, options):
    step = sg.compile("a[$t,j] = a[$t-1,i] * A[i,j] * e[$t,j]", semiring="max_plus", **options)
    a, expected = e.copy(), e.copy()
    for t in range(1, 7):
        assert step(a=a, A=A, e=e, t=t) is a
        expected[t] = (expected[t - 1, :, None] + A).max(0) + e[t]
        assert_same(a, expected)
    assert len(set(bindings)) == 2 and len(bindings) <= 3  # the statement, and its form for windows


def test_an_offset_that_is_also_a_value_keeps_integers_exact():
    program, hundreds = sg.compile("y[j] := e[$t,j] * $t"), np.full((300, 1), 100, np.int8)
    assert [program(e=hundreds, t=t).item() for t in (0, 1)] == [0, 100]
    with pytest.raises(OverflowError):
        program(e=hundreds, t=299)


def test_two_offsets_with_tuples_and_with_arg():
    counting = sg.compile("s := e[$t,j] * A[j,$u]", semiring="counting_max_plus")
    best, counts = sg.compile("s := e[$t,j] * A[j,$u]", semiring="max_plus"), np.arange(28.0).reshape(7, 4)
    for t, u in [(2, 1), (0, 3), (6, 0)]:
        terms = e[t] + A[:, u]
        assert counting(e=(e, counts), A=A, t=t, u=u) == (terms.max(), counts[t, terms == terms.max()].sum())
        assert best.arg(e=e, A=A, t=t, u=u) == (terms.max(), {"j": terms.argmax()})


def test_the_winners_have_the_shape_of_the_whole_output():
    program = sg.compile("(max) a[$t,j] = e[$t,i] + A[i,j]")
    for t in (2, 5):
        expected = np.full(e.shape, -1)
        expected[t] = (e[t, :, None] + A).argmax(0)
        assert_same(program.arg(a=e.copy(), e=e, A=A, t=t)[1]["i"], expected)


def test_gradients_reach_each_window(device, bindings):
    torch = pytest.importorskip("torch")
    step, tracked = (
        sg.compile("s := e[$t,j] * A[0,j]"),
        torch.tensor(e, device=device, requires_grad=True),
    )
    sum(step(e=tracked, A=torch.tensor(A, device=device), t=t) for t in (3, 1, 6)).backward()
    assert_same(tracked.grad.cpu().numpy(), np.outer([0, 1, 0, 1, 0, 0, 1], A[0]))
    assert len(bindings) <= 3


def test_fixed_positions_of_dask_arrays():
    da = pytest.importorskip("dask.array")
    program, lazy = sg.compile("y[j] := e[$t,j] - f[-1,j] * g[_,j]"), da.from_array(e, chunks=2)
    for t in (1, 4):
        assert_same(program(e=lazy, f=lazy, g=lazy[:1], t=t).compute(), e[t] - e[-1] * e[0])
