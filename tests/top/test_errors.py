"""What is no top-k is refused, with a caret under the cause."""

import numpy as np
import pytest

import semigemm as sg

OPERANDS = {
    "D": np.ones((3, 4)),
    "g": np.arange(3),
    "y": np.ones((3, 2)),
    "half": 0.5,
    "none": 0,
}


@pytest.mark.parametrize(
    ("text", "message", "marked"),
    [
        ("(min 0) d[i,r] := D[i,j]", "at least 1, not 0", "0"),
        ("(min -2) d[i,r] := D[i,j]", "at least 1, not -2", "-"),
        ("(min $none) d[i,r] := D[i,j]", "at least 1, not 0", "n"),
        ("(min 2.5) d[i,r] := D[i,j]", "count of a top-k must be an integer", "2"),
        ("(argmax $half) d[i,r] := D[i,j]", "count of a top-k must be an integer", "h"),
        ("s := g[i]; (min $s) d[i,r] := D[i,j]", "s must be a number on the host", "s"),
        ("(min $n) d[i,r] := D[i,j]", "n was not given", "n"),
        ("(min i) d[i,r] := D[i,j]", "the same for every output", "i"),
        ("(min g[i]) d[i,r] := D[i,j]", "the same for every output", "g"),
        ("(+ 2) d[i,r] := D[i,j]", r"\(\+\) takes no count", "2"),
        ("(min 2) d[i] := D[i,j]", "index i is the rank", "ii"),
        ("(min 2) d[i,r] := D[i,j] |> _ + r", "index r is the rank", "rr"),
        ("(min 2) d[i,r] := D[i,j] (r in 0:2)", "index r is the rank", "rr"),
        ("(min 2) d[r,r] := D[i,j]", "index r is the rank", "rr"),
        ("(min 2) d := D[i,j]", "last subscript of a top-k's output is the rank", "d"),
        ("(min 2) d[i,0] := D[i,j]", "last subscript of a top-k's output is the rank", "0"),
        ("(min 2) d[i,j,r] := D[i,j]", "every index here is on the left", "m"),
        ("(argmin 2) d[r] := D[i,j]", "reduces exactly one index", "aij"),
        ("(min 2) y[i,r] += D[i,j]", r"and not \+=", "my"),
        ("(min 3) y[i,r] = D[i,j]", "has 3 ranks, but the last axis of y has length 2", "3r"),
        ("(min 2) d[g[i],r] := D[i,j]", "a top-k cannot scatter", "d"),
        (
            "a[0,r] := D[0,r]; (min 4) a[t+1,r] := a[t,j] + D[t,j]",
            "recurrence cannot be defined by a top-k",
            "4",
        ),
    ],
)
def test_refusals(text, message, marked):
    operands = {name: value for name, value in OPERANDS.items() if f"{name}[" in text or f"${name})" in text}
    with pytest.raises(sg.SemigemmError, match=message) as raised:
        sg.contract(text, **operands)
    shown, carets = str(raised.value).splitlines()[1:3]
    assert "".join(letter for letter, mark in zip(shown, carets, strict=False) if mark == "^") == marked


def test_complex_numbers_have_no_order():
    with pytest.raises(sg.DomainError, match="no order"):
        sg.contract("(min 2) d[r] := z[j]", z=np.ones(3, complex))


def test_a_count_that_no_memory_holds():
    with pytest.raises(sg.SemigemmError):
        sg.contract("(min $n) d[r] := x[j]", x=np.ones(3), n=2**60)
