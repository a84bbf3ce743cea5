"""Merges the totals of two slices of a top-k, by selecting again among the entries of both."""

from math import prod

from semigemm.planning.plan import Plan
from semigemm.planning.top.lowering import digits_of
from semigemm.planning.top.planner import plan_selection, position_of
from semigemm.planning.totals import Totals
from semigemm.problem.problem import Factor
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import apply, cast, const, substitute, where
from semigemm.semiring.accumulator import Element
from semigemm.semiring.ranking import ranking_of

_EITHER = "#either"  # runs over the ranks of one list, and then over those of the other


def merge_ranks(totals: Totals, others: Totals) -> Plan:
    """totals = the best of totals and others. Both must have winners."""
    problem, rank = totals.problem, totals.entries[-1]
    depth, kept = {name: problem.extents[name] for name in problem.reduced}, totals.extents[rank]
    ranking = ranking_of(problem.algebra, prod(depth.values()))

    # 1. The two lists as one.
    at, count = index(_EITHER), size("ranks", kept)
    is_mine = apply("lt", at, count)
    own_rank = {index(rank): where(is_mine, at, apply("sub", at, count))}
    mine, theirs = (substitute(_entry(each, ranking.dtypes[-1]), own_rank) for each in (totals, others))
    entry = Factor(tuple(where(is_mine, *pair) for pair in zip(mine, theirs, strict=True)))
    extents = {**totals.extents, _EITHER: 2 * kept}
    selecting, (value, position) = plan_selection(
        "combine slices", extents, totals.entries, [_EITHER], entry, ranking, auxiliary=True
    )

    # 2. Its best go back to the totals.
    digits, is_absent = digits_of(position, depth), apply("lt", position, 0)
    targets = (*totals.element, *(totals.winner(const(which)) for which in range(len(depth))))
    values = (value, *(where(is_absent, -1, digits[name]) for name in depth))
    return [*selecting, *totals.setting("keep the best of the slices", targets, values)]


def _entry(totals: Totals, position_dtype: str) -> Element:
    winners = {name: totals.winner(const(which)) for which, name in enumerate(totals.problem.reduced)}
    is_absent = apply("lt", totals.winner(const(0)), 0)
    position = where(is_absent, -1, position_of(winners, totals.problem.extents))
    return *totals.element, cast(position, position_dtype)
