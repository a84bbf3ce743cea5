"""A closure's blocks of pivots: the plain algorithm's bits, in three launches a block and with no wait."""

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Tiled
from semigemm.cuda import backend as cuda_backend
from semigemm.cuda.sweeps.module import compiled_source
from semigemm.planning import closure
from semigemm.planning.plan import Choice, Work
from semigemm.runtime.executable import Executable
from tests.cuda import test_compile
from tests.cuda.test_compile import HOPPER, card
from tests.devices import assert_same, device_named
from tests.oracle import inf


@pytest.fixture
def narrow_blocks(monkeypatch):
    monkeypatch.setattr(closure, "_widths", lambda n, settings: (3, 6))


def floyd_warshall(lengths):
    paths = np.where(np.eye(len(lengths)), 0, lengths)
    before = np.where((paths < inf) & ~np.eye(len(paths), dtype=bool), np.arange(len(paths))[:, None], -1)
    for k in range(len(paths)):
        through = paths[:, [k]] + paths[k]
        paths, before = np.minimum(paths, through), np.where(through < paths, before[k], before)
    return paths, before


def test_a_stack_has_the_plain_algorithms_bits_and_predecessors(on_any, narrow_blocks):
    rng = np.random.default_rng(0)
    stack = np.where(rng.random((2, 11, 11)) < 0.3, rng.choice([0.1, 0.2, 0.3], (2, 11, 11)), inf)
    paths, before = map(np.stack, zip(*map(floyd_warshall, stack), strict=True))
    assert_same(on_any.argclosure(stack, semiring="min_plus"), (paths, before))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("n", [40, pytest.param(1100, marks=pytest.mark.full)])
def test_the_usual_blocks_have_the_plain_algorithms_predecessors(device, n):
    lengths = np.random.default_rng(0).uniform(1, 100, (n, n)).astype(np.float32)
    assert_same(sg.argclosure(lengths, semiring="min_plus", device=device), floyd_warshall(lengths))


@pytest.mark.parametrize("device", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_gpu_chooses_each_products_kernel_by_its_signs(device, monkeypatch):
    monkeypatch.setattr(closure, "_widths", lambda n, settings: (8, 8))
    monkeypatch.setattr(cuda_backend, "_WORTH_A_SURVEY", 0)
    monkeypatch.setattr(cuda_backend, "_WIDE", 0)
    lengths = np.random.default_rng(0).integers(20, 99, (16, 16)).astype(np.float32)
    options = dict(semiring="min_plus", device=device_named(device), schedule=Tiled((16, 16, 8), (4, 4)))
    for last_edge in (5, -9):  # a negative one reaches only the second group's product
        lengths[-1, -2] = last_edge
        assert_same(sg.closure(lengths, **options), floyd_warshall(lengths)[0])


def test_lengths_that_need_128_bits_on_the_way(on_any, narrow_blocks):
    lengths = np.full((7, 7), 2**63 - 2)
    lengths[np.arange(6), np.arange(1, 7)] = 2**60 + 1
    apart = np.arange(7) - np.arange(7)[:, None]
    expected = np.where(apart >= 0, apart * (2**60 + 1), lengths)
    assert_same(on_any.closure(lengths, semiring="min_plus"), expected, np.int64)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_cycle_in_the_first_block_is_reported_after_the_last(on, dtype):
    with pytest.raises(sg.DomainError, match="cycle"):
        on.closure(np.full((150, 150), -7, dtype), semiring="min_plus")


def test_a_limit_of_three_times_the_result_holds_a_stack_of_small_matrices(on):
    stack = np.random.default_rng(0).integers(1, 99, (5, 8, 8)).astype(np.float32)
    expected = np.stack([floyd_warshall(lengths)[0] for lengths in stack])
    assert_same(on.closure(stack, semiring="min_plus", memory_limit=3 * stack.nbytes), expected)


def planned(n, device, monkeypatch, function=sg.closure):
    """What would run for a closure of n vertices."""

    def stop(executable, frame):
        raise InterruptedError(executable)

    monkeypatch.setattr(Executable, "__call__", stop)
    with pytest.raises(InterruptedError) as stopped:
        function(np.ones((n, n), np.float32), semiring="min_plus", device=device)
    return stopped.value.args[0]


def test_the_host_waits_only_at_the_end(monkeypatch):
    plan = planned(640, "cpu", monkeypatch).plan
    actions = [action for action in plan if isinstance(action, Work | Choice)]
    assert [at for at, action in enumerate(actions) if isinstance(action, Choice)] == [len(actions) - 1]
    assert len(actions) == 1 + 3 * 10 + 2  # the start, ten blocks, and the check


def test_a_shallow_update_in_place_gives_each_thread_few_outputs(monkeypatch):
    executable = planned(2048, device_named("simulator"), monkeypatch)
    product = [action for action in executable.plan if isinstance(action, Work)][3]
    assert card(HOPPER).prepare(product, executable.preferences).schedule.thread == (8, 4)


@test_compile.pytestmark
@pytest.mark.parametrize("function", [sg.closure, pytest.param(sg.argclosure, marks=pytest.mark.full)])
def test_the_sweeps_compile_for_a_gpu(function, monkeypatch):
    from semigemm.cuda.primitives import compiler

    executable = planned(640, device_named("simulator"), monkeypatch, function)
    for sweep in [action for action in executable.plan if isinstance(action, Work)][1:3]:
        launch = card(HOPPER).prepare_sweep(sweep, executable.preferences)
        ptx = compiler.to_ptx(compiled_source(launch.grid.kernel).text, HOPPER)
        assert "ld.shared" in ptx and ".local" not in ptx
        assert compiler.to_cubin(ptx, HOPPER).startswith(b"\x7fELF")
