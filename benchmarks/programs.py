"""Programs and exact integer sums, on either device."""

from collections.abc import Callable
from functools import partial

import torch

import semigemm as sg
from benchmarks.harness import Case, Figure, Target

POINTS = 100_000
DISTANCES = "D[i,j] := (X[i,k] - C[j,k])**2"
NEAREST = f"{DISTANCES}; (argmin) label[i] := D[i,j]"


def points(count: int, dimensions: int, device: str) -> dict[str, torch.Tensor]:
    x, c = torch.rand((2, count, dimensions), generator=torch.Generator().manual_seed(0)).to(device)
    return {"X": x, "C": c}


def nearest(count: int, dimensions: int, heights: tuple[int, ...], device: str) -> Case:
    """The peers make the distances a block of rows at a time, with two calls for each block."""
    operands, program = points(count, dimensions, device), sg.compile(NEAREST)
    distances, least = sg.compile(DISTANCES), sg.compile("(min) d[i] := D[i,j]")

    def by_hand(height: int) -> torch.Tensor:
        labels = torch.empty(count, dtype=torch.int64, device=device)
        for rows, into in zip(operands["X"].split(height), labels.split(height), strict=True):
            into.copy_(least.arg(D=distances(X=rows, C=operands["C"]))[1]["j"])
        return labels

    def check(labels: torch.Tensor) -> bool:
        terms = ((operands["X"][:50, None].double() - operands["C"]) ** 2).sum(2)
        return bool((terms[range(50), labels[:50]] <= terms.amin(1) * (1 + 1e-5)).all())

    peers = {f"by hand, {height} rows": partial(by_hand, height) for height in heights}
    return Case(partial(program, **operands), check, peers=peers, targets=[Target(1, name) for name in peers])


def nearest_memory(device: str) -> Figure:
    planned = sg.compile(NEAREST).explain(**points(POINTS, 3, device)).memory
    return Figure(planned / 1e6, "MB", at_most=1000, note="the peak of the plan")


def integer_sum(subscripts: str, shapes: list[tuple[int, ...]], dtype: torch.dtype, device: str) -> Case:
    """The peer is the same call with `check=False`, which proves nothing and wraps."""
    generator = torch.Generator().manual_seed(0)
    operands = [torch.randint(-9, 10, shape, generator=generator, dtype=dtype).to(device) for shape in shapes]
    call = partial(sg.einsum, subscripts, *operands)
    expected = torch.einsum(subscripts, *(operand.double() for operand in operands))
    peers = {"unchecked": partial(call, check=False)}
    return Case(
        call, lambda found: bool((found == expected).all()), peers=peers, targets=[Target(0.9, "unchecked")]
    )


def integer_rows(device: str, n: int, long: int) -> dict[str, Callable[[], Case]]:
    """`n` is the side of a product, and `long` that of a matrix which is read once."""
    sums = {
        f"product, n = {n}": ("ik,kj->ij", [(n, n), (n, n)]),
        f"matrix-vector, n = {long}": ("ik,k->i", [(long, long), (long,)]),
        f"dot, n = {long**2}": ("k,k->", [(long**2,), (long**2,)]),
    }
    return {
        f"{name} {what}": partial(integer_sum, *job, getattr(torch, name), device)
        for name in ("int32", "int64")
        for what, job in sums.items()
    }
