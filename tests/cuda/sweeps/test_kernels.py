"""Every kernel for recurrences, at tiny sizes, gives what the textbook's loops and the model do."""

import random

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Cooperative, Strips, Team
from tests.devices import assert_same, whole_numbers
from tests.paths_cuda import STRIP_PATHS, SWEEP_PATHS
from tests.recurrences.checks import check_arg, check_gradients, check_values
from tests.recurrences.gallery import GALLERY
from tests.recurrences.generator import Generated
from tests.statements import strided

STENCILS = [name for name in GALLERY if any(part in name for part in ("dtw", "edit", "alignment", "stair"))]
SCHEDULES = list(SWEEP_PATHS.values())


def check(on, name, schedule, size=5, **sizes):
    """The operands are strided views, some of them reversed."""
    entry, rng = GALLERY[name], random.Random(name)
    operands = entry.operands(size, **sizes)
    views = {key: strided(x, rng) if isinstance(x, np.ndarray) else x for key, x in operands.items()}
    found = on.contract(entry.text, **views, **entry.options, schedule=schedule)
    assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)


def cases(quick, total):
    return [pytest.param(seed, marks=[] if seed < quick else pytest.mark.full) for seed in range(total)]


def pairs(names, paths):
    """Each name with every path, of which all but one need `--full`."""
    return [
        pytest.param(name, path, marks=[] if at % len(paths) == turn else pytest.mark.full)
        for at, name in enumerate(names)
        for turn, path in enumerate(paths)
    ]


@pytest.mark.parametrize(("name", "path"), pairs(GALLERY, SWEEP_PATHS))
def test_the_gallery_by_teams(on_cuda, name, path):
    check(on_cuda, name, SWEEP_PATHS[path], size=4)


@pytest.mark.parametrize(("name", "path"), pairs(STENCILS, STRIP_PATHS))
def test_the_gallery_in_strips(on_cuda, name, path):
    for size in (3, 6):
        check(on_cuda, name, STRIP_PATHS[path], size)


@pytest.mark.parametrize("seed", cases(14, 700))
def test_generated_recurrences(on_cuda, seed):
    check_values(Generated(seed, longest=5), on_cuda, schedule=SCHEDULES[seed % len(SCHEDULES)])


@pytest.mark.parametrize("seed", cases(3, 140))
def test_generated_gradients(on_cuda, seed):
    case = Generated(seed, longest=5, smooth=True)
    check_gradients(case, on_cuda, schedule=SCHEDULES[seed % len(SCHEDULES)])


@pytest.mark.parametrize("seed", cases(3, 140))
def test_generated_derivations(on_cuda, seed):
    case = Generated(seed, longest=5, smooth=True, semirings=["max_plus", "min_plus"])
    check_arg(case, on_cuda, schedule=SCHEDULES[seed % len(SCHEDULES)])


WALKS = [Team(32), Team(8, lanes=2), Team(1), Team(32, lanes=32), Team(4, shared=False), Team(64)]


@pytest.mark.parametrize("seed", cases(2, 120))
def test_generated_derivations_by_any_team(on_cuda, seed, monkeypatch):
    """`schedule=` does not apply to a walk, so the choice is replaced."""
    monkeypatch.setattr("semigemm.cuda.backend.best_schedule", lambda *_: WALKS[seed % len(WALKS)])
    check_arg(Generated(200 + seed, longest=5, smooth=True, semirings=["max_plus", "min_plus"]), on_cuda)


@pytest.mark.parametrize("seed", cases(2, 200))
def test_generated_stencils(on_cuda, seed):
    """Two tables read each other at random distances and in a random direction."""
    rng = random.Random(seed)
    signs, lengths = [rng.choice("+-") for _ in "ij"], [rng.randint(4, 7) for _ in "ij"]

    def read(up, left):
        subscripts = (f"pad({i}{sign}{d},2)" for i, sign, d in zip("ij", signs, (up, left), strict=True))
        return f"{rng.choice('PQ')}[b,{','.join(subscripts)}]"

    def reads():
        distances = [(1, 0), (0, 1), (rng.randint(0, 2), rng.randint(1, 2)), (2, rng.randint(0, 2))]
        return " ⊕ ".join(read(*distance) for distance in distances)

    text = f"""
        P[b,i,j] := ({reads()} ⊕ x[b,i]) * c[i,j]
        Q[b,i,j] := ({reads()} ⊕ P[b,i,j]) * y[b,j] * x[b,i]
        z[b] := Q[b,{rng.randrange(3)},-1]
        return P, z
    """
    operands = {"x": whole_numbers(seed, 3, lengths[0]), "y": whole_numbers(seed + 1, 3, lengths[1])}
    operands["c"] = whole_numbers(seed + 2, *lengths)
    schedule = rng.choice(list(STRIP_PATHS.values()))
    found = on_cuda.contract(text, **operands, semiring="max_plus", schedule=schedule)
    assert_same(found, sg.contract(text, **operands, semiring="max_plus", device="cpu"))


