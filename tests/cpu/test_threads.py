"""How the CPU back end shares work between threads, and what it keeps and loads."""

import threading
import tracemalloc

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import semigemm as sg
from semigemm.cpu import blas_calls, threads
from tests.devices import python, whole_numbers


@pytest.fixture
def crews(monkeypatch):
    """The tasks and the threads of each call that shares its work."""
    seen, share = [], threads.share

    def recording(work, tasks, chunks, crew, long_tasks):
        seen.append((min(tasks, chunks), crew))
        share(work, tasks, chunks, crew, long_tasks)

    monkeypatch.setattr(threads, "share", recording)
    return seen


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ik,kj->ij", [(400, 700), (700, 400)]),
        ("eik,ekj->eij", [(60_000, 4, 4)] * 2),
        ("k,kj->j", [(9000,), (9000, 1000)]),
        ("k,k->", [(8_000_000,)] * 2),
    ],
)
def test_any_number_of_threads_is_used_and_gives_the_same_bits(subscripts, shapes, crews, monkeypatch):
    operands = [
        np.random.default_rng(0).random((*shape[:-1], 2 * shape[-1]), "f4")[..., ::2] for shape in shapes
    ]
    (left, right), output = subscripts.split("->")[0].split(","), subscripts.split("->")[1]
    text = f"C{list(output) or ''} := A{list(left)} * B{list(right)}".replace("'", "")
    results = []
    for count in (1, 2, 3):
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(count))
        crews.clear()
        results.append(sg.compile(text)(A=operands[0], B=operands[1]))
        assert all(crew == count <= chunks for chunks, crew in crews)
        assert crews or count == 1
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    np.testing.assert_allclose(results[0], np.einsum(subscripts, *map(np.float64, operands)), rtol=1e-5)


@pytest.mark.parametrize("reducer", ["+", "max", "logsumexp"])
def test_threads_share_a_scatter_and_give_the_same_bits(reducer, crews, monkeypatch):
    rng = np.random.default_rng(0)
    p, x = rng.integers(0, 37, 300_000), rng.standard_normal((300_000, 3))
    fold = {"+": np.add, "max": np.maximum, "logsumexp": np.logaddexp}[reducer]
    expected = [fold.reduce(x[p == at], 0) for at in range(37)]
    results = set()
    for count in (1, 3):
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(count))
        crews.clear()
        y = sg.compile(f"({reducer}) y[p[i],c] := x[i,c]")(p=p, x=x)
        np.testing.assert_allclose(y, expected, rtol=1e-10)
        assert crews[-1][1] == count <= crews[-1][0]
        results.add(y.tobytes())
    assert len(results) == 1


def test_blas_is_held_to_the_number_of_threads_and_then_released(monkeypatch):
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen, matmul, a = [], np.matmul, np.ones((64, 64))
    monkeypatch.setattr(np, "matmul", lambda *given, out: seen.append(counts()) or matmul(*given, out=out))
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    with threadpool_limits(2, "blas"):
        assert (sg.matmul(a, a) == 64).all()
        assert len(seen) == 1 and 1 in seen[0]
        assert counts() == {2}


@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [((3, 5), 40, 50, 40), ((), 301, 20, 203), ((), 17, 9001, 19), ((2,), 70, 999, 45)],
)
def test_a_long_blas_product_is_cut_into_short_calls(batch, m, k, n, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    monkeypatch.setattr(blas_calls, "LONGEST_CALL", 30_000)
    monkeypatch.setattr(blas_calls, "SMALLEST_SIDE", 32)
    lengths, matmul = [], np.matmul

    def recording(left, right, out):
        lengths.append(blas_calls.cycles(out.shape, left.shape[-1], out.dtype))
        return matmul(left, right, out=out)

    monkeypatch.setattr(np, "matmul", recording)
    a, b = whole_numbers(0, *batch, m, k, dtype="f8"), whole_numbers(1, k, n, dtype="f8")
    b = np.broadcast_to(b, (*batch, k, n)).copy()
    np.testing.assert_array_equal(sg.matmul(a, b), matmul(a, b))
    assert len(lengths) > 4
    assert max(lengths) < 1.2 * blas_calls.LONGEST_CALL


def test_a_bad_number_of_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "0")
    with pytest.raises(sg.DeviceError, match="NUMBA_NUM_THREADS is '0'"):
        sg.compile("s := x[i]")(x=np.ones(3))


def test_an_interrupted_call_waits_for_its_helpers_and_drops_the_rest():
    caller = threading.current_thread()
    started = threading.Event()
    interrupted = threading.Event()
    finished = []

    def work(first, last, stop):
        if threading.current_thread() is caller:
            assert started.wait(60)
            threading.Timer(0.2, interrupted.set).start()
            raise KeyboardInterrupt
        started.set()
        interrupted.wait(60)
        finished.append(first)

    with pytest.raises(KeyboardInterrupt):
        threads.share(work, 100, 100, 2)
    assert len(finished) == 1


def test_the_process_ends_after_ctrl_c_came_while_a_thread_was_starting():
    program = """
        import threading
        from semigemm.cpu import threads

        def interrupted(thread, start=threading.Thread.start):
            start(thread)
            raise KeyboardInterrupt

        threading.Thread.start = interrupted
        for crew in (1, 2):
            try:
                threads.share(lambda first, last, stop: None, 2, 2, crew, long_tasks=True)
            except KeyboardInterrupt:
                print("stopped")
    """
    assert python(program).split() == ["stopped"] * 2


def test_a_helpers_error_reaches_the_caller():
    caller, failed = threading.current_thread(), threading.Event()

    def work(first, last, stop):
        if threading.current_thread() is not caller:
            failed.set()
            raise MemoryError
        assert failed.wait(60)

    with pytest.raises(MemoryError):
        threads.share(work, 2, 2, 2)


@pytest.mark.parametrize("shape", [(3000, 300, 3000), (100, 100_000, 100), (1_000_000, 8, 8)])
def test_working_memory_is_a_few_megabytes_at_any_size(shape, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    m, k, n = shape
    operands = {"A": np.ones((m, k), "f4"), "B": np.ones((k, n), "f4"), "C": np.empty((m, n), "f4")}
    program = sg.compile("C[i,j] = A[i,k] * B[k,j]", semiring="min_plus")
    program(**operands)
    tracemalloc.start()
    fresh = threading.Thread(target=program, kwargs=operands)  # it has no workspace yet
    fresh.start()
    fresh.join()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 1 << 15 < peak < 4 << 20
    assert (operands["C"] == 2).all()


def test_a_later_process_does_not_import_numba():
    program = """
        import sys
        print(sg.einsum("k,k->", np.ones(3), np.ones(3), semiring="max_plus"), "numba" in sys.modules)
    """
    python(program)
    assert python(program) == "2.0 False"
