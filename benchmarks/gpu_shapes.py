"""Work that memory bounds on a GPU: batches of small matrices and narrow shapes, against a copy."""

from functools import partial
from math import prod

import torch

import semigemm as sg
from benchmarks.gpu_common import Tensor, close, copy_peer, normal
from benchmarks.harness import Case, Target

BATCH = 64_000
LONG = 2**24


def summed(subscripts: str, share: float | None, dtype: torch.dtype = torch.float32, **extents: int) -> Case:
    inputs, output = subscripts.split("->")
    operands = [normal(*map(extents.get, labels), dtype=dtype) for labels in inputs.split(",")]
    expected = torch.einsum(subscripts, *(operand.double() for operand in operands))
    written = prod(extents[label] for label in output) * dtype.itemsize
    return Case(
        partial(sg.einsum, subscripts, *operands),
        lambda result: close(result, expected, 1e-12 if dtype == torch.float64 else 1e-3),
        2 * prod(extents.values()),
        sum(operand.nbytes for operand in operands) + written,
        {"copy": copy_peer(), "torch.einsum": lambda: torch.einsum(subscripts, *operands).contiguous()},
        [Target(share, of="copy")] if share else [],
    )


def batches(subscripts: str, m: int, share: float | None) -> Case:
    return summed(subscripts, share, torch.float64, e=BATCH, i=m, k=m, j=5)


def in_place(m: int, share: float) -> Case:
    a, b = normal(BATCH, m, m, dtype=torch.float64) / m**0.5, normal(m, 5, BATCH, dtype=torch.float64)
    program, expected = sg.compile("B[i,j,e] = A[e,i,k] * B[k,j,e]"), torch.einsum("eik,kje->ije", a, b)

    def check(result: Tensor) -> bool:
        return close(result, expected, 1e-12) and program.explain(A=a, B=b).memory == 0

    size, targets = a.nbytes + 2 * b.nbytes, [Target(share, of="copy")]
    return Case(partial(program, A=a, B=b), check, 10 * a.numel(), size, {"copy": copy_peer()}, targets)


def network_step() -> Case:
    """A 2 × 2 matrix on one of 26 axes of extent 2, whose order changes."""
    state, gate = normal(*[2] * 26), normal(2, 2)
    labels = list(range(26))
    order = [*labels[13:20], *labels[:5], 26, *labels[6:13], *labels[20:]]
    expected = torch.einsum("akbcd,nk->canbd", state.view(32, 2, 128, 128, 64), gate)
    call = partial(sg.einsum, state, labels, gate, [26, 5], order)
    check = lambda result: close(result.view(expected.shape), expected)  # noqa: E731
    return Case(call, check, 4 * state.numel(), 2 * state.nbytes, {"copy": copy_peer()})


_LAST = {10: None, 27: 0.7, 64: 0.8, 125: 0.8}
ROWS = {
    **{f"eik,kje->ije f64, m = {m}": partial(batches, "eik,kje->ije", m, s) for m, s in _LAST.items()},
    **{f"eik,kje->ije in place, m = {m}": partial(in_place, m, s) for m, s in _LAST.items() if s},
    **{
        f"eik,ekj->eij f64, m = {m}": partial(batches, "eik,ekj->eij", m, s and 0.85)
        for m, s in _LAST.items()
    },
    "2²⁴ × 4 × 4": partial(summed, "ik,kj->ij", 0.7, i=LONG, j=4, k=4),
    "4 × 2²⁴ × 4": partial(summed, "ik,kj->ij", 0.7, i=4, j=LONG, k=4),
    "4 × 4 × 2²⁴": partial(summed, "ik,kj->ij", 0.7, i=4, j=4, k=LONG),
    "matrix-vector": partial(summed, "ik,k->i", 0.7, i=16384, k=16384),
    "vector-matrix": partial(summed, "k,kj->j", 0.7, j=16384, k=16384),
    "reduction to a scalar": partial(summed, "k->", 0.7, k=2**28),
    "elementwise product": partial(summed, "i,i->i", None, i=2**27),
    "permuted axes": partial(summed, "ijk->kji", None, i=512, j=512, k=512),
    "2 × 2 on 26 axes": network_step,
}
