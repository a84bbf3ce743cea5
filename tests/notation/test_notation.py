"""Each form of the index notation, against the same formula in NumPy."""

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same, whole_numbers
from tests.oracle import ALGEBRAS, inf, loop

A, B, P = whole_numbers(1, 3, 4), whole_numbers(2, 4, 5), whole_numbers(3, 3, 4, low=1)
S, T = whole_numbers(4, 4, 4), whole_numbers(5, 2, 3, 4)
x, w, b, v = whole_numbers(6, 9), np.array([2.0, -1, 5]), whole_numbers(7, 3), whole_numbers(8, 4)
obs, bins = np.array([3, 0, 0, 2, 1, 3]), np.array([1, 3, 1, 0, 2, 1, 3, 3, 0], np.int32)
OPERANDS = {"A": A, "B": B, "P": P, "S": S, "T": T, "x": x, "w": w, "b": b, "v": v, "obs": obs, "bin": bins}
SUMS = A[:, :, None] + B  # indexed by i, k, j
windows = np.lib.stride_tricks.sliding_window_view


def operands_of(text):
    return {name: array for name, array in OPERANDS.items() if f" {name}[" in spaced(text)}


def spaced(text):
    return " " + "".join(c if c.isalnum() else "[ " if c == "[" else " " for c in text)


def summed(outer, inner, term):
    return loop(ALGEBRAS["plus_times"], outer, inner, term)


def huber(d):
    return d * d / 2 if abs(d) <= 4 else 4 * (abs(d) - 2)


