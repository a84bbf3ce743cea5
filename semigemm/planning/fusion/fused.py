"""A fused step: a step whose left side is computed from other contractions, a tile at a time.

    for b in batch, m in rows:
        s[c] = accumulator.init                              # for each channel c
        for n in columns:
            for product in products:                         # 1. the scores
                z = product's fold over k of its term(left(b, m, k), right(b, n, k))
            a = left(z, row_values(b, m), column_values(b, n))   # 2. the weights
            for c in channels:                               # 3. the outer reduction
                if valid(a, right(b, n, c), own(b, m, c)):
                    s[c] = accumulator.step(s[c], term(a, right(b, n, c), own(b, m, c)), n)
        store each s[c]

In `y[i,c] := exp(-D[i,j]) * w[j,c]` the score is `D[i,j]`, the weight is `exp(-D[i,j])`, and `right` is
`w[j,c]`. A nearest neighbour has one channel, and its weight is its whole term.

As a `Step`, it is the outer reduction: its layout's `columns` are the channels, and its `depth` is the loop
over `n`. Those two, and each product's `k`, are at most one axis.
"""

from dataclasses import dataclass
from math import prod

from semigemm.planning.step import Axis, KernelSpec, Step
from semigemm.scalar.expr import Expr, variables
from semigemm.semiring.ranking import Ranking

MOST_COLUMNS = 2**30  # every fused step has fewer, so that kernels count them in 32 bits
MOST_RANKS = 64  # of a top-k that is fused


@dataclass(frozen=True)
class FusedSpec(KernelSpec):
    """The arithmetic of a fused step.

    Each of the `products` is a spec with no stores, which uses this one's buffers, parameters and forms.
    Their final states are the variables `z0, z1, …`. `left` reads those, the `row_values` as `x0, x1, …` and
    the `column_values` as `y0, y1, …`, and it has no form. It may hold a node `rounded`, which rounds a
    float32 to the half float that its `value` names. `term` and `valid` also read `own`, as `u0, u1, …`.

    `reach` is empty, or has a row's first column and the one after its last, as int32. No term outside is
    valid, so a kernel may skip the columns that none of its rows reaches.

    A `ranking` makes the step a top-k, whose channels are its ranks and share one term. The state of channel
    `c` is then the row's entry of rank `c`, and the accumulator's `step` and `merge` do not apply.
    """

    products: tuple[KernelSpec, ...] = ()
    row_values: tuple[Expr, ...] = ()
    column_values: tuple[Expr, ...] = ()
    own: tuple[Expr, ...] = ()
    reach: tuple[Expr, ...] = ()
    ranking: Ranking | None = None

    @property
    def x(self) -> tuple[Expr, ...]:
        return variables("x", [value.dtype for value in self.row_values])

    @property
    def y(self) -> tuple[Expr, ...]:
        return variables("y", [value.dtype for value in self.column_values])

    @property
    def u(self) -> tuple[Expr, ...]:
        return variables("u", [value.dtype for value in self.own])

    @property
    def z(self) -> tuple[Expr, ...]:
        return variables("z", [dtype for product in self.products for dtype in product.accumulator.dtypes])

    @property
    def operands(self) -> tuple[Expr, ...]:
        scored = (value for product in self.products for value in product.operands)
        return (*scored, *self.row_values, *self.column_values, *self.right, *self.own, *self.reach)

    @property
    def has_channels(self) -> bool:
        """Whether the term differs from one channel to the next."""
        return bool(self.right or self.own)

    def scores_of(self, number: int) -> tuple[Expr, ...]:
        """Those of `z` that are one product's state."""
        first = sum(len(product.accumulator.init) for product in self.products[:number])
        return self.z[first : first + len(self.products[number].accumulator.init)]


@dataclass(frozen=True)
class Fused(Step):
    """A fused step. `depths` has the loop over `k` of each product."""

    spec: FusedSpec
    depths: tuple[Axis, ...] = ()

    @property
    def terms(self) -> int:
        """Those of the products and of the outer reduction together."""
        batches, rows, channels, columns = self.layout.sizes
        channels = 1 if self.spec.ranking else channels
        return prod((batches, rows, columns, channels + sum(depth.extent for depth in self.depths)))
