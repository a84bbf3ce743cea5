"""A user's semiring is checked without being asked, and a valid one is never refused."""

import math
import operator
from functools import partial
from operator import add, mul

import dask.array as da
import numpy as np
import pytest
import torch

import semigemm as sg
from semigemm.runtime import sampling
from tests.algebras import semiring
from tests.devices import assert_same
from tests.oracle import inf, nan

NEGATIVE = np.array([-3.0, -2]), np.array([-1.0, -1])


@pytest.fixture
def reads(monkeypatch):
    """The elements that checks have read, as a list that grows."""
    found, read = [], sampling._read
    monkeypatch.setattr(sampling, "_read", lambda *call: found.append(call[-2:]) or read(*call))
    return found


@pytest.mark.parametrize(
    ("plus", "times", "zero", "one", "law"),
    [
        (min, add, -inf, 0, "zero is not the identity"),
        (add, mul, 1, 0, "zero is not the identity"),
        (lambda a, b: (a + b) / 2, mul, 0, 1, "zero is not the identity"),
        (max, add, -inf, 1, "one is not the identity"),
        (max, add, 0, -inf, "zero is not the identity"),
        (max, lambda a, b: a, -inf, 0, "one is not the identity"),
        (lambda a, b: b, mul, 0, 1, "plus is not commutative"),
    ],
)
def test_a_wrong_zero_or_one_is_refused_at_once(plus, times, zero, one, law):
    with pytest.raises(sg.SemiringError, match=law):
        sg.Semiring("wrong", plus, times, zero, one)


@pytest.mark.parametrize("dtype", ["f8", "f2", "i1"])
def test_a_zero_that_beats_the_terms_is_refused_every_time(on_any, dtype):
    clipping = sg.Semiring("m", max, add, zero=0, one=0)
    for _ in range(2):
        with pytest.raises(sg.SemiringError, match=r"zero is not the identity.* a = -[34]"):
            on_any.matmul(*(x.astype(dtype) for x in NEGATIVE), semiring=clipping)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b, s: sg.argeinsum("k,k->", a, b, semiring=s),
        lambda a, b, s: sg.matmul(torch.tensor(a, requires_grad=True), b, semiring=s),
        lambda a, b, s: sg.matmul(*(torch.tensor(x).bfloat16() for x in (a, b)), semiring=s),
        lambda a, b, s: sg.matmul(da.from_array(a, 1), b, semiring=s).compute(),
        lambda a, b, s: sg.contract("s := -a[k] * c", a=np.array([1, 1, 5, 2, 9])[::-2], c=-2, semiring=s),
        lambda a, b, s: sg.contract("H[at[n]] += a[n]", H=b.copy(), at=[0, 0], a=a, semiring=s),
        lambda a, b, s: sg.contract("y[i] := a[pad(i+k, 1)] (k in -1:2)", a=a, semiring=s),
        lambda a, b, s: sg.einsum("i,i,j->", a, b, [50.0], semiring=s),
        lambda a, b, s: sg.matmul(1e-30 * a, 1e-30 * b, semiring=s),
    ],
    ids=["arg", "gradient", "bfloat16", "Dask", "a view", "scatter", "pad", "a partial sum", "tiny"],
)
def test_every_kind_of_call_is_checked(call):
    with pytest.raises(sg.SemiringError, match="zero is not the identity"):
        call(*NEGATIVE, sg.Semiring("m", max, add, zero=0, one=0))


def test_the_values_are_those_that_plus_is_given():
    clipping = sg.Semiring("clipping", max, add, zero=0, one=0)
    assert sg.matmul([-3.0, -2], [5.0, 5], semiring=clipping) == 3
    assert sg.contract("s := abs(a[k])", a=NEGATIVE[0], semiring=clipping) == 3