MAX_PLUS = {"semiring": "max_plus"}
NEW_ARRAYS = [
    # Products, and what is reduced
    ("C[i,j] := A[i,k] * B[k,j]", {}, A @ B),
    ("C[j,i] := A[i,k] * B[k,j]", {}, (A @ B).T),
    ("C[i,j] := A[i,k] * B[k,j]", MAX_PLUS, SUMS.max(1)),
    ("C[i,j] := A[i,k] ⊗ B[k,j]", MAX_PLUS, SUMS.max(1)),
    ("C[e,i,j] := T[e,i,k] * B[k,j]", {}, T @ B),
    ("C[i,j] := b[i] * v[j]", {}, np.outer(b, v)),
    ("C[k,e,i] := T[e,i,k]", {}, T.transpose(2, 0, 1)),
    ("s := A[i,k] * P[i,k]", {}, (A * P).sum()),
    ("y[i] := A[i,k] + P[i,k]", {}, (A + P).sum(1)),
    ("y[i] := (A[i,k] ⊕ P[i,k]) * v[k]", MAX_PLUS, (np.maximum(A, P) + v).max(1)),
    ("y[i] := A[i,k] ⊗ v[k] ⊕ b[i]", MAX_PLUS, np.maximum((A + v).max(1), b)),
    ("y[i] := A[i,k] * S[k,l] * v[l]", {}, A @ S @ v),
    # Reducers
    ("(+) C[i,j] := A[i,k] * B[k,j]", {}, A @ B),
    ("(max) C[i,j] := A[i,k] + B[k,j]", {}, SUMS.max(1)),
    ("(min) C[i,j] := A[i,k] * B[k,j]", {}, (A[:, :, None] * B).min(1)),
    ("(max) C[i,j] := A[i,k] * B[k,j]", {}, (A[:, :, None] * B).max(1)),
    ("(max) s := 0 - P[i,k] * P[i,k]", {}, -(P * P).min()),
    ("(*) y[i] := P[i,k]", {}, P.prod(1)),
    ("(&) y[i] := A[i,k] > -5", {}, (A > -5).all(1)),
    ("(|) y[i] := A[i,k] >= 7", {}, (A >= 7).any(1)),
    ("(logsumexp) C[i,j] := A[i,k] + B[k,j]", {}, np.logaddexp.reduce(SUMS, 1)),
    # Ordinary arithmetic
    ("C[i,j] := abs(A[i,k] - B[k,j])", {}, abs(A[:, :, None] - B).sum(1)),
    ("C[i,j] := exp(A[i,k] / 4) * tanh(B[k,j])", {}, np.exp(A / 4) @ np.tanh(B)),
    ("y[i] := -A[i,k] ** 2 - 2 ** P[i,k] / 4 / 2", {}, (-(A**2) - 2**P / 4 / 2).sum(1)),
    ("y[i] := log(P[i,k]) + log1p(P[i,k]) - sqrt(P[i,k])", {}, (np.log(P) + np.log1p(P) - np.sqrt(P)).sum(1)),
    ("y[i] := sin(A[i,k]) - cos(P[i,k]) * abs2(v[k])", {}, (np.sin(A) - np.cos(P) * v**2).sum(1)),
    ("y[i] := max(A[i,k], v[k]) - min(P[i,k], 2.5e0)", {}, (np.maximum(A, v) - np.minimum(P, 2.5)).sum(1)),
    ("y[i] := where(A[i,k] != v[k], P[i,k], -1)", {}, np.where(v != A, P, -1).sum(1)),
    ("y[i] := mul(2, A[i,k]) * v[k]", MAX_PLUS, (2 * A + v).max(1)),
    ("y[i] := where(P[i,k] <= 5, A[i,k] * v[k], -99)", MAX_PLUS, np.where(P <= 5, A + v, -99).max(1)),
    ("C[i,j] := f(A[i,k] - B[k,j])", {"f": huber}, np.vectorize(huber)(A[:, :, None] - B).sum(1)),
    ("y[i] := f(A[i,k], v[k])", {"f": np.hypot}, np.hypot(A, v).sum(1)),
    # Finalisers
    ("C[i,j] := (A[i,k] - B[k,j]) ** 2 |> sqrt", {}, np.sqrt(((A[:, :, None] - B) ** 2).sum(1))),
    ("y[i] := A[i,k] * v[k] / 50 |> tanh(_ + b[i])", {}, np.tanh(A @ v / 50 + b)),
    ("y[i] := A[i,k] * v[k] |> 3 * _ + b[i]", MAX_PLUS, 3 * (A + v).max(1) + b),
    # Scalars, fixed positions and indices as values
    ("y[i] := alpha * A[i,k]", {"alpha": 2.5}, 2.5 * A.sum(1)),
    ("y[i] := $alpha * A[i,k]", {"alpha": 3, **MAX_PLUS}, 3 + A.max(1)),
    ("y[i] := A[i,0] * A[i,$c]", {"c": 2}, A[:, 0] * A[:, 2]),
    ("y[i] := A[i,k] * (k + 10 * i)", {}, summed([3], [4], lambda i, k: A[i, k] * (k + 10 * i))),
    ("C[i,j] := where(i < j, S[i,j], 0)", {}, np.triu(S, 1)),
    ("y[i] := A[i,-1] - A[i,-4] * S[-2,-1]", {}, A[:, -1] - A[:, -4] * S[-2, -1]),
    ("y[i] := A[i,k] |> _ + A[i,-1]", {}, A.sum(1) + A[:, -1]),
    # Tullio's spellings
    ("y[i] := x[2(i+a)] * w[a]", {}, np.correlate(x[::2], w)),
    ("y[i] := 0.5abs(P[i,k]) * 2(v[k] - 1e1)", {}, P @ (v - 10)),
    ("y[i,_] := A[i,k] * R[_,k]", {"R": v[None]}, (A @ v)[:, None]),
    ("y[i] := sqrt <| P[i,k]", {}, np.sqrt(P.sum(1))),
    ("y[i] := _ + 1 <| 2 * _ <| P[i,k] |> sqrt", {}, 2 * np.sqrt(P.sum(1)) + 1),
    ("C[i,i'] := A[i,i''] * A[i′,i'']", {}, A @ A.T),
    ("C[i,i'] := (i - i') * 2(i in 0:2) (i' in 0:3)", {}, [[0, -2, -4], [2, 0, -2]]),
    ("C[begin,end] := A[begin,k] * B[k,end]", {}, A @ B),
    ("y[i] := A[i,$end] * x[2j]", {"end": 1}, A[:, 1] * x[::2].sum()),
    # What resembles the added-once trap, and is none
    ("(+) s := b[i] + b[j]", {}, 6 * b.sum()),
    ("(+) y[i] := (A[i,k] * v[k] + b[i] - 1) / 2", {}, (A @ v + 4 * b - 4) / 2),
    ("y[i] := (2 * A[i,k] - alpha) / 4 + 1", {"alpha": 3}, (2 * A.sum(1) - 12) / 4 + 4),
    ("y[i] := b[i] * (A[i,k] + 1) * v[k]", {}, b * ((A + 1) @ v)),
    ("y[i] := b[i] * A[i,k] + 1", {}, b * A.sum(1) + 4),
    ("y[i] := (A[i,k] * v[k] + 1) ** 2", {}, ((A * v + 1) ** 2).sum(1)),
    ("y[i] := A[i,k] * v[k] + 2 * k", {}, A @ v + 12),
    ("C[i,k] := A[i,k] * v[k] + 1", {}, A * v + 1),
    # Diagonals
    ("d[i] := S[i,i]", {}, np.diag(S)),
    ("s := S[i,i]", {}, np.trace(S)),
    ("D[i,i] := v[i]", {}, np.diag(v)),
    ("D[i,i] := v[i]", {"semiring": "min_plus"}, np.where(np.eye(4), v, inf)),
    # Affine subscripts
    ("y[i] := x[i+a] * w[a]", {}, np.correlate(x, w)),
    ("y[i+_] := x[i-a] * w[a]", {}, np.convolve(x, w, "valid")),
    ("y[i] := x[2i+1]", {}, x[1::2]),
    ("y[i] := x[2*i+a] * w[a]", MAX_PLUS, (windows(x, 3)[::2] + w).max(1)),
    ("y[i] := x[8-i]", {}, x[::-1]),
    ("y[i] := x[i+1] - x[i]", {}, np.diff(x)),
    ("y[i+_] := x[i-1] - 2 * x[i] + x[i+1]", {}, np.diff(x, 2)),
    ("y[i+_] := x[i+$c]", {"c": 4}, x),
    ("C[i,j] := B[i+p,j+q] * A[p,q]", {}, (windows(B, (3, 4)) * A).sum((2, 3))),
    # mod, clamp, reflect and pad
    ("y[i] := x[reflect(i+a-1)] * w[a] (i in 0:9)", {}, np.correlate(np.pad(x, 1, "symmetric"), w)),
    ("y[i] := x[reflect(i-20)] (i in 0:49)", {}, np.pad(x, 20, "symmetric")),
    ("y[i] := x[reflect(p[i])]", {"p": np.array([-1, 9, 18, -10])}, x[[0, 8, 0, 8]]),
    ("y[i] := x[reflect(i)] (i in 0:9)", {"reflect": lambda i: 8 - i}, x[::-1]),
    ("y[i] := x[mod(i+a)] * w[a] (i in 0:9)", {}, np.correlate(np.pad(x, (0, 2), "wrap"), w)),
    ("y[i] := x[mod(i-20)] - x[i]", {}, np.roll(x, 20) - x),
    ("y[i] := x[clamp(i+a-1)] * w[a] (i in 0:9)", {}, np.correlate(np.pad(x, 1, "edge"), w)),
    ("y[i+_] := x[pad(i+a, 2)] * w[a]", {}, np.correlate(x, w, "full")),
    ("y[i+_] := x[pad(i+a, 1, 3)] * w[a]", {}, np.correlate(np.pad(x, (1, 3)), w)),
    (
        "y[i+_] := x[pad(i+a, 3)] * w[a]",
        MAX_PLUS,
        (windows(np.pad(x, 3, constant_values=-inf), 3) + w).max(1),
    ),
    ("y[i] := exp(x[pad(i+a-1, 1)]) * w[a]", {}, np.correlate(np.pad(np.exp(x), 1), w)),
    # Explicit ranges
    ("(max) y[i+_] := x[i+a] (a in -1:2)", {}, windows(x, 3).max(1)),
    ("y[i] := x[i+a] * a (i in 0:n, a in 1:3)", {"n": 4}, x[1:5] + 2 * x[2:6]),
    ("y[i] := x[i+a] (i in 0:2, a in 3:3)", MAX_PLUS, [-inf, -inf]),
    # Gathers
    ("C[s,t] := A[s, obs[t]]", {}, A[:, obs]),
    ("y[s] := A[s, obs[t]] * v[obs[t]]", MAX_PLUS, (A[:, obs] + v[obs]).max(1)),
    ("y[n] := x[obs[bin[n]] + 2]", {}, x[obs[bins] + 2]),
]


