"""Ranges whose ends depend on indices and arrays, against plain loops."""

import math
import random

import numpy as np
import pytest

import semigemm as sg
from semigemm.notation.script import parse_script
from semigemm.planning import ragged
from semigemm.runtime.executable import Executable
from tests import oracle
from tests.devices import assert_same, device_named, whole_numbers
from tests.notation.test_fuzz import PIECES, ROUNDS, mutated

P = np.array([1, 3, 3, 9, 10, 13])  # entries 0 and 13 are in no row, and row 1 is empty
COLUMNS = np.array([99, 0, 3, 1, 2, 0, 3, 3, 1, 2, 0, 1, 1, -7])
V = np.array([np.nan, *whole_numbers(0, 12, low=1, high=4), np.nan])
X, W = whole_numbers(1, 4, low=1, high=5), whole_numbers(2, 5, low=1, high=5)
L, M = np.array([2, 0, 4], np.uint8), whole_numbers(3, 3, 4)
CSR, ROWS = "(e in p[i]:p[i+1])", [range(P[i], P[i + 1]) for i in range(5)]
ENTRIES = [(i, e) for i in range(5) for e in ROWS[i]]
OPERANDS = {"p": P, "col": COLUMNS, "v": V, "x": X, "w": W, "L": L, "M": M, "N": M[::-1].T.copy()}


@pytest.fixture(params=["masked", "in groups"])
def fresh(request, monkeypatch):
    """Makes a text that no other test has planned. Small statements can be made to sort their rows too."""
    if request.param == "in groups":
        for name in ("_LEAST_WORK", "_LEAST_LENGTH", "_LEAST_SAVING"):
            monkeypatch.setattr(ragged, name, 0)
    return lambda text: f"{text}  # {request.param}"


# For tests that would compile many kernels, and differ only in what the back ends share.
MOSTLY_SIMULATED = pytest.mark.parametrize(
    "any_device",
    [
        "simulator",
        pytest.param("cpu", marks=pytest.mark.full),
        pytest.param("cuda", marks=[pytest.mark.full, pytest.mark.gpu]),
    ],
    indirect=True,
)


def named_in(text, **others):
    mentions = parse_script(text).mentions
    return {**{name: array for name, array in OPERANDS.items() if name in mentions}, **others}


def table(rows, columns, entry):
    return [[entry(row, column) for column in range(columns)] for row in range(rows)]


STATEMENTS = {
    f"y[i] := v[e] * x[col[e]] {CSR}": [sum(V[e] * X[COLUMNS[e]] for e in row) for row in ROWS],
    f"y[i] := w[i] * v[e] * col[e] |> _ + 1 {CSR}": [
        1 + sum(W[i] * V[e] * COLUMNS[e] for e in ROWS[i]) for i in range(5)
    ],
    f"y[e] += w[i] {CSR}": [sum(W[i] for i in range(5) if e in ROWS[i]) for e in range(14)],
    f"s := v[e] + col[e] {CSR}": sum(V[e] + COLUMNS[e] for _, e in ENTRIES),
    f"y[i] := col[e] * col[e] {CSR}": [sum(COLUMNS[e] ** 2 for e in row) for row in ROWS],
    f"y[i] := v[f] * v[e] {CSR} (f in p[col[e]]:p[col[e]+1])": [
        sum(V[f] * V[e] for e in row for f in ROWS[COLUMNS[e]]) for row in ROWS
    ],
    f"y[i,b] := v[e] * N[col[e],c] * N[b,c] {CSR}": table(
        5, 4, lambda i, b: sum(V[e] * (M[:, COLUMNS[e]] @ M[:, b]) for e in ROWS[i])
    ),
    "y[i] := x[j] (i in 0:4, j in 0:i+1)": np.cumsum(X),
    "y[i] := x[i] * w[pad(j,1)] (j in i-1:i+2)": [X[i] * W[max(i - 1, 0) : i + 2].sum() for i in range(4)],
    "y[i] := x[i] * w[i-a] (a in 0:i+1)": [X[i] * W[: i + 1].sum() for i in range(4)],
    "T[i,j] := i + j (i in 0:3, j in 0:i+1)": table(3, 3, lambda i, j: i + j if j <= i else 0),
    "(max) S[i,j] := x[i] + w[j] (j in i:i+2)": table(
        4, 5, lambda i, j: X[i] + W[j] if i <= j < i + 2 else -math.inf
    ),
    "d[b,t] := M[b,t] - M[b,t-1] |> _ + 1 (t in 1:L[b])": table(
        3, 4, lambda b, t: M[b, t] - M[b, t - 1] + 1 if 1 <= t < L[b] else 0
    ),
    "(*) y[b] := M[b,t] (t in 0:L[b])": [M[b, : L[b]].prod() for b in range(3)],
    "(+) y[i] := x[i] (i in 0:4, j in 1:i)": [X[i] * max(i - 1, 0) for i in range(4)],
    f"count[i] := 1 {CSR}": np.diff(P),
    f"y[e] := w[i] {CSR}": [0, *np.repeat(W, np.diff(P))],
    "I[b,t] := t + 1 (t in 0:L[b])": table(3, 4, lambda b, t: t + 1 if t < L[b] else 0),
    "y[b] := x[mod(t)] * u (t in -L[b]:L[b], u in t:t*t)": [
        sum(X[t % 4] * u for t in range(-n, n) for u in range(t, t * t)) for n in L.tolist()
    ],
    "H[t//2] := 1 (t in 0:L[b])": [4, 2],
    "(max) n := L[b]; s := x[t] * t (t in 1:n-1)": X[1] + 2 * X[2],
    "s := x[t] (t in 1:L[-1])": X[1:4].sum(),
}


