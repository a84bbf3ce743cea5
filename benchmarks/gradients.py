"""The rows of the two gradient suites: a product's backward pass, and a linear-chain CRF."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import semigemm as sg
from benchmarks.harness import Case, Target

N, STATES = 4096, 512
Step = Callable[..., torch.Tensor]

generated_step = sg.compile("next[b,j] := alpha[b,i] * T[i,j] |> _ + E[b,j]", semiring="log")


def plain_step(alpha: torch.Tensor, T: torch.Tensor, E: torch.Tensor) -> torch.Tensor:
    return torch.logsumexp(alpha[:, :, None] + T, dim=1) + E


def crf_data(
    length: int, batch: int, states: int, device: str, dtype: Any = torch.float32
) -> tuple[Any, ...]:
    """Emission scores, transition scores and the true tags."""
    random = torch.Generator().manual_seed(0)
    emissions, transitions = (
        torch.randn(shape, generator=random, dtype=dtype).to(device).requires_grad_()
        for shape in ((length, batch, states), (states, states))
    )
    return emissions, transitions, torch.randint(states, (length, batch), generator=random).to(device)


def crf(step: Step, emissions: Any, transitions: Any, tags: Any) -> tuple[torch.Tensor, ...]:
    """The mean negative log-likelihood of the tags, and its gradients for emissions and transitions."""
    alpha, *later = emissions.unbind()
    for scores in later:
        alpha = step(alpha=alpha, T=transitions, E=scores)
    truth = emissions.gather(2, tags[..., None]).sum((0, 2)) + transitions[tags[:-1], tags[1:]].sum(0)
    loss = (alpha.logsumexp(1) - truth).mean()
    return loss.detach(), *torch.autograd.grad(loss, (emissions, transitions))


def crf_time(length: int, batch: int, device: str) -> Case:
    data = crf_data(length, batch, STATES, device)
    plain = partial(crf, plain_step, *data)
    return Case(
        partial(crf, generated_step, *data),
        lambda found: torch.testing.assert_close(found, plain(), rtol=1e-2, atol=1e-4),
        peers={"plain PyTorch": plain},
        wall_clock=True,
        note=f"loss and gradients; length {length}, batch {batch}",
    )


def product(semiring: str, device: str, scale: float = 1, n: int = N) -> Case:
    """Forward and backward, against forward alone. A large `scale` rules out log's shifted exponentials."""
    random = torch.Generator().manual_seed(0)
    A, B, seed = (torch.randn(n, n, generator=random).mul(s).to(device) for s in (scale, scale, 1))
    program = sg.compile("C[i,j] := A[i,k] * B[k,j]", semiring=semiring)
    tracked = {"A": A.detach().requires_grad_(), "B": B.detach().requires_grad_()}

    def check(gradients: tuple[torch.Tensor, ...]) -> None:
        """The first row of A's gradient and the first column of B's, by PyTorch."""
        for found, own, other, weights in zip(
            (gradients[0], gradients[1].T), (A, B.T), (B, A.T), (seed, seed.T), strict=True
        ):
            row = own[0].clone().requires_grad_()
            terms = row[:, None] * other if semiring == "plus_times" else row[:, None] + other
            reduced = {"plus_times": terms.sum(0), "log": terms.logsumexp(0), "max_plus": terms.max(0).values}
            (expected,) = torch.autograd.grad(reduced[semiring], row, weights[0])
            torch.testing.assert_close(found[0], expected, rtol=1e-2, atol=1e-2)

    return Case(
        lambda: torch.autograd.grad(program(**tracked), tuple(tracked.values()), seed),
        check,
        peers={"forward": partial(program, A=A, B=B)},
        targets=[Target(0.25, of="forward")],
    )


def product_rows(device: str, wide: int) -> dict[str, Callable[[], Case]]:
    rows = {
        f"forward + backward, {semiring} f32, n = {N}": partial(product, semiring, device)
        for semiring in ("plus_times", "log", "max_plus")
    }
    return {
        **rows,
        f"forward + backward, log f32, wide, n = {wide}": partial(product, "log", device, 100, wide),
    }
