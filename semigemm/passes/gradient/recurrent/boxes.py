"""Cuts the indices of a statement over a table down to the cells at which some pieces arrive.

dx[i-1] += dD[i,j] * …   where 1 <= i        -->        dx[i] += dD[i+1,j] * …
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from semigemm.passes.gradient.recurrent.tables import in_bounds
from semigemm.problem.limits import conjuncts
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.affine import Affine, index, size
from semigemm.scalar.build import apply, const, substitute
from semigemm.scalar.expr import Expr
from semigemm.scalar.facts import Facts


class Box:
    """The least ranges that hold every point at which one of the `covers` does. Each then starts at 0."""

    def __init__(self, extents: Mapping[str, int], covers: Sequence[Expr]) -> None:
        everywhere = Facts.within(extents)
        parts = [part for cover in covers if not (part := everywhere.given(*conjuncts(cover))).is_empty]
        self.is_empty, self._whole = not parts, extents
        self.extents: dict[str, int] = {}  # an index with only one value is gone
        self._starts: dict[str, Expr] = {}
        for name in extents if parts else ():
            low = int(min(part.least(Affine(0, {name: 1})) for part in parts))
            high = int(max(part.greatest(Affine(0, {name: 1})) for part in parts))
            self._starts[name] = size(f"first {name}", low) if low else const(0)
            if low < high or extents[name] == 1:
                self.extents[name] = high - low + 1

    def inside(self, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        """Expressions of a piece's indices, in terms of the box's. They are in bounds all over it."""
        changes = {
            index(name): apply("add", index(name), start) if name in self.extents else start
            for name, start in self._starts.items()
        }
        moved = substitute(in_bounds(roots, self._whole), changes)
        return Facts.within(self.extents).simplified(moved)

    def factor(self, factor: Factor) -> Factor:
        return Factor(self.inside(factor.element), *self.inside([factor.valid]))

    def position(self, name: str) -> Expr:
        """The box's index, in terms of the piece's."""
        return apply("sub", index(name), self._starts[name])

    def loops(self, piece: Problem) -> Problem:
        """The piece, as a statement that has the box's indices."""
        return replace(piece, extents=self.extents, free=tuple(self.extents), reduced=())