@pytest.mark.parametrize("text", STATEMENTS)
def test_statements(on_any, fresh, text):
    operands = named_in(text, y=np.zeros(14)) if "+=" in text else named_in(text)
    assert_same(on_any.contract(fresh(text), **operands), STATEMENTS[text])


@MOSTLY_SIMULATED
@pytest.mark.parametrize("name", oracle.ALGEBRAS)
def test_every_semiring(on_any, fresh, name):
    algebra, v, x = oracle.ALGEBRAS[name], np.nan_to_num(V), X
    if isinstance(algebra.zero, bool):
        v, x = v > 1, x > 1
    lift = (lambda value: (value, 1)) if isinstance(algebra.zero, tuple) else (lambda value: value)
    terms = ([algebra.times(lift(v[e]), lift(x[COLUMNS[e]])) for e in row] for row in ROWS)
    sums = [oracle.fold(algebra, row) for row in terms]
    result = on_any.contract(
        fresh(f"y[i] := v[e] * x[col[e]] {CSR}"), v=v, x=x, col=COLUMNS, p=P, semiring=name
    )
    expected = tuple(map(list, zip(*sums, strict=True))) if isinstance(algebra.zero, tuple) else sums
    assert_same(result, expected, tolerance=1e-12 * (name == "log"))


def test_arg(on_any, fresh):
    _, found = on_any.argcontract(fresh(f"(max) y[i] := v[e] {CSR}"), v=V, p=P)
    assert_same(found["e"], [max(row, key=V.item, default=-1) for row in ROWS])
    _, found = on_any.argcontract(fresh(f"(min) s := v[e] + x[c] - w[i] {CSR}"), v=V, p=P, w=W, x=X)
    best = min((V[e] + X[c] - W[i], e, c, i) for i, e in ENTRIES for c in range(4))
    assert (found["e"], found["c"], found["i"]) == best[1:]
    _, found = on_any.argcontract(fresh("(max) y[j] := w[i] + x[j] (j in i:4)"), w=W, x=X)
    assert_same(found["i"], [W[: j + 1].argmax() for j in range(4)])


def test_scatters(on_any, fresh):
    expected = np.zeros(5)
    for i, e in ENTRIES:
        expected[COLUMNS[e]] += V[e] * W[i]
    operands, term = {"v": V, "w": W, "col": COLUMNS, "p": P}, f"v[e] * w[i] {CSR}"
    assert_same(on_any.contract(fresh(f"y[col[e]] += {term}"), y=np.ones(5), **operands), expected + 1)
    assert_same(on_any.contract(fresh(f"y[col[e]] := {term}"), **operands), expected[:4])
    expected[4] = 7
    assert_same(on_any.contract(fresh(f"y[col[e]] = {term}"), y=np.full(5, 7.0), **operands), expected)


def test_a_given_output_holds_the_zero_outside_the_range(on_any):
    inside = np.arange(4) < L[:, None]
    result = on_any.contract("y[b,t] = M[b,t] (t in 0:L[b])", y=np.ones((3, 4)), M=M, L=L)
    assert_same(result, np.where(inside, M, 0))
    result = on_any.contract("y[b,t] += M[b,t] |> _ + 5 (t in 0:L[b])", y=np.ones((3, 4)), M=M, L=L)
    assert_same(result, np.where(inside, M + 6, 1))


