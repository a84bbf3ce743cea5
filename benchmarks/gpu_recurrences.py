"""Recurrences on the GPU, each beside the loop that a user of JAX or PyTorch would write."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

import semigemm as sg
from benchmarks import recurrences
from benchmarks.gpu_common import Tensor, close, lazily, sample
from benchmarks.harness import Call, Case, Target

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def tensors(operands: recurrences.Operands, device: str) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array).to(device) for name, array in operands.items()}


def timed(call: Call, check: Callable[[Any], bool], terms: int, peers: Mapping[str, Call], ms: float) -> Case:
    """A case whose target is a time on an H100."""
    target = Target(2 * terms / ms / 1e9)
    return Case(call, check, 2 * terms, peers=peers, targets=[target], note=f"that is {ms} ms")


def in_jax(function: Callable[..., Any], *operands: Tensor, check: Callable[[Any], bool]) -> Call:
    """`function(jax, *operands)`, compiled. Its first result is checked."""

    def build() -> Call:
        import jax

        compiled, arrays = jax.jit(partial(function, jax)), [jax.numpy.from_dlpack(x) for x in operands]
        assert check(jax.tree.map(torch.from_dlpack, jax.block_until_ready(compiled(*arrays))))
        return lambda: jax.block_until_ready(compiled(*arrays))

    return lazily(build)


def scanned(semiring: str, jax: Any, start: Any, moves: Any, scores: Any, recomputes: bool = False) -> Any:
    plus = jax.nn.logsumexp if semiring == "log" else jax.numpy.max

    def step(row: Any, own: Any) -> Any:
        return plus(row[:, :, None] + moves, 1) + own, None

    body = jax.checkpoint(step) if recomputes else step
    return plus(jax.lax.scan(body, start + scores[:, 0], scores[:, 1:].swapaxes(0, 1))[0], 1)


def log_totals(start: Tensor, moves: Tensor, scores: Tensor) -> Tensor:
    """The forward algorithm, with its exponentials in float64."""
    row, weights = start.double() + scores[:, 0], moves.double().exp()
    for own in scores.unbind(1)[1:]:
        peak = row.detach().amax(1, keepdim=True)
        row = ((row - peak).exp() @ weights).log() + peak + own
    return row.logsumexp(1)


def forward(batch: int, length: int, states: int, ms: float, device: str = "cuda") -> Case:
    operands = tensors(recurrences.chains(batch, length, states), device)
    check = partial(close, expected=log_totals(*operands.values()))
    peers = {"lax.scan": in_jax(partial(scanned, "log"), *operands.values(), check=check)}
    call = partial(sg.compile(recurrences.CHAINS, semiring="log"), **operands)
    return timed(call, check, batch * length * states**2, peers, ms)


def forward_gradients(batch: int, length: int, states: int, ms: float, device: str = "cuda") -> Case:
    operands = tensors(recurrences.chains(batch, length, states), device)
    leaves = [x.double().requires_grad_() for x in operands.values()]
    expected = torch.autograd.grad(log_totals(*leaves).sum(), leaves)
    recomputes = batch * length * states**2 > 2**30  # or JAX would keep every term

    def check(gradients: Any, tolerance: float = 1e-4) -> bool:
        return all(close(*pair, tolerance) for pair in zip(gradients, expected, strict=True))

    def peer(jax: Any, *arrays: Any) -> Any:
        return jax.grad(lambda *xs: scanned("log", jax, *xs, recomputes=recomputes).sum(), (0, 1, 2))(*arrays)

    name = "lax.scan, checkpointed" if recomputes else "lax.scan"
    peers = {name: in_jax(peer, *operands.values(), check=partial(check, tolerance=1e-2))}
    call = partial(sg.compile(recurrences.CHAINS, semiring="log").grad, *operands, **operands)
    terms = batch * length * states**2
    return timed(call, lambda found: check([found[1][key] for key in operands]), terms, peers, ms)


def viterbi(batch: int, length: int, states: int, ms: float, device: str = "cuda") -> Case:
    operands = tensors(recurrences.chains(batch, length, states), device)
    start, moves, scores = (x.double() for x in operands.values())
    row = start + scores[:, 0]
    for own in scores.unbind(1)[1:]:
        row = (row[:, :, None] + moves).amax(1) + own
    is_best = partial(close, expected=row.amax(1))

    def check(found: Any) -> bool:
        """Paths may tie, so ours is scored."""
        path = found[1]["a"][:, :, 2]
        emitted = scores.gather(2, path[:, :, None]).sum((1, 2))
        return is_best(found[0]) and is_best(
            start[path[:, 0]] + moves[path[:, :-1], path[:, 1:]].sum(1) + emitted
        )

    peers = {"lax.scan, score alone": in_jax(partial(scanned, "max_plus"), *operands.values(), check=is_best)}
    call = partial(sg.compile(recurrences.CHAINS, semiring="max_plus").arg, **operands)
    return timed(call, check, batch * length * states**2, peers, ms)


def long_chain(length: int, states: int, ms: float, device: str = "cuda") -> Case:
    operands = tensors(recurrences.chains(1, length, states), device)
    start, moves, scores = (x.double() for x in operands.values())
    transfers = moves + scores[0, 1:, None, :]
    while len(transfers) > 1:
        paired = len(transfers) // 2 * 2
        products = (transfers[:paired:2, :, :, None] + transfers[1:paired:2, None]).logsumexp(2)
        transfers = torch.cat([products, transfers[paired:]])
    check = partial(close, expected=((start + scores[0, 0])[:, None] + transfers).logsumexp((1, 2)))

    def peer(jax: Any, start: Any, moves: Any, scores: Any) -> Any:
        def product(a: Any, b: Any) -> Any:
            return jax.nn.logsumexp(a[..., None] + b[..., None, :, :], -2)

        whole = jax.lax.associative_scan(product, moves + scores[0, 1:, None, :])[-1]
        return jax.nn.logsumexp((start + scores[0, 0])[:, None] + whole)[None]

    peers = {"associative_scan": in_jax(peer, *operands.values(), check=check)}
    call = partial(sg.compile(recurrences.CHAINS, semiring="log"), **operands)
    return timed(call, check, length * states**2, peers, ms)


def ctc(batch: int, frames: int, labels: int, symbols: int, ms: float, device: str = "cuda") -> Case:
    operands = tensors(recurrences.transcripts(batch, frames, labels, symbols), device)
    scores = operands["p"].transpose(0, 1).contiguous().requires_grad_()
    arguments = operands["z"][:, 1::2].contiguous(), [frames] * batch, [labels] * batch

    def peer(scores: Tensor = scores) -> tuple[Tensor, Tensor]:
        losses = torch.nn.functional.ctc_loss(scores, *arguments, reduction="none")
        return losses.detach(), torch.autograd.grad(losses.sum(), scores)[0]

    def check(found: Any) -> bool:
        """PyTorch's gradient is that of the scores before their softmax."""
        losses, gradient = peer(scores.double())
        expected = operands["p"].double().exp() - gradient.transpose(0, 1)
        return close(found[0], -losses) and close(found[1]["p"], expected, 1e-3)

    call = partial(sg.compile(recurrences.CTC, semiring="log").grad, "p", **operands)
    return timed(call, check, 3 * batch * frames * (2 * labels + 1), {"PyTorch": peer}, ms)


