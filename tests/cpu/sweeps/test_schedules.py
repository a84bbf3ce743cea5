"""The gallery and generated recurrences, through every form of kernel."""

import numpy as np
import pytest

import semigemm as sg
from semigemm.cpu import Schedule, SweepSchedule
from tests.devices import On, assert_same
from tests.recurrences.checks import check_values
from tests.recurrences.gallery import GALLERY
from tests.recurrences.generator import Generated

SCHEDULES = {
    "cells": SweepSchedule("cells", lanes=4),
    "terms": SweepSchedule("terms", lanes=2),
    "batch": SweepSchedule("batch", lanes=4),
    "parts": SweepSchedule("cells", lanes=2, parts=3),
    "scalar": SweepSchedule("scalar"),
    "scalar-parts": SweepSchedule("scalar", parts=2),
    "terms-parts": SweepSchedule("terms", lanes=4, parts=2),
    "batch-parts": SweepSchedule("batch", lanes=2, parts=2),
    "rows": SweepSchedule("cells", lanes=4, rows=3),
    "rows-parts": SweepSchedule("cells", lanes=2, parts=2, rows=2),
    "wide": SweepSchedule("cells", lanes=32),
}
QUICK = {
    "cells": "forward_ragged backward dtw_banded edit_distance ctc cky_by_span knapsack optimal_staircases",
    "terms": "backward_ragged cky_by_width linear_filter automaton",
    "batch": "forward_ragged dtw_batched ctc_ragged",
    "parts": "dtw_batched floyd_warshall",
    "rows": "viterbi_batched",
}
USUAL = [form for form, schedule in SCHEDULES.items() if schedule.rows == 1]  # that many recurrences suit


def case(name, form, is_quick):
    return pytest.param(name, form, marks=() if is_quick else pytest.mark.full)


def runs(check, *arguments, **keywords):
    """Whether the check passes, rather than being refused for want of a loop to put the lanes along."""
    try:
        check(*arguments, **keywords)
    except sg.DeviceError as error:
        if "cannot run the recurrence" not in str(error):
            raise
        return False
    return True


def check_entry(name, schedule, size=19, device="cpu", **sizes):
    entry = GALLERY[name]
    operands = entry.operands(size, **sizes)
    found = sg.contract(entry.text, **operands, **entry.options, schedule=schedule, device=device)
    assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)


def launches(program, **operands):
    steps = program.explain(**operands).steps
    return [each.launch for each in steps if isinstance(each.launch.schedule, SweepSchedule)]


@pytest.mark.parametrize(
    ("name", "form"),
    [case(name, form, name in QUICK.get(form, "").split()) for form in SCHEDULES for name in GALLERY],
)
def test_the_gallery(name, form):
    if not runs(check_entry, name, SCHEDULES[form]):
        assert name not in QUICK.get(form, "").split()
        pytest.skip("it has no such loop")


@pytest.mark.parametrize(
    ("seed", "form"),
    [case(seed, form, seed < 2 and form in QUICK) for form in USUAL for seed in range(20)],
)
def test_generated_recurrences(seed, form):
    """Takes the first of a series that the schedule suits."""
    series = (Generated(f"{form} {seed} {attempt}", longest=11) for attempt in range(200))
    assert any(runs(check_values, each, On("cpu"), schedule=SCHEDULES[form]) for each in series)


@pytest.mark.parametrize("name", ["viterbi_batched", "backward_ragged"])
@pytest.mark.parametrize("states", [8, pytest.param(13, marks=pytest.mark.full), 21])
def test_terms_in_groups_and_packed_matrices(name, states):
    check_entry(name, SCHEDULES["cells"], size=6, states=states)


def test_entries_that_share_a_large_matrix_run_together():
    """The matrix is read across its rows, so it is packed too. The last task has one entry."""
    entry = GALLERY["forward_batched"]
    program = sg.compile(entry.text.replace("A[i,j]", "A[j,i]"), **entry.options)
    operands = entry.operands(5, states=100, batch=9)
    start, moves, scores = operands.values()
    row = start + scores[:, 0]
    for t in range(1, 5):
        row = np.logaddexp.reduce(row[:, None, :] + moves, axis=2) + scores[:, t]
    assert launches(program, **operands)[0].schedule.rows > 1
    assert_same(program(**operands), np.logaddexp.reduce(row, axis=1), tolerance=1e-12)


