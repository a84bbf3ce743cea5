"""The gradient of a log fold as multiplications and additions, with every exponential outside the recurrence.

    a[t,j] := a[t-1,i] * A[i,j]      -->      u[t,i] := exp(a[t-1,i] - its row's peak),  and W[i,j] likewise
                                              total[t,j] := u[t,i] * W[i,j]
                                              g[t,j] := da[t,j] / total[t,j]
                                              da[t-1,i] := u[t,i] * Σ W[i,j] * g[t,j]

While a total is not tiny, a term that is lost to underflow has no weight to speak of. A cell whose total is
tiny, and that has a gradient, passes on NaN. The chain rule sees that, and runs the careful pass instead.
"""

import math
from collections.abc import Iterator, Sequence

from semigemm.passes.gradient.adjoints import Share
from semigemm.passes.gradient.problems import MAXIMUM, SUM, contraction, extents_of, factor_indices
from semigemm.passes.gradient.recurrent.boxes import Box
from semigemm.passes.gradient.recurrent.reductions import Sum
from semigemm.passes.gradient.recurrent.tables import Setting
from semigemm.planning.network import multiplied
from semigemm.planning.shifted import Shift, total_shift
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.affine import index
from semigemm.scalar.build import TRUE, apply, cast, const, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.definition import Semiring

_LEAST_TOTAL = {"float32": math.exp(-60), "float64": math.exp(-600)}  # far above the least normal number
_LEAST_REUSE = 2  # terms for each exponential


def is_shiftable(piece: Problem, setting: Setting) -> bool:
    """Whether the piece is a large log product, whose factors have many fewer elements than it has terms."""
    traits, terms = piece.algebra.traits, math.prod(extents_of(piece).values())
    if not (traits.is_log_sum and traits.times_is_sum) or traits.has_finite_zero or not piece.reduced:
        return False
    if terms < max(setting.least_plain, 1) or Box(extents_of(piece), [piece.arrives]).is_empty:
        return False
    varying = [factor for factor in piece.factors if set(piece.reduced).intersection(factor_indices(factor))]
    volumes = [math.prod(extents_of(piece, factor_indices(factor)).values()) for factor in varying]
    held = max(math.prod(array.shape) for array in (*piece.reads.values(), *piece.outputs))
    return len(varying) > 1 and max(volumes) <= min(held, terms // _LEAST_REUSE)


class Shifted(Sum):
    """The rule of a shiftable piece."""

    def _find_values(self) -> None:
        piece, (result,) = self.piece, self.sums
        self._box, dtype = Box(extents_of(piece), [piece.arrives]), self.setting.working(result.dtype)
        self._groups, self._weights, shifts = self._grouped(), list[Expr](), list[Shift]()
        for factor in self._groups:
            (value,), indices = factor.element, factor_indices(factor)
            free = [name for name in indices if name in piece.free]
            shifts.append(Shift.below(self._stored("peaks", free, [factor], MAXIMUM)))
            gap = cast(apply("sub", value, shifts[-1].amount), dtype)
            weight = apply("decay", where(factor.valid, gap, -math.inf))
            self._weights.append(self._stored("weights", indices, [Factor((weight,))]))
        weights = [Factor((weight,)) for weight in self._weights]
        free = [name for name in piece.free if name in factor_indices(*weights)]
        self._total = self._stored("totals", free, weights, looping=piece.reduced)
        self.values[result] = apply("add", total_shift(shifts), apply("log", self._total))
        self.rough = {result: const(0, result.dtype)}
        self.is_plain, self.is_sound = True, apply("le", _LEAST_TOTAL[dtype], self._total)

    def kept(self, gradient: Expr) -> Expr:
        return where(apply("eq", gradient, 0), 0, apply("div", gradient, self._total))

    def shares(self, field: int) -> Iterator[Share]:
        for at, ((value,), _) in enumerate(self._groups):
            others = (Factor((weight,)) for other, weight in enumerate(self._weights) if other != at)
            yield Share(value, self._weights[at], TRUE, tuple(others))

    def _grouped(self) -> list[Factor]:
        """The inner factors, with each joined to one that has all of its indices."""
        groups: list[list[Factor]] = []
        for factor in sorted(self.inner, key=lambda factor: -len(factor_indices(factor))):
            hosts = (g for g in groups if set(factor_indices(factor)) <= set(factor_indices(g[0])))
            if host := next(hosts, None):
                host.append(factor)
            else:
                groups.append([factor])
        return [multiplied(self.piece.algebra, group) for group in groups]

    def _stored(
        self,
        what: str,
        indices: Sequence[str],
        factors: Sequence[Factor],
        semiring: Semiring = SUM,
        looping: Sequence[str] = (),
    ) -> Expr:
        """Adds a statement that reduces the factors to these indices, and gives its element for the piece."""
        box, title = self._box, f"{what} of {self.setting.table.name}"
        kept = [name for name in box.extents if name in indices]
        array = Array.contiguous(
            self.setting.unique(title), factors[0].element[0].dtype, [box.extents[name] for name in kept]
        )
        used = {*kept, *looping, *factor_indices(*factors)}
        loops = {name: extent for name, extent in box.extents.items() if name in used}
        inside = [box.factor(factor) for factor in factors]
        self.prelude.append(contraction(title, array.at(*map(index, kept)), inside, loops, semiring))
        return array.at(*map(box.position, kept))
