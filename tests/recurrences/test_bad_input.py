"""A recurrence with no meaning, or data that leaves it, is refused with an error that names the cause."""

from itertools import pairwise

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same
from tests.recurrences.gallery import GALLERY

x = np.arange(5.0)
X = np.ones((5, 5))


def marked(error):
    """The text that starts at each caret of an error's message."""
    lines = str(error).splitlines()
    pairs = [(above, line) for above, line in pairwise(lines) if set(line) == {" ", "^"}]
    return [above[column:] for above, line in pairs for column, mark in enumerate(line) if mark == "^"]


@pytest.mark.parametrize(
    ("text", "reads"),
    [
        ("f[0] := 1;  f[i] := f[i] * x[i]", "f[i] *"),
        ("f[i] := f[pad(i-1,1)] + f[pad(i+1,1)] + x[i]", "f[pad("),
        ("f[i] := f[mod(i-1)] + x[i]", "f[mod("),
        ("f[i] := f[clamp(i-1)] + x[i]", "f[clamp("),
        ("f[i] := f[4-i] + x[i]", "f[4-i]"),
        ("f[i] := f[0] + x[i]", "f[0]"),
        ("f[i] := f[-1] + x[i]", "f[-1]"),
        ("f[i] := f[j] * X[i,j]", "f[j]"),
        ("f[i] := f[j] * X[i,j]  (j in 0:i+1)", "f[j]"),
        ("f[0] := 1;  f[i] := x[i] |> _ + f[i]", "f[i]"),
        ("f[0] := 1;  f[i] := where(f[i] > 0, x[i], 0)", "f[i] >"),
        ("f[0] := 1;  f[i] := where(i > 2, f[i], x[i])", "f[i],"),
        ("f[i] := f[i-d] * x[i]  (d in 0:2)", "f[i-d]"),
        ("f[i] := g[i] + x[i];  g[i] := f[i] * x[i]", ("g[i] +", "f[i] *")),
        ("f[i] := g[pad(i-1,1)] + x[i];  g[i] := f[pad(i+1,1)] + x[i]", ("g[pad(", "f[pad(")),
        ("f[i,j] := f[j,i] + X[i,j]", "f[j,i]"),
        ("f[i,j] := f[pad(i-1,1),pad(j+1,1)] + f[pad(i+1,1),pad(j-1,1)] + X[i,j]", "f[pad("),
        ("f[0,j] := x[j];  f[t,j] := f[t,i] * X[i,j] * x[t]", "f[t,i]"),
        (
            "f[i,i] := x[i];  f[i,j] := f[i,k] * f[k,j]  (i in 0:5, j in i+1:5, k in i:j)",
            ("f[k,j]", "f[i,k]"),
        ),
        ("f[0] := 1;  f[i] := f[before[i]] + x[i]", "f[before"),
        ("f[0] := 1;  f[i] := f[i-before[i]] + x[i]", "f[i-before"),
        ("f[0] := 1;  f[i] := f[i-1] * total * x[i];  total := f[i]", ("total", "f[i]")),
    ],
)
def test_a_cycle_or_an_order_that_cannot_be_proved_is_refused_at_the_read(text, reads):
    operands = {"x": x, "X": X, "before": np.array([0, 2, 1, 0, 0])}
    with pytest.raises(sg.NotationError, match=r"no order|the very cell") as caught:
        sg.contract(text, **{name: array for name, array in operands.items() if f"{name}[" in text})
    assert any(place.startswith(reads) for place in marked(caught.value)), caught.value


def test_a_lone_statement_that_reads_its_own_cell_asks_for_the_operand():
    with pytest.raises(sg.NotationError, match="f was not given"):
        sg.contract("f[i] := f[i] + x[i]", x=x)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f[0] := 1;  f[i,j] := f[i-1,j] + X[i,j]", "subscript|axes"),
        ("f[0,j] := X[0,j];  f[i,j] := f[i-1] + X[i,j]", "subscript|axes"),
        ("f[0,j] := X[0,j];  f[i,j] := f[i-1,j] + X[i,j];  z := f[-1]", "subscript|axes"),
        ("f[0,j] := 1;  f[i,j] := f[i-1,j] + X[i,0]", "length|range|bound"),
        ("f[-1] := X[0,0];  f[i] := f[i+1] * 2", "length|range|bound"),
        ("f[0] := 1;  f[i] := f[i-1-k] * X[i,0]", "length|range|bound"),
        ("f[0,j] := X[0,j];  f[t,j] := f[t-1,i] * X[i+0,j] * X[t,q]  (i in 0:7)", "outside"),
    ],
)
def test_an_array_with_no_one_shape_is_refused(text, cause):
    with pytest.raises((sg.NotationError, sg.ShapeError), match=cause) as caught:
        sg.contract(text, X=X)
    assert marked(caught.value)


def test_a_scatter_is_refused():
    with pytest.raises(sg.NotationError, match="scatter") as caught:
        sg.contract("f[0] := 1;  f[p[i]] := f[i-1] + x[i]", p=np.arange(5), x=x)
    assert marked(caught.value)[0].startswith("i]] :=")


def test_a_piece_after_one_that_covers_everything_is_refused():
    with pytest.raises(sg.NotationError, match="defines every cell"):
        sg.contract("f[i] := x[i];  f[0] := 9", x=x)


def test_a_name_is_not_both_given_and_defined():
    with pytest.raises(sg.NotationError, match=r"\bf\b"):
        sg.contract("f[0] := 1;  f[i] := f[i-1] + x[i]", f=x, x=x)


