"""With no GPU: which schedule a recurrence gets at real sizes, what is refused, and what compiles."""

import importlib.metadata
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Cooperative, Strips, Team, Tiled
from semigemm.cuda.backend import CudaBackend
from semigemm.cuda.sweeps.areas import MOST_SCRATCH
from semigemm.cuda.sweeps.launch import SweepLaunch
from semigemm.cuda.sweeps.module import compiled_source
from tests.cuda.test_compile import CARDS, HOPPER, card
from tests.recurrences.gallery import GALLERY

TURING = (7, 5)
needs_numba_cuda = pytest.mark.skipif(
    not list(importlib.metadata.distributions(name="numba-cuda")), reason="needs the extra cu12 or cu13"
)


def shaped(*shape, dtype="float32"):
    """A contiguous array that takes no memory, and must never be read."""
    strides = np.cumprod([np.dtype(dtype).itemsize, *shape[:0:-1]])[::-1]
    return np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, strides.tolist())


def chains(batch, length, states):
    return {"p": shaped(states), "A": shaped(states, states), "E": shaped(batch, length, states)}


def pairs(*shape):
    return {"x": shaped(*shape), "y": shaped(*shape)}


def launches(name, operands, schedule=None, device=None):
    entry = GALLERY[name]
    program = sg.compile(entry.text, **entry.options, device=device or card(HOPPER), schedule=schedule)
    return [row.launch for row in program.explain(**operands).steps]


def sweep_launch(*arguments, **keywords):
    [launch] = [each for each in launches(*arguments, **keywords) if isinstance(each, SweepLaunch)]
    return launch


def ptx_of(launch, capability):
    """The kernel's PTX, which has also been assembled."""
    from semigemm.cuda.primitives import compiler

    ptx = compiler.to_ptx(compiled_source(launch.grid.kernel).text, capability)
    assert compiler.to_cubin(ptx, capability).startswith(b"\x7fELF")
    return ptx


JOBS = {
    "few states": ("forward_batched", chains(256, 512, 32), Team, ["ld.shared", "shfl.sync", "fma.rn.f32"]),
    "many states": ("viterbi_batched", chains(128, 128, 512), Cooperative, ["ld.acquire.gpu", "shfl.sync"]),
    "many tables": ("dtw_batched", pairs(65536, 256), Strips, ["shfl.sync.idx"]),
    "one table": ("dtw", pairs(100_000), Cooperative, ["red.release.gpu", "ld.acquire.gpu"]),
    "one cell a step": ("cumulative_sum", {"x": shaped(1000)}, Team, []),
}


@pytest.mark.parametrize("job", JOBS)
def test_each_shape_gets_its_family(job):
    name, operands, family, _ = JOBS[job]
    assert type(sweep_launch(name, operands).schedule) is family


@needs_numba_cuda
@pytest.mark.parametrize(
    "capability",
    [c if c in (TURING, HOPPER) else pytest.param(c, marks=pytest.mark.full) for c in CARDS],
    ids=str,
)
@pytest.mark.parametrize("job", JOBS)
def test_each_family_compiles(job, capability):
    name, operands, _, instructions = JOBS[job]
    schedule = sweep_launch(name, operands).schedule
    if isinstance(schedule, Cooperative):
        schedule = replace(schedule, blocks=min(schedule.blocks, CARDS[capability].multiprocessors))
    ptx = ptx_of(sweep_launch(name, operands, schedule, card(capability)), capability)
    assert [instruction for instruction in instructions if instruction not in ptx] == []
    assert ".local" not in ptx, "registers went to local memory"
    assert "ld.global.nc" not in ptx, "a load could miss what another thread has stored"


@needs_numba_cuda
@pytest.mark.full
@pytest.mark.parametrize(
    "schedule", [Team(1), Team(64, lanes=2), Cooperative(2, 64, 2), Strips(2, 2)], ids=str
)
@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery_compiles(name, schedule):
    operands = GALLERY[name].operands(9)
    if isinstance(schedule, Strips) and not sweep_launch(name, operands)._sweep.spec.stencil:
        schedule = Team(4, shared=False)
    assert ".local" not in ptx_of(sweep_launch(name, operands, schedule), HOPPER)