@pytest.mark.parametrize(("text", "options", "expected"), NEW_ARRAYS, ids=[row[0] for row in NEW_ARRAYS])
def test_new_array(on_any, text, options, expected):
    assert_same(on_any.contract(text, **operands_of(text), **options), expected, tolerance=1e-12)


OLD, ROW = whole_numbers(9, 3, 5), np.array([7.0, -8, 1, 0])
WRITES = [
    ("out[i,j] = A[i,k] * B[k,j]", {}, OLD, A @ B),
    ("out[i,j] += A[i,k] * B[k,j]", {}, OLD, OLD + A @ B),
    ("out[i,j] += A[i,k] * B[k,j]", MAX_PLUS, OLD + 9, np.maximum(OLD + 9, SUMS.max(1))),
    ("(max) out[i,j] += A[i,k] + B[k,j]", {}, OLD + 9, np.maximum(OLD + 9, SUMS.max(1))),
    ("out[i,j] += A[i,k] * B[k,j] |> abs", {}, OLD, OLD + abs(A @ B)),
    ("out[i,j] = b[i]", {}, OLD, np.broadcast_to(b[:, None], (3, 5))),
    ("out[i,1] = A[i,k]", {}, OLD, np.where(np.arange(5) == 1, A.sum(1)[:, None], OLD)),
    ("out[i,-4] = A[i,k]", {}, OLD, np.where(np.arange(5) == 1, A.sum(1)[:, None], OLD)),
    ("out[i,i] += v[i]", {}, S, S + np.diag(v)),
    ("out[i] = x[i+a] * w[a]", {}, ROW, np.correlate(x, w)[:4]),
    ("out[i] = x[i+1] - x[i]", {}, x[1:], np.diff(x)),
    ("out[i+1] = b[i]", {}, ROW, [7, *b]),
    ("out += A[i,k]", {}, np.array(5.0), 5 + A.sum()),
    ("out[bin[n]] += x[n]", {}, ROW, ROW + np.bincount(bins, x)),
    ("out[bin[n]] = x[n]", {}, ROW, np.bincount(bins, x)),
    ("out[bin[n]] += x[n]", MAX_PLUS, ROW, [max(ROW[at], *x[bins == at]) for at in range(4)]),
    ("out[i,obs[t]] += A[i,k] * v[k]", {}, A, A + np.outer(A @ v, np.bincount(obs))),
]


