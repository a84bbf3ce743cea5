"""`sample` draws derivations in proportion to their weight."""

import pickle
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import semigemm as sg
from tests.devices import assert_same
from tests.passes.derivations import enumerations
from tests.passes.derivations.enumerations import listed
from tests.recurrences import gallery
from tests.recurrences.gallery import GALLERY

DRAWS = 6000
CHAIN = {name: array / 4 for name, array in GALLERY["forward"].operands(3).items()}
WEIGHTS = {name: np.exp(array) for name, array in CHAIN.items()}
REDUCED = """
    a[0,j] := p[j] + E[0,j]
    (logsumexp) a[t,j] := a[t-1,i] + A[i,j] |> _ + E[t,j]
    (logsumexp) z := a[-1,j]
"""


def drawn(on, text, operands, size=DRAWS, rng=0, **options):
    def sample(device, **given):
        return sg.compile(text, device=device, **options).sample(size, rng, **given)

    return on.call(sample, **operands)


def assert_in_proportion(paths, derivations):
    """Derivations that have the same cells count as one, and so do all the rare ones."""
    weights, counts = Counter(), Counter(map(listed, paths))
    for cells, weight in derivations:
        weights[cells] += np.exp(weight)
    assert all(weights[cells] > 0 for cells in counts)
    pairs = np.array([(counts[cells], weight) for cells, weight in weights.items() if weight])
    pairs[:, 1] *= len(paths) / pairs[:, 1].sum()
    is_rare = pairs[:, 1] < 5
    pooled = [*pairs[~is_rare], *([pairs[is_rare].sum(0)] if is_rare.any() else [])]
    assert len(pooled) > 2
    assert chisquare(*np.transpose(pooled)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("text", "operands", "options"),
    [
        (gallery.FORWARD, CHAIN, {"semiring": "log"}),
        (gallery.FORWARD, CHAIN, {"semiring": "log", "dtype": "float32"}),
        (gallery.FORWARD, WEIGHTS, {}),
        (REDUCED, CHAIN, {}),
    ],
)
def test_chains(on, text, operands, options):
    indices = drawn(on, text, operands, **options)
    assert indices["a"].shape == (DRAWS, 3, 2)
    assert_same(indices["j"], indices["a"][:, -1, 1])
    assert_in_proportion(indices["a"], enumerations.chains(**CHAIN))


def test_each_argument_of_a_plus(on):
    operands = {"x": np.array([0.0, 1, 0.5]), "y": np.array([0.25, 1, 0])}
    paths = drawn(on, gallery.WARPING, operands, semiring="log")["D"]
    assert_in_proportion(paths, enumerations.warpings(**operands))


def test_padding_and_forbidden_moves(on):
    operands = GALLERY["ctc"].operands(5)
    paths = drawn(on, gallery.CTC, operands, semiring="log")["a"]
    assert_in_proportion(paths, enumerations.alignments(**operands))


def test_trees(on):
    operands = GALLERY["cky_by_width"].operands(3, symbols=2)
    operands |= {"e": operands["e"] / 4, "R": operands["R"] / 4}
    paths = drawn(on, gallery.CKY_BY_WIDTH, operands, semiring="log")["c"]
    assert paths.shape == (DRAWS, 5, 3)
    assert_in_proportion(paths, enumerations.parses(**operands))


def test_each_use_of_a_shared_cell_is_drawn_afresh(on):
    paths = drawn(on, f"{gallery.CATALAN};  z := C[-1]", {"n": 8})["C"]
    assert_in_proportion(paths, enumerations.binary_trees(7))


def test_equal_factors_choose_apart(on):
    text = "c[0] := 1.0;  c[i] := c[i-1] * 2  (i in 1:2);  d[0] := 1.0;  d[i] := d[i-1]  (i in 1:2)"
    indices = drawn(on, f"{text};  z := (c[1] + d[1]) * (c[1] + d[1])", {})
    has_both = (indices["c"][:, 0, 0] >= 0) & (indices["d"][:, 0, 0] >= 0)
    assert has_both.mean() == pytest.approx(4 / 9, abs=0.03)


def test_entries_of_a_batch_are_independent_and_an_impossible_one_has_no_path(on):
    E = np.stack([CHAIN["E"]] * 5)
    E[4, 1] = -np.inf
    operands = CHAIN | {"E": E, "L": np.array([3, 3, 1, 0, 3])}
    paths = drawn(on, gallery.FORWARD_RAGGED, operands, semiring="log")["a"]
    assert (paths[:, 3:] == -1).all()
    assert_in_proportion(paths[:, 2, :, 1:], enumerations.chains(**CHAIN | {"E": E[2, :1]}))
    firsts = np.bincount(paths[:, 0, 0, 2], minlength=3) / DRAWS
    assert (paths[:, 0, 0, 2] == paths[:, 1, 0, 2]).mean() == pytest.approx(firsts @ firsts, abs=0.03)