@pytest.mark.parametrize("reducer", ["+", "max", "logsumexp"])
def test_gradients(device, fresh, reducer):
    torch = pytest.importorskip("torch")
    v, x = (torch.tensor(a, device=device, requires_grad=True) for a in (V + np.arange(14) / 64, X))
    p, col = (torch.tensor(a, device=device) for a in (P, COLUMNS))
    sign = "*" if reducer == "+" else "+"
    y = sg.contract(fresh(f"({reducer}) y[i] := v[e] {sign} x[col[e]] {CSR}"), v=v, x=x, col=col, p=p)
    fold = {"+": torch.sum, "max": torch.amax, "logsumexp": torch.logsumexp}[reducer]
    times, full = torch.mul if reducer == "+" else torch.add, [0, 2, 3, 4]
    rows = [fold(torch.stack([times(v[e], x[COLUMNS[e]]) for e in ROWS[i]]), 0) for i in full]
    seed = torch.tensor(W[:4], device=device)
    found, expected = (torch.autograd.grad(each, (v, x), seed) for each in (y[full], torch.stack(rows)))
    torch.testing.assert_close(found, expected)


@MOSTLY_SIMULATED
@pytest.mark.parametrize(
    ("text", "operands", "error", "message"),
    [
        (f"y[i] := v[e] {CSR}", {"p": np.array([0, 15])}, IndexError, r"(?s)e leaves its axis.*value 14"),
        (f"y[i] := v[e] {CSR}", {"p": np.array([-2, 3])}, IndexError, r"(?s)allows 0:14.*value -2"),
        (f"y[i] := x[col[e]] {CSR}", {"p": np.array([3, 14])}, IndexError, r"(?s)of x leaves.*value -7"),
        ("y[i] := w[i] * x[j] (j in 0:i+1)", {}, IndexError, "j leaves its axis"),
        ("y[b] := M[b,t] * x[t-1] (t in 0:L[b])", {}, IndexError, r"(?s)of x leaves.*value -1"),
        ("y[b] := M[b,t] (t in 0:4//L[b])", {}, sg.DomainError, "divided by zero"),
        ("y[b] := M[b,t] (t in 0:L[b])", {"L": np.ones(3)}, sg.DomainError, "must be an integer"),
        ("y[b] := M[b,t] (t in 0:L[b])", {"L": np.ones(2, int)}, sg.ShapeError, "length 3 in M but 2 in L"),
        ("s := t (t in 0:L[b])", {"L": np.array([2**62])}, sg.ShapeError, "too long"),
        ("s := M[i,j] (i in 0:j, j in 0:i)", {}, sg.NotationError, "depends on itself"),
        ("y[i] := x[j] (j in 0:i)", {}, sg.NotationError, "range of index i cannot be inferred"),
    ],
)
def test_refusals(on_any, fresh, text, operands, error, message):
    with pytest.raises(error, match=message) as caught:
        on_any.contract(fresh(text), **named_in(text, **operands))
    assert "^" in str(caught.value)


@MOSTLY_SIMULATED
def test_nothing_outside_a_range_is_checked(on_any, fresh):
    empty_rows = np.array([2**63 - 1, 50, -(2**63)])
    assert_same(on_any.contract(fresh(f"y[i] := v[e] {CSR}"), v=V, p=empty_rows), [0, 0])
    nothing = {"v": V[:0], "col": COLUMNS[:0], "x": X[:0], "p": np.zeros(3, int)}
    assert_same(on_any.contract(fresh(f"y[i] := v[e] * x[col[e]] {CSR}"), **nothing), [0, 0])
    a = np.array([0, 2, 3, 2**62])
    assert_same(
        on_any.contract(fresh("s := a[t] * (12 // a[t]) (t in n[0]:n[1])"), a=a, n=np.array([1, 3])), 24
    )


def test_a_gather_is_checked_only_in_the_branch_that_is_taken(on_any):
    q, text = np.array([2, -1, 9, 0]), "y[i] := where(q[i] < 0, w[q[i] + 1], where(q[i] < n, x[q[i]], -1))"
    assert_same(on_any.contract(text, q=q, x=X, w=W, n=4), [X[2], W[0], -1, X[0]])
    assert_same(on_any.contract(text, q=q, x=X[:0], w=W, n=0), [-1, W[0], -1, -1])
    for x in (X, X[:0]):
        with pytest.raises(IndexError, match=r"(?s)of x leaves.*value 9"):
            on_any.contract(text, q=q, x=x, w=W, n=10)
    with pytest.raises(IndexError, match="of x leaves"):
        on_any.contract("y[i] := where(x[q[i]] > 0, 1, 0)", q=q, x=X)
    assert_same(on_any.contract("y[i] := q[i] |> where(_ < 1, x[i // 2], 0)", q=q, x=X), [0, X[0], 0, X[1]])


