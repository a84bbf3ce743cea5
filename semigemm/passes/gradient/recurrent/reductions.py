"""What the reverse recurrence needs of a piece's fold, for each kind of plus.

The forward pass keeps only its tables. A sum, a log-sum's peak and total, or a winner is found again from
those, as one more table of the reverse recurrence.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial, reduce

from semigemm.errors import SemiringError
from semigemm.passes.gradient.activity import depends_on
from semigemm.passes.gradient.adjoints import ONE, Share
from semigemm.passes.gradient.problems import MAXIMUM, extents_of, factor_indices, is_log_sum, is_sum
from semigemm.passes.gradient.recurrent.tables import Setting, in_bounds, reducing, summing
from semigemm.passes.gradient.winners import NOWHERE, with_positions
from semigemm.planning.network import element_of, multiplied
from semigemm.problem.problem import Factor, Problem
from semigemm.problem.recurrence import Recurrence, Table
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index, size
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import TRUE, all_of, apply, cast, const, where
from semigemm.scalar.derivatives import scaled
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.exact import decoded
from semigemm.scalar.expr import Expr, variables
from semigemm.scalar.rounding import repeatable
from semigemm.semiring.algebra import Algebra, algebra_for


class Reduction:
    """The rule of a piece that reduces nothing. Each of the others changes some of this."""

    def __init__(self, piece: Problem, setting: Setting) -> None:
        self.piece, self.setting = piece, setting
        self.prelude: list[Problem] = []  # statements to run before the reverse recurrence
        self.tables: list[Table] = []
        self.factors = piece.factors  # their product is what the finaliser receives
        self.sums: tuple[Expr, ...] = ()  # variables in those factors: the fields of the fold's result
        self.values: dict[Expr, Expr] = {}  # of those variables, or of the reduced indices
        self.rough = self.values  # cheaper values, which are the zero just where those are
        self.is_plain = False  # whether it may give NaN where a careful rule would give a number
        self.is_sound = TRUE  # where it is false, the cell's gradients must be NaN

    def kept(self, gradient: Expr) -> Expr:
        """What the cell keeps of the gradient for a field of the fold's result."""
        return gradient

    def shares(self, field: int) -> Iterator[Share]:
        """How the terms share what was kept."""
        return iter(())

    def _folded(self, what: str, algebra: Algebra, *factors: Factor) -> Table:
        """Adds a table that folds these factors over the piece's terms."""
        piece, setting = self.piece, self.setting
        fold = reducing(setting.table, algebra, factors, extents_of(piece, piece.reduced), piece.arrives)
        kinds = [dtypes.widest(dtype) if dtype == EXACT else dtype for dtype in algebra.dtypes]
        self.tables.append(setting.new_table(what, kinds, [fold]))
        return self.tables[-1]


class Sum(Reduction):
    """A sum, or any fold that no gradient passes through. Factors that every term shares are taken out."""

    def __init__(self, piece: Problem, setting: Setting) -> None:
        super().__init__(piece, setting)
        algebra, traits = piece.algebra, piece.algebra.traits
        self.inner = piece.factors
        if traits.is_plus_times or (traits.is_log_sum and traits.times_is_sum and not traits.has_finite_zero):
            varies = set(piece.reduced).intersection
            self.inner = tuple(f for f in piece.factors if varies(factor_indices(f)) or f.valid is not TRUE)
        self.inner = self.inner or piece.factors
        self.sums = variables("sum", algebra.dtypes)
        self.factors = (Factor(self.sums), *(factor for factor in piece.factors if factor not in self.inner))
        self._find_values()

    @property
    def terms(self) -> int:
        return math.prod(extents_of(self.piece).values())

    def _find_values(self) -> None:
        algebra = self.piece.algebra
        table = self._folded("sums of", algebra, *self.inner)
        self.values.update(zip(self.sums, element_of(table.arrays, algebra, table.cell), strict=True))
        self.is_plain = algebra.traits.is_plus_times and self.terms >= self.setting.least_plain

    def shares(self, field: int) -> Iterator[Share]:
        if not _passes_through_fold(self.piece, self.setting.active):
            return
        if not self.piece.algebra.traits.is_plus_times:
            term, valid = multiplied(self.piece.algebra, self.inner)
            yield Share(term[field], ONE, valid)
            return
        for at, ((value,), valid) in enumerate(self.inner):
            yield Share(value, ONE, valid, self.inner[:at] + self.inner[at + 1 :])


