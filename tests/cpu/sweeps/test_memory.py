"""What a sweep's kernel touches and takes, on this processor and on others."""

import tracemalloc

import numpy as np
import pytest

import semigemm as sg
from semigemm.cpu import SweepSchedule
from semigemm.cpu.backend import CpuBackend
from semigemm.cpu.primitives.pipeline import optimised
from tests.cpu.sweeps.test_schedules import SCHEDULES, check_entry, launches
from tests.cpu.test_kernels import NEON, PROCESSORS, at_the_edge
from tests.devices import assert_same
from tests.recurrences.gallery import GALLERY


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("dtw_batched", "parts"),
        ("edit_distance", "cells"),
        ("ctc", "cells"),
        ("backward", "cells"),
        ("backward_ragged", "terms"),
        ("forward_ragged", "batch"),
    ],
)
@pytest.mark.parametrize("last", [True, False])
def test_lanes_that_are_not_live_touch_no_memory(name, form, last):
    """Each operand ends, or starts, beside a page that may not be read."""
    entry = GALLERY[name]
    operands = entry.operands(19)
    fenced = {name: at_the_edge(array, last) for name, array in operands.items()}
    found = sg.contract(entry.text, **fenced, **entry.options, schedule=SCHEDULES[form])
    assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_reversed_and_strided_operands(dtype):
    entry = GALLERY["dtw"]
    operands = entry.operands(19)
    x, y = (array.astype(dtype) for array in operands.values())
    views = {"x": x[::-1].copy()[::-1], "y": np.repeat(y, 3)[::3]}
    found = sg.contract(entry.text, **views, **entry.options, schedule=SCHEDULES["cells"])
    assert_same(found, entry.reference(**operands))


@pytest.mark.parametrize("processor", PROCESSORS[1:])
def test_narrower_processors(processor):
    check_entry("ctc", SweepSchedule("cells", lanes=4, parts=2), device=CpuBackend(processor))


def test_a_kernel_compiles_for_neon():
    entry = GALLERY["dtw"]
    program = sg.compile(entry.text, **entry.options, schedule=SCHEDULES["parts"], device=CpuBackend(NEON))
    (launch,) = launches(program, **entry.operands(19))
    assert "fmin" in NEON.machine().emit_assembly(optimised(launch.identity(), NEON))


@pytest.mark.parametrize("count", [1, 3])
def test_scratch_is_what_a_call_takes(count, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(count))
    entry = GALLERY["dtw_batched"]
    program, operands = sg.compile(entry.text, **entry.options), entry.operands(4000, batch=6)
    (launch,) = launches(program, **operands)
    assert count * 4 * 4000 * 8 < launch.scratch < count * 4 * 4100 * 8  # four anti-diagonals a thread
    program(**operands)
    tracemalloc.start()
    program(**operands)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert launch.scratch <= peak < launch.scratch + 30_000
