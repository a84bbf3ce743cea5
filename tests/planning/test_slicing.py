"""Networks that are cut into slices, because of their memory or for an executor."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same, python, whole_numbers
from tests.memories import Card, Inline, Watched, cut_at_random
from tests.statements import Statement
from tests.test_statements import check_winners, expected_output

TRIANGLES = "s[i] := A[i,j] * B[j,k] * C[k,i]"
CHAIN = "D[i,l] {} A[i,j] * B[j,k] * C[k,l]"
A, B, C = whole_numbers(0, 3, 41, 41)
BEST_TRIANGLES = (A[:, :, None] + B + C.T[:, None, :]).max((1, 2))
EDGE = np.array([[0, 0], [0, -np.inf]])


def grid(n, vertex, edge):
    """einsum's arguments for the independent sets of the n × n grid."""
    edges = [(v, v + step) for v in range(n * n) for step in (1, n) if v + step < n * n]
    edges = [(v, w) for v, w in edges if w - v == n or w % n]
    factors = [*((vertex, [v]) for v in range(n * n)), *((edge, pair) for pair in edges)]
    return [*(item for factor in factors for item in factor), []], edges


def slices_in(explanation):
    return int(re.search(r"([\d,]+) slices", repr(explanation))[1].replace(",", ""))


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(s, marks=pytest.mark.full) for s in range(20, 200))]
)
@pytest.mark.parametrize("manner", ["in place", "streamed", "executor"])
def test_any_statement_under_any_cut(manner, seed):
    """Shifts, gathers, scatters, diagonals, finalisers and every assignment, against the oracle."""
    seed = 3 * seed + len(manner) % 3
    statement = Statement(seed, longest=5)
    operands, expected = dict(statement.keywords), expected_output(statement)
    options = {
        "semiring": operands.pop("semiring", None),
        "device": (Card if manner == "streamed" else Watched)("simulator"),
        "executor": Inline() if manner == "executor" else None,
    }
    program = sg.compile(statement.text, **options)
    with cut_at_random(seed, copied=manner != "in place"):
        if statement.name in ("plus_times", "log") or statement.assignment == "+=":
            values = program(**operands)
        else:
            values, indices = program.arg(**operands)
            check_winners(statement, indices)
    assert_same(values, expected, tolerance=1e-9)


@pytest.mark.parametrize("limit", [12_000, 4000, 1000])
def test_memory_stays_under_the_limit(limit):
    backend = Watched()
    program = sg.compile(TRIANGLES, semiring="max_plus", device=backend, memory_limit=limit)
    result = program(A=A, B=B, C=C)
    assert_same(result, BEST_TRIANGLES)
    explanation = program.explain(A=A, B=B, C=C)
    assert 0 < backend.peak + result.nbytes <= explanation.memory <= limit
    assert slices_in(explanation) <= 4 * A.nbytes / (limit - result.nbytes)
    assert backend.held == 0


def test_the_limit_holds_for_integers_too_large_for_the_fast_path():
    a, b = (x[:9, :9].astype("int32") for x in (A, B))
    a[0, 0] = b[0, 0] = 1 - 2**31
    backend, options = Watched("simulator"), {"semiring": "max_plus", "memory_limit": 700}
    result = sg.matmul(a, b, device=backend, **options)
    assert_same(result, (a.astype("int64")[:, :, None] + b).max(1))
    assert 0 < backend.peak + result.nbytes <= 700


def test_a_call_that_fits_is_not_sliced():
    assert "slices" not in repr(sg.compile(TRIANGLES, memory_limit=10**6).explain(A=A, B=B, C=C))


def test_the_default_limit_is_the_free_memory():
    large = np.broadcast_to(1.0, (8000, 8000))
    explanation = sg.compile(TRIANGLES, device=Watched(free=10**8)).explain(A=large, B=large, C=large)
    assert slices_in(explanation) > 5 and explanation.memory <= 10**8
    with pytest.raises(sg.DeviceError, match=r"needs 512,000,000 bytes, but .* has 100,000,000"):
        sg.matmul(large, large, device=Watched(free=10**8))


def test_a_refusal_names_a_size_that_is_enough():
    small = {"A": A[:6, :6], "B": B[:6, :6], "C": C[:6, :6]}
    with pytest.raises(sg.ShapeError, match="even in slices, over memory_limit=50") as caught:
        sg.contract(TRIANGLES, **small, semiring="max_plus", memory_limit=50)
    needed = int(re.search(r"needs (\d+) bytes", str(caught.value))[1])
    expected = (small["A"][:, :, None] + small["B"] + small["C"].T[:, None, :]).max((1, 2))
    assert_same(sg.contract(TRIANGLES, **small, semiring="max_plus", memory_limit=needed), expected)


