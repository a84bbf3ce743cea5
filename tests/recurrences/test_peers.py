"""Recurrences give what other libraries' hand-written algorithms do."""

import copy

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same
from tests.recurrences import gallery, inputs

LENGTHS = np.array([40, 1, 17, 2])


@pytest.fixture(scope="module")
def hmm():
    """A model with a forbidden move, its samples as hmmlearn takes them, and the same as operands."""
    from hmmlearn.hmm import CategoricalHMM

    rng, model = np.random.default_rng(0), CategoricalHMM(3, n_features=7, n_iter=1, init_params="")
    model.startprob_, model.emissionprob_ = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(7), 3)
    model.transmat_ = np.array([[0.6, 0.4, 0.0], [0.1, 0.7, 0.2], [0.35, 0.15, 0.5]])
    symbols = rng.integers(0, 7, (len(LENGTHS), LENGTHS.max()))
    samples = [row[:length, None] for row, length in zip(symbols, LENGTHS, strict=True)]
    with np.errstate(divide="ignore"):
        logs = map(np.log, (model.startprob_, model.transmat_, model.emissionprob_))
        return model, samples, dict(zip("pAB", logs, strict=True)) | {"o": symbols, "L": LENGTHS}


HMM = """
    a[b,0,j] := p[j] * B[j,o[b,0]]
    a[b,t,j] := a[b,t-1,i] * A[i,j] * B[j,o[b,t]]   (t in 1:L[b])
    z[b] := a[b,L[b]-1,j]
"""


def test_hmmlearn_score(on, hmm):
    model, samples, operands = hmm
    scores = on.contract(HMM, **operands, semiring="log")
    assert_same(scores, [model.score(sample) for sample in samples], tolerance=1e-12)


def test_hmmlearn_posteriors(on, hmm):
    """The forward and the backward table are two recurrences of one program."""
    model, samples, operands = hmm
    text = """
        a[0,j] := p[j] * E[0,j];  a[t,j] := a[t-1,i] * A[i,j] * E[t,j]
        r[-1,i] := 0;  r[t,i] := A[i,j] * E[t+1,j] * r[t+1,j]
        z := a[-1,j]
        posterior[t,j] := exp(a[t,j] + r[t,j] - z)
    """
    scores = operands["B"].T[samples[0][:, 0]]
    found = on.contract(text, p=operands["p"], A=operands["A"], E=scores, semiring="log")
    assert_same(found, model.predict_proba(samples[0]), tolerance=1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-6)])
def test_hmmlearn_score_of_100_000_steps(on, hmm, dtype, tolerance):
    model, _, operands = hmm
    symbols = np.random.default_rng(1).integers(0, 7, (1, 100_000))
    operands = {name: operands[name].astype(dtype) for name in "pAB"}
    score = on.contract(HMM, **operands, o=symbols, L=np.array([100_000]), semiring="log")
    assert_same(score, [model.score(symbols.T)], dtype, tolerance)


@pytest.fixture(scope="module")
def ctc():
    """Operands, and PyTorch's losses and gradient. Labels repeat; one transcript is empty, one impossible."""
    import torch

    rng = np.random.default_rng(0)
    frames, counts = np.array([30, 12, 5, 3, 1]), np.array([9, 4, 0, 6, 1])
    labels = rng.integers(1, 4, (5, 9))
    scores = torch.tensor(rng.normal(size=(5, 30, 4))).log_softmax(2).requires_grad_()
    arguments = scores.transpose(0, 1), *map(torch.tensor, (labels, frames, counts))
    losses = torch.nn.functional.ctc_loss(*arguments, reduction="none")
    torch.nn.functional.ctc_loss(*arguments, reduction="sum", zero_infinity=True).backward()
    operands = {"p": scores.detach().numpy(), "T": frames, "S": 2 * counts + 1} | inputs.with_blanks(labels)
    return operands, losses.detach().numpy(), scores.grad.numpy()


def test_pytorch_ctc_loss(on, ctc):
    operands, losses, _ = ctc
    assert losses[3] == np.inf
    assert_same(-on.contract(gallery.CTC_RAGGED, **operands, semiring="log"), losses, tolerance=1e-12)


