"""Several ordinary reductions of floats as one, whose elements have a field for each."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from semigemm.scalar import dtypes
from semigemm.scalar.build import substitute
from semigemm.scalar.expr import Expr, var
from semigemm.semiring.accumulator import Accumulator
from semigemm.semiring.algebra import Algebra
from semigemm.semiring.catalogue import REDUCERS
from semigemm.semiring.definition import Semiring

_REDUCERS = [REDUCERS[name][0] for name in ("+", "max", "min", "logsumexp")]


def reducer_of(algebra: Algebra) -> Semiring | None:
    """The semiring of the ordinary reducer that has this algebra's plus and zero, if it works on floats."""
    own = algebra.traits.plus, algebra.traits.zero
    alike = (each for each in _REDUCERS if (each.traits.plus, each.traits.zero) == own)
    return next(alike, None) if dtypes.is_float(algebra.dtypes[0]) else None


@dataclass(frozen=True)
class Joint(Algebra):
    """The algebra of all the `parts` side by side. Each keeps the accumulator that it would have alone."""

    parts: tuple[Semiring, ...] = ()

    @cached_property
    def accumulator(self) -> Accumulator:
        init: list[Expr] = []
        step: list[Expr] = []
        merge: list[Expr] = []
        finish: list[Expr] = []
        for field, (part, dtype) in enumerate(zip(self.parts, self.working, strict=True)):
            own = Algebra(part, (dtype,), (dtype,)).accumulator
            moved = {var("t0", dtype): var(f"t{field}", dtype)}  # its term and its state, among all of them
            for at, (state, other) in enumerate(zip(own.state, own.other, strict=True), len(init)):
                moved |= {state: var(f"s{at}", dtype), other: var(f"o{at}", dtype)}
            init += own.init
            step += substitute(own.step, moved)
            merge += substitute(own.merge, moved)
            finish += substitute(own.finish, moved)
        return Accumulator(tuple(init), tuple(step), tuple(merge), tuple(finish))


@lru_cache(maxsize=256)
def joint(parts: tuple[Semiring, ...], dtype: str) -> Joint:
    """The algebra of these reducers, all in one dtype."""

    def plus(a: Any, b: Any) -> tuple[Any, ...]:
        return tuple(part.plus(x, y) for part, x, y in zip(parts, a, b, strict=True))

    def times(a: Any, b: Any) -> tuple[Any, ...]:
        return tuple(part.times(x, y) for part, x, y in zip(parts, a, b, strict=True))

    zero, one = tuple(part.zero for part in parts), tuple(part.one for part in parts)
    name, fields = ", ".join(part.name for part in parts), [f"part{at}" for at in range(len(parts))]
    kinds = (dtype,) * len(parts)
    return Joint(Semiring(name, plus, times, zero, one, fields=fields), kinds, kinds, parts=parts)