def test_only_an_entrys_own_operands_are_prefetched():
    text = "a[b,0,j] := E[b,0,j];  a[b,t,j] := a[b,t-1,j] * E[b,t,j] + F[t,j]"
    program = sg.compile(text, device=card(HOPPER), schedule=Team(32))
    source = program.source(E=shaped(256, 512, 32), F=shaped(512, 32))
    assert ("prefetch(E_ptr" in source, "prefetch(F_ptr" in source) == (True, False)


def test_a_matrix_that_the_batch_shares_is_tiled():
    launch = sweep_launch("forward_batched", chains(128, 128, 512))
    assert launch.schedule.entries > 1
    assert any(spread.is_tiled for spread in launch.grid.kernel.spreads)


@pytest.mark.parametrize("capability", CARDS, ids=str)
@pytest.mark.parametrize("batch", [1, 3, 1000])
def test_blocks_that_wait_for_one_another_each_have_a_multiprocessor(capability, batch):
    launch = sweep_launch("viterbi_batched", chains(batch, 9, 4000), Cooperative(16), card(capability))
    (blocks, _), _, _, is_cooperative = launch.grid.geometry
    assert is_cooperative
    assert blocks % 16 == 0
    assert 0 < blocks <= CARDS[capability].multiprocessors


def test_a_device_with_no_cooperative_launch_gets_none():
    device = replace(CARDS[HOPPER], can_cooperate=False)
    backend = CudaBackend("cuda:0", lambda: SimpleNamespace(device=device))
    assert not sweep_launch("dtw", pairs(100_000), device=backend).grid.geometry.is_cooperative


def test_scratch_is_bounded_whatever_the_batch():
    for schedule in (Team(1), Team(256), Cooperative(2), Strips(8, 4), None):
        assert 0 < sweep_launch("dtw_batched", pairs(10**6, 50_000), schedule).scratch < 1.01 * MOST_SCRATCH


def test_offsets_are_short_only_where_they_fit():
    def reads_in_64_bits(batch):
        [source] = sweep_launch("viterbi_batched", chains(batch, 1024, 32), Team(32)).sources()
        return "uint64(" in source

    assert (reads_in_64_bits(2**16), reads_in_64_bits(2**16 + 1)) == (False, True)


def test_a_new_length_or_batch_needs_no_new_kernel():
    sizes = [(256, 512, 32), (300, 77, 32)]
    assert len({sweep_launch("viterbi_batched", chains(*each), Team(64)).identity() for each in sizes}) == 1


def test_a_schedule_applies_only_to_its_own_kind_of_step():
    def schedules(schedule):
        return [launch.schedule for launch in launches("viterbi_batched", chains(64, 64, 64), schedule)]

    tiled = Tiled(block=(32, 32, 8), thread=(2, 2))
    sweep, product = schedules(None)
    assert schedules(Team(2)) == [Team(2), product]
    assert schedules(tiled) == [sweep, tiled]


@pytest.mark.parametrize(
    ("name", "schedule", "limit"),
    [
        ("dtw", Team(48), "size must divide 32 or be a multiple of it, not 48"),
        ("dtw", Team(2048), "it needs 2,048 threads in a block, and H100 allows 1,024"),
        ("dtw", Team(lanes=3), "lanes must be made of powers of two"),
        ("dtw", Cooperative(200), "its 200 blocks each need a multiprocessor, and H100 has 132"),
        ("dtw", Cooperative(threads=50), "threads must be a multiple of 32"),
        ("dtw", Cooperative(3, 32, entries=2), "its 3 warps cannot be divided evenly among 2 entries"),
        ("dtw", Cooperative(entries=64), "a warp's tile holds at most 32 entries"),
        ("dtw", Strips(64), "a warp has 32 lanes"),
        ("dtw", Strips(columns=100), "a lane's strip needs 400 registers"),
        ("viterbi", Strips(), "cells read earlier ones at constant distances"),
    ],
)
def test_a_schedule_that_cannot_run_is_refused_with_its_limit(name, schedule, limit):
    with pytest.raises(sg.DeviceError, match=f"cannot run this recurrence: .*{limit}"):
        launches(name, GALLERY[name].operands(9), schedule)


def test_the_source_has_the_users_names():
    [source] = sweep_launch("viterbi_batched", chains(256, 512, 32), Team(32)).sources()
    assert source.splitlines()[1] == "# team: 32 threads an entry"
    assert [name for name in ("E_ptr", "A_stride_0_", "# 4. Take the steps.") if name not in source] == []