def test_a_long_float32_chain_keeps_its_odds(on):
    A = np.log([[0.9, 0.1], [0.1, 0.9]], dtype=np.float32)
    operands = {"p": A[0], "A": A, "E": np.full((20_000, 2), -1000, np.float32)}
    states = drawn(on, gallery.FORWARD, operands, size=2, semiring="log")["a"][:, :, 1]
    assert np.abs(np.diff(states)).mean() == pytest.approx(0.1, abs=0.006)


def test_the_seed_decides_the_draws():
    program = sg.compile(gallery.FORWARD, semiring="log")
    paths, generator = program.sample(50, 7, **CHAIN)["a"], np.random.default_rng(7)
    assert_same(program.sample(size=50, rng=generator, **CHAIN)["a"], paths)
    assert (program.sample(50, generator, **CHAIN)["a"] != paths).any()
    assert_same(pickle.loads(pickle.dumps(program)).sample(20, 7, **CHAIN)["a"], paths[:20])
    assert program.sample(0, None, **CHAIN)["a"].shape == (0, 3, 2)


@pytest.mark.parametrize(("name", "array"), [("forward", "a"), ("cky_by_width", "c")])
def test_every_device_draws_alike(on_any, name, array):
    text, operands = GALLERY[name].text, GALLERY[name].operands(3)
    expected = sg.compile(text, semiring="log").sample(4, 0, **operands)[array]
    assert_same(drawn(on_any, text, operands, size=4, semiring="log")[array], expected)


def test_tensors_that_require_gradients():
    torch = pytest.importorskip("torch")
    program = sg.compile(gallery.FORWARD, semiring="log")
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in CHAIN.items()}
    assert_same(program.sample(9, 1, **tensors)["a"].numpy(), program.sample(9, 1, **CHAIN)["a"])


@pytest.mark.parametrize("name", ["p", "A", "E"])
def test_a_negative_weight_is_refused(on, name):
    operands = WEIGHTS | {name: WEIGHTS[name].copy()}
    operands[name].flat[-1] = -1e-9
    with pytest.raises(sg.DomainError, match="not negative"):
        drawn(on, gallery.FORWARD, operands)


@pytest.mark.parametrize(
    ("text", "semiring", "message"),
    [
        ("z := x[i]", "log", "this program has none"),
        ("s[0] := 1;  s[i] := s[i-1] * x[i];  z := s[i]", "max_plus", "log or plus_times"),
        ("s[0] := 1;  s[i] := s[i-1] * x[i];  z := s[-1]", "gf2", "log or plus_times"),
        ("s[0] := 1;  s[i] := sqrt(s[i-1]) * x[i]", None, "products of cells, but .* applies sqrt"),
        ("s[0] := 1;  s[i] := x[i] / s[i-1]", None, "products of cells"),
        ("s[0] := 1;  s[i] := max(s[i-1], x[i])", "log", "products of cells"),
        ("s[0] := 1;  s[i] := s[i-1] * x[i];  z := s[-1] |> log(_)", None, "products of cells"),
        ("s[0] := 1;  s[i] := s[i-1] * x[i];  z := s[0];  return s, z", None, "takes no return"),
        ("s[0] := 0;  s[i] := s[i-1] * s[i-1] * x[i];  z := s[-1]", "log", "too large a tree"),
    ],
)
def test_refusals(text, semiring, message):
    with pytest.raises(sg.SemigemmError, match=message):
        sg.compile(text, semiring=semiring).sample(1, 0, x=np.ones(40))


def test_complex_weights_are_refused():
    with pytest.raises(sg.DomainError, match="real numbers"):
        sg.compile(gallery.FORWARD).sample(1, 0, **WEIGHTS | {"p": WEIGHTS["p"] * 1j})


@pytest.mark.parametrize(("size", "rng"), [(-1, 0), (2.0, 0), (None, 0), ((2, 3), 0), (2, "seed"), (2, -1)])
def test_a_bad_size_or_generator_is_refused(size, rng):
    with pytest.raises(sg.DomainError, match="number of draws" if rng == 0 else "default_rng"):
        sg.compile(gallery.FORWARD).sample(size, rng, **WEIGHTS)
