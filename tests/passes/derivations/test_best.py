"""`.arg` lists the cells of a winning derivation."""

from itertools import pairwise

import numpy as np
import pytest

import semigemm as sg
from tests import algebras
from tests.devices import On, assert_same, device_named, seeds
from tests.passes.derivations import enumerations
from tests.passes.derivations.enumerations import MOVES, chain_weight, listed
from tests.recurrences import gallery
from tests.recurrences.checks import check_arg
from tests.recurrences.gallery import GALLERY
from tests.recurrences.generator import Generated

CHAIN = GALLERY["viterbi"].operands(4)
ROWS = "a[0,j] := p[j] * E[0,j];  a[t,j] := a[t-1,i] * A[i,j] * E[t,j]"


@pytest.mark.parametrize(
    ("name", "semiring", "array", "derivations"),
    [
        ("viterbi", "max_plus", "a", enumerations.chains),
        ("dtw", "min_plus", "D", enumerations.warpings),
        ("ctc", "max_plus", "a", enumerations.alignments),
        ("cky_by_width", "max_plus", "c", enumerations.parses),
    ],
)
def test_the_path_is_the_best_of_all_derivations(on, name, semiring, array, derivations):
    for seed, size in [(0, 4), (1, 4), (2, 4), (3, 1)]:
        operands = GALLERY[name].operands(size, seed)
        value, indices = on.argcontract(GALLERY[name].text, **operands, semiring=semiring)
        weights = dict(derivations(**operands))
        best = (max if semiring == "max_plus" else min)(weights.values())
        assert indices[array].dtype == np.int64
        assert weights[listed(indices[array])] == pytest.approx(best) == value


@pytest.mark.parametrize(("name", "seed"), [*seeds("cpu", 5, 300), *seeds("simulator", 1, 40)])
def test_generated_recurrences(name, seed):
    case = Generated(seed, smooth=True, semirings=["max_plus", "min_plus"])
    try:
        check_arg(case, On(device_named(name)))
    except sg.NotationError as error:
        if "is defined twice" not in str(error):
            raise
        pytest.skip("the program has a piece that can define no cell, which the parser refuses")


@pytest.mark.parametrize("check", [True, False])
def test_ragged_chains_have_a_row_for_each_time(on, check):
    entry = GALLERY["viterbi_ragged"]
    operands = entry.operands(40, states=5)
    value, indices = on.argcontract(entry.text, **operands, **entry.options, check=check)
    assert list(indices) == ["j", "a"]
    assert indices["a"].shape == (5, 40, 3)
    for b, length in enumerate(operands["L"]):
        cells = listed(indices["a"][b])
        assert [cell[:2] for cell in cells] == [(b, t) for t in range(length)]
        assert indices["j"][b] == (cells[-1][2] if cells else -1)
        if cells:
            assert chain_weight(cells, operands["p"], operands["A"], operands["E"][b]) == value[b]


@pytest.mark.parametrize(
    ("name", "sizes"), [("viterbi_ragged", {"states": 19, "batch": 3}), ("cky_by_span", {"symbols": 8})]
)
def test_a_search_that_lanes_share_finds_the_same_first_winner(name, sizes):
    text, operands = GALLERY[name].text, GALLERY[name].operands(3, **sizes)
    found, expected = (
        sg.argcontract(text, **operands, semiring="max_plus", device=device_named(device))[1]
        for device in ("simulator", "cpu")
    )
    assert_same(tuple(found.values()), tuple(expected.values()))


def test_a_backward_recurrence_is_listed_as_it_is_made(on_any):
    value, indices = on_any.argcontract(gallery.BACKWARD, **CHAIN, semiring="max_plus")
    assert indices["r"][:, 0].tolist() == [3, 2, 1, 0]
    assert chain_weight(listed(indices["r"])[::-1], **CHAIN) == value


