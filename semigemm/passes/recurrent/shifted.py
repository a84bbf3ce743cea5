"""Makes a recurrence's log-sum an ordinary product, with an exponential for each element, not each term.

    a[t,j] := a[t-1,i] * A[i,j]    -->    m[t] := max of a[t-1,i];   w[t,i] := exp(a[t-1,i] - m[t])
                                          s[t,j] := sum of w[t,i] * exp(A[i,j] - n[j])
                                          a[t,j] := m[t] + n[j] + log(s[t,j])

The exponentials of `A` are made once, before the recurrence. A cell whose sum is so small that underflow may
have mattered, or is NaN, is worked out as it was written.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from semigemm.passes.gradient.problems import MAXIMUM, SUM, contraction, new_element
from semigemm.passes.recurrent.helpers import helper_table, reads_tables, with_tables
from semigemm.planning.shifted import Shift
from semigemm.problem.graph import Statement
from semigemm.problem.operands import size_of
from semigemm.problem.problem import Factor, Problem
from semigemm.problem.recurrence import Recurrence, Table, in_bounds_anywhere
from semigemm.scalar.build import TRUE, any_of, apply, cast, const, where
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.scalar.machine import both
from semigemm.semiring.definition import Semiring

_LEAST_REUSE = 4  # terms that must share each exponential

# Weights below exp(-depth) count as 0, so that no product is subnormal, which is slow. A sum is trusted if
# all that this may have dropped is less than its rounding.
_DEPTH = {"float32": 42, "float64": 350}
_ROUNDING = {"float32": 2.0**-24, "float64": 2.0**-53}


def shifted(recurrence: Recurrence) -> list[Statement]:
    before: list[Statement] = []
    tables: list[Table] = []
    for table in recurrence.tables:
        pieces: list[Problem] = []
        for number, piece in enumerate(table.pieces):
            if _is_shiftable(recurrence, piece):
                shifter = _Shifter(recurrence, table, piece, f"{table.name} {number}")
                pieces += shifter.pieces()
                before += shifter.before
                tables += shifter.tables
            else:
                pieces.append(piece)
        tables.append(replace(table, pieces=tuple(pieces)))
    changed = len(tables) > len(recurrence.tables) and with_tables(recurrence, tables)
    return [*before, changed] if changed else [recurrence]


def _is_shiftable(recurrence: Recurrence, piece: Problem) -> bool:
    algebra = piece.algebra
    is_log_product = algebra.traits.is_log_sum and algebra.traits.times_is_sum and algebra.dtypes[0] in _DEPTH
    if not (is_log_product and algebra.traits.zero == (-math.inf,) and len(piece.factors) == 2):
        return False
    for element, valid in piece.factors:
        names = indices_in(element)
        reuse = math.prod(piece.extents[name] for name in piece.free if name not in names)
        if valid is not TRUE or reuse < _LEAST_REUSE or not set(piece.reduced) <= set(names):
            return False
        elements = math.prod(piece.extents[name] for name in names)
        if not reads_tables(recurrence, element) and elements > size_of(x.value for x in loads_in(element)):
            return False  # its exponentials would take far more memory than its operands
    return math.prod(piece.extents[name] for name in piece.reduced) >= _LEAST_REUSE


class _Shifter:
    """Collects the statements and the tables that one piece needs."""

    def __init__(self, recurrence: Recurrence, table: Table, piece: Problem, name: str) -> None:
        self._recurrence, self._table, self._piece, self._name = recurrence, table, piece, name
        self._dtype = "float32" if recurrence.is_widened else piece.algebra.dtypes[0]  # of the weights
        self.before: list[Problem] = []
        self.tables: list[Table] = []

    def pieces(self) -> tuple[Problem, Problem]:
        """The piece where the sum can be trusted, and where it cannot."""
        piece, depth = self._piece, _DEPTH[self._dtype]
        peaks, shifts, weights = [], [], []
        for at, ((value,), _) in enumerate(piece.factors):
            names = indices_in([value])
            kept = [name for name in names if name not in piece.reduced]
            peaks.append(self._made(f"peak {at}", kept, [value], MAXIMUM))
            shifts.append(Shift.below(peaks[-1]).amount)
            gap = cast(apply("sub", value, shifts[-1]), self._dtype)
            weight = where(apply("lt", gap, -depth), 0, apply("decay", gap))
            weights.append(self._made(f"weights {at}", [*piece.reduced, *kept], [weight], SUM))
        total = self._made("sum", piece.free, weights, SUM, is_inside=True)

        most_terms = 2.0 ** max(10, math.prod(piece.extents[name] for name in piece.reduced).bit_length())
        least = const(most_terms * math.exp(-depth) / _ROUNDING[self._dtype], self._dtype)
        value = apply("add", apply("add", *shifts), apply("log", total))
        has_no_terms = any_of(apply("eq", peak, -math.inf) for peak in peaks)  # so that 0 is exact
        is_trusted = apply("le", where(has_no_terms, 0, least), total)
        fast = replace(
            piece, reduced=(), factors=(Factor((value,)),), arrives=both(piece.arrives, is_trusted)
        )
        return fast, replace(piece, arrives=both(piece.arrives, apply("not", is_trusted)))

    def _made(
        self,
        role: str,
        free: Sequence[str],
        factors: Sequence[Expr],
        semiring: Semiring,
        is_inside: bool = False,
    ) -> Expr:
        """An element of a new array, which reduces the product of the factors over their other indices."""
        extents = {name: self._piece.extents[name] for name in (*free, *indices_in(factors))}
        element = new_element(f"{role} of {self._name}", factors[0].dtype, free, extents)
        title = f"{role} of {self._piece.title}"
        part = contraction(title, element, [Factor((value,)) for value in factors], extents, semiring)
        if not (is_inside or reads_tables(self._recurrence, factors)):
            self.before.append(part.rewritten(in_bounds_anywhere))
            return element
        self.tables.append(helper_table(self._recurrence, self._table, self._piece, part))
        return self.tables[-1].element[0]