@pytest.mark.parametrize(
    "schedule",
    [Cooperative(1, 64, entries=2), Cooperative(2, 64, entries=4), Team(64), None],
    ids=["two teams", "one team", "no tile", "chosen"],
)
@pytest.mark.parametrize("name", ["forward_ragged", "viterbi_ragged", "backward_ragged"])
def test_more_states_than_a_warp_has_lanes(on_cuda, name, schedule):
    check(on_cuda, name, schedule, size=2, states=37, batch=5)


@pytest.mark.parametrize("schedule", [Team(32, shared=False), Cooperative(1, 32), Strips(32, 1)], ids=str)
def test_teams_take_several_entries_in_turn(on_cuda, schedule, monkeypatch):
    monkeypatch.setattr("semigemm.cuda.sweeps.teams._WAVES", 1)
    check(on_cuda, "dtw_batched", schedule, size=1, batch=11)


@pytest.mark.parametrize("schedule", [Team(4), Cooperative(2, 32, entries=2), Strips(2, 2)], ids=str)
def test_offsets_and_indices_in_64_bits(on_cuda, schedule, monkeypatch):
    """Nothing is proved short, as it would not be in an array of billions."""
    from semigemm.cuda.sweeps import positions

    monkeypatch.setattr(positions, "is_short", lambda interval: False)
    for module in ("positions", "spreads"):
        monkeypatch.setattr(f"semigemm.cuda.sweeps.{module}.LONGEST_SHORT_LOOP", 0)
    monkeypatch.setattr("semigemm.cuda.sweeps.teams.shortened", positions.shortened.__wrapped__)
    monkeypatch.setattr("semigemm.cuda.sweeps.cooperative.shortened", positions.shortened.__wrapped__)
    names = ["dtw_batched"] if isinstance(schedule, Strips) else ["viterbi_ragged", "cky_by_span", "ctc"]
    for name in names:
        check(on_cuda, name, schedule, size=3)


@pytest.mark.parametrize(
    ("dtype", "schedule"),
    [
        ("complex64", Team(1)),
        ("complex64", Strips(2, 2)),
        ("float16", Team(8, lanes=2)),
        ("int8", Strips(2, 2)),
        ("complex128", Cooperative(2, 32, entries=2)),
        ("uint16", Cooperative(2, 32, entries=2)),
    ],
    ids=str,
)
def test_other_dtypes(on_cuda, dtype, schedule):
    rng = np.random.default_rng(0)
    name = "dtw_batched" if isinstance(schedule, Strips) else "forward_batched"
    text, operands = GALLERY[name].text.replace(":= 0", ":= 1").replace("abs", ""), GALLERY[name].operands(3)
    values = [0, 1, 1j] if "complex" in dtype else [0, 1]
    operands = {key: rng.choice(values, x.shape).astype(dtype) for key, x in operands.items()}
    expected = sg.contract(text, **operands, semiring="plus_times", device="cpu")
    found = on_cuda.contract(text, **operands, semiring="plus_times", schedule=schedule)
    assert np.any(expected)
    assert_same(found, expected, expected.dtype)


def test_a_masked_term_does_not_load_the_row_that_is_being_made(on_cuda):
    check(on_cuda, "cky_by_width", Team(32, lanes=1))


def test_an_empty_operand_is_not_loaded_ahead(on_cuda):
    text, word = GALLERY["edit_distance"].text, np.arange(5)
    assert on_cuda.contract(text, a=word[:0], b=word, schedule=Team(32)) == 5


@pytest.mark.parametrize("schedule", [Team(32), Cooperative(2, 32), Strips(2, 2)], ids=str)
def test_a_symbol_out_of_range_is_reported(on_cuda, schedule):
    entry = GALLERY["local_alignment"]
    operands = entry.operands(5)
    operands["b"][3] = 77
    with pytest.raises(IndexError, match="77"):
        on_cuda.contract(entry.text, **operands, **entry.options, schedule=schedule)