@pytest.mark.parametrize("shapes", [{"A": (2, 3)}, {"A": (3, 4)}])
def test_states_must_agree_in_number(shapes):
    entry = GALLERY["viterbi"]
    operands = entry.operands(5) | {name: np.zeros(shape) for name, shape in shapes.items()}
    with pytest.raises(sg.ShapeError, match="length"):
        sg.contract(entry.text, **operands, **entry.options)


@pytest.mark.parametrize(
    ("name", "operand", "value"),
    [
        ("viterbi_ragged", "L", 7),
        ("viterbi_ragged", "L", 2**62),
        ("backward_ragged", "L", 7),
        ("ctc_ragged", "T", 7),
        ("ctc_ragged", "S", 8),
        ("ctc", "z", 5),
        ("ctc", "z", -1),
        ("ctc_batched", "z", 2**40),
        ("global_alignment", "a", 4),
        ("global_alignment", "b", -1),
        ("automaton", "word", 3),
        ("knapsack", "w", -1),
    ],
)
def test_a_length_or_a_symbol_beyond_its_axis_raises_and_the_next_call_works(on, name, operand, value):
    entry = GALLERY[name]
    operands = entry.operands(6)
    wrong = operands[operand].copy()
    wrong.flat[-1] = value
    with pytest.raises(IndexError, match=rf"\b{operand}\[") as caught:
        on.contract(entry.text, **operands | {operand: wrong}, **entry.options)
    assert isinstance(caught.value, sg.SemigemmError)
    found = on.contract(entry.text, **operands, **entry.options)
    assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)


@pytest.mark.parametrize(
    "text",
    [
        "f[i] := where(i < 1, x[i], f[i-1] + f[i-2])",
        "f[i] := where(i < 1, x[i], f[i-1] + x[i-2])",
        "f[0] := 1;  f[i] := f[k] * x[i]  (k in i-2:i)",
        "f[0] := 1;  f[i] := f[i-1] + x[i];  z := f[5]",
        "f[0] := 1;  f[i] := f[i-1] + x[i]  (i in 1:6)",
    ],
)
def test_a_read_that_does_not_narrow_is_checked(on, text):
    with pytest.raises(IndexError) as caught:
        on.contract(text, x=x)
    assert marked(caught.value)


def test_wild_symbols_and_nans_beyond_a_length_do_no_harm(on):
    entry = GALLERY["ctc_ragged"]
    operands = entry.operands(9)
    expected = entry.reference(**operands)
    for b, (frames, symbols) in enumerate(zip(operands["T"], operands["S"], strict=True)):
        operands["p"][b, frames:], operands["z"][b, symbols:] = np.nan, -99
    text = """
        a[b,0,s] := p[b,0,z[b,s]]  (s in 0:min(S[b], 2))
        a[b,t,s] := a[b,t-1,pad(s-d,2,0)] * W[b,s,d] * p[b,t,z[b,s]]   (t in 1:T[b], s in 0:S[b])
        total[b] := a[b,T[b]-1,S[b]-1] ⊕ a[b,T[b]-1,S[b]-2]
    """
    assert_same(on.contract(text, **operands, semiring="log"), expected, tolerance=1e-12)


@pytest.mark.parametrize(("name", "most"), [("fibonacci", 92), ("fibonacci_by_where", 92), ("catalan", 36)])
def test_the_last_number_that_fits_int64_is_exact_and_the_next_raises(on, name, most):
    entry = GALLERY[name]
    assert_same(on.contract(entry.text, n=most), entry.reference(n=most), np.int64)
    for n in (most + 1, 300):
        with pytest.raises(OverflowError):
            on.contract(entry.text, n=n)


@pytest.mark.parametrize(
    ("semiring", "fits", "overflows"),
    [
        ("plus_times", np.int8([-2] * 7), np.int8([2] * 7)),
        ("plus_times", np.int64([2**31, 2**31, -2]), np.int64([2**31, 2**31, 2, 0])),
        ("max_plus", np.int8([100, 27]), np.int8([100, 28])),
        ("max_plus", np.int8([-100, -27]), np.int8([-100, -28])),
        ("min_plus", np.uint8([200, 54]), np.uint8([200, 55])),
        ("min_plus", np.int64([2**62, 2**62 - 2]), np.int64([2**62, 2**62])),
    ],
)
def test_a_running_product_is_exact_or_raises(on, semiring, fits, overflows):
    """A number that would pass for an infinity does not fit."""
    text = "f[0] := x[0];  f[i] := f[i-1] * x[i]"
    times = np.multiply if semiring == "plus_times" else np.add
    assert_same(
        on.contract(text, x=fits, semiring=semiring), times.accumulate(fits.astype(object)), fits.dtype
    )
    with pytest.raises(OverflowError):
        on.contract(text, x=overflows, semiring=semiring)


def test_an_integer_division_by_zero_raises(on):
    text = "f[0] := 1000;  f[i] := f[i-1] // x[i]"
    assert_same(on.contract(text, x=np.array([0, 3, -7])), [1000, 333, -48])
    with pytest.raises(sg.DomainError):
        on.contract(text, x=np.array([1, 3, 0]))


def test_max_times_refuses_negative_input(on):
    with pytest.raises(sg.DomainError, match="negative"):
        on.contract("f[0] := x[0];  f[i] := f[i-1] ⊕ f[i-1] * x[i]", x=x - 3, semiring="max_times")


@pytest.mark.parametrize("options", [{}, {"memory_limit": 10**6}])
def test_a_table_too_large_for_memory_is_refused(options):
    with pytest.raises(sg.SemigemmError, match="memory"):
        sg.contract("f[0,j] := j  (j in 0:n);  f[i,j] := f[i-1,j] + 1  (i in 1:n)", n=10**7, **options)
