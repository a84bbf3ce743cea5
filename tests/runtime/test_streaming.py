"""Host arrays that pass through a device in slices. `Card` stands in for a GPU where there is none."""

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda.backend import CudaBackend
from semigemm.cuda.simulator.machine import Simulator
from tests.devices import assert_same, whole_numbers
from tests.memories import Card

PRODUCT = "C[i,j] {} A[i,k] * B[k,j]"
A, B = whole_numbers(0, 150, 131, dtype="f4"), whole_numbers(1, 131, 140, dtype="f4")
TERMS = A[:, :, None] + B
LIMIT = 60_000  # a quarter of the operands and the output


@pytest.fixture(params=["card", pytest.param("cuda", marks=pytest.mark.gpu)])
def options(request, monkeypatch):
    monkeypatch.setattr("semigemm.runtime.transfers.LANE_BYTES", 1000)  # several chunks to a window
    monkeypatch.setattr("semigemm.runtime.transfers._IDLE_LANES", {})
    return {"device": Card() if request.param == "card" else "cuda", "memory_limit": LIMIT}


def streamed(text, options, arg=False, semiring="max_plus", **operands):
    program = sg.compile(text, semiring=semiring, **options)
    assert "streamed in" in repr(program.explain(**operands))
    return program.arg(**operands) if arg else program(**operands)


def test_a_product(options):
    assert_same(streamed(PRODUCT.format(":="), options, A=A, B=B), TERMS.max(1), "f4")


def test_memory_maps_in_and_out(options, tmp_path):
    np.save(tmp_path / "a.npy", A)
    a = np.load(tmp_path / "a.npy", mmap_mode="r")
    c = np.lib.format.open_memmap(tmp_path / "c.npy", "w+", "f4", (150, 140))
    assert streamed(PRODUCT.format("="), options, A=a, B=B, C=c) is c
    c.flush()
    assert_same(np.load(tmp_path / "c.npy"), TERMS.max(1))


def test_any_strides_and_one_addition_to_the_output(options):
    memory = whole_numbers(2, 140, 300, dtype="f4")
    before, a = memory.copy(), A[::-1].copy()[::-1]
    streamed(PRODUCT.format("+=") + " |> _ - 12", options, A=a, B=B, C=memory.T[::2])
    before.T[::2] = np.maximum(before.T[::2], TERMS.max(1) - 12)
    assert_same(memory, before)


def test_an_output_that_is_also_an_input(options):
    a = A[:131].copy()
    streamed(PRODUCT.format("="), options, A=a, B=a, C=a)
    assert_same(a, (A[:131, :, None] + A[:131]).max(1))


def test_arg():
    values, winners = streamed(
        PRODUCT.format(":="), {"device": Card(), "memory_limit": LIMIT}, True, A=A, B=B
    )
    assert_same((values, winners["k"]), (TERMS.max(1), TERMS.argmax(1)))


def test_a_fault_in_the_last_slice_leaves_the_output_untouched():
    a, c, options = abs(A), np.zeros((150, 140), "f4"), {"device": Card(), "memory_limit": LIMIT}
    a[-1, -1] = -1
    with pytest.raises(sg.DomainError, match="negative"):
        streamed(PRODUCT.format("="), options, semiring="max_times", A=a, B=abs(B), C=c)
    assert not c.any()


def test_a_histogram_and_a_convolution_read_each_element_about_once():
    bins, x, w = np.arange(20_000) * 7 % 5, whole_numbers(3, 20_000), whole_numbers(4, 9)
    options = {"device": (card := Card()), "memory_limit": 20_000}
    totals = streamed("H[b[n]] += x[n]", options, semiring=None, H=np.ones(5), b=bins, x=x)
    assert_same(totals, 1 + np.bincount(bins, x))
    smoothed = streamed("y[i+_] := x[i-a] * w[a]", options, semiring=None, x=x, w=w)
    assert_same(smoothed, np.convolve(x, w, "valid"))
    assert sum(card.uploaded) < 3.1 * x.nbytes


def test_memory_stays_under_the_limit_and_copies_are_reused():
    card = Card()
    streamed(PRODUCT.format(":="), {"device": card, "memory_limit": LIMIT}, A=A, B=B)
    assert LIMIT / 3 < card.peak <= LIMIT
    assert sum(card.uploaded) <= 4 * (A.nbytes + B.nbytes)


def test_a_network_of_small_operands_is_copied_once():
    card, (a, b, c) = Card(), whole_numbers(5, 3, 100, 3)
    result = sg.einsum(
        "ia,ja,ib,jb,ic,jc->", a, a, b, b, c, c, device=card, memory_limit=40_000, optimize=False
    )
    assert_same(result, ((a @ a.T) * (b @ b.T) * (c @ c.T)).sum())
    assert card.uploaded == [a.nbytes] * 6 and card.peak <= 40_000


def test_the_simulated_gpu():
    options = {"device": CudaBackend("cuda:simulator", Simulator), "memory_limit": 300}
    assert_same(streamed(PRODUCT.format(":="), options, A=A[:7, :6], B=B[:6, :5]), TERMS[:7, :6, :5].max(1))


def test_what_cannot_be_streamed_is_refused():
    table, card = np.ones(10_000), Card()
    with pytest.raises(sg.ShapeError, match=r"needs 80,\d{3} bytes even in slices, over memory_limit=20,000"):
        sg.contract("y[n] := T[at[n]]", T=table, at=np.arange(10_000), device=card, memory_limit=20_000)
    with pytest.raises(sg.ShapeError, match=r"needs [\d,]+ bytes, over memory_limit"):
        sg.closure(abs(A[:131]), semiring="min_plus", device=card, memory_limit=20_000)
    assert not card.uploaded


@pytest.mark.gpu
def test_slices_that_take_longer_than_their_copies():
    """With lanes of their full size, on a side stream. Random data lets no stale window pass."""
    cupy = pytest.importorskip("cupy")
    a, b = np.random.default_rng(0).standard_normal((2, 8192, 8192), "f4")
    options = {"device": "cuda", "memory_limit": 2**28, "stream": cupy.cuda.Stream(non_blocking=True)}
    result = streamed(PRODUCT.format(":="), options, A=a, B=b)
    for i in range(0, 8192, 511):
        assert_same(result[i], (a[i, :, None] + b).max(0))


def test_a_recurrence_that_does_not_fit_is_refused(options):
    with pytest.raises(sg.ShapeError, match="over memory_limit"):
        sg.contract("s[0,j] := A[0,j];  s[t,j] := s[t-1,j] + A[t,j];  y[j] := s[-1,j]", A=A, **options)
