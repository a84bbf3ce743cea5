"""Finds the loads that a thread can make before it needs them, since global memory is slower than a step.

In `a[t-1,i] * A[i,j] * E[t,j]`, the thread for `j` *holds* `A[i,j]` for all the steps, and *fetches* `E[t,j]`
one step ahead. That is less time than a load from beyond the caches takes, so it also *prefetches* the
`E[t,j]` of a few steps on, which needs no register and no wait.
"""

from collections.abc import Callable, Collection, Iterable

from semigemm.planning.sweeps.sweep import Loop
from semigemm.scalar.expr import Expr, fold, loads_in, walk

_LOAD, _CHANGING = "a load", "a load of what may change"


class Needs:
    """What each part of some expressions depends on."""

    def __init__(self, roots: Iterable[Expr], changing: Collection[int]) -> None:
        self._roots, self._changing = tuple(roots), changing
        parts = walk(self._roots)
        self._needs = dict(zip(parts, fold(parts, self._visit), strict=True))

    def _visit(self, expr: Expr, args: list[frozenset[object]]) -> frozenset[object]:
        own: list[object] = [expr] if expr.op == "var" else []
        if expr.op == "load":
            own.append(_CHANGING if expr.value in self._changing else _LOAD)
        return frozenset(own).union(*args)

    def uses(self, expr: Expr, loops: Iterable[Loop]) -> bool:
        """Whether the expression depends on the index of one of these loops."""
        return any(loop.index in self._needs[expr] for loop in loops)

    def is_settled_by(self, expr: Expr, loops: Iterable[Loop]) -> bool:
        """Whether these loops' indices decide its value."""
        return self._needs[expr] <= {_LOAD, *(loop.index for loop in loops)}

    def held(self, loops: Collection[Loop]) -> list[Expr]:
        """The largest parts that load something, and that these loops decide."""
        return self._largest(lambda expr: _LOAD in self._needs[expr] and self.is_settled_by(expr, loops))

    def fetched(self, loops: Collection[Loop], step: Loop) -> list[Expr]:
        """The outermost loads that these loops and the step decide, and that move with the step."""

        def moves(expr: Expr) -> bool:
            return expr.op == "load" and self.uses(expr, [step]) and self.is_settled_by(expr, [*loops, step])

        return self._largest(moves)

    def prefetched(self, batch: Collection[Loop], step: Loop) -> list[Expr]:
        """The loads that move with the step, whose places need no other such load, and that no entries share.

        What entries share is in the cache already, and their prefetches of it would queue for one line.
        """
        moving = [load for load in loads_in(self._roots) if self.uses(load, [step])]
        own = (load for load in moving if all(self.uses(load, [loop]) for loop in batch))
        return [load for load in own if set(loads_in(load.args)).isdisjoint(moving)]

    def _largest(self, is_wanted: Callable[[Expr], bool]) -> list[Expr]:
        return list(filter(is_wanted, walk(self._roots, is_wanted)))