@pytest.mark.parametrize("form", ["cells", "terms", "batch"])
def test_nan_and_infinities_reach_just_the_entries_that_have_them(form):
    entry = GALLERY["forward_batched"]
    operands = entry.operands(7)
    operands["E"][0, 2, 1], operands["E"][1, 3], operands["E"][2, 6, 0] = np.nan, -np.inf, np.inf
    found = sg.contract(entry.text, **operands, **entry.options, schedule=SCHEDULES[form])
    rest = entry.reference(**operands | {"E": operands["E"][3:]})
    assert_same(found, [np.nan, -np.inf, np.inf, *rest], tolerance=entry.tolerance)


@pytest.mark.parametrize("form", ["cells", "batch"])
def test_a_fault_in_one_lane_is_reported(form):
    entry = GALLERY["ctc_batched"]
    operands = entry.operands(19)
    operands["z"][2, 9] = 77
    with pytest.raises(sg.SemigemmError, match="takes the value 77"):
        sg.contract(entry.text, **operands, **entry.options, schedule=SCHEDULES[form])


@pytest.mark.parametrize(
    ("name", "size", "sizes", "family"),
    [
        ("dtw", 5, {}, "scalar"),
        ("dtw", 2000, {}, "cells"),
        ("viterbi", 1000, {"states": 64}, "cells"),
        ("viterbi_batched", 100, {"states": 2, "batch": 1000}, "batch"),
        ("matrix_chain", 3, {}, "scalar"),
        ("cumulative_sum", 100_000, {}, "scalar"),
    ],
)
def test_each_kind_of_shape_gets_its_own_loops(name, size, sizes, family):
    entry = GALLERY[name]
    found = launches(sg.compile(entry.text, **entry.options), **entry.operands(size, **sizes))
    assert [launch.schedule.family for launch in found] == [family]


def test_a_long_filter_has_lanes_along_its_terms():
    program = sg.compile(GALLERY["linear_filter"].text.replace(",3,0", ",300,0"))
    (launch,) = launches(program, a=np.ones(300), x=np.ones(1000))
    assert launch.schedule.family == "terms"


def test_a_schedule_applies_only_to_its_own_kind_of_step():
    entry = GALLERY["viterbi"]

    def schedules(schedule):
        steps = sg.compile(entry.text, **entry.options, schedule=schedule).explain(**entry.operands(9)).steps
        return [each.launch.schedule for each in steps]

    (sweep, contraction), lanes = schedules(None), Schedule("depth", lanes=4)
    assert schedules(SCHEDULES["cells"]) == [SCHEDULES["cells"], contraction]
    assert schedules(lanes)[0] == sweep
    assert schedules(lanes)[1].family == "depth"


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("dtw", lambda: SweepSchedule("rows"), "no 'rows' sweeps"),
        ("dtw", lambda: SweepSchedule("cells"), "lanes must be from 2 to 128"),
        ("dtw", lambda: SweepSchedule("cells", lanes=6), "power of two"),
        ("dtw", lambda: SweepSchedule("scalar", parts=0), "parts must be from 1 to 256"),
        ("dtw", lambda: SweepSchedule("batch", lanes=2, rows=2), "rows must be from 1 to 1"),
        ("dtw_batched", lambda: SCHEDULES["rows"], "has no plain reduction over a matrix"),
        ("dtw", lambda: SCHEDULES["batch"], "has no batch"),
        ("dtw", lambda: SCHEDULES["terms"], "reduces over no index"),
        ("cumulative_sum", lambda: SCHEDULES["cells"], "one cell in each step"),
        ("cumulative_sum", lambda: SCHEDULES["scalar-parts"], "one cell in each step"),
    ],
)
def test_a_schedule_that_cannot_run_is_refused(name, make, message):
    with pytest.raises(sg.DeviceError, match=message):
        check_entry(name, make())


def test_the_source_has_the_users_names():
    entry = GALLERY["dtw"]
    (launch,) = launches(sg.compile(entry.text, **entry.options), **entry.operands(2000))
    (source,) = launch.sources()
    assert source.startswith("# D[0,0] := 0")
    assert all(text in source for text in ("length_of_i_", "load_lanes(y_ptr", "# 3. Work out cells_of_D."))
    assert not any(text in source for text in ("if True", "int64("))
    assert "length_of_i_" not in launch.identity()
