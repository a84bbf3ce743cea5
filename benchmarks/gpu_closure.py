"""All shortest paths of a complete graph on a GPU, in float32, with and without the predecessors."""

from collections.abc import Callable
from functools import partial

from scipy.sparse.csgraph import dijkstra

import semigemm as sg
from benchmarks.gpu_common import Tensor, close, uniform
from benchmarks.harness import Case, Target


def _checker(lengths: Tensor) -> Callable[[Tensor], bool]:
    expected = lengths.new_tensor(dijkstra(lengths.cpu().numpy(), indices=range(2)))
    return lambda result: close(result[:2], expected)


def closure(n: int, ms: float) -> Case:
    """`ms` is the time to aim at on an H100."""
    lengths = uniform(n, n, low=1, high=100)
    call = partial(sg.closure, lengths, semiring="min_plus")
    return Case(call, _checker(lengths), 2 * n**3, targets=[Target(2 * n**3 / ms / 1e9)])


def argclosure(n: int) -> Case:
    lengths = uniform(n, n, low=1, high=100)
    check = _checker(lengths)
    return Case(
        partial(sg.argclosure, lengths, semiring="min_plus"),
        lambda result: check(result[0]),
        2 * n**3,
        peers={"closure": partial(sg.closure, lengths, semiring="min_plus")},
        targets=[Target(0.5, of="closure")],
    )


ROWS = {
    **{f"closure, n = {n}": partial(closure, n, ms) for n, ms in ((2048, 3), (16384, 360))},
    **{f"argclosure, n = {n}": partial(argclosure, n) for n in (2048, 16384)},
}