@pytest.mark.parametrize("semiring", ["min_plus", "branching"])
def test_ties_go_to_the_lowest_position_and_the_first_argument(on_any, semiring):
    semiring = algebras.semiring(semiring)
    flat = {name: np.zeros_like(array) for name, array in CHAIN.items()}
    assert not on_any.argcontract(gallery.FORWARD, **flat, semiring=semiring)[1]["a"][:, 1].any()
    _, indices = on_any.argcontract(gallery.WARPING, x=np.zeros(2), y=np.zeros(3), semiring=semiring)
    assert listed(indices["D"]) == ((0, 0), (1, 1), (1, 2), (2, 3))


def test_edit_distance_needs_no_semiring(on_any):
    a, b = (np.array([*map(ord, word)]) for word in ("kitten", "sitting"))
    distance, indices = on_any.argcontract(gallery.EDIT_DISTANCE, a=a, b=b)
    assert distance == 3
    assert listed(indices["D"]) == (*((i, i) for i in range(7)), (6, 7))
    distance, indices = on_any.argcontract(gallery.EDIT_DISTANCE, a=a, b=a)  # 0 is no missing path here
    assert (distance, listed(indices["D"])) == (0, tuple((i, i) for i in range(7)))


def test_each_array_of_an_alignment_has_its_entry(on):
    entry = GALLERY["global_alignment"]
    operands = entry.operands(12, 1)
    a, b, S, opening, extension = operands.values()
    score, indices = on.argcontract(entry.text, **operands, **entry.options)
    cells = sorted((cell, name) for name in "MXY" for cell in listed(indices[name]))
    assert (cells[0][0], cells[-1][0]) == ((0, 0), (13, 12))
    total = 0
    for ((i, j), before), (cell, name) in pairwise(cells):
        assert (cell[0] - i, cell[1] - j) == MOVES["MXY".index(name)]
        total += S[a[i], b[j]] if name == "M" else extension if name == before else opening
    assert total == score


def test_where_takes_one_branch(on):
    operands = GALLERY["knapsack"].operands(9, 2)
    operands["w"] += 1
    best, indices = on.argcontract(gallery.KNAPSACK, **operands)
    used = np.diff(indices["K"][:, 1])
    assert_same(used, np.where(used > 0, operands["w"], 0))
    assert operands["v"][used > 0].sum() == best


def test_a_tree_has_just_the_rows_that_it_needs(on_any):
    operands = {"d": np.array([30, 35, 15, 5, 10, 20, 25]), "n": 6}  # ((A (B C)) ((D E) F))
    cost, indices = on_any.argcontract(gallery.MATRIX_CHAIN, **operands)
    assert cost == 15125
    assert listed(indices["m"]) == (*((i, i) for i in range(6)), (1, 2), (3, 4), (0, 2), (3, 5), (0, 5))
    assert indices["m"].shape == (11, 2)


def test_a_measured_length_does_not_depend_on_earlier_calls(on):
    text = "f[0] := 1;  f[i] := where(x[i], f[i-1] + f[0], 1);  z := f[-1]"
    for x, cells in [([1, 1, 1, 1], [0, 1, 2, 3]), ([1, 1, 1, 0], [3]), ([1, 0, 1, 1], [0, 1, 2, 3])]:
        assert on.argcontract(text, x=np.array(x, bool))[1]["f"][:, 0].tolist() == cells


def test_a_shared_cell_is_listed_once(on):
    text = (
        "N[i,0] := 1.0;  N[0,j] := 1.0;  N[i,j] := N[i-1,j] + N[i,j-1]  (i in 1:n, j in 1:n);  z := N[-1,-1]"
    )
    cells = listed(on.argcontract(text, n=40)[1]["N"])
    assert sorted(cells) == list(np.ndindex(40, 40))[1:]
    places = {cell: place for place, cell in enumerate(cells)}
    assert all(places[i - 1, j] < places[i, j] > places[i, j - 1] for i, j in cells if i and j)


def test_the_last_statement_may_be_a_piece(on_any):
    table, indices = on_any.argcontract(ROWS, **CHAIN, semiring="max_plus")
    assert indices["a"].shape == (4, 3, 4, 2)
    for t, j in np.ndindex(table.shape):
        cells = listed(indices["a"][t, j])
        assert cells[-1] == (t, j)
        assert chain_weight(cells, **CHAIN) == table[t, j]
        assert indices["i"][t, j] == (cells[-2][1] if t else -1)


