"""The passes over recurrences change the cost of a call, and never its result."""

import numpy as np
import pytest
from scipy.special import logsumexp

import semigemm as sg
from semigemm.passes.recurrent import chunks, factoring, pipeline, running, shifted
from semigemm.planning.sweeps import integers
from semigemm.runtime import runs
from tests.devices import On, assert_same, device_named, seeds
from tests.recurrences import gallery
from tests.recurrences.checks import check_values
from tests.recurrences.gallery import GALLERY
from tests.recurrences.generator import Generated


@pytest.fixture
def always(monkeypatch):
    """Makes every pass apply at any size and on any device. Gives the names of those that changed a graph."""
    changed = set()

    def passes(graph, large, splits_chains):
        for name, after in pipeline.recurrent_passes(graph, 8, splits_chains=True):
            if after.statements != graph.statements:
                changed.add(name)
            yield name, (graph := after)

    monkeypatch.setattr(runs, "recurrent_passes", passes)
    monkeypatch.setattr(chunks, "LEAST_STEPS", 3)
    monkeypatch.setattr(factoring, "_LEAST_TERMS", 1)
    monkeypatch.setattr(running, "_LEAST_CELLS", 1)
    monkeypatch.setattr(shifted, "_LEAST_REUSE", 1)
    monkeypatch.setattr(integers, "_LEAST_CELLS", 1)
    return changed


def called(on, text, operands, **options):
    """A call that no earlier test has planned."""
    return on.call(lambda device, **given: sg.compile(text, device=device, **options)(**given), **operands)


def forward(p, A, E):
    rows = [p + E[0]]
    with np.errstate(invalid="ignore"):
        for emission in E[1:]:
            rows.append(logsumexp(rows[-1][:, None] + A, axis=0) + emission)
    return np.array(rows)


def chain(steps, states, dtype, scale=1.0):
    rng = np.random.default_rng(steps)
    shapes = {"p": states, "A": (states, states), "E": (steps, states)}
    return {name: (scale * rng.normal(size=shape)).astype(dtype) for name, shape in shapes.items()}


TABLE = "a[0,j] := p[j] * E[0,j];  a[t,j] := a[t-1,i] * A[i,j] * E[t,j]"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "data", ["normal", "spread", "left to right", "impossible", "unreachable", "nan", "infinite"]
)
def test_shifted_exponentials_are_right_for_any_data(on, dtype, data):
    operands = chain(40, 6, dtype, scale=500 if data == "spread" else 1)
    if data == "left to right":
        operands["A"][~(np.eye(6, dtype=bool) | np.eye(6, k=1, dtype=bool))] = -np.inf
        operands["E"][:, 0] -= 30
    if data == "impossible":
        operands["E"][20] = -np.inf
    if data == "unreachable":  # until an infinity meets the zero on the way there
        operands["A"][:, 3], operands["E"][37, 2] = -np.inf, np.inf
    if data in ("nan", "infinite"):
        operands["E"][37, 2] = np.nan if data == "nan" else np.inf
    assert "shifted exponentials" in sg.compile(TABLE, semiring="log").explain(**operands).passes
    expected = forward(**{name: array.astype("float64") for name, array in operands.items()})
    found = on.contract(TABLE, **operands, semiring="log")
    assert_same(found, expected, dtype, tolerance=1e-5 if dtype == "float32" else 1e-12)


def test_log_keeps_the_differences_of_states_over_100000_steps(on):
    operands = chain(100_000, 4, "float32")
    operands["A"][0, 1] = operands["A"][2, 0] = -np.inf
    text = f"{TABLE};  odds[j] := a[-1,j] - a[-1,0];  z := a[-1,j];  return odds, z"
    odds, z = on.contract(text, **operands, semiring="log")
    weights, total = np.exp(operands["p"].astype("float64")), 0.0
    transitions = np.exp(operands["A"].astype("float64"))
    for step, emission in enumerate(np.exp(operands["E"].astype("float64"))):
        weights = (weights @ transitions if step else weights) * emission
        total, weights = total + np.log(weights.sum()), weights / weights.sum()
    assert_same(odds, np.log(weights / weights[0]), "float32", tolerance=1e-5)
    assert_same(z, total, "float32", tolerance=2e-7)


def test_a_long_float32_sum_does_not_drift(on):
    x = np.full(200_000, 0.1, "float32")
    assert_same(on.contract(gallery.CUMULATIVE_SUM, x=x), np.cumsum(x, dtype="float64"), "float32", 1e-7)


