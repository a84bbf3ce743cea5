"""How threads share a sweep, and how Ctrl-C stops one."""

import numpy as np
import pytest

import semigemm as sg
from semigemm.cpu import SweepSchedule, pool, threads
from tests.cpu.sweeps.test_schedules import SCHEDULES, check_entry, launches
from tests.devices import python
from tests.recurrences.gallery import GALLERY


@pytest.mark.parametrize(
    ("name", "size", "sizes", "is_cut"),
    [("forward_batched", 300, {"states": 21, "batch": 64}, False), ("floyd_warshall", 400, {}, True)],
)
def test_any_number_of_threads_is_used_and_gives_the_same_bits(name, size, sizes, is_cut, monkeypatch):
    entry, crews, share, results = GALLERY[name], [], threads.share, set()
    operands = entry.operands(size, **sizes)

    def recording(work, tasks, chunks, crew, long_tasks):
        crews.append(crew)
        share(work, tasks, chunks, crew, long_tasks)

    monkeypatch.setattr(threads, "share", recording)
    for count in (1, 2, 3):
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(count))
        program = sg.compile(entry.text, **entry.options)
        crews.clear()
        results.add(program(**operands).tobytes())
        assert max(crews, default=1) == count
        assert [launch.schedule.parts for launch in launches(program, **operands)] == [count if is_cut else 1]
    assert len(results) == 1


def test_shared_steps_wait_for_no_thread_that_has_not_started(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    monkeypatch.setattr(pool.Pool, "submit", lambda self, errand: False)
    check_entry("dtw_batched", SCHEDULES["parts"])


def test_more_threads_than_cores_keep_the_steps_in_order(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "6")
    entry = GALLERY["dtw_batched"]
    operands, shared = entry.operands(1500), SweepSchedule("cells", lanes=2, parts=6)
    found = sg.contract(entry.text, **operands, **entry.options, schedule=shared)
    np.testing.assert_array_equal(found, sg.contract(entry.text, **operands, **entry.options))


def test_ctrl_c_stops_a_recurrence_of_any_shape():
    """Each of these would take hours. The signal comes once its kernel is loaded."""
    program = """
        import os, signal, threading
        import numpy as np, semigemm as sg
        from semigemm.cpu import SweepSchedule, threads

        def share(*given, share=threads.share):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            share(*given)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threads.share = share
        row = "a[0,j] := x[j];  (max) a[t,j] := sin(a[t-1,i] * x[j]) + y[k] * w[t];  z := a[-1,0]"
        chain = "a[b,0] := x[b];  a[b,t] := sin(a[b,t-1]) + w[t];  z[b] := a[b,-1]"
        jobs = {
            "steps": (chain, None, {"x": 1, "w": 10**12}),
            "entries": (chain, None, {"x": 10**6, "w": 10**7}),
            "terms": (row.replace("+ y[k] *", "* y[k] +"), None, {"x": 2, "y": 10**13, "w": 3}),
            "cells": (row, SweepSchedule("cells", 2, parts=2), {"x": 10**6, "y": 2, "w": 3}),
        }
        for name, (text, schedule, lengths) in jobs.items():
            operands = {name: np.broadcast_to(0.5, length) for name, length in lengths.items()}
            try:
                sg.contract(text, **operands, schedule=schedule)
            except KeyboardInterrupt:
                print(name)
    """
    assert python(program).split() == ["steps", "entries", "terms", "cells"]