def test_only_the_laws_that_a_call_relies_on_are_tried():
    sums, x = sg.Semiring("sums", add, add, 0, 0), np.array([1.0, 2])
    assert sg.einsum("k,k,k->", x, x, x, semiring=sums) == 9
    with pytest.raises(sg.SemiringError, match="distributive"):
        sg.einsum("i,ij,j->", x, np.outer(x, x), x, semiring=sums)

    lopsided = sg.Semiring("lopsided", add, lambda a, b: a * b + a * b * (a - b), 0, 1)
    assert sg.matmul(x, [3.0, 3], semiring=lopsided) == -3
    with pytest.raises(sg.SemiringError, match=r"times is not (associative|commutative)"):
        sg.einsum("k,k,k->", x, x + 2, x, semiring=lopsided)

    clipping = sg.Semiring("m", max, add, zero=0, one=0)
    assert_same(sg.einsum("k,k->k", *NEGATIVE, semiring=clipping), [-4, -3])


def test_powers_and_closures_rely_on_regrouping():
    lopsided = sg.Semiring("lopsided", min, lambda a, b: a + b + a * b * (a - b) ** 2, inf, 0)
    a = np.array([[1.0, 2], [4, 3]])
    assert_same(sg.matrix_power(a, 2, semiring=lopsided), [[2, 5], [19, 6]])
    for regrouping in (partial(sg.matrix_power, n=4), sg.closure, sg.argclosure):
        with pytest.raises(sg.SemiringError, match="times is not associative"):
            regrouping(a, semiring=lopsided)


def test_only_a_first_call_reads_the_operands(reads):
    program = sg.compile("s := a[k] * b[k] * c", semiring=sg.Semiring("once", max, min, -100, 100))
    assert program(a=NEGATIVE[0], b=NEGATIVE[1], c=7) == -2
    assert reads
    reads.clear()
    assert program(a=NEGATIVE[0], b=NEGATIVE[1], c=5) == -2
    assert not reads


def test_nothing_is_read_without_checks_or_for_a_copy_of_a_built_in_semiring(reads):
    sg.matmul(*NEGATIVE, semiring=sg.Semiring("unchecked", max, add, 0, 0), check=False)
    sg.matmul(*NEGATIVE, semiring=sg.Semiring("a copy", max, lambda a, b: a + b, -inf, 0))
    assert not reads
    with pytest.raises(sg.SemiringError):
        sg.matmul(*NEGATIVE, semiring=sg.Semiring("max_plus", max, add, 0, 0))


def counting_plus(a, b):
    best = max(a[0], b[0])
    return best, np.where(a[0] == best, a[1], 0) + np.where(b[0] == best, b[1], 0)


P = 10**9 + 7
VALID = {
    "sums": (lambda a, b: b + a, lambda a, b: b * a, 0, 1),
    "scaled": (add, lambda a, b: a * b * 0.1, 0, 10),
    "naive log": (lambda a, b: np.log(np.exp(a) + np.exp(b)), add, -inf, 0),
    "stable log": (lambda a, b: max(a, b) + np.log1p(np.exp(-abs(a - b))), add, -inf, 0),
    "tempered": (lambda a, b: -0.1 * np.logaddexp(a / -0.1, b / -0.1), add, inf, 0),
    "by a difference": (lambda a, b: a if a - b >= 0 else b, add, -inf, 0),
}


def check_only(chosen, *operands):
    """Runs the check of a network, which relies on every law, and compiles nothing."""
    program = sg.compile("s := a[i] * b[j] * c[k]", semiring=chosen)
    arguments = program._arguments(dict(zip("abc", operands, strict=True)))
    bound = program._call(arguments, sg.program.Request()).bound
    assert bound._laws
    bound.check_laws(arguments)
    assert not bound._laws


