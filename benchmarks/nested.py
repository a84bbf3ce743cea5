"""The jobs of the two suites of nested reductions, each with its PyTorch and KeOps forms."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import semigemm as sg
from benchmarks.gpu_common import close, sample
from benchmarks.harness import Case, Figure, Target

SQUARES = "D[i,j] := (X[i,k] - Y[j,k])**2; "
_BLOCK = 1 << 28  # scores that PyTorch makes at once


class Job(NamedTuple):
    """A program whose output has a row for each row of its first operand."""

    text: str
    operands: dict[str, Tensor]
    plain: Callable[..., Tensor]  # PyTorch's result for the operands of some `rows`
    pairs: int  # of a row and a column
    depth: int
    keops: Callable[..., Tensor] | None = None  # of the lazy matrix of squared distances, and any weights
    is_batched: bool = False  # whether every operand has those rows, and PyTorch takes them all at once

    def call(self) -> Callable[[], Tensor]:
        return partial(sg.compile(self.text), **self.operands)

    def rows(self, start: int, count: int = 1) -> list[Tensor]:
        """The operands of these rows of the output."""
        whole = list(self.operands.values())
        cut = len(whole) if self.is_batched else 1
        return [*(x[start : start + count] for x in whole[:cut]), *whole[cut:]]

    def check(self, found: Tensor) -> bool:
        """Compares a few rows with PyTorch's in float64."""
        tolerance = 2e-2 if found.element_size() == 2 else 1e-4 if found.is_floating_point() else 0
        expected = {at: self.plain(*map(Tensor.double, self.rows(at))) for at in sample(len(found))}
        return all(close(found[at : at + 1], row, tolerance) for at, row in expected.items())

    def in_torch(self, block: int = _BLOCK) -> Tensor:
        count = len(next(iter(self.operands.values())))
        height = count if self.is_batched else max(block * count // self.pairs, 1)
        return torch.cat([self.plain(*self.rows(at, height)) for at in range(0, count, height)])

    def in_keops(self) -> Tensor:
        from pykeops.torch import LazyTensor

        assert self.keops
        x, y, *weights = self.operands.values()
        squares = ((LazyTensor(x[:, None]) - LazyTensor(y[None])) ** 2).sum(-1)
        return self.keops(squares, *(LazyTensor(w[None, :, None]) for w in weights))


def _random(device: str, dtype: torch.dtype = torch.float32, **shapes: tuple[int, ...]) -> dict[str, Tensor]:
    """Uniform, and scaled so that every last axis but a vector's has a length near 1."""
    generator = torch.Generator(device).manual_seed(0)
    made = {name: torch.rand(shape, generator=generator, device=device) for name, shape in shapes.items()}
    return {name: (x / x.shape[-1] ** 0.5 if x.ndim > 1 else x).to(dtype) for name, x in made.items()}


def _squares(x: Tensor, y: Tensor) -> Tensor:
    return torch.cdist(x, y) ** 2


def _of_points(
    reader: str, plain: Callable[..., Tensor], keops: Callable[..., Any], m: int, n: int, d: int, device: str
) -> Job:
    operands = _random(device, X=(m, d), Y=(n, d), **({"w": (n,)} if "w[j]" in reader else {}))
    return Job(SQUARES + reader, operands, plain, m * n, d, keops)


nearest = partial(
    _of_points,
    "(argmin) at[i] := D[i,j]",
    lambda x, y: torch.cdist(x, y).argmin(1),
    lambda D: D.argmin(dim=1),
)
least = partial(
    _of_points, "(min) d[i] := D[i,j]", lambda x, y: _squares(x, y).amin(1), lambda D: D.min(dim=1)
)
ten_nearest = partial(
    _of_points,
    "(argmin 10) at[i,r] := D[i,j]",
    lambda x, y: torch.cdist(x, y).topk(10, largest=False).indices,
    lambda D: D.argKmin(10, dim=1),
)
gaussian_sum = partial(
    _of_points,
    "y[i] := exp(-D[i,j]) * w[j]",
    lambda x, y, w: (-_squares(x, y)).exp() @ w,
    lambda D, w: ((-D).exp() * w).sum(dim=1),
)
sinkhorn_step = partial(
    _of_points,
    "(logsumexp) f[i] := (w[j] - D[i,j]) / 0.1",
    lambda x, y, w: ((w - _squares(x, y)) / 0.1).logsumexp(1),
    lambda D, w: ((w - D) / 0.1).logsumexp(dim=1),
)


def max_sim(queries: int, words: int, documents: int, length: int, d: int, device: str) -> Job:
    return Job(
        "S[a,b,q,t] := Q[a,q,k] * P[b,t,k]; (max) m[a,b,q] := S[a,b,q,t]; score[a,b] := m[a,b,q]",
        _random(device, torch.float16, Q=(queries, words, d), P=(documents, length, d)),
        lambda q, p: torch.einsum("aqk,btk->abqt", q, p).amax(3).sum(2),
        queries * words * documents * length,
        d,
    )


def attention(heads: int, length: int, d: int, device: str, dtype: torch.dtype = torch.float16) -> Job:
    """The weights are a statement of their own, so they are rounded to the dtype, as PyTorch's are.

    The keys are centred. An offset changes no weight, but it must then cancel out of the gradient for `q`,
    and in half floats that leaves no correct digit, in PyTorch either.
    """
    operands = _random(device, dtype, **dict.fromkeys("qkv", (heads, length, d)))
    return Job(
        "S[h,i,j] := q[h,i,c] * k[h,j,c]; (logsumexp) Z[h,i] := S[h,i,j];"
        "P[h,i,j] := exp(S[h,i,j] - Z[h,i]); o[h,i,e] := P[h,i,j] * v[h,j,e]",
        operands | {"k": operands["k"] - operands["k"].mean()},
        lambda *qkv: torch.nn.functional.scaled_dot_product_attention(*(x[None] for x in qkv), scale=1)[0],
        heads * length**2,
        d,
        is_batched=True,
    )


def with_backward(job: Job, count: int) -> Case:
    """Forward and backward for the first `count` operands, against forward alone."""
    program = sg.compile(job.text)
    tracked = {name: x.detach().requires_grad_() for name, x in list(job.operands.items())[:count]}

    def call(seed_for: Callable[[Tensor], Tensor] = torch.ones_like) -> tuple[Tensor, ...]:
        output = program(**job.operands | tracked)
        return torch.autograd.grad(output, list(tracked.values()), seed_for(output))

    def first_row(output: Tensor) -> Tensor:
        return torch.cat([torch.ones_like(output[:1]), torch.zeros_like(output[1:])])

    def check(gradients: tuple[Tensor, ...]) -> bool:
        """Compares the gradients of the output's first row with PyTorch's in float64."""
        is_half, operands = gradients[0].element_size() == 2, [x.double() for x in job.rows(0)]
        if job.is_batched:
            found = [gradient[:1] for gradient in gradients]
        elif is_half:  # rounding changes some winners, which only the first gradient averages away
            found = [gradients[0][:1]]
        else:
            found = [gradients[0][:1], *call(first_row)[1:]]
        wanted = [x.requires_grad_() for x in operands[: len(found)]]
        expected = torch.autograd.grad(job.plain(*operands).sum(), wanted)
        return all(close(*pair, 0.1 if is_half else 1e-3) for pair in zip(found, expected, strict=True))

    note = f"gradients for {', '.join(tracked)}"
    return Case(call, check, peers={"forward": job.call()}, targets=[Target(0.25, of="forward")], note=note)


_FIRST_CALLS = """
import sys, time, torch, semigemm as sg
x = torch.rand(2048, 64, device=sys.argv[1])
for text in sys.argv[2:]:
    start = time.process_time()
    sg.contract(text, X=x, Y=x, semiring="max_plus" if text.startswith("C") else None)
    print(time.process_time() - start)
"""


def compile_time(device: str) -> Figure:
    """The first calls of a new process with an empty cache, after one that has loaded the compiler."""
    texts = ["y[i] := X[i,k] * Y[i,k]", "C[i,j] := X[i,k] * Y[j,k]", SQUARES + "(min 10) d[i,r] := D[i,j]"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _FIRST_CALLS, device, *texts]
        printed = subprocess.check_output(command, env=os.environ | {"SEMIGEMM_CACHE_DIR": folder})
    _, product, top = map(float, printed.split())
    return Figure(top, "s", at_most=1.5 * product, peers={"a max-plus product": product})
