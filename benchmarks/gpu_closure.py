"""All shortest paths of a complete graph on a GPU, in float32, with and without the predecessors."""

from functools import partial

import torch

import semigemm as sg
from benchmarks.gpu_common import Tensor, sample, uniform
from benchmarks.harness import Case, Target


def _are_shortest(lengths: Tensor, paths: Tensor, before: Tensor | None = None) -> bool:
    """Checks some rows against Bellman's equation, which has one solution where lengths are positive."""
    for source in sample(len(lengths)):
        through = paths[source, :, None] + lengths
        through.fill_diagonal_(torch.inf)
        found = [through.amin(0)]
        if before is not None:
            found.append(through[before[source], torch.arange(len(lengths))])
        for expected in found:
            expected[source] = 0
            if not torch.allclose(paths[source], expected, rtol=1e-5, atol=0):
                return False
    return True


def closure(n: int, ms: float) -> Case:
    """`ms` is the time to aim at on an H100."""
    lengths = uniform(n, n, low=1, high=100)
    call = partial(sg.closure, lengths, semiring="min_plus")
    return Case(call, partial(_are_shortest, lengths), 2 * n**3, targets=[Target(2 * n**3 / ms / 1e9)])


def argclosure(n: int) -> Case:
    lengths = uniform(n, n, low=1, high=100)
    return Case(
        partial(sg.argclosure, lengths, semiring="min_plus"),
        lambda result: _are_shortest(lengths, *result),
        2 * n**3,
        peers={"closure": partial(sg.closure, lengths, semiring="min_plus")},
        targets=[Target(0.5, of="closure")],
    )


ROWS = {
    **{f"closure, n = {n}": partial(closure, n, ms) for n, ms in ((2048, 3), (16384, 360))},
    **{f"argclosure, n = {n}": partial(argclosure, n) for n in (2048, 16384)},
}