def warping_cost(x: list[float], y: list[float]) -> float:
    above = [0.0] + [np.inf] * len(y)
    for own in x:
        row = [np.inf]
        for j, other in enumerate(y):
            row.append(min(above[j], above[j + 1], row[j]) + (own - other) ** 2)
        above = row
    return above[-1]


def warpings(batch: int, length: int, ms: float, device: str = "cuda") -> Case:
    operands = {name: x.float() for name, x in tensors(recurrences.series(batch, length), device).items()}
    (x, y), rows = operands.values(), sample(batch)
    expected = torch.tensor([warping_cost(x[at].tolist(), y[at].tolist()) for at in rows], device=device)

    def check(found: Tensor) -> bool:
        return close(found[rows], expected)

    def peer(jax: Any, x: Any, y: Any) -> Any:
        """A scan over anti-diagonals, each of which has a cell for every row and one before the first."""
        jnp, rows = jax.numpy, jax.numpy.arange(length)

        def step(diagonals: Any, time: Any) -> Any:
            (older, last), columns = diagonals, time - rows
            costs = jnp.where((columns >= 0) & (columns < length), (x - y[:, columns % length]) ** 2, jnp.inf)
            cells = jnp.minimum(jnp.minimum(older[:, :-1], last[:, :-1]), last[:, 1:]) + costs
            return (last, jnp.pad(cells, ((0, 0), (1, 0)), constant_values=jnp.inf)), None

        blank = jnp.full((batch, length + 1), jnp.inf, x.dtype)
        return jax.lax.scan(step, (blank.at[:, 0].set(0), blank), jnp.arange(2 * length - 1))[0][1][:, -1]

    call = partial(sg.compile(recurrences.WARPINGS, semiring="min_plus"), **operands)
    return timed(call, check, batch * length**2, {"lax.scan": in_jax(peer, x, y, check=check)}, ms)


ROWS = {
    "forward, 256 × 512 × 32 states": partial(forward, 256, 512, 32, ms=0.4),
    "forward with gradients, 256 × 512 × 32 states": partial(forward_gradients, 256, 512, 32, ms=1.2),
    "Viterbi with its path, 256 × 512 × 32 states": partial(viterbi, 256, 512, 32, ms=0.6),
    "forward, 128 × 128 × 512 states": partial(forward, 128, 128, 512, ms=1.5),
    "forward with gradients, 128 × 128 × 512 states": partial(forward_gradients, 128, 128, 512, ms=5),
    "CTC with its gradient, 64 × 1000, 200 of 1024": partial(ctc, 64, 1000, 200, 1024, ms=2.5),
    "DTW, 65536 pairs of 256": partial(warpings, 65536, 256, ms=2),
    "forward, 1 × 100000 × 16 states": partial(long_chain, 100_000, 16, ms=0.8),
}