@pytest.mark.parametrize(("text", "options", "old", "expected"), WRITES, ids=[row[0] for row in WRITES])
def test_existing_output(on_any, text, options, old, expected):
    out = old.copy()
    assert on_any.contract(text, out=out, **operands_of(text), **options) is out
    assert_same(out, expected)


def test_complex_functions(on_any):
    z = A + 1j * P
    result = on_any.contract("y[i] := conj(z[i,k]) * real(z[i,k]) + imag(z[i,k]) - abs2(z[i,k])", z=z)
    assert_same(result, (z.conj() * z.real + z.imag - (A**2 + P**2)).sum(1), np.complex128)


def test_a_statement_may_span_lines():
    assert_same(sg.contract("\n  C[i, j] :=\n\tA[i, k] *\n B[ k , j ]\n", A=A, B=B), A @ B)


def test_an_operand_may_have_an_options_name():
    assert_same(sg.contract("C[i,j] := dtype[i,k] * device[k,j]", dtype=A, device=B), A @ B)


def test_a_program_serves_many_shapes_and_scalars(device):
    program = sg.compile("y[i] := alpha * A[i,k]", device=device)
    for alpha, array in [(2.5, A), (-1.0, B), (0.5, A), (4.0, A.T), (2.5, P)]:
        assert_same(program(alpha=alpha, A=array), alpha * array.sum(1))


def test_a_program_follows_scalars_in_subscripts_and_ranges(device):
    program = sg.compile("y[i] := x[i+$c] (i in 0:n)", device=device)
    for c, n in [(0, 3), (2, 3), (2, 7), (0, 3)]:
        assert_same(program(x=x, c=c, n=n), x[c : c + n])
    with pytest.raises(sg.ShapeError):
        program(x=x, c=3, n=7)


def test_a_name_that_python_respells_still_matches_its_keyword():
    assert sg.contract("s := µ * ℓ[i]", µ=2, ℓ=[1, 2]) == 6


def test_an_infinite_branch_is_the_integer_zero():
    x, zero = np.array([2**53, 1]), np.iinfo(np.int64).min
    result = sg.contract("y[i] := where(x[i] > 1, x[i] * 1, -inf)", x=x, semiring="max_plus")
    assert_same(result, np.array([2**53 + 1, zero]), dtype=np.int64)


def test_new_scalars_names_and_sizes_compile_nothing(on, kernels):
    def check(array, letter, n, alpha, c):
        text = f"y[i] := alpha * {array}[i,{letter}] ** 3 |> _ - {array}[i,$c]"
        a = whole_numbers(n, n, n)
        assert_same(on.contract(text, alpha=alpha, c=c, **{array: a}), alpha * (a**3).sum(1) - a[:, c])

    check("A", "k", 37, 2.0, 1)
    first = set(kernels)
    check("A", "k", 37, -0.5, 0)
    check("other", "m", 39, 3.0, 7)
    assert first and set(kernels) == first


def test_arithmetic_on_scalars_keeps_a_subscript_affine():
    result = sg.contract("y[i] := x[pad(i+a-$n//2, n//2)] * w[a]", x=[1, 2, 4], w=[1, 1, 1], n=3)
    assert_same(result, [3, 7, 6])
