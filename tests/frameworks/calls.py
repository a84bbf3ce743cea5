"""A call of each kind, for the frameworks to transform. The reference is the plain call on NumPy arrays."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import torch

import semigemm as sg

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"
CHAIN = """
    a[b,0,j] := E[b,0,j]
    a[b,t,j] := a[b,t-1,i] * A[i,j] * E[b,t,j]   (t in 1:L[b])
    z[b] := a[b,L[b]-1,j]
"""
ATTENTION = "S[i,j] := q[i,c] * k[j,c];  (logsumexp) Z[i] := S[i,j];  o[i,c] := exp(S[i,j] - Z[i]) * k[j,c]"
NEAREST = "D[i,j] := (X[i,k] - Y[j,k])**2;  (min 2) d[i,r] := D[i,j]"
WARPING = """
    D[0,0] := 0
    D[i+1,j+1] := (D[i,j] ⊕ D[i,j+1] ⊕ D[i+1,j]) * (x[i] - y[j])**2
    cost := D[-1,-1]
"""
LENGTHS, BINS = np.array([4, 2], "int32"), np.array([2, 0, 2, 1], "int32")

LOG_PRODUCT = sg.compile(PRODUCT, semiring="log")
FORWARD, VITERBI = (sg.compile(CHAIN, semiring=name) for name in ("log", "max_plus"))
WIDEST = sg.Semiring("widest", plus=max, times=min, zero=-math.inf, one=math.inf)


class Case(NamedTuple):
    """A function of float arrays of these shapes. It returns a tuple, whose first array holds floats."""

    function: Callable
    shapes: tuple
    quick: bool = False

    def operands(self, seed=0, batch=(), dtype="float64"):
        rng = np.random.default_rng(seed)
        return [rng.uniform(0.5, 2, (*batch, *shape)).astype(dtype) for shape in self.shapes]


def one(function, *shapes, quick=False):
    return Case(lambda *arrays: (function(*arrays),), shapes, quick)


def beside(operand, integers):
    """The integers where a call on this operand can read them."""
    return (
        torch.as_tensor(integers, device=operand.device) if getattr(operand, "is_cuda", False) else integers
    )


def flat(values, named):
    return values, *named.values()


def marginals(A, E):
    total, gradients = FORWARD.grad("E", A=A, E=E, L=beside(E, LENGTHS))
    return gradients["E"], total


def softened(x):
    return np.log1p(x * x)


def counted(A, B):
    best = sg.contract(PRODUCT, A=(A, A * 2), B=B, semiring="counting_max_plus")
    return best[0], best[1]


CASES = {
    "log product": one(lambda A, B: LOG_PRODUCT(A=A, B=B), (3, 4), (4, 2), quick=True),
    "matmul": one(lambda A, B: sg.matmul(A, B), (3, 4), (4, 2)),
    "tensordot": one(lambda A, B: sg.tensordot(A, B, 1, semiring="min_plus"), (3, 4), (4, 2)),
    "column-major": one(lambda A, B: sg.einsum("ik,kj", A, B, order="F"), (3, 4), (4, 2)),
    "own semiring": one(lambda A, B: sg.matmul(A, B, semiring=WIDEST), (3, 4), (4, 2)),
    "arg": Case(
        lambda A, B: flat(*sg.argcontract(PRODUCT, A=A, B=B, semiring="max_plus")),
        ((3, 4), (4, 2)),
        quick=True,
    ),
    "network": one(lambda A, B: sg.einsum("ij,jk,kl,lm->i", A, B, A, B, semiring="log"), (3, 4), (4, 3)),
    "network's arg": Case(
        lambda A, B: flat(*sg.argeinsum("ij,jk,kl->", A, B, A, semiring="max_plus")), ((3, 4), (4, 3))
    ),
    "function and scalars": one(
        lambda x, c: sg.contract("y[i] := f(x[i+$n,k]) * $e |> _ * c[i+0]", x=x, c=c, f=softened, n=1, e=0.5),
        (4, 3),
        (3,),
    ),
    "gather": one(
        lambda x, w: sg.contract("y[i] := x[p[i],k] * w[k]", x=x, w=w, p=beside(x, BINS)), (3, 2), (2,)
    ),
    "product of terms": one(lambda x, w: sg.contract("(*) y[i] := x[i,k] + w[k]", x=x, w=w), (2, 3), (3,)),
    "tuples": Case(counted, ((3, 4), (4, 2))),
    "program": one(lambda q, k: sg.contract(ATTENTION, q=q, k=k), (3, 2), (4, 2)),
    "several results": Case(
        lambda x, y: tuple(sg.contract("s := x[i]**2;  (argmax) p := y[i];  return s, p", x=x, y=y)),
        ((3,), (4,)),
    ),
    "top-k": Case(
        lambda x, y: flat(*sg.argcontract("(min 2) d[i,r] := (x[i] - y[j])**2", x=x, y=y)), ((3,), (5,))
    ),
    "nearest": one(lambda X, Y: sg.contract(NEAREST, X=X, Y=Y), (3, 2), (5, 2)),
    "window": one(lambda x, w: sg.contract("y[i] := x[pad(i-a,2,0)] * w[a]", x=x, w=w), (5,), (3,)),
    "recurrence": one(lambda A, E: FORWARD(A=A, E=E, L=beside(E, LENGTHS)), (3, 3), (2, 4, 3), quick=True),
    "wavefront": one(lambda x, y: sg.contract(WARPING, x=x, y=y, semiring="min_plus"), (4,), (3,)),
    "path": Case(lambda A, E: flat(*VITERBI.arg(A=A, E=E, L=beside(E, LENGTHS))), ((3, 3), (2, 4, 3))),
    "marginals": Case(marginals, ((3, 3), (2, 4, 3))),
    "closure": one(lambda a, b: sg.closure(a * b, semiring="min_plus"), (4, 4), (4, 4)),
    "argclosure": Case(lambda a, b: sg.argclosure((a * b) ** 3, semiring="min_plus"), ((4, 4), (4, 4))),
    "power": one(lambda a, b: sg.matrix_power(a, 3, semiring="log") + sg.matrix_power(b, 0), (3, 3), (3, 3)),
}
EACH_CASE = pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=() if case.quick else pytest.mark.full)
        for name, case in CASES.items()
    ],
)


def looped(case, operands, axes):
    """What `vmap` must give. An operand whose axis is None is its first entry throughout."""
    entries = (
        [x[0 if axis is None else n] for x, axis in zip(operands, axes, strict=True)] for n in range(2)
    )
    return tuple(map(np.stack, zip(*(case.function(*entry) for entry in entries), strict=True)))


def slope(function, operands, directions, step=1e-6):
    """The central difference of a function along these directions."""
    ends = ([x + sign * step * d for x, d in zip(operands, directions, strict=True)] for sign in (1, -1))
    after, before = (np.asarray(function(*end)) for end in ends)
    return (after - before) / (2 * step)


def crf_problem():
    """Features, tags and lengths of some sentences, and a tagger's first weights and transitions."""
    rng = np.random.default_rng(0)
    features, lengths = rng.normal(size=(4, 6, 5)).astype("float32"), np.array([6, 3, 1, 5], "int32")
    weights = [rng.normal(0, 0.1, shape).astype("float32") for shape in ((5, 3), (3, 3))]
    return features, features[..., :3].argmax(2).astype("int32"), lengths, weights