@pytest.mark.parametrize("band", [None, 0, 4])
def test_dtaidistance(on, band):
    """Its distance is the root of a sum of squares, and its window counts the diagonal."""
    from dtaidistance import dtw

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=57), rng.normal(size=41 if band is None else 57)
    text, scalars = (gallery.WARPING, {}) if band is None else (gallery.WARPING_BANDED, {"w": band, "m": 57})
    cost = on.contract(text.replace("abs(", "abs2("), x=x, y=y, **scalars, semiring="min_plus")
    assert_same(cost, dtw.distance(x, y, window=None if band is None else band + 1) ** 2, tolerance=1e-12)


def random_word(rng, length):
    return "".join(rng.choice(list("ACGT"), length))


def codes(word):
    return np.array([ord(letter) for letter in word], np.uint8)


WORDS = [("kitten", "sitting"), ("", "abc"), ("abc", ""), ("", ""), ("a", "a")]
WORDS += [(random_word(np.random.default_rng(0), 700), random_word(np.random.default_rng(1), 333))]
COMMON_SUBSEQUENCE = """
    C[i,0] := 0;  C[0,j] := 0
    C[i+1,j+1] := where(a[i] == b[j], C[i,j] + 1, max(C[i,j+1], C[i+1,j]))
    length := C[-1,-1]
"""


def test_rapidfuzz(on):
    """The longest distance does not fit the letters' uint8."""
    from rapidfuzz.distance import LCSseq, Levenshtein

    for a, b in WORDS:
        assert on.contract(gallery.EDIT_DISTANCE, a=codes(a), b=codes(b)) == Levenshtein.distance(a, b)
        assert on.contract(COMMON_SUBSEQUENCE, a=codes(a), b=codes(b)) == LCSseq.similarity(a, b)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
@pytest.mark.parametrize("mode", ["global", "local"])
def test_biopython_affine_gaps(on, mode, dtype):
    from Bio.Align import PairwiseAligner, substitution_matrices

    blosum, rng = substitution_matrices.load("BLOSUM62"), np.random.default_rng(0)
    aligner = PairwiseAligner(mode=mode, substitution_matrix=blosum, open_gap_score=-11, extend_gap_score=-1)
    text = gallery.GLOBAL_ALIGNMENT if mode == "global" else gallery.LOCAL_ALIGNMENT
    costs = {"S": np.array(blosum).astype(dtype), "opening": -11, "extension": -1}
    protein = rng.integers(0, 20, 90)
    relative = np.concatenate([protein[7:30], rng.integers(0, 20, 6), protein[30:55], protein[64:]])
    for a, b in [(protein, relative), (protein[:40], protein[45:]), (protein[:1], relative)]:
        expected = aligner.score(*("".join(blosum.alphabet[code] for code in word) for word in (a, b)))
        assert on.contract(text, a=a, b=b, **costs, semiring="max_plus") == expected


def test_hmmlearn_path(on, hmm):
    model, samples, operands = hmm
    scores, indices = on.argcontract(HMM, **operands, semiring="max_plus")
    for b, sample in enumerate(samples):
        score, states = model.decode(sample)
        assert_same(scores[b], score, tolerance=1e-12)
        assert_same(indices["a"][b, : len(sample), 2], states)
        assert (indices["a"][b, len(sample) :] == -1).all()


def test_hmmlearn_baum_welch_step(device, hmm):
    """The gradients of the log-likelihood are the expected counts."""
    model, samples, operands = hmm
    _, counts = sg.compile(HMM, semiring="log", device=device).grad("p", "A", "B", **operands)
    fitted = copy.deepcopy(model).fit(np.concatenate(samples), LENGTHS)
    for name, expected in zip(
        "pAB", (fitted.startprob_, fitted.transmat_, fitted.emissionprob_), strict=True
    ):
        assert_same(counts[name] / counts[name].sum(-1, keepdims=True), expected, tolerance=1e-10)


def test_pytorch_ctc_gradient(device, ctc):
    """PyTorch's gradient has that of a softmax folded in: a frame's probabilities less its marginals."""
    operands, _, gradient = ctc
    marginals = sg.compile(gallery.CTC_RAGGED, semiring="log", device=device).grad("p", **operands)[1]["p"]
    assert_same(
        np.exp(operands["p"]) * marginals.sum(2, keepdims=True) - marginals, gradient, tolerance=1e-10
    )


def test_dtaidistance_path(on):
    from dtaidistance import dtw

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=57), rng.normal(size=41)
    _, indices = on.argcontract(gallery.WARPING.replace("abs(", "abs2("), x=x, y=y, semiring="min_plus")
    cells = indices["D"][indices["D"][:, 0] > 0]
    assert_same(cells - 1, dtw.warping_path(x, y))
