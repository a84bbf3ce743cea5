"""Damaged caches, racing and dying processes, Ctrl-C and lack of memory: a right answer or a clear error."""

import gc
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import psutil
import pytest

import semigemm as sg
from semigemm.cuda import backend
from tests.devices import assert_same, output_of, python, start_python, whole_numbers

DOTS = """
    import os

    def tropical(best, zero):
        return sg.Semiring("tropical", lambda a, b: best(a, b), lambda a, b: a + b, zero, 0)

    def dot(best=max, zero=-np.inf):
        a, b = np.array([1.0, 5]), np.ones(2)
        return int(sg.einsum("k,k->", a, b, semiring=tropical(best, zero), device=os.environ["DEVICE"]))
"""
BOTH = DOTS + "    print(dot(), dot(min, np.inf))"
ONE = DOTS + "    print(dot())"


def entries(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir() if path.is_file()}


def test_racing_processes_and_damaged_entries(device, tmp_path):
    settings = {"DEVICE": device, "SEMIGEMM_CACHE_DIR": tmp_path}

    # 1. Four cold processes share one folder, and one factory makes two semirings.
    racers = [start_python(BOTH, **settings) for _ in range(4)]
    assert [output_of(racer) for racer in racers] == ["6 2"] * 4
    written = entries(tmp_path)
    assert len(written) >= 2

    # 2. A later process compiles nothing.
    assert python(BOTH, **settings) == "6 2"
    assert entries(tmp_path) == written

    # 3. An entry that holds another's content, or is cut short, is rebuilt.
    first, *others = sorted(tmp_path / name for name in written)
    whole = {path: path.read_bytes() for path in (first, *others)}
    shutil.copy(others[0], first)
    for path in others:
        path.write_bytes(whole[path][: len(whole[path]) // 2])
    assert python(BOTH, **settings) == "6 2"
    assert first.read_bytes() != whole[others[0]]
    assert all(path.stat().st_size > 0.9 * len(whole[path]) for path in others)


def test_a_cache_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    assert python(ONE, DEVICE="cpu", SEMIGEMM_CACHE_DIR=tmp_path / "file" / "cache") == "6"


def test_a_full_disk(tmp_path):
    fill = "    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    assert python(fill + ONE, DEVICE="cpu", SEMIGEMM_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1) == "6"
    assert not list(tmp_path.iterdir())


def test_a_process_killed_as_it_stores_a_kernel(tmp_path):
    die_in_mid_write = """
    import os, pathlib, signal

    def write_half(path, content, write=pathlib.Path.write_bytes):
        write(path, content[: len(content) // 2])
        os.kill(os.getpid(), signal.SIGKILL)

    pathlib.Path.write_bytes = write_half
    """
    victim = start_python(die_in_mid_write + ONE, DEVICE="cpu", SEMIGEMM_CACHE_DIR=tmp_path)
    victim.communicate()
    assert victim.returncode == -signal.SIGKILL
    assert python(ONE, DEVICE="cpu", SEMIGEMM_CACHE_DIR=tmp_path) == "6"


def test_threads_share_a_program(device):
    program = sg.compile("C[i,j] := A[i,k] * B[k,j] |> _ + c", semiring="max_plus", device=device)

    def job(seed):
        a = whole_numbers(seed, 140 + seed % 2, 140, dtype="f4")
        assert_same(program(A=a, B=a.T, c=seed), (a[:, :, None] + a.T).max(1) + seed)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(job, range(48)))


FORK = """
    import os, signal
    from concurrent.futures import ThreadPoolExecutor

    a = np.arange(400 * 400, dtype="f4").reshape(400, 400)

    def right(_=None):
        result = sg.matmul(a, a, semiring="max_plus", device=os.environ["DEVICE"])
        return np.array_equal(result, a[:, -1:] + a[-1])

    with ThreadPoolExecutor(8) as pool:
        print(all(pool.map(right, range(8))), flush=True)
    if os.fork() == 0:
        signal.alarm(100)
        try:
            print(right(), flush=True)
        except sg.DeviceError as error:
            print("refused" if "fork" in str(error) else error, flush=True)
        os._exit(0)
    print(os.wait()[1], right())
"""


def test_threads_and_then_a_fork(device):
    in_the_child = "True" if device == "cpu" else "refused"
    assert python(FORK, DEVICE=device, NUMBA_NUM_THREADS=2).split() == ["True", in_the_child, "0", "True"]


IN_A_CHILD = """
    import os, signal, sys, threading

    def call_in_a_child():
        if os.fork() == 0:
            signal.alarm(100)
            import semigemm as sg
            try:
                print(sg.einsum("k,k->", np.ones(3), np.ones(3), semiring="max_plus"), flush=True)
            except sg.DeviceError as error:
                print("refused" if "forked" in str(error) else error, flush=True)
            os._exit(0)
        os.wait()

    # A thread pauses where it holds a lock, until a fork begins or has happened.
    paused, resume = threading.Event(), threading.Event()

    def pause():
        if not paused.is_set():
            paused.set()
            resume.wait(100)

    def fork_during(work):
        threading.Thread(target=work).start()
        assert paused.wait(100)
        call_in_a_child()
        resume.set()
"""
UNTIL_A_FORK_BEGINS = "    os.register_at_fork(before=resume.set)\n"
DURING_AN_IMPORT = """
    sys.addaudithook(lambda event, args: event == "import" and args[0] == os.environ["MODULE"] and pause())
"""
DURING_A_COMPILE = """
    import numba

    def helper():
        pass

    @numba.extending.overload(helper)
    def typing_helper():
        pause()
        return lambda: 1

    fork_during(numba.njit(lambda: helper()))
"""


@pytest.mark.parametrize("module", ["semigemm.cpu.choice", "numba.core.types"])
def test_a_fork_during_another_threads_first_call(module, tmp_path):
    first_call = "    fork_during(lambda: sg.einsum('k->', np.ones(3)))"
    program = IN_A_CHILD + UNTIL_A_FORK_BEGINS + DURING_AN_IMPORT + first_call
    assert python(program, MODULE=module, SEMIGEMM_CACHE_DIR=tmp_path) == "2.0"


def test_a_fork_while_another_thread_plans():
    planning = """
    from semigemm.planning import step

    step.prod = lambda lengths, prod=step.prod: pause() or prod(lengths)  # within a cached_property
    fork_during(lambda: sg.compile("s := x[k]").explain(x=np.ones(3)))
    """
    assert python(IN_A_CHILD + planning) == "2.0"


def test_a_fork_waits_for_the_users_own_compile(tmp_path):
    program = IN_A_CHILD + UNTIL_A_FORK_BEGINS + DURING_A_COMPILE
    assert python(program, SEMIGEMM_CACHE_DIR=tmp_path) == "2.0"


@pytest.mark.parametrize(
    "scene",
    [
        "    sg.runtime.forks._PATIENCE = 0.01" + DURING_A_COMPILE,
        DURING_AN_IMPORT + "    fork_during(lambda: __import__('numba'))",
    ],
    ids=["an endless compile", "an import of Numba"],
)
def test_a_child_that_inherits_a_held_lock_says_so(scene):
    assert python(IN_A_CHILD + scene, MODULE="numba.core.types") == "refused"


def test_ctrl_c(device):
    program = """
        import os, signal

        ring = np.where(np.roll(np.eye(500), 1, axis=1), 1.0, np.inf)

        def right():
            distances = sg.closure(ring, semiring="min_plus", device=os.environ["DEVICE"])
            return np.array_equal(distances, (np.arange(500) - np.arange(500)[:, None]) % 500)

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        verdicts = {right()}
        for milliseconds in range(1, 60, 4):
            try:
                signal.setitimer(signal.ITIMER_REAL, milliseconds / 1000, 1)
                while True:
                    verdicts.add(right())
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
            verdicts.add(right())
        print(verdicts)
    """
    assert python(program, DEVICE=device) == "{True}"


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_kernels_that_would_run_for_hours(threads):
    program = """
        import signal
        from semigemm.cpu import Schedule

        def operands(rows, terms):
            a, c = np.broadcast_to(1.0, (rows, terms)), np.zeros((rows, rows))
            return {"A": a, "B": a.T, "C": c}

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        vectorised = [Schedule(family, 4) for family in ("depth", "outputs", "packed")]
        for schedule in [None, Schedule("scalar"), *vectorised]:
            product = sg.compile("C[i,j] = A[i,k] * B[k,j]", semiring="max_plus", schedule=schedule)
            product(**operands(4, 2**26 if schedule is None else 1000))
            product.explain(**operands(4, 2**50))  # so that the signal comes after the planning
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                product(**operands(4, 2**50))
            except KeyboardInterrupt as interrupt:
                print("C may be partly written" in interrupt.__notes__[0])
            assert (product(**operands(4, 1000)) == 2).all()
    """
    assert python(program, NUMBA_NUM_THREADS=threads).split() == ["True"] * 5


def test_ctrl_c_while_compiling(tmp_path):
    interrupt = """
    from numba.core import event

    class Interrupt(event.Listener):
        def on_start(self, event):
            raise KeyboardInterrupt

        def on_end(self, event):
            pass

    try:
        with event.install_listener("numba:run_pass", Interrupt()):
            dot()
    except KeyboardInterrupt:
        print("stopped", dot())
    """
    assert python(DOTS + interrupt, DEVICE="cpu", SEMIGEMM_CACHE_DIR=tmp_path) == "stopped 6"


def test_a_result_larger_than_the_device(device):
    long = np.ones(10**7, "f4")
    with pytest.raises(sg.SemigemmError, match=r"memory"):
        sg.einsum("i,j->ij", long, long, semiring="max_plus", device=device)
    assert_same(
        sg.einsum("i,j->ij", long[:2], long[:3], semiring="max_plus", device=device), np.full((2, 3), 2)
    )


@pytest.mark.gpu
def test_the_allocator_runs_out():
    import cupy

    with cupy.cuda.using_allocator((pool := cupy.cuda.MemoryPool()).malloc):
        pool.set_limit(2**24)
        x = cupy.ones(4096, "f4")
        with pytest.raises((sg.DeviceError, MemoryError), match=r"(?i)memory"):
            sg.einsum("i,j->ij", x, x, semiring="max_plus")
        assert_same(sg.einsum("i,j->ij", x[:2], x[:3], semiring="max_plus").get(), np.full((2, 3), 2))


def blocks_after(device, shapes, rounds, repeats=1):
    """The Python allocations alive after these products. Of a shape's repeats, only the first is planned."""
    for _, (m, k, n), _ in product(range(rounds), shapes, range(repeats)):
        result = sg.matmul(np.ones((m, k), "f4"), np.ones((k, n), "f4"), semiring="max_plus", device=device)
        assert result[-1, -1] == 2
    gc.collect()
    return sys.getallocatedblocks()


def device_bytes():
    """What this process holds of the pool that copies of host arrays come from."""
    from cuda.bindings import driver

    backend.get(0).wait(0)
    _, pool = driver.cuDeviceGetDefaultMemPool(0)
    status, used = driver.cuMemPoolGetAttribute(
        pool, driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
    )
    assert not status
    return int(used)


SHAPES = list(product(range(2, 22), repeat=3))


@pytest.mark.parametrize(
    ("shapes", "rounds", "repeats"),
    [
        (20, 10, 10),
        pytest.param(1000, 10, 10, marks=pytest.mark.full, id="mostly warm"),
        pytest.param(1000, 100, 1, marks=pytest.mark.full, id="every call planned"),
    ],
)
def test_repeated_calls_leak_nothing(device, shapes, rounds, repeats):
    blocks, resident = blocks_after(device, SHAPES[:shapes], 2, 2), psutil.Process().memory_info().rss
    pooled = device_bytes() if device == "cuda" else None
    assert blocks_after(device, SHAPES[:shapes], rounds, repeats) - blocks < 1000
    assert psutil.Process().memory_info().rss - resident < 2**22  # 42 bytes for each of 100,000 calls
    assert pooled is None or device_bytes() <= pooled


@pytest.mark.full
def test_new_shapes_do_not_grow_the_caches_for_ever():
    before = blocks_after("cpu", SHAPES[::2], 1)
    assert blocks_after("cpu", SHAPES[1::2], 1) - before < 20_000  # a plan is hundreds of blocks


@pytest.mark.gpu
def test_calls_leak_no_device_memory():
    import torch

    before = torch.cuda.memory_allocated()
    for m, k, n in SHAPES[:300]:
        a, b = (torch.ones(shape, device="cuda") for shape in [(m, 4000 * k), (4000 * k, n)])
        assert sg.matmul(a, b, semiring="max_plus")[-1, -1] == 2
    del a, b
    assert torch.cuda.memory_allocated() - before < 2**20
