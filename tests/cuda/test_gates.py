"""With `check=False` the host never waits. The device chooses the kernels, which no result shows."""

import ctypes
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Tiled, binaries
from semigemm.cuda.backend import CudaBackend, simulated
from semigemm.cuda.gates import GatedRunner, behind_gate
from semigemm.cuda.kernels.module import compiled_source
from semigemm.cuda.simulator.machine import Simulator
from semigemm.passes.recurrent import chunks
from semigemm.planning import integers, plan, ragged, strategies
from semigemm.runtime import gradients
from semigemm.runtime.stage import Site
from tests import paths_cuda
from tests.devices import On, assert_same, whole_numbers
from tests.frameworks.calls import CHAIN, PRODUCT, crf_loss, crf_problem
from tests.oracle import inf, nan
from tests.planning.test_strategies import FORMULAS, regimes

SIMULATOR = On(simulated())


@pytest.fixture
def seen(monkeypatch):
    """Makes small calls choose as large ones do. Counts the host's `waits`, and notes the `open` gates."""
    found = SimpleNamespace(waits=0, open=set())
    for module, name in [
        (plan, "LEAST_UNCHECKED_WORK"),
        *((m, n) for m in (strategies, integers) for n in ("_LEAST_WORK", "_LEAST_REUSE")),
    ]:
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(CudaBackend, "wants_signs", lambda self, step: True)

    def counting(method):
        def counted(*arguments):
            found.waits += 1
            return method(*arguments)

        return counted

    for owner, name in ((Simulator, "read"), (Simulator, "write"), (Simulator, "wait"), (Site, "numbers_in")):
        monkeypatch.setattr(owner, name, counting(getattr(owner, name)))

    def launcher(self, source, geometry, plain=GatedRunner.launcher):
        def launch(words, stream, queue=plain(self, source, geometry)):  # noqa: B008
            address, number = self._gate.words
            if ctypes.c_int32.from_address(address).value == number:
                found.open.add(number)
            queue(words, stream)

        return launch

    monkeypatch.setattr(GatedRunner, "launcher", launcher)
    return found


def unchecked(seen, text, semiring=None, **operands):
    """The result, and whether the faster branch ran."""
    seen.waits, seen.open = 0, set()
    options = {"semiring": semiring, "schedule": paths_cuda.PATHS["tiled"], "device": simulated()}
    result = sg.compile(text, **options, check=False)(**operands)
    assert seen.open and not seen.waits
    return result, seen.open == {0}


def test_the_checked_call_waits(seen):
    sg.compile(PRODUCT, semiring="log", device=simulated())(A=np.ones((3, 4)), B=np.ones((4, 2)))
    assert seen.waits and not seen.open


@pytest.mark.parametrize(("spread", "is_fast"), [(1, True), (39, True), (41, False), (nan, False)])
def test_a_log_product_takes_shifted_exponentials_unless_they_would_underflow(seen, spread, is_fast):
    a, b = np.full((5, 9), -spread, "f4"), np.full((9, 6), -spread, "f4")
    a[:, :2], b[:2] = [0, -inf], [[-inf], [0]]  # each side's peak meets the other's zero
    a[1], b[:, 2] = -inf, -inf
    result, was_fast = unchecked(seen, PRODUCT, "log", A=a, B=b)
    with np.errstate(invalid="ignore"):
        assert_same(result, np.logaddexp.reduce(a[..., None] + b, axis=1), "f4", tolerance=1e-6)
    assert was_fast == is_fast


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        pytest.param(list(FORMULAS)[at], dtype, marks=pytest.mark.full if at or dtype == "f8" else ())
        for at, dtype in [(0, "f4"), (1, "f4"), (2, "f4"), (0, "f8")]
    ],
)
def test_floats_of_one_sign_take_their_kernel(seen, text, dtype):
    branches = set()
    for a, b in regimes(3, 6, 2, dtype):
        result, is_fast = unchecked(seen, text, A=a, B=b)
        with np.errstate(invalid="ignore"):
            assert_same(result, FORMULAS[text](a[:, :, None], b), dtype)
        branches.add(is_fast)
    assert branches == {True, False}


