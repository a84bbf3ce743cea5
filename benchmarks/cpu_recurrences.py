"""Recurrences on one CPU thread, each beside a library that has the algorithm written by hand."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import semigemm as sg
from benchmarks import recurrences
from benchmarks.cpu_gradients import on_one_thread, resident
from benchmarks.harness import Case, Figure, Target

LONG_SERIES = 100_000


def close_to(expected: Any, rtol: float = 1e-9) -> Any:
    return partial(np.testing.assert_allclose, desired=expected, rtol=rtol)


def markov_model(operands: recurrences.Operands, implementation: str = "log") -> Any:
    from hmmlearn.hmm import CategoricalHMM

    symbols, states = operands["B"].shape
    model = CategoricalHMM(states, n_features=symbols, implementation=implementation)
    model.startprob_, model.transmat_ = np.exp(operands["p"]), np.exp(operands["A"])
    model.emissionprob_ = np.exp(operands["B"].T)
    return model


def forward(length: int, states: int, *targets: Target) -> Case:
    operands = recurrences.hidden_markov(length, states)
    score, scaled = (
        partial(markov_model(operands, way).score, operands["o"][:, None]) for way in ("log", "scaling")
    )
    call = partial(sg.compile(recurrences.HIDDEN_MARKOV, semiring="log"), **operands)
    peers = {"hmmlearn": score, "hmmlearn, scaling": scaled}
    return Case(call, close_to(score()), 2 * length * states**2, peers=peers, targets=targets)


def viterbi(length: int, states: int, *targets: Target) -> Case:
    operands = recurrences.hidden_markov(length, states)
    decode = partial(markov_model(operands).decode, operands["o"][:, None])
    call = partial(sg.compile(recurrences.HIDDEN_MARKOV, semiring="max_plus").arg, **operands)

    def check(found: Any) -> None:
        """Paths may tie, so ours is scored."""
        path, (p, A, B, o) = found[1]["a"][:, 1], operands.values()
        close_to(decode()[0])([found[0], p[path[0]] + A[path[:-1], path[1:]].sum() + B[o, path].sum()])

    return Case(call, check, 2 * length * states**2, peers={"hmmlearn": decode}, targets=targets)


def chain_loop(plus: Any, start: torch.Tensor, moves: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    first, *others = scores.unbind(1)
    row = start + first
    for own in others:
        row = plus(row[:, :, None] + moves, 1) + own
    return plus(row, 1)


def chains(semiring: str, batch: int, length: int, states: int) -> Case:
    operands = recurrences.chains(batch, length, states)
    plus = torch.logsumexp if semiring == "log" else torch.amax
    loop = partial(chain_loop, plus, *map(torch.from_numpy, operands.values()))
    call = partial(sg.compile(recurrences.CHAINS, semiring=semiring), **operands)
    return Case(call, close_to(loop(), 1e-4), 2 * batch * length * states**2, peers={"PyTorch loop": loop})


def marginals(batch: int, length: int, states: int) -> Case:
    operands = recurrences.chains(batch, length, states)
    tensors = [torch.from_numpy(array).requires_grad_() for array in operands.values()]

    def loop() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(chain_loop(torch.logsumexp, *tensors).sum(), tensors)

    def check(found: Any) -> None:
        for name, expected in zip(operands, loop(), strict=True):
            np.testing.assert_allclose(found[1][name], expected, rtol=2e-3, atol=1e-5)

    call = partial(sg.compile(recurrences.CHAINS, semiring="log").grad, *operands, **operands)
    return Case(call, check, peers={"PyTorch loop": loop})


def warping(length: int) -> Case:
    from dtaidistance import dtw

    operands = recurrences.series(length)
    peer = partial(dtw.distance_fast, *operands.values(), use_pruning=False)
    call = partial(sg.compile(recurrences.WARPING, semiring="min_plus"), **operands)
    return Case(
        call, close_to(peer() ** 2), peers={"dtaidistance": peer}, targets=[Target(4, "dtaidistance")]
    )


def warpings(batch: int, length: int) -> Case:
    from dtaidistance import dtw

    operands = recurrences.series(batch, length)

    def peer() -> list[float]:
        return [dtw.distance_fast(x, y, use_pruning=False) for x, y in zip(*operands.values(), strict=True)]

    call = partial(sg.compile(recurrences.WARPINGS, semiring="min_plus"), **operands)
    return Case(call, close_to(np.square(peer())), peers={"dtaidistance": peer})


def ctc(has_gradient: bool, batch: int, frames: int, labels: int, symbols: int) -> Case:
    operands = recurrences.transcripts(batch, frames, labels, symbols)
    program = sg.compile(recurrences.CTC, semiring="log")
    scores = torch.from_numpy(operands["p"]).transpose(0, 1).contiguous().requires_grad_(has_gradient)
    arguments = torch.from_numpy(operands["z"][:, 1::2].copy()), [frames] * batch, [labels] * batch

    def losses(scores: torch.Tensor = scores) -> torch.Tensor:
        return torch.nn.functional.ctc_loss(scores, *arguments, reduction="none")

    def gradient(scores: torch.Tensor = scores) -> torch.Tensor:
        return torch.autograd.grad(losses(scores).sum(), scores)[0]

    def check(found: Any) -> None:
        """PyTorch's gradient is that of the scores before their softmax."""
        close_to(-losses().detach(), 1e-5)(found[0])
        expected = np.exp(operands["p"]) - gradient(scores.double()).transpose(0, 1).numpy()
        np.testing.assert_allclose(found[1]["p"], expected, atol=1e-3)

    if not has_gradient:
        return Case(partial(program, **operands), close_to(-losses(), 1e-5), peers={"PyTorch": losses})
    call = partial(program.grad, "p", **operands)
    return Case(call, check, peers={"PyTorch": gradient}, targets=[Target(1, "PyTorch")])


