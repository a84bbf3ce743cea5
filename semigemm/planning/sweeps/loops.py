"""Turns conditions on indices into the ends of their loops.

for k in 0:n, where i < k and k < j        -->        for k in 0:j-i-1, with i+1+k in place of k
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from semigemm.planning.sweeps.sweep import Loop
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import TRUE, apply, const, substitute
from semigemm.scalar.expr import Expr, indices_in
from semigemm.scalar.facts import Facts
from semigemm.scalar.linear import is_position, isolated, tidied


class Looping(NamedTuple):
    """Loops that each start at 0, what the old indices are in terms of theirs, and the conditions left over.

    The `facts` hold inside the loops, of the old indices.
    """

    loops: tuple[Loop, ...]
    changes: Mapping[Expr, Expr]
    conditions: tuple[Expr, ...]
    facts: Facts

    def inside(self, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        """Expressions of the old indices, as the loops' body has them."""
        return tidied(substitute(self.facts.simplified(roots), self.changes))


def length_of(name: str, extent: int) -> Expr:
    return size(f"length of {name}", extent)


def looping(
    extents: Mapping[str, int], conditions: Sequence[Expr], facts: Facts, prefix: str, shortest: int = 0
) -> Looping:
    """Loops over these indices, outermost first. One of at most `shortest` turns keeps its conditions."""
    loops, changes, left = [], dict[Expr, Expr](), list(conditions)
    for at, (name, extent) in enumerate(extents.items()):
        starts, stops, inner = [const(0)], [length_of(name, extent)], list(extents)[at + 1 :]
        taken = []
        for condition in left if extent > shortest else ():
            if set(inner).isdisjoint(indices_in([condition])) and (end := _end(condition, name)):
                (stops if end[1] else starts).append(end[0])
                taken.append(condition)
        left = [condition for condition in left if condition not in taken]
        ends = (reduce(partial(apply, op), found) for op, found in (("max", starts), ("min", stops)))
        start, stop = substitute(facts.simplified(ends), changes)
        own = index(f"{prefix}{at}")
        count, changes[index(name)] = tidied([apply("sub", stop, start), apply("add", start, own)])
        loops.append(Loop(own, count, length_of(name, extent)))
        facts = (facts & Facts.within({name: extent})).given(*taken)
    left = [condition for condition in facts.simplified(left) if condition is not TRUE]
    return Looping(tuple(loops), changes, tidied(substitute(left, changes)), facts)


def _end(condition: Expr, name: str) -> tuple[Expr, bool] | None:
    """The start or the stop that a comparison gives an index, and whether it is the stop."""
    if condition.op not in ("lt", "le") or not all(map(is_position, condition.args)):
        return None
    lesser, greater = condition.args
    room = apply("sub", apply("sub", greater, lesser), 1 if condition.op == "lt" else 0)  # at least 0
    match isolated(room, name):
        case (1, rest):
            return apply("neg", rest), False
        case (-1, rest):
            return apply("add", rest, 1), True
    return None
