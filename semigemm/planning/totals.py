"""The partial sums of some slices, and with arg the values of the reduced indices that attain them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, fill, temporaries
from semigemm.planning.output import entries_of
from semigemm.planning.plan import Plan, Rebase
from semigemm.planning.reached import Marks
from semigemm.planning.windows import first
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import FALSE, all_of, any_of, apply, cast, const, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element, reducing

_WHICH = "#which"  # runs over the reduced indices


@dataclass(frozen=True, eq=False)
class Totals:
    """Arrays with an axis for each of `entries`. `winners` has one more, first; it counts from 0 or is -1."""

    problem: Problem
    extents: Mapping[str, int]
    entries: tuple[str, ...]
    values: tuple[Array, ...]
    winners: tuple[Array, ...]  # one with arg, and otherwise none
    marks: Marks | None  # for a scatter with =

    @classmethod
    def of(
        cls, name: str, problem: Problem, extents: Mapping[str, int], entries: tuple[str, ...], arg: bool
    ) -> "Totals":
        extents, tracked = {**extents, _WHICH: len(problem.reduced)}, arg and bool(problem.reduced)
        values, _ = temporaries(name, extents, entries, problem.algebra.working)
        winners, _ = temporaries(f"{name} winners", extents, (_WHICH, *entries), ["int64"] * tracked)
        marks = None
        if problem.spares_unreached:
            marks = Marks.of(f"{name} reached", problem, extents, entries_of(problem)[1])
        return cls(problem, extents, entries, values, winners, marks)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return *self.values, *self.winners, *([self.marks.array] if self.marks else [])

    @property
    def element(self) -> Element:
        return tuple(array.at(*map(index, self.entries)) for array in self.values)

    def winner(self, which: Expr) -> Expr:
        return self.winners[0].at(which, *map(index, self.entries))

    def setting(self, title: str, targets: Element, values: Element, *outer: str) -> Plan:
        return [lower(elementwise(title, self.extents, (*outer, *self.entries), values).writing(targets))]


def clear(totals: Totals) -> Plan:
    nobody = [lower(fill([array], (const(-1, "int64"),))) for array in totals.winners]
    nowhere = totals.marks.clearing() if totals.marks else []
    return [lower(fill(totals.values, totals.problem.algebra.zero)), *nobody, *nowhere]


def collecting_winners(totals: Totals, outputs: Sequence[Array], steps: Plan, cut: Collection[str]) -> Plan:
    """The steps, with their arg `outputs` kept in the totals and counted from the whole range's start."""
    if not totals.winners:
        return steps
    plan: Plan = [
        Rebase(array.name, totals.winners[0], at * array.nbytes) for at, array in enumerate(outputs)
    ]
    plan += steps
    for at, name in enumerate(totals.problem.reduced):
        if name in cut:
            winner = totals.winner(const(at))
            moved = where(apply("lt", winner, 0), -1, apply("add", winner, first(name)))
            plan += totals.setting("place a slice's winners", (winner,), (moved,))
    return plan


def merge(totals: Totals, others: Totals) -> Plan:
    """totals = totals ⊕ others. Of equal values, that whose winners come first in row-major order is kept."""
    mine, theirs = totals.element, others.element
    merged = totals.problem.algebra.plus(mine, theirs)
    values = totals.setting("combine slices", mine, merged)
    if totals.marks and others.marks:
        values += totals.marks.merging(others.marks, totals.extents)
    if not totals.winners:
        return values

    # Twice the first index at which the winners differ, plus 1 if the old one is the lower there.
    which, undecided = index(_WHICH), const(2**31 - 1, "int32")
    old, new = totals.winner(which), others.winner(which)
    code = apply("add", apply("mul", cast(which, "int32"), 2), cast(apply("lt", old, new), "int32"))
    term, earliest = where(apply("eq", old, new), undecided, code), reducing("min", undecided)
    comparing = Nest(
        "compare winners", totals.extents, totals.entries, (_WHICH,), (term,), earliest, auxiliary=True
    )
    is_lower = apply("eq", apply("and", *earliest.finish, 1), 0)
    tied = all_of(apply("eq", *pair) for pair in zip(mine, theirs, strict=True))
    improves = any_of(apply("ne", *pair) for pair in zip(merged, mine, strict=True))
    _, (replaces,) = temporaries("replaces", totals.extents, totals.entries, ["bool"])
    return [
        lower(comparing.writing([replaces], [apply("or", improves, apply("and", tied, is_lower))])),
        *totals.setting("keep the better winners", (old,), (where(replaces, new, old),), _WHICH),
        *values,
    ]


def write_winners(totals: Totals, targets: Sequence[Expr]) -> Plan:
    """Stores the user's value of each reduced index, or -1 where the total is the zero or NaN.

    Every term that a top-k keeps has its position, whatever its value.
    """
    undefined = any_of(apply("ne", field, field) for field in totals.element if field.dtype[0] == "f")
    plan: Plan = []
    for at, (name, target) in enumerate(zip(totals.problem.reduced, targets, strict=False)):
        winner = totals.winner(const(at))
        value = apply("add", winner, size("start", totals.problem.starts[name]))
        nobody = apply("or", FALSE if totals.problem.rank else undefined, apply("lt", winner, 0))
        plan += totals.setting("write the winners", (target,), (where(nobody, -1, value),))
    return plan
