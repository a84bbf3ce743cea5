"""Backward passes that keep checkpoints, and make the tables again a window at a time."""

import tracemalloc

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import semigemm as sg
from tests.devices import assert_same
from tests.passes.gradient.recurrent import test_extremes
from tests.passes.gradient.recurrent.test_values import (
    CHAIN,
    FULL,
    SMOOTH,
    check_entry,
    tensors,
)
from tests.recurrences import gallery, inputs
from tests.recurrences.checks import check_gradients
from tests.recurrences.generator import Generated


def test_a_table_over_the_limit_keeps_checkpoints():
    operands, limit = inputs.series(np.random.default_rng(0), 500), 2_000_000
    whole = sg.compile(gallery.WARPING, semiring="min_plus")
    limited = sg.compile(gallery.WARPING, semiring="min_plus", memory_limit=limit)
    expected = whole.grad("x", **operands)[1]
    explained = limited.explain("x", **operands)
    assert "checkpoints" in explained.passes["gradient"]
    assert explained.memory <= limit < whole.explain("x", **operands).memory / 2

    assert_same(limited.grad("x", **operands)[1]["x"], expected["x"])
    tracemalloc.start()
    try:
        limited.grad("x", **operands)
        assert tracemalloc.get_traced_memory()[1] <= explained.memory + 100_000  # Python's own objects
    finally:
        tracemalloc.stop()


def test_a_table_that_cannot_be_cut_is_refused():
    entry = gallery.GALLERY["cky_by_span"]
    with pytest.raises(sg.ShapeError, match="over memory_limit"):
        sg.compile(entry.text, **entry.options, memory_limit=50_000).grad("e", **entry.operands(60))


def test_a_descending_chain_in_windows(on, in_windows):
    check_entry(on, "backward", **in_windows(0))


@FULL
@pytest.mark.parametrize("cut", [0, 1, 2])
@pytest.mark.parametrize("name", SMOOTH)
def test_the_gallery_along_each_cut(on, plain, in_windows, name, cut):
    check_entry(on, name, **in_windows(cut))


@FULL
@pytest.mark.parametrize("seed", range(400, 500))
def test_generated_recurrences(on, in_windows, seed):
    check_gradients(Generated(seed, longest=9, smooth=True), on, **in_windows(seed))


@FULL
@pytest.mark.parametrize("cut", [0, 1])
def test_the_careful_pass_starts_afresh(on, plain, in_windows, cut):
    operands = inputs.ragged_chains(np.random.default_rng(0), 6)
    operands["A"] = np.where(np.eye(3), 0.0, -np.inf)
    operands["E"][:, 0, 2], operands["E"][:, 3, :2] = -2000, -5000
    test_extremes.check_ragged(on, gallery.FORWARD_RAGGED, operands, **in_windows(cut))


@FULL
def test_autograd_saves_checkpoints_and_still_has_second_derivatives(device, in_windows):
    given, saved = tensors(device, **CHAIN | {"E": (9, 2)}), []
    program = sg.compile(gallery.FORWARD, semiring="log", **in_windows(0))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        program(**given)
    assert [x.data_ptr() for x in saved if x.shape == (9, 2)] == [given["E"].data_ptr()]

    def call(p, A, E):
        return program(p=p, A=A, E=E)

    assert torch.autograd.gradcheck(call, list(given.values()))
    assert torch.autograd.gradgradcheck(call, list(given.values()))


@FULL
@pytest.mark.parametrize("dtype", [torch.complex128, torch.float16])
def test_windows_add_up_gradients_of_any_dtype(device, in_windows, dtype):
    text = "h[0,j] := x[0,j];  h[t,j] := h[t-1,i] * abs(W[i,j]) |> _ + abs(x[t,j]);  z[j] := h[-1,j]"
    given = tensors(device, dtype, W=(3, 3), x=(6, 3))
    values = [sg.contract(text, **given)]
    values.append(sg.contract(text, **given, **in_windows(0)))
    assert_close(*(torch.autograd.grad(value.abs().sum(), list(given.values())) for value in values))