@pytest.mark.parametrize("name", ["forward_ragged", "viterbi", "backward_ragged", "ctc"])
def test_a_chain_in_chunks_gives_the_same(on, always, name):
    entry = GALLERY[name]
    operands = entry.operands(size=29)
    found = called(on, entry.text, operands, **entry.options)
    assert "chunks" in always
    assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)


def test_chunks_do_not_turn_an_infinity_into_nan(on, always):
    operands = chain(29, 3, "float64")
    operands["A"][1, 2] = np.inf
    found = called(on, f"{TABLE};  last[j] := a[-1,j]", operands, semiring="max_plus")
    assert "chunks" in always
    assert_same(found, np.full(3, np.inf))


def test_the_transfers_of_a_long_log_chain_are_plain_products():
    program = sg.compile(TABLE, semiring="log", device=device_named("simulator"))
    passes = program.explain(**chain(4096, 8, "float32")).passes
    assert "sum of transfers" in passes["shifted exponentials"]


def test_three_factors_are_contracted_in_pairs():
    operands = {"e": np.zeros((30, 16)), "R": np.zeros((16, 16, 16)), "n": 30}
    explanation = sg.compile(gallery.CKY_BY_WIDTH, semiring="max_plus").explain(**operands)
    assert explanation.terms < 30**3 * 16**3 / 5


@pytest.mark.parametrize("name", ["dtw", "edit_distance", "global_alignment", "local_alignment"])
def test_a_table_that_is_not_returned_keeps_only_its_live_cells(name):
    entry = GALLERY[name]
    assert sg.compile(entry.text, **entry.options).explain(**entry.operands(100_000)).memory < 20e6


WARPING_OF_POINTS = """
    (+) d[i,j] := (X[i,k] - Y[j,k])**2
    D[0,0] := 0
    D[i+1,j+1] := (D[i,j] ⊕ D[i,j+1] ⊕ D[i+1,j]) * d[i,j]
    cost := D[-1,-1]
"""


def test_a_large_temporary_that_a_recurrence_reads_is_not_stored(on, always):
    X, Y = np.random.default_rng(0).integers(9, size=(2, 12, 3)).astype(float)
    D = np.full((13, 13), np.inf)
    D[0, 0] = 0
    for i, j in np.ndindex(12, 12):
        D[i + 1, j + 1] = min(D[i, j], D[i, j + 1], D[i + 1, j]) + np.sum((X[i] - Y[j]) ** 2)
    assert called(on, WARPING_OF_POINTS, {"X": X, "Y": Y}, semiring="min_plus") == D[-1, -1]
    assert "inlining" in always
    points = np.zeros((100_000, 3))
    assert sg.compile(WARPING_OF_POINTS, semiring="min_plus").explain(X=points, Y=points).memory < 20e6


def test_a_table_is_reduced_while_it_is_made(on, always):
    entry = GALLERY["local_alignment"]
    operands = entry.operands(size=13)
    assert called(on, entry.text, operands, **entry.options) == entry.reference(**operands)
    assert "running totals" in always


@pytest.mark.parametrize("step", [3, 2**27, 2**58])
def test_integers_are_narrowed_only_as_far_as_they_can_grow(on, always, step):
    text = "(max) s[0,j] := x[0,j];  (max) s[t,j] := s[t-1,i] + A[i,j]"
    lowest = np.iinfo("int64").min
    operands = {"x": np.array([[1, lowest]]), "A": np.array([[step, lowest], [0, 0]])}
    found = called(on, f"{text}  (t in 1:20)", operands)
    assert_same(found, [[1 + t * step, lowest] for t in range(20)], "int64")
    if step > 2**57:
        with pytest.raises(OverflowError):
            called(on, f"{text}  (t in 1:40)", operands)


def test_edit_distance_needs_no_check_and_no_wide_integers():
    entry = GALLERY["edit_distance"]
    explanation = sg.compile(entry.text).explain(**entry.operands(1000))
    (sweep,) = (scheduled.step for scheduled in explanation.steps if hasattr(scheduled.step, "locals"))
    assert sweep.spec.locals == ("int32",)
    assert len(sweep.writes) == 1


@pytest.mark.parametrize(("name", "seed"), seeds("cpu", 6, 600))
def test_generated_recurrences_with_every_pass(always, name, seed):
    check_values(Generated(1000 + seed), On(device_named(name)))
