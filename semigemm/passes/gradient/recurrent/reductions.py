"""What the reverse recurrence needs of a piece's fold, for each kind of plus.

The forward pass keeps only its tables. A sum, a log-sum's peak and total, or a winner is found again from
those, as one more table of the reverse recurrence.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from semigemm.errors import NotationError, SemiringError
from semigemm.passes.gradient.activity import depends_on
from semigemm.passes.gradient.adjoints import ONE, Share
from semigemm.passes.gradient.problems import MAXIMUM, MINIMUM, extents_of, factor_indices, is_log_sum, is_sum
from semigemm.passes.gradient.recurrent.tables import Setting, in_bounds, reducing, summing
from semigemm.planning.network import element_of, multiplied
from semigemm.problem.problem import Factor, Problem
from semigemm.problem.recurrence import Recurrence, Table
from semigemm.problem.sparse import holds_starts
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
        self.picks: dict[str, Expr] = {}  # for each reduced index, whether it has its value
        self.is_plain = False  # whether it may give NaN where a careful rule would give a number
        self.is_sound = TRUE  # where it is false, the cell's gradients must be NaN

    @property
    def arrives(self) -> Expr:
        """Where the cell has anything to send. A plain rule spends too little on a cell to ask."""
        is_lazy = self.setting.is_final and not self.is_plain
        return apply("and", self.piece.arrives, self.setting.has_gradient if is_lazy else TRUE)

    def kept(self, gradient: Expr) -> Expr:
        """What the cell keeps of the gradient for a field of the fold's result."""
        return gradient

    def shares(self, field: int) -> Iterator[Share]:
        """How the terms share what was kept."""
        return iter(())

    def _fold(self, algebra: Algebra, *factors: Factor) -> Problem:
        piece = self.piece
        return reducing(self.setting.table, algebra, factors, extents_of(piece, piece.reduced), self.arrives)

    def _folded(self, what: str, algebra: Algebra, *factors: Factor) -> Table:
        """Adds a table that folds these factors over the piece's terms."""
        kinds = [dtypes.widest(dtype) if dtype == EXACT else dtype for dtype in algebra.dtypes]
        self.tables.append(self.setting.new_table(what, kinds, [self._fold(algebra, *factors)]))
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

    def _find_values(self) -> None:
        algebra = self.piece.algebra
        terms = math.prod(extents_of(self.piece).values())
        self.is_plain = algebra.traits.is_plus_times and terms >= self.setting.least_plain
        table = self._folded("sums of", algebra, *self.inner)
        self.values.update(zip(self.sums, element_of(table.arrays, algebra, table.cell), strict=True))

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
    """Only the winning term counts. It is the first that equals the sum."""

    def __init__(self, piece: Problem, setting: Setting) -> None:
        super().__init__(piece, setting)
        algebra, extents = piece.algebra, {n: size(f"{n}.extent", piece.extents[n]) for n in piece.reduced}
        fields, valid = multiplied(algebra, piece.factors)
        term = tuple(map(repeatable, fields))
        sums = self._folded("best of", algebra, Factor(term, valid))
        wins = all_of(map(partial(apply, "eq"), term, element_of(sums.arrays, algebra, sums.cell)))

        # Positions are compared as floats, which are as wide as the terms and have an infinity.
        count, position = math.prod(piece.extents[name] for name in extents), const(0)
        for name, extent in extents.items():
            position = apply("add", apply("mul", position, extent), index(name))
        least = algebra_for(MINIMUM, ("float32" if count <= 2**24 else "float64",))
        search = self._fold(least, Factor((where(wins, cast(position, least.dtypes[0]), math.inf),), valid))

        # The table counts each index from 1, so that 0 means no winner.
        has_won, dtype = apply("lt", *search.result, math.inf), "int32" if count < 2**31 else "int64"
        rest, found = cast(where(has_won, search.result[0], 0), "int64"), list[Expr]()
        for name in reversed(piece.reduced):
            found.insert(0, rest if name == piece.reduced[0] else apply("rem", rest, extents[name]))
            rest = apply("quot", rest, extents[name])
        numbers = (decoded(where(has_won, apply("add", at, 1), 0), Bounds(0, count)) for at in found)
        winners = setting.new_table(
            "winners of", [dtype] * len(found), [replace(search, finaliser=tuple(numbers))]
        )
        self.tables.append(winners)
        for name, number in zip(piece.reduced, winners.element, strict=True):
            self.values[index(name)] = apply("max", apply("sub", cast(number, "int64"), 1), 0)
            self.picks[name] = apply("eq", number, cast(apply("add", index(name), 1), dtype))
        safe, has_winner = partial(in_bounds, extents=extents_of(piece)), apply("lt", 0, winners.element[0])
        self.factors = tuple(Factor(safe(element), has_winner) for element, _ in piece.factors)


def careful_rule(piece: Problem, setting: Setting) -> Reduction:
    """The rule that is right for any data."""
    if not piece.reduced:
        return Reduction(piece, setting)
    if is_sum(piece) or not _passes_through_fold(piece, setting.active):
        return Sum(piece, setting)
    return LogSum(piece, setting) if is_log_sum(piece) else Selection(piece, setting)


def check_differentiable(recurrence: Recurrence, active: Collection[str]) -> None:
    """Refuses a recurrence in which a gradient must pass through a fold that has no rule."""
    for piece in (piece for piece in recurrence.pieces if depends_on(piece, active)):
        if any(map(holds_starts, piece.reads.values())):  # each cell would search all of the entries
            raise NotationError(
                f"{piece.title} has no gradient, since it reads a sparse matrix in a recurrence"
            )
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