def edit_distance(length: int) -> Case:
    from rapidfuzz.distance import Levenshtein

    operands = recurrences.words(length, 4)
    peer = partial(Levenshtein.distance, *(word.tobytes() for word in operands.values()))
    call = partial(sg.compile(recurrences.EDIT_DISTANCE), **operands)
    return Case(call, close_to(peer(), 0), peers={"rapidfuzz": peer}, note="rapidfuzz is bit-parallel")


def alignment(length: int, dtype: str) -> Case:
    from Bio.Align import PairwiseAligner, substitution_matrices

    blosum, operands = substitution_matrices.load("BLOSUM62"), recurrences.words(length, 20)
    aligner = PairwiseAligner(substitution_matrix=blosum, open_gap_score=-11, extend_gap_score=-1)
    proteins = ("".join(blosum.alphabet[code] for code in word) for word in operands.values())
    peer, program = partial(aligner.score, *proteins), sg.compile(recurrences.ALIGNMENT, semiring="max_plus")
    call = partial(program, **operands, S=np.array(blosum).astype(dtype), opening=-11, extension=-1)
    return Case(call, close_to(peer(), 0), peers={"Biopython": peer})


def peak_growth(length: int) -> float:
    """How far the warping cost of two series raises the peak resident memory, with its kernel loaded."""
    program, walk = sg.compile(recurrences.WARPING, semiring="min_plus"), recurrences.series(length)["x"]
    program(x=walk[:5000], y=walk[:5000])
    x, y = walk, np.concatenate([walk[:1], walk])
    y[-1] += 1  # so the cost is at most 1, and at least that of the last pair
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, cost = resident("VmRSS"), program(x=x, y=y)
    growth = resident("VmHWM") - before
    close_to(1.0)(cost)
    return growth


def warping_memory() -> Figure:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as process:
        _, growth = process.map(peak_growth, [LONG_SERIES] * 2)  # the first may have to compile
    return Figure(growth, "MB", at_most=10, note=f"the whole table has {8 * LONG_SERIES**2 / 1e9:.0f} GB")


TIMED = {
    "forward, 10000 × 4 states": partial(forward, 10_000, 4, Target(2, "hmmlearn")),
    "forward, 10000 × 64 states": partial(forward, 10_000, 64),
    "Viterbi with its path, 10000 × 4 states": partial(viterbi, 10_000, 4, Target(1, "hmmlearn")),
    "Viterbi with its path, 10000 × 64 states": partial(viterbi, 10_000, 64),
    **{
        f"{name} f32, {batch} × {length} × {states} states": partial(chains, semiring, batch, length, states)
        for name, semiring in (("forward", "log"), ("Viterbi score", "max_plus"))
        for batch, length, states in ((1024, 256, 4), (256, 128, 32), (16, 32, 512))
    },
    "forward with gradients f32, 256 × 128 × 32 states": partial(marginals, 256, 128, 32),
    "DTW, 2000 × 2000": partial(warping, 2000),
    "DTW, 256 pairs of 256": partial(warpings, 256, 256),
    "DTW, 4096 pairs of 24": partial(warpings, 4096, 24),
    "CTC loss, 16 × 500, 100 labels of 64": partial(ctc, False, 16, 500, 100, 64),
    "CTC with its gradient, the same": partial(ctc, True, 16, 500, 100, 64),
    "edit distance, 2000 × 2000": partial(edit_distance, 2000),
    "affine-gap alignment f32, 2000 × 2000": partial(alignment, 2000, "float32"),
    "affine-gap alignment int32, 2000 × 2000": partial(alignment, 2000, "int32"),
}
ROWS = {
    **{name: partial(on_one_thread, build) for name, build in TIMED.items()},
    f"DTW of two series of {LONG_SERIES}: memory": warping_memory,
}