def test_a_path_passes_through_statements_finalisers_and_other_recurrences(on):
    text = """
        s[0] := x[0];  s[i] := s[i-1] + x[i]
        unused[0] := 0;  unused[i] := unused[i-1] + x[i]
        half[i+_] := s[i+0] / 2  (i in 1:6)
        best[0] := half[0];  best[i] := max(best[i-1], half[i])
        (max) top := best[k+3] + where(unused[0] < 1, 0, 1) |> max(_, least[0])  (k in -3:1)
        result := -top
    """
    x = np.array([1.0, 1, 4, -3, 1, 9])
    result, indices = on.argcontract(text, x=x, least=np.zeros(1))
    assert result == -3
    assert {name: listed(rows) for name, rows in indices.items()} == {
        "s": ((0,), (1,), (2,)),
        "unused": (),
        "best": ((1,),),
    }
    result, indices = on.argcontract(text, x=x, least=np.full(1, 7.0))
    assert result == -7
    assert not any(map(listed, indices.values()))


def test_each_rank_of_a_top_k_has_its_own_path(on):
    text = "s[0] := x[0];  s[i] := s[i-1] + x[i];  (max 5) z[r] := s[i] |> max(_, 2)"
    values, indices = on.argcontract(text, x=np.array([1.0, 4, -2, -3]))
    assert values[:4].tolist() == [5, 3, 2, 2]
    assert [len(listed(rows)) for rows in indices["s"]] == [2, 3, 0, 0, 0]


def test_winners_count_as_the_user_does_and_a_write_comes_after_the_walk(on_any):
    text = "s[0] := x[0];  s[i] := max(s[i-1], x[i]);  (max) x[0] = s[k+2] - k  (k in -2:2)"
    x = np.array([1.0, 5, 2, 3])
    _, indices = on_any.argcontract(text, x=x)
    assert x[0] == 6
    assert indices["k"].tolist() == [-1] * 4
    assert [listed(rows) for rows in indices["s"]] == [((1,),), (), (), ()]


@pytest.mark.parametrize("bad", [-np.inf, np.nan])
def test_an_impossible_or_undefined_sequence_has_no_path(on, bad):
    operands = GALLERY["viterbi_batched"].operands(4)
    operands["E"][1, 2] = bad
    _, indices = on.argcontract(gallery.FORWARD_BATCHED, **operands, semiring="max_plus")
    assert [len(listed(rows)) for rows in indices["a"]] == [4, 0, 4, 4, 4]
    x, y = np.array([0, bad, 0]), np.zeros(2)
    assert not listed(on.argcontract(gallery.WARPING, x=x, y=y, semiring="min_plus")[1]["D"])
    assert not listed(on.argcontract("s[0] := 0;  s[i+1] := s[i] + x[i];  z := s[-1]", x=x)[1]["s"])


def test_empty_axes(on_any):
    operands = GALLERY["viterbi_batched"].operands(4, batch=0)
    assert on_any.argcontract(gallery.FORWARD_BATCHED, **operands, semiring="max_plus")[1]["a"].size == 0
    _, indices = on_any.argcontract(gallery.WARPING, x=np.zeros(0), y=np.zeros(0), semiring="min_plus")
    assert listed(indices["D"]) == ((0, 0),)
    _, indices = on_any.argcontract(gallery.WARPING, x=np.zeros(0), y=np.zeros(3), semiring="min_plus")
    assert not listed(indices["D"])


@pytest.mark.parametrize("name", ["widest_staircase", "shortest_cheapest_staircase"])
def test_a_users_semiring_has_paths_whose_weight_is_the_value(on, name):
    entry = GALLERY[name]
    operands, algebra = entry.operands(5, 3), algebras.ALGEBRAS[entry.semiring]
    values, indices = on.argcontract(entry.text, **operands, **entry.options)

    def element(arrays, cell):
        return tuple(array[cell] for array in arrays) if isinstance(arrays, tuple) else arrays[cell]

    for at in np.ndindex(5, 6):
        cells, weight = listed(indices["N"][at]), algebra.one
        assert len(cells) == (0 if element(values, at) == algebra.zero else sum(at) + 1)
        for cell in cells:
            weight = algebra.times(weight, element(operands["c"], cell))
        assert not cells or (weight, cells[-1]) == (element(values, at), at)