@pytest.mark.parametrize(
    ("dtype", "stray", "branch"),  # 0 is for finite data, 1 for data with -inf, and 2 for any
    [("i4", 2**29, 0), ("i4", -(2**29), 0), ("i4", -(2**31), 1), ("i4", 2**29 + 1, 2), ("i4", 9 - 2**31, 2),
     ("i2", 2**13, 0), ("i2", 2**14, 2), ("i8", 9, 0), ("i8", -(2**63), 1), ("i8", 2**40, 2),
     ("u8", 9, 0), ("u8", 2**63 + 5, 1)],
)  # fmt: skip
def test_integers_take_a_narrow_kernel_where_they_fit_it(seen, dtype, stray, branch):
    a, b = (whole_numbers(1, *shape, low=0, dtype=dtype) for shape in ((3, 5), (5, 4)))
    a[-1] = stray
    result, _ = unchecked(seen, PRODUCT, "max_plus", A=a, B=b)
    assert_same(result, sg.matmul(a, b, semiring="max_plus"), dtype)
    assert seen.open == {branch}


def test_a_sum_that_wraps_needs_no_choice(seen):
    a = np.full((3, 3), 2**30, "i4")
    assert_same(SIMULATOR.matmul(a, a // 2**29, check=False), a @ (a // 2**29), "i4")
    assert not (seen.waits or seen.open)


@pytest.mark.parametrize("scale", [1, 60, 1e4])
def test_gates_inside_gates_give_the_gradients_of_a_log_product(seen, scale, monkeypatch):
    monkeypatch.setitem(gradients.WORTH_SHIFTING, "cuda", 0)
    a, b = (scale * np.sin(whole_numbers(seed, 8, 8, high=999)).astype("f4") for seed in range(2))
    found = sg.compile(PRODUCT, semiring="log", device=simulated(), check=False).grad("A", "B", A=a, B=b)[1]
    assert seen.open and not seen.waits
    expected = sg.compile(PRODUCT, semiring="log").grad("A", "B", A=a, B=b)[1]
    assert_same(tuple(found.values()), tuple(expected.values()), tolerance=1e-4)


@pytest.mark.parametrize("x", [1, inf])
def test_zero_times_an_infinite_slope_is_still_zero(seen, x, monkeypatch):
    monkeypatch.setitem(gradients.WORTH_LOOKING, "cuda", 0)
    monkeypatch.setattr(CudaBackend, "wants_signs", lambda self, step: False)
    program = sg.compile("C[i,j] := A[i,k] * B[k,j];  s := C[i,j] * w[j]", device=simulated(), check=False)
    b, w = np.ones((2, 8)), np.arange(8.0)
    b[0, 0] = x
    assert_same(program.grad("A", A=np.ones((2, 2)), B=b, w=w)[1]["A"], np.full((2, 2), 28))
    assert (seen.waits, seen.open) == (0, {1} if x == inf else set())


@pytest.mark.parametrize("stray", [0, pytest.param(nan, marks=pytest.mark.full)])
def test_a_long_chain_and_its_gradients(seen, stray, monkeypatch):
    monkeypatch.setattr(chunks, "LEAST_STEPS", 4)
    monkeypatch.setitem(gradients.WORTH_SHIFTING, "cuda", 0)
    text = "a[0,j] := E[0,j];  a[t,j] := a[t-1,i] * A[i,j] * E[t,j];  z := a[-1,j]"
    operands = {"A": whole_numbers(0, 2, 2), "E": whole_numbers(1, 9, 2)}
    operands["E"][3, 1] = stray
    ours, plain = (
        sg.compile(text, semiring="log", device=simulated(), check=False),
        sg.compile(text, semiring="log"),
    )
    assert_same(ours(**operands), plain(**operands), tolerance=1e-12)
    assert seen.open == {0 if stray == 0 else 1}
    assert_same(*(p.grad("E", **operands)[1]["E"] for p in (ours, plain)), tolerance=1e-12)
    assert not seen.waits


def test_the_arg_of_a_network_and_a_path_need_no_wait(seen):
    a, b, c = (whole_numbers(seed, 3, 3, low=-99, high=99) for seed in range(3))
    a[1] = -inf
    for text, operands in (
        ("C[j,i] := A[i,k] * B[k,l] * D[l,m] * B[m,j]", {"A": a, "B": b, "D": c, "semiring": "max_plus"}),
        (
            "y[i] := A[i,j+1] * B[j+1,k] * C[k,l] * B[l,m]  (j in -1:2)",
            {"A": a, "B": b, "C": c, "semiring": "max_plus"},
        ),
        (CHAIN, {"A": b, "E": c[None], "L": np.array([3]), "semiring": "max_plus"}),
    ):
        values, winners = SIMULATOR.argcontract(text, **operands, check=False)
        expected, expected_winners = sg.argcontract(text, **operands)
        assert_same((values, *winners.values()), (expected, *expected_winners.values()))
    assert not seen.waits


@pytest.mark.parametrize("check", [False, True])
def test_a_padded_batch_is_sorted_only_if_the_call_may_wait(seen, check, monkeypatch):
    monkeypatch.setattr(ragged, "_LEAST_WORK", 0)
    x, lengths = whole_numbers(0, 3, 16), np.array([1, 0, 3])
    totals = SIMULATOR.contract("s[b] := x[b,t] (t in 0:L[b])", x=x, L=lengths, check=check)
    assert_same(totals, [row[:length].sum() for row, length in zip(x, lengths, strict=True)])
    assert bool(seen.waits) == check


@pytest.mark.full
def test_a_tagger_in_jax_never_waits(seen, monkeypatch):
    import jax

    monkeypatch.setitem(gradients.WORTH_SHIFTING, "cuda", 0)
    monkeypatch.setattr(ragged, "_LEAST_WORK", 0)
    *data, weights = crf_problem()
    unchecked_loss = partial(crf_loss, check=False, device=simulated())
    with jax.default_device(jax.devices("cpu")[0]):
        found = jax.block_until_ready(jax.jit(jax.grad(unchecked_loss, (0, 1)))(*weights, *data))
        assert seen.open and not seen.waits
        assert_same(found, jax.grad(crf_loss, (0, 1))(*weights, *data), tolerance=1e-5)


@pytest.mark.full
def test_the_cpu_makes_the_same_choices():
    for semiring, dtype, survey in (
        ("log", "f4", "find the widest spread"),
        ("max_plus", "i4", "survey the integers"),
    ):
        a, program = (
            whole_numbers(0, 128, 128, dtype=dtype),
            sg.compile(PRODUCT, semiring=semiring, check=False),
        )
        assert survey in repr(program.explain(A=a, B=a))
        for a[0, 0] in (1, 2**29):
            assert_same(
                program(A=a, B=a), sg.matmul(a, a, semiring=semiring), tolerance=1e-6 * (dtype == "f4")
            )


def test_a_gated_kernel_compiles():
    a = np.zeros((1024, 1024), "f4")
    program = sg.compile(PRODUCT, semiring="max_plus", device="cuda", schedule=Tiled((32, 32, 8), (2, 2)))
    source = compiled_source(program.explain(A=a, B=a).steps[-1].launch.kernel.grid.variant)
    assert binaries.cubin(behind_gate(behind_gate(source)[0])[0].text, (9, 0)).startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("semiring", "dtype"), [("log", "float32"), ("max_plus", "int32"), ("max_plus", "float32")]
)
def test_one_captured_graph_serves_data_of_either_kind(semiring, dtype):
    import torch

    a = -torch.randint(9, (4096, 4096), device="cuda").to(getattr(torch, dtype))
    product, graph = sg.compile(PRODUCT, semiring=semiring, check=False), torch.cuda.CUDAGraph()
    product(A=a, B=a)
    with torch.cuda.graph(graph):
        result = product(A=a, B=a)
    for a[5, 7] in (-1, 2**29):
        graph.replay()
        torch.testing.assert_close(result, sg.matmul(a, a, semiring=semiring))