def test_slices_are_planned_once(monkeypatch):
    backend, prepared = Watched(), []
    prepare = backend.inner.prepare
    monkeypatch.setattr(backend, "prepare", lambda *step: prepared.append(step) or prepare(*step), False)
    program = sg.compile(TRIANGLES, semiring="max_plus", device=backend, memory_limit=500)
    assert slices_in(program.explain(A=A, B=B, C=C)) > 80
    prepared.clear()
    assert_same(program(A=A, B=B, C=C), BEST_TRIANGLES)
    assert not prepared


def test_counting_independent_sets(on):
    arguments, _ = grid(6, np.ones(2), np.exp(EDGE))
    assert_same(on.einsum(*arguments, memory_limit=1000), 5598861)


def test_a_lattice_is_reordered_to_suit_its_cuts():
    """In the whole call's order, a sixteenth of the memory would take far more work."""
    arguments, _ = grid(14, np.ones(2), np.exp(EDGE))
    text = "s := " + " * ".join(
        f"{'ve'[len(at) - 1]}[{','.join(f'x{v}' for v in at)}]" for at in arguments[1::2]
    )
    whole = sg.compile(text).explain(v=np.ones(2), e=np.exp(EDGE))
    sliced = sg.compile(text, memory_limit=whole.memory // 16).explain(v=np.ones(2), e=np.exp(EDGE))
    assert sliced.memory <= whole.memory // 16
    assert slices_in(sliced) * sliced.terms < 100 * whole.terms


def test_counting_optima():
    """The 4 × 4 grid's largest independent sets are its two chequerboards."""
    arguments, _ = grid(4, np.array([0.0, 1]), EDGE)
    with cut_at_random(5, copied=False), pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.memories.cuttable", lambda problem, arg: list(problem.extents)[5:11])
        assert_same(sg.einsum(*arguments, semiring="counting_max_plus", device=Watched()), (8, 2))


def test_arg_gives_one_optimum_of_many(on):
    arguments, edges = grid(4, np.array([0.0, 1]), EDGE)
    runs = [on.argeinsum(*arguments, semiring="max_plus", memory_limit=900) for _ in range(2)]
    (size, chosen), again = runs
    assert size == 8 == sum(chosen.values()) and again[1] == chosen
    assert not any(chosen[v] and chosen[w] for v, w in edges)


@pytest.mark.parametrize("seed", range(4))
def test_arg_keeps_the_lowest_index_and_knows_no_winner(seed):
    x = whole_numbers(seed, 5, 4, 3, low=0, high=1)
    x[0], x[1, 2, 1] = -np.inf, np.nan
    with cut_at_random(seed, copied=False):
        program = sg.compile("(max) y[i] := x[i,j+2,k]", device=Watched("simulator"))
        values, winners = program.arg(x=x)
    j, k = np.unravel_index(x[2:].reshape(3, -1).argmax(1), (4, 3))
    assert_same(values, x.max((1, 2)))
    assert_same((winners["j"], winners["k"]), ([-1, -1, *(j - 2)], [-1, -1, *k]))


@pytest.mark.parametrize("dtype", ["int8", "int64"])
@pytest.mark.parametrize("manner", ["in place", "streamed", "executor"])
def test_only_the_final_integer_must_fit(manner, dtype):
    """Some slices' sums are below the dtype's range. A later tile's overflow leaves the output as it was."""
    low, high = np.iinfo(dtype).min + 1, np.iinfo(dtype).max
    a, x, out = np.array([[low, 1], [low - 1, low - 1], [low, 2]], dtype), np.array([low, 3], dtype), None
    device = (Card if manner == "streamed" else Watched)("simulator")
    options = {
        "semiring": "max_plus",
        "device": device,
        "executor": Inline() if manner == "executor" else None,
    }
    with cut_at_random(4, copied=manner != "in place"):
        program, out = sg.compile("y[i] = a[i,k] * x[k]", **options), np.zeros(3, dtype)
        assert slices_in(program.explain(a=a, x=x, y=out)) >= 4
        assert_same(program(a=a, x=x, y=out), [4, low - 1, 5])
        a[:, 1] = 0, 0, high
        with pytest.raises(OverflowError):
            program(a=a, x=x, y=out)
    assert_same(out, [4, low - 1, 5])


def test_halves_are_summed_in_float32_across_slices():
    x = np.array([2048, 1, 1, 1, 1], np.float16)
    with cut_at_random(1, copied=False):
        program = sg.compile("s := x[i]", device=Watched("simulator"))
        assert slices_in(program.explain(x=x)) == 5
        assert_same(program(x=x), 2052, np.float16)


@pytest.mark.parametrize("executor", [None, Inline()], ids=["here", "executor"])
def test_an_output_that_is_also_an_input(executor):
    a, b, c = whole_numbers(1, 3, 12, 12)
    expected = a + a @ b @ c
    with cut_at_random(4, copied=bool(executor)):
        program = sg.compile(CHAIN.format("+="), executor=executor)
        assert re.search("[il] into", repr(program.explain(A=a, B=b, C=c, D=a)))
        program(A=a, B=b, C=c, D=a)
    assert_same(a, expected)


def test_a_progress_bar_counts_slices(capsys):
    program = sg.compile(TRIANGLES, semiring="max_plus", memory_limit=4000, progress=True)
    program(A=A, B=B, C=C)
    assert f"/{slices_in(program.explain(A=A, B=B, C=C))} " in capsys.readouterr().err


def test_threads_give_the_same_bits_however_many_they_are():
    a, b, c = np.random.default_rng(0).standard_normal((3, 41, 41))
    names, results = set(), []
    for count in (1, 3):
        note = lambda: names.add(threading.current_thread().name)  # noqa: E731
        with ThreadPoolExecutor(count, f"pool of {count}", note) as pool:
            results.append(sg.einsum("ij,jk,ki->", a, b, c, executor=pool, memory_limit=6000))
    assert results[0] == results[1] == pytest.approx(np.trace(a @ b @ c))
    assert len(names) > 1


def test_an_executor_takes_bfloat16_that_numpy_does_not_know():
    program = """
        from concurrent.futures import ThreadPoolExecutor
        import torch

        a = torch.ones(2, 2, dtype=torch.bfloat16)
        product = sg.matmul(a, a, executor=ThreadPoolExecutor(1))
        print(product.dtype, product.tolist())
    """
    assert python(program) == "torch.bfloat16 [[2.0, 2.0], [2.0, 2.0]]"


def test_an_executor_gets_slices_with_no_limit():
    large = np.broadcast_to(1.0, (4000, 4000))
    assert slices_in(sg.compile(TRIANGLES, executor=Inline()).explain(A=large, B=large, C=large)) >= 8


def test_work_in_flight_is_bounded(monkeypatch):
    monkeypatch.setattr("semigemm.runtime.delegated._MOST_IN_FLIGHT", 5)
    executor = Inline()
    result = sg.contract(TRIANGLES, A=A, B=B, C=C, semiring="max_plus", executor=executor, memory_limit=8000)
    assert_same(result, BEST_TRIANGLES)
    assert executor.submitted > 20 and executor.most_waiting == 5


def test_a_failed_task_leaves_the_output_untouched():
    out, executor = np.zeros(41), Inline()
    options = {"semiring": "max_plus", "memory_limit": 8000}
    sg.einsum("ij,jk,ki->i", A, B, C, out=out.copy(), executor=executor, **options)
    with pytest.raises(ConnectionError):
        sg.einsum("ij,jk,ki->i", A, B, C, out=out, executor=Inline(failing=executor.submitted), **options)
    assert not out.any()


def test_what_an_executor_cannot_do():
    with pytest.raises(sg.NotationError, match="executor or a Dask client"):
        sg.matmul(A, B, executor=ThreadPoolExecutor)
    with pytest.raises(sg.NotationError, match="pass a Dask array"):
        sg.closure(abs(A), semiring="min_plus", executor=Inline())


def test_an_index_that_an_earlier_stage_has_reduced_is_not_cut():
    a, w = np.arange(12.0).reshape(3, 4), np.arange(4.0)
    with cut_at_random(1, copied=False):
        program = sg.compile(
            "y[j] := A[j,b] * w[b] * x[j]", device=Watched("simulator"), optimize=[(0, 1), (0, 1)]
        )
        value, gradients = program.grad("x", A=a, w=w, x=np.ones(3))
    assert_same((value, gradients["x"]), (a @ w, a @ w))