def awkward_floats(seed, dtype):
    """Values of every size, near ties, and now and then a NaN or an infinity."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    scale = rng.choice([limits.tiny, 1e-9, 0.1, 1, 30, 700, 1e17, limits.max / 8])
    values = rng.choice([rng.normal(size=6) * scale, scale * (1 + limits.eps * rng.integers(3, size=6))])
    strays = rng.choice([nan, inf, -inf, 0, 1, 1e-30, 1e30], size=6)
    return np.where(rng.random(6) < 0.2, strays, values).astype(dtype)


@pytest.mark.parametrize("name", [*VALID, "counting"])
def test_a_valid_semiring_is_never_refused_on_floats(name):
    for seed in range(12):
        if name == "counting":
            functions = counting_plus, lambda a, b: (b[0] + a[0], a[1] * b[1]), (-inf, 0), (0, 1)
            chosen = sg.Semiring(name, *functions, fields=("best", "count"))
        else:
            chosen = sg.Semiring(name, *VALID[name])
        check_only(chosen, *(awkward_floats([seed, at], ("f4", "f8")[seed % 2]) for at in range(3)))


@pytest.mark.parametrize(
    ("functions", "values"),
    [
        ((min, lambda a, b: b + a, inf, 0), np.int32([2**31 - 1, 2**31 - 2, 5, -(2**31)])),
        ((min, lambda a, b: b + a, inf, 0), np.uint8([255, 254, 0])),
        ((lambda a, b: max(b, a), min, -inf, inf), np.int64([2**63 - 1, -(2**63), 3])),
        ((min, add, 10**9, 0), np.int64([10**9, 10**9, 4])),
        ((lambda a, b: (a + b) % P, lambda a, b: a * b % P, 0, 1), np.int64([P - 1, 2**62, -5])),
        ((operator.xor, operator.and_, 0, -1), np.uint64([2**64 - 1, 2**63, 5])),
        ((max, min, 0, 1), np.array([-1e-17, 1 + 1e-15, 0.5, 0.25, 0.75])),
        ((lambda a, b: b + a, mul, 0, 1), np.array([0.1 + 0.3j, 1e9 - 1j, 0.7j])),
    ],
)
def test_a_valid_semiring_is_never_refused_at_its_limits(functions, values):
    check_only(sg.Semiring("valid", *functions), values, values[::-1], values)


def test_chosen_integers_do_not_wrap_either():
    large = 2**61 - 1
    modular = sg.Semiring("modular", lambda a, b: (a + b) % large, lambda a, b: a * b % large, 0, 1)
    modular.check_laws([large - 1, large // 3, 5])
    with pytest.raises(sg.SemiringError, match="distributive"):
        sg.Semiring("mixed", modular.plus, lambda a, b: a * b % P, 0, 1).check_laws([P - 1, 2])


def test_an_unreduced_element_is_reduced():
    assert sg.einsum("k->", np.array([9, 20]), semiring=semiring("modulo_7")) == 1


def or_else(attempt):
    """A function that agrees with its handler on small numbers, so that no sample tells them apart."""

    def function(a, b):
        try:
            return max(a, b) if attempt(a) < 100 else a
        except Exception:
            return max(a, b)

    return function


def halvings(a):
    while a > 1:
        a = a / 2
    return a


@pytest.mark.parametrize(
    "attempt",
    [float, math.atan, np.cbrt, halvings, lambda a: a.is_integer(), lambda a: divmod(a, 2)[0], hash],
)
def test_a_function_cannot_catch_the_tracers_error(attempt):
    with pytest.raises(sg.SemiringError, match="cannot be traced"):
        sg.Semiring("catching", or_else(attempt), add, -inf, 0)
    with pytest.raises(sg.SemiringError, match="cannot be traced"):
        sg.contract("y[i] := f(x[i], 1)", x=[200.0], f=or_else(attempt))


def test_a_function_cannot_wait_for_an_error_that_kernels_do_not_raise():
    def ratio(a, b):
        try:
            return a / b
        except ZeroDivisionError:
            return 0

    with pytest.raises(sg.SemiringError, match="instead of catching"):
        sg.contract("y[i] := f(1, x[i])", x=[0.0], f=ratio)
    assert sg.contract("y[i] := f(1, x[i])", x=[0.0], f=lambda a, b: a / b if b else np.float64(0) * a) == 0
