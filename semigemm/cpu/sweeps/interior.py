"""Finds the cells of a step at which its guards hold and its clamps do nothing, and what is left to do there.

    if 1 <= c0:  r1 = a[max(c0 - 1, 0)]  else:  r1 = r0        -->        r1 = a[c0 - 1], for c0 from 1

Each comparison of the innermost cell index is assumed to go its usual way, which narrows the interior. A poor
guess costs only speed, since the cells outside run the whole phase.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from semigemm.cpu.sweeps.tidying import ZERO, changed, changed_fold, replacing, simplified, tidied, total
from semigemm.planning.sweeps.sweep import Fold, Loop, Phase
from semigemm.problem.limits import conjuncts
from semigemm.scalar.build import FALSE, apply, const, rebuilt, where
from semigemm.scalar.expr import Expr, fold, walk
from semigemm.scalar.linear import terms_of

_LARGEST = 1 << 10  # constant in a comparison that is rearranged, so that nothing overflows
_DEEPEST = 16  # nesting of a condition that is looked into


class Interior(NamedTuple):
    """The phase as it is from cell `first` up to cell `stop`."""

    phase: Phase
    first: Expr
    stop: Expr


def interior_of(phase: Phase, outer: Iterable[Expr], sizes: frozenset[int]) -> Interior:
    """`outer` has the indices of the batch and the step, and `sizes` is as in a `Variant`."""
    guesses = _Guesses(phase.cells[-1].index, {*outer, *(loop.index for loop in phase.cells)}, sizes)

    # 1. A piece that a later one overrides is a base case. The guards of the others usually hold.
    read = (x for each in phase.folds for x in replace(each, otherwise=()).expressions)
    used = set(walk([*read, *(x for store in phase.stores for x in store)]))
    guesses.usually(phase.guard, holds=True)
    for each in reversed(phase.folds):
        guesses.usually(each.guard, holds=not used.isdisjoint(each.results))
    for store in phase.stores:
        guesses.usually(store.condition, holds=False)
    phase = tidied(changed(phase, replacing(guesses.found)))

    # 2. In what is left, terms are usually valid and subscripts in range.
    phase = tidied(replace(phase, folds=tuple(map(guesses.within, phase.folds))))
    return Interior(phase, *guesses.ends(phase.cells[-1].count))


class _Guesses:
    def __init__(self, index: Expr, indices: set[Expr], sizes: frozenset[int]) -> None:
        self._index, self._indices, self._sizes = index, indices, sizes
        self._loops: Sequence[Loop] = ()  # of the fold at hand
        self.found: dict[Expr, Expr] = {}  # the value in the interior of each comparison
        self._firsts, self._stops = list[Expr](), list[Expr]()
        self._holes: list[Expr] = []  # single cells that lie outside
        self._absences: list[Expr] = []  # conditions under which there is no interior

    def usually(self, condition: Expr, holds: bool) -> None:
        """An equation of the index usually fails, whatever `holds` says of the rest."""
        equations = [part for part in conjuncts(condition) if part.op == "eq"]
        if any(self._index not in walk([part]) for part in equations):
            return  # a branch that is seldom taken
        if not any(self._assume(part, False) for part in equations) and holds:
            self._assume(condition, True)

    def within(self, each: Fold) -> Fold:
        self._loops, self.found = each.loops, {}
        self._assume(each.valid, True)
        for expr in walk([*each.term, *each.outputs]):
            if expr.op == "where" and expr.args[0].op != "eq":
                self._assume(expr.args[0], True)
        each = changed_fold(each, replacing(self.found))
        return changed_fold(each, lambda roots: simplified(fold(roots, self._without_clamps)))

    def ends(self, count: Expr) -> tuple[Expr, Expr]:
        first, stop = ZERO, count
        for end in dict.fromkeys(self._firsts):
            first = apply("max", first, end)
        for end in dict.fromkeys(self._stops):
            stop = apply("min", stop, end)
        for hole in dict.fromkeys(self._holes):  # keep the longer side of it
            is_early = apply("lt", apply("sub", hole, first), apply("sub", stop, hole))
            first = where(is_early, apply("max", first, apply("add", hole, 1)), first)
            stop = where(is_early, stop, apply("min", stop, hole))
        for absence in dict.fromkeys(self._absences):
            stop = where(absence, 0, stop)
        return first, stop

    def _assume(self, condition: Expr, truth: bool, depth: int = 0) -> bool:
        """Narrows the interior, and returns whether the whole condition then has this value."""
        op, args = condition.op, condition.args
        if condition in self.found or depth > _DEEPEST:
            return self.found.get(condition) is const(truth)
        if op == "not":
            return self._assume(args[0], not truth, depth + 1)
        if op == ("and" if truth else "or"):
            return all([self._assume(arg, truth, depth + 1) for arg in args])
        if op in ("and", "or") and self._index in walk(args):
            ordered = sorted(args, key=lambda arg: self._index in walk([arg]))
            return any(self._settles(arg, truth, depth) for arg in ordered)
        if op in ("lt", "le"):
            lesser, greater = args if truth else reversed(args)
            is_settled = self._at_most(lesser, greater, is_strict=(op == "lt") == truth)
        else:
            is_settled = op == ("ne" if truth else "eq") and self._unequal(*args)
        if is_settled:
            self.found[condition] = const(truth)
        return is_settled

    def _settles(self, part: Expr, truth: bool, depth: int) -> bool:
        """Assumes one of several parts, of which any is enough. It may be that this is not the first step."""
        if part.op == "eq" and not truth and self._index not in walk([part]):
            if self._is_small(*part.args) and not self._indices.isdisjoint(walk([part])):
                self._absences.append(part)
                self.found[part] = FALSE
            return part in self.found
        return self._assume(part, truth, depth + 1)

    def _at_most(self, lesser: Expr, greater: Expr, is_strict: bool = False) -> bool:
        found = self._solved(lesser, greater, self._loops)
        if found is None:
            return False
        multiple, rest = found
        slack = apply("sub", rest, 1) if is_strict else rest  # multiple * index + slack is at least 0
        if multiple > 0:
            self._firsts += simplified([apply("sub", 0, slack)])
        else:
            self._stops += simplified([apply("add", slack, 1)])
        return True

    def _unequal(self, left: Expr, right: Expr) -> bool:
        found = self._solved(left, right, ())
        if found is not None:
            self._holes += simplified([apply("mul", -found[0], found[1])])
        return found is not None

    def _solved(self, lesser: Expr, greater: Expr, loops: Sequence[Loop]) -> tuple[int, Expr] | None:
        """The index's multiple in `greater - lesser`, if it is 1 or -1, and the least of the rest."""
        if lesser.dtype != "int64":
            return None
        terms, lowest = terms_of(apply("sub", greater, lesser)), ZERO
        multiple = terms.pop(self._index, 0)
        if abs(multiple) != 1 or any(abs(n) > _LARGEST for n in terms.values()):
            return None
        for loop in loops:
            if (own := terms.pop(loop.index, 0)) < 0:
                lowest = apply("add", lowest, apply("mul", own, apply("sub", loop.count, 1)))
        rest = apply("add", total(terms), lowest)
        return (multiple, rest) if self._is_small(rest) and self._index not in walk([rest]) else None

    def _is_small(self, *roots: Expr) -> bool:
        """Whether these are made of indices and sizes alone, and so can be worked out before the cells."""
        for expr in walk(roots):
            if expr.op == "const":
                is_small = expr.dtype == "int64" and abs(expr.value) <= _LARGEST
            elif expr.op == "parameter":
                is_small = expr.value in self._sizes
            elif expr.op == "mul":
                is_small = any(arg.op == "const" for arg in expr.args)
            else:
                is_small = expr in self._indices or expr.op in ("add", "sub", "neg", "min", "max")
            if not is_small:
                return False
        return True

    def _without_clamps(self, expr: Expr, args: list[Expr]) -> Expr:
        """A load whose offset has none of the clamps that the interior can do without."""
        if expr.op == "load":
            args = list(fold(args, self._unclamped))
        return rebuilt(expr, args)

    def _unclamped(self, expr: Expr, args: list[Expr]) -> Expr:
        if expr.op in ("min", "max"):
            limit, moving = sorted(args, key=lambda arg: self._index in walk([arg]))
            if self._at_most(moving, limit) if expr.op == "min" else self._at_most(limit, moving):
                return moving
        return rebuilt(expr, args)