GOLD = """
    emitted[b] := E[b,t,y[b,t]]   (t in 0:L[b])
    moved[b] := A[y[b,t-1],y[b,t]]   (t in 1:L[b])
    score[b] := emitted[b] + moved[b]
"""


def crf_loss(weights, transitions, features, tags, lengths, **options):
    operands = {"A": transitions, "E": features @ weights, "L": lengths, **options}
    return (sg.contract(CHAIN, **operands, semiring="log") - sg.contract(GOLD, **operands, y=tags)).mean()


def unchecked_crf_loss(*arrays):
    return crf_loss(*arrays, check=False)


def plain_crf_losses(steps, rate):
    """The losses of gradient descent on the same tagger, written in PyTorch alone."""
    features, tags, lengths, weights = crf_problem()
    weights, losses = [torch.tensor(array, requires_grad=True) for array in weights], []
    for _ in range(steps):
        loss, transitions = 0, weights[1]
        for x, y, length in zip(torch.tensor(features), torch.tensor(tags), lengths, strict=True):
            emissions, y = x[:length] @ weights[0], y[:length].long()
            alpha = emissions[0]
            for scores in emissions[1:]:
                alpha = torch.logsumexp(alpha[:, None] + transitions, 0) + scores
            gold = emissions[range(length), y].sum() + transitions[y[:-1], y[1:]].sum()
            loss = loss + (alpha.logsumexp(0) - gold) / len(lengths)
        gradients = torch.autograd.grad(loss, weights)
        weights = [(w - rate * g).detach().requires_grad_() for w, g in zip(weights, gradients, strict=True)]
        losses.append(loss.item())
    return losses
