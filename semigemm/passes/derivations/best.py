"""The rules of `.arg`: a derivation takes the winner of each choice, and the first argument in a tie."""

from collections.abc import Sequence
from math import inf

from semigemm.errors import SemiringError
from semigemm.passes.derivations.links import Links, Parts, plain_parts
from semigemm.problem.problem import Problem
from semigemm.problem.walk import IS_OUTPUT
from semigemm.scalar import dtypes
from semigemm.scalar.build import FALSE, all_of, any_of, apply, const
from semigemm.scalar.expr import Expr
from semigemm.scalar.machine import both
from semigemm.semiring.accumulator import Element


class Best:
    def parts(self, expr: Expr, piece: Problem) -> Parts:
        for join in piece.joins:
            if expr in join.result and expr not in (*join.first, *join.second):
                if not join.is_sum:
                    return Parts(join.first, join.second)
                self.require_choice(piece)
                same = (apply("eq", *pair) for pair in zip(join.result, join.first, strict=True))
                return Parts(join.first, join.second, all_of(same))
        if expr.op in ("max", "min", "fmax", "fmin") or (expr.op, expr.dtype) == ("or", "bool"):
            return Parts(expr.args[:1], expr.args[1:], apply("eq", expr, expr.args[0]))
        return plain_parts(expr) or Parts(expr.args)

    def together(self, groups: Sequence[Links]) -> Links:
        return tuple(dict.fromkeys(link for group in groups for link in group))

    def require_choice(self, piece: Problem) -> None:
        """Refuses a piece whose plus does not pick one of its arguments."""
        try:
            piece.algebra.require_selective()
        except SemiringError as error:
            raise SemiringError(f"{error}\n    the path would pass through {piece.title}") from None

    def is_void(self, piece: Problem, cell: Element) -> Expr:
        """Whether the cell is NaN, an infinite zero, or the zero of a `semiring=` that selects.

        Ordinary arithmetic has no such zero, so there it is an infinite output that stands for no path.
        """
        algebra, value = piece.algebra, cell[0]
        undefined = any_of(apply("ne", field, field) for field in cell if dtypes.kind(field.dtype) > 1)
        if not algebra.is_selective:
            is_infinite = apply("eq", apply("abs", value), inf) if dtypes.is_float(value.dtype) else FALSE
            return apply("or", undefined, both(IS_OUTPUT, is_infinite))
        if algebra.traits.has_finite_zero:
            pairs = zip(cell, algebra.traits.zero, strict=False)
            is_zero = all_of(apply("eq", field, const(zero, field.dtype)) for field, zero in pairs)
            return undefined if algebra.has_reducer or piece.finaliser else apply("or", undefined, is_zero)
        zero = algebra.traits.zero[0]
        is_held = dtypes.is_float(value.dtype) or (
            dtypes.is_integer(value.dtype) and zero in algebra.stored_as(0, value.dtype).bounds.infinities
        )
        return apply("or", undefined, apply("eq", value, const(zero, value.dtype)) if is_held else FALSE)