@pytest.mark.parametrize(
    "text", [f"(max) y[i] := v[e] + x[col[e]] {CSR}", "(max) y[i] := x[i] + v[e] (e in 2i:2i+2)"]
)
def test_slices(text):
    rng = np.random.default_rng(0)
    p = np.arange(2001) * 2
    operands = {"v": rng.random(4000), "x": rng.random(2000), "p": p, "col": rng.integers(0, 2000, 4000)}
    operands = {name: operands[name] for name in named_in(text)}
    values, winners = sg.argcontract(text, **operands)
    limit = 60_000
    assert "slices" in str(sg.compile(text, memory_limit=limit).explain(**operands))
    assert_same(sg.argcontract(text, memory_limit=limit, **operands)[1]["e"], winners["e"])
    assert_same(sg.contract(text, memory_limit=limit, **operands), values)


def test_dask():
    da = pytest.importorskip("dask.array")
    lazy = sg.contract("y[b] := M[b,t] (t in 0:L[b])", M=da.from_array(M, chunks=2), L=L)
    assert_same(lazy.compute(), [M[b, : L[b]].sum() for b in range(3)])
    with pytest.raises(sg.NotationError, match="cannot be distributed over Dask"):
        sg.contract(f"y[i] := v[e] {CSR}", v=da.from_array(V, chunks=4), p=P)
    with pytest.raises(sg.NotationError, match="Dask arrays: only the data tells"):
        sg.contract("y[b] := t (t in 0:L[b])", L=da.from_array(L))


def test_the_gradient_of_a_scatter_over_an_old_array():
    torch = pytest.importorskip("torch")
    w, old = (torch.tensor(a, requires_grad=True) for a in (W, np.ones(5)))
    y = sg.contract(
        f"y[col[e]] = w[i] {CSR}", y=old.clone(), w=w, col=torch.tensor(COLUMNS), p=torch.tensor(P)
    )
    y.sum().backward()
    assert_same(w.grad, np.diff(P))
    assert_same(old.grad, [0, 0, 0, 0, 1])


@pytest.fixture
def terms(monkeypatch):
    """The number of terms of each step that is scheduled, as a list that grows."""
    counts, launch = [], Executable.launch

    def counting(executable, step):
        counts.append(math.prod(step.layout.sizes))
        return launch(executable, step)

    monkeypatch.setattr(Executable, "launch", counting)
    return counts


def test_skewed_rows_cost_what_their_entries_do(device, terms):
    torch = pytest.importorskip("torch")
    rng, rows = np.random.default_rng(0), 200_000
    lengths = rng.integers(0, 4, rows)
    lengths[[7, 70_000]] = 300_000, 5000
    p, row = np.append(0, lengths.cumsum()), np.repeat(np.arange(rows), lengths)
    arrays = {"v": whole_numbers(0, len(row)), "x": whole_numbers(1, rows), "p": p}
    arrays["col"] = col = rng.integers(0, rows, len(row))
    tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
    v, x = tensors["v"].requires_grad_(), tensors["x"].requires_grad_()
    y = sg.contract(f"y[i] := v[e] * x[col[e]] {CSR}", **tensors)
    y.sum().backward()
    assert_same(y.detach().cpu(), np.bincount(row, arrays["v"] * arrays["x"][col], rows))
    assert_same(v.grad.cpu(), arrays["x"][col])
    assert_same(x.grad.cpu(), np.bincount(col, arrays["v"], rows))
    assert max(terms) < 3 * len(row)


def test_explain_counts_a_band_and_not_its_square():
    n = 100_000
    explanation = sg.compile("y[i] := x[i] * w[j] (j in i:i+3)").explain(x=np.ones(n), w=np.ones(n + 2))
    assert explanation.terms < 20 * n


@pytest.mark.parametrize("seed", ROUNDS)
def test_mutated_ranges(seed):
    """Any text gives a plan or a `SemigemmError`."""
    rng, accepted = random.Random(seed), 0
    texts = [text for text in STATEMENTS if "v[e]" in text or "M[b,t]" in text]
    for _ in range(400):
        text = mutated(rng, rng.choice(texts), [*PIECES, *"eibt" * 4, "p[i]", "L[b]", "p[e]"])
        try:
            sg.compile(text, device=device_named("simulator")).source(**named_in(text))
        except sg.SemigemmError:
            continue
        except Exception as error:
            raise AssertionError(ascii(text[:300])) from error
        accepted += 1
    assert accepted > 10