class LogSum(Sum):
    """A term weighs exp(term - peak) / total, so the weights add up to 1 however the cell was rounded."""

    def _find_values(self) -> None:
        algebra, (result,) = self.piece.algebra, self.sums
        (term,), valid = multiplied(algebra, self.inner)
        self._term, self._dtype = repeatable(term), self.setting.working(result.dtype)
        greatest = algebra_for(MAXIMUM, algebra.dtypes)
        (self._peak,) = self._folded("peaks of", greatest, Factor((self._term,), valid)).element
        if algebra.traits.has_finite_zero:  # a stand-in for -inf, such as -1e30, is one more term
            self._peak = apply("max", self._peak, *algebra.zero)
        weights = Factor((self._weight(self._term),), valid)
        (self._total,) = self._folded("totals of", summing(self._dtype), weights).element
        if algebra.traits.has_finite_zero:
            self._total = apply("add", self._total, self._weight(*algebra.zero))
        self.values[result] = apply("add", self._peak, apply("log", self._total))
        self.rough = {result: self._peak}

    def _weight(self, term: Expr) -> Expr:
        """Terms of +inf share the whole weight."""
        gap = cast(apply("sub", term, self._peak), self._dtype)
        return apply("decay", where(apply("le", gap, 0), gap, 0))

    def kept(self, gradient: Expr) -> Expr:
        share = apply("div", 1, apply("max", self._total, 1))
        return scaled(gradient, where(apply("eq", self._peak, self._peak), share, math.nan))

    def shares(self, field: int) -> Iterator[Share]:
        term, valid = multiplied(self.piece.algebra, self.inner)
        is_split = self.piece.algebra.traits.times_is_sum
        for value in [factor.element[0] for factor in self.inner] if is_split else term:
            yield Share(value, self._weight(self._term), valid)


class Selection(Reduction):
    """Only the winning term counts, the lowest of a tie. It is sought only where it `is_needed`."""

    def __init__(self, piece: Problem, setting: Setting, is_needed: Expr) -> None:
        super().__init__(piece, setting)
        extents = {name: size(f"{name}.extent", piece.extents[name]) for name in piece.reduced}
        position = reduce(
            lambda at, n: apply("add", apply("mul", at, extents[n]), index(n)), extents, const(0)
        )
        term, valid = multiplied(piece.algebra, piece.factors)
        algebra = algebra_for(with_positions(piece.algebra.semiring), (*piece.algebra.dtypes, "int64"))
        numbered = Factor((*term, decoded(position, Bounds(0, NOWHERE))), valid)
        arrives = apply("and", piece.arrives, is_needed)
        search = reducing(setting.table, algebra, [numbered], extents_of(piece, piece.reduced), arrives)

        # The table counts positions from 1, so that 0 means no winner.
        *best, first = search.result
        has_won = all_of([*(apply("eq", field, field) for field in best), apply("lt", first, NOWHERE)])
        count = math.prod(piece.extents[name] for name in piece.reduced)
        number = apply("min", apply("add", first, 1), 2**31 - 1) if count < 2**31 else apply("add", first, 1)
        search = replace(search, finaliser=(where(has_won, apply("max", number, 0), 0),))
        self.tables.append(setting.new_table("winners of", ["int32" if count < 2**31 else "int64"], [search]))

        found = cast(self.tables[0].element[0], "int64")
        rest = apply("max", apply("sub", found, 1), 0)
        for name in reversed(piece.reduced[1:]):
            self.values[index(name)], rest = (apply(op, rest, extents[name]) for op in ("rem", "quot"))
        self.values[index(piece.reduced[0])] = rest
        safe = partial(in_bounds, extents=extents_of(piece))
        self.factors = tuple(Factor(safe(element), apply("lt", 0, found)) for element, _ in piece.factors)


def careful_rule(piece: Problem, setting: Setting, is_needed: Expr) -> Reduction:
    """The rule that is right for any data."""
    if not piece.reduced:
        return Reduction(piece, setting)
    if is_sum(piece) or not _passes_through_fold(piece, setting.active):
        return Sum(piece, setting)
    return LogSum(piece, setting) if is_log_sum(piece) else Selection(piece, setting, is_needed)


def check_differentiable(recurrence: Recurrence, active: Collection[str]) -> None:
    """Refuses a recurrence in which a gradient must pass through a fold that has no rule."""
    for piece in (piece for piece in recurrence.pieces if _passes_through_fold(piece, active)):
        if not (is_sum(piece) or is_log_sum(piece) or piece.algebra.is_selective):
            raise SemiringError(
                f"{piece.title} has no gradient, since it reduces an index within a recurrence, and the plus "
                f"of {piece.algebra.semiring.name} is not a sum or logaddexp and does not pick one of its "
                "arguments; write the terms out with ⊕"
            )


def _passes_through_fold(piece: Problem, active: Collection[str]) -> bool:
    has_terms = bool(piece.reduced) and 0 not in piece.extents.values()
    has_floats = any(dtypes.kind(dtype) > 1 for dtype in piece.algebra.dtypes)
    return has_terms and has_floats and depends_on(replace(piece, finaliser=None), active)
