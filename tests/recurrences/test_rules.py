"""Each rule of recurrences, as a small program with its one right result."""

import numpy as np
import pytest

from tests.devices import assert_same
from tests.oracle import inf, nan
from tests.recurrences import gallery
from tests.recurrences.gallery import GALLERY

x = np.array([1.0, 2.0, 4.0, 8.0])
SUMS = gallery.CUMULATIVE_SUM
CASES = {
    "the first piece wins": ("f[1] := 7;  f[i] := x[i]  (i in 0:3);  f[i] := 9", {}, [1, 7, 4, 9]),
    "a later piece fills in": ("f[i] := f[i-1] + x[i];  f[0] := 10", {}, [10, 12, 16, 24]),
    "an early piece cuts a chain": ("f[2] := 0;  f[0] := 1;  f[i] := f[i-1] + x[i]", {}, [1, 3, 0, 8]),
    "the last piece's zero": ("(min) f[0] := x[k];  (max) f[2] := x[k]", {}, [1, -inf, 8]),
    "a read of the zero": ("f[i] := f[i-1] ⊕ x[i]", {"semiring": "min_plus"}, [inf, 2, 2, 2]),
    "an empty reduction covers": ("f[i] := f[k] * x[i]  (k in 0:i);  f[0] := 5", {}, [0, 0, 0, 0]),
    "backwards": ("f[-1] := x[-1];  f[i] := f[i+1] + x[i]", {}, [15, 14, 12, 8]),
    "a write below 0": ("f[-1] := 0;  f[i-1] := f[i] + x[i]", {}, [14, 12, 8, 0]),
    "a shifted write": ("f[0] := 0;  f[i+1] := f[i] + x[i]", {}, [0, 1, 3, 7, 15]),
    "a scaled write": ("f[2i] := x[i];  f[2i+1] := -x[i]", {}, [1, -1, 2, -2, 4, -4, 8, -8]),
    "a part of an axis": ("f[0] := 1;  f[i] := f[i-1] * x[i]  (i in 1:3)", {}, [1, 2, 8, 0]),
    "a written range narrows": ("f[i] := f[i-2] + x[i]  (i in 0:4);  f[i] := 1", {}, [1, 1, 5, 9]),
    "writes that narrow away": ("f[0] := 5;  f[i+1] := f[i-4] + x[i]", {}, [5, 0, 0, 0, 0]),
    "a mirrored read": ("f[0] := x[1];  f[i] := f[1-i]  (i in 0:3)", {}, [2, 2, 0]),
    "an empty row of a triangle": (
        "f[0,0] := x[1];  f[i,j] := f[i,j-1]  (i in 0:2, j in i+1:2)",
        {},
        [[2, 2], [0, 0]],
    ),
    "a window narrows": ("f[i] := f[i-d] * x[i]  (d in 1:3);  f[i] := 1", {}, [1, 1, 8, 72]),
    "a read of the base": ("f[0] := 3;  f[i] := f[0] * x[i]  (i in 1:4)", {}, [3, 6, 12, 24]),
    "a padded read is absent": ("f[i] := max(f[pad(i-1,1,0)], -x[i])", {}, [-1, -1, -1, -1]),
    "a padded read has a value": ("f[i] := f[pad(i-1,1,0)] * x[i]", {"pad": 3}, [3, 6, 24, 192]),
    "a shift in a branch": ("f[i] := where(i == 0, 9, f[i-1] + x[i] - x[i-1])", {}, [9, 10, 12, 16]),
    "the same in a range": ("f[i] := where(i == 4, 0, f[i+1] + x[i+0])  (i in 0:5)", {}, [15, 14, 12, 8, 0]),
    "a branch gives the length": ("f[i] := where(i == 0, 9, f[i-1] + x[i-1])", {}, [9, 10, 12, 16, 24]),
    "end to end": ("f[i] := x[i];  f[i+4] := -x[i]", {}, [1, 2, 4, 8, -1, -2, -4, -8]),
    "an operand starts it": ("f[i] := x[i];  f[i] := f[i-1] + f[i-4]  (i in 4:6)", {}, [1, 2, 4, 8, 9, 11]),
    "a shift by 0": ("f[0] := 1;  f[i] := f[i-1] + x[i+$k]  (i in 1:2)", {"k": 0}, [1, 3]),
    "a heap": ("f[i] := f[2i+1] + f[2i+2]  (i in 0:3);  f[i+3] := x[i]", {}, [15, 3, 12, 1, 2, 4, 8]),
    "a cell decides": ("f[0] := 1;  f[i] := where(f[i-1] > 2, 0, f[i-1] + x[i])", {}, [1, 3, 0, 8]),
    "any function": (
        "f[0] := 0;  f[i] := step(f[i-1], x[i])",
        {"step": lambda a, b: abs(a - b)},
        [0, 2, 2, 6],
    ),
    "before the start": (f"{SUMS};  z := s[-5]", {"semiring": "max_plus"}, -inf),
    "a temporary goes in": ("y[i] := 2 * x[i];  s[0] := y[0];  s[i] := s[i-1] + y[i]", {}, [2, 6, 14, 30]),
    "one after another": (f"{SUMS};  r[-1] := s[-1];  r[i] := r[i+1] + s[i]", {}, [26, 25, 22, 15]),
    "a lone statement reads its operand": ("x[i] := x[pad(i-1,1,0)] + x[i]", {}, [1, 3, 6, 12]),
    "= reads the old values": ("x[i] = x[i-1] + x[i]", {}, [1, 3, 6, 12]),
    "a write at the end": (f"{SUMS};  x[i] = s[i]", {}, [1, 3, 7, 15]),
    "the same cell of another array": (
        "g[i] := 2 * f[i];  f[0] := 1;  f[i] := g[i-1] + x[i];  return f",
        {},
        [1, 4, 12, 32],
    ),
    "the same cell, in the other order": (
        "f[0] := 1;  f[i] := g[i-1] + x[i];  g[i] := 2 * f[i]",
        {},
        [2, 8, 24, 64],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_rule(on, case):
    text, options, expected = CASES[case]
    assert_same(on.contract(text, x=x.copy(), **options), expected, np.float64)


@pytest.mark.parametrize(
    ("text", "given", "dtype"),
    [
        ("f[0] := 0;  f[i] := f[i-1] + x[i]", "float32", "float32"),
        ("f[0] := 0;  f[i] := f[i-1] + x[i]", "float16", "float16"),
        ("f[0] := 0;  f[i] := f[i-1] + x[i]", "complex64", "complex64"),
        ("f[0] := 0;  f[i] := f[i-1] + x[i]", "int8", "int64"),
        ("f[0] := 0.0;  f[i] := f[i-1] + x[i]", "int8", "float64"),
        ("f[0] := 0;  f[i] := f[i-1] + x[i] / 1", "int32", "float64"),
        ("f[0] := x[0] - 1;  f[i] := f[i-1] + x[i]", "int8", "int8"),
    ],
)
def test_an_array_has_the_dtype_of_all_its_pieces(on, text, given, dtype):
    assert_same(on.contract(text, x=x.astype(given)), [0, 2, 6, 14], dtype)


def test_edit_distance_as_one_statement(on):
    text = """
        D[i,j] := where(i == 0, j, where(j == 0, i,
                        min(D[i-1,j] + 1, D[i,j-1] + 1, D[i-1,j-1] + (a[i-1] != b[j-1]))))
        distance := D[-1,-1]
    """
    entry = GALLERY["edit_distance"]
    a, b = entry.operands(9).values()
    for words in ({"a": a, "b": b}, {"a": a[:0], "b": b}, {"a": a, "b": b[:0]}):
        assert on.contract(text, **words) == entry.reference(**words)


@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_a_cell_can_be_a_position(on, dtype):
    text = "state[0] := start[0];  state[t+1] := moves[state[t],word[t]]"
    operands = {"start": np.array([0], dtype), "word": np.array([1, 1, 0, 1, 1])}
    moves = np.array([[0, 1], [1, 2], [2, 0]], dtype)
    assert_same(on.contract(text, moves=moves, **operands), [0, 1, 2, 2, 0, 1], dtype)
    with pytest.raises(IndexError, match="moves"):
        on.contract(text, moves=moves * 100, **operands)


def test_a_long_float32_sum_does_not_drift(on):
    tenths = np.full(200_000, 0.1, np.float32)
    assert_same(on.contract(SUMS, x=tenths), np.cumsum(tenths, dtype=np.float64), np.float32, 1e-7)


@pytest.mark.parametrize("semiring", ["max_plus", "log"])
def test_a_nan_reaches_the_end_of_its_own_sequence_alone(on, semiring):
    operands = GALLERY["viterbi_batched"].operands(9)
    operands["E"][1, 4, 2] = nan
    found = on.contract(gallery.FORWARD_BATCHED, **operands, semiring=semiring)
    assert np.isnan(found).tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("semiring", ["max_plus", "log"])
def test_an_impossible_sequence_gives_the_zero(on, semiring):
    operands = GALLERY["viterbi"].operands(9)
    operands["E"][4] = -inf
    assert on.contract(gallery.FORWARD, **operands, semiring=semiring) == -inf


@pytest.mark.parametrize(
    ("name", "empty", "expected"),
    [
        ("cumulative_sum", {"x": (0,)}, []),
        ("forward", {"E": (0, 3)}, -inf),
        ("viterbi", {"p": (0,), "A": (0, 0), "E": (4, 0)}, -inf),
        ("viterbi_batched", {"E": (0, 4, 3)}, []),
        ("viterbi_batched", {"E": (2, 0, 3)}, [-inf, -inf]),
        ("dtw", {"x": (0,)}, inf),
        ("dtw", {"y": (0,)}, inf),
        ("dtw", {"x": (0,), "y": (0,)}, 0),
        ("ctc", {"p": (0, 5)}, -inf),
        ("global_alignment", {"a": (0,)}, -6),
        ("global_alignment", {"b": (0,)}, -7),
        ("knapsack", {"w": (0,), "v": (0,)}, 0),
        ("automaton", {"word": (0,)}, [[True, False, False, False, False]]),
    ],
)
def test_a_length_of_0(on, name, empty, expected):
    entry = GALLERY[name]
    operands = entry.operands(4)
    operands |= {key: np.zeros(shape, operands[key].dtype) for key, shape in empty.items()}
    assert_same(on.contract(entry.text, **operands, **entry.options), expected)


def test_an_empty_list_is_a_sequence_of_no_symbols(on):
    text = "a[0] := 1;  a[t+1] := a[t] * w[o[t]];  z := a[-1]"
    assert on.contract(text, w=[2, 3], o=[1, 1, 0]) == 18
    assert_same(on.contract(text, w=[2, 3], o=[]), 1, "int64")