def test_times_is_no_choice_even_where_it_is_a_minimum(on):
    text = "w[0] := x[0];  w[i] := w[i-1] * x[i] ⊕ y[i];  z := w[-1]"
    width, indices = on.argcontract(text, x=np.array([9.0, 5, 3]), y=np.zeros(3), semiring="max_min")
    assert (width, indices["w"][:, 0].tolist()) == (3, [0, 1, 2])


def test_booleans_give_a_witness(on):
    operands = GALLERY["automaton"].operands(6)
    reached, indices = on.argcontract(gallery.AUTOMATON, **operands, semiring="boolean")
    for at in np.ndindex(reached.shape):
        states = [state for _, state in listed(indices["r"][at])]
        assert len(states) == (at[0] + 1 if reached[at] else 0)
        assert all(
            operands["T"][letter][move]
            for letter, move in zip(operands["word"], pairwise(states), strict=False)
        )


def test_integers_with_infinities(on_any):
    operands = GALLERY["viterbi_batched"].operands(6)
    operands["A"][0] = operands["E"][2, 3] = -np.inf
    least = np.iinfo(np.int32).min
    whole = {name: np.maximum(array, least).astype(np.int32) for name, array in operands.items()}
    found, expected = (
        on_any.argcontract(gallery.FORWARD_BATCHED, **given, semiring="max_plus")[1]
        for given in (whole, operands)
    )
    assert_same(found["a"], expected["a"])
    assert not listed(found["a"][2])


def test_a_reduction_with_no_terms_has_no_links(on_any):
    text = "s[0] := 1.0;  (max) s[i] := s[i-1] + w[k] |> max(_, 2)  (i in 1:3);  z := s[-1]"
    assert listed(on_any.argcontract(text, w=np.zeros(0))[1]["s"]) == ((2,),)


def test_a_long_float32_chain(on):
    operands = GALLERY["viterbi"].operands(70_000)
    single = {name: array.astype(np.float32) for name, array in operands.items()}
    value, indices = on.argcontract(gallery.FORWARD, **single, semiring="max_plus")
    assert value.dtype == np.float32
    assert chain_weight(listed(indices["a"]), **operands) == value


def test_tensors_keep_their_gradients():
    torch = pytest.importorskip("torch")
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in CHAIN.items()}
    tensors["E"] = E = torch.tensor(np.random.default_rng(0).normal(size=(4, 3)), requires_grad=True)
    value, indices = sg.argcontract(gallery.FORWARD, **tensors, semiring="max_plus")
    value.backward()
    assert torch.equal(E.grad.nonzero(), indices["a"])


def test_a_walk_fits_the_memory_limit_or_is_refused():
    operands = GALLERY["viterbi"].operands(100)
    assert sg.argcontract(gallery.FORWARD, **operands, semiring="max_plus", memory_limit=20_000)[1]["a"].size
    with pytest.raises(sg.ShapeError, match=r"the paths through a needs .* over memory_limit"):
        sg.argcontract(ROWS, **operands, semiring="max_plus", memory_limit=20_000)


@pytest.mark.parametrize(
    ("text", "semiring", "message"),
    [
        (f"{ROWS};  z := a[-1,0]", "log", r"that of log does not(.|\n)*pass through a\[t,j\]"),
        ("a[0] := 0;  a[t] := a[t-1] ⊕ E[t,0]", "log", "that of log does not"),
        ("a[0] := 0;  a[t] := a[t-1] * E[t,0];  y[t+u] := a[t] * E[u,0]", "max_plus", "a scatter"),
        (f"{ROWS};  u := a[-1,0];  z := p[a] * u", "max_plus", "would share a key"),
    ],
)
def test_refusals(text, semiring, message):
    operands = {name: array for name, array in CHAIN.items() if f"{name}[" in text}
    with pytest.raises(sg.SemigemmError, match=message):
        sg.argcontract(text, **operands, semiring=semiring)
