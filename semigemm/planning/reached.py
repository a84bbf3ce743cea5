"""Marks the positions that a scatter reaches, since `y[p[i]] = x[i]` leaves all the others alone."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, fill, temporaries, temporary
from semigemm.planning.plan import Plan
from semigemm.planning.ragged import plan_masked
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.scalar.affine import index
from semigemm.scalar.build import apply, const
from semigemm.scalar.expr import Expr, indices_in
from semigemm.semiring.accumulator import reducing

_WORD = "int32"  # which a GPU updates without a lock


class Marks(NamedTuple):
    """An array that is 1 where a scatter arrives and 0 elsewhere, with an axis for each of `indices`.

    Those are the entries of the scatter's table that matter: `y[p[i],c]` needs no axis for `c`.
    """

    array: Array
    indices: tuple[str, ...]

    @classmethod
    def of(
        cls, name: str, problem: Problem, extents: Mapping[str, int], entries: Mapping[str, Expr]
    ) -> "Marks":
        """`entries` is as `output.entries_of` gives it."""
        scattered = {entry: at for entry, at in entries.items() if entry not in problem.free}
        deciding = {*scattered, *indices_in([*scattered.values(), problem.arrives])}
        indices = tuple(entry for entry in entries if entry in deciding)
        (array,), _ = temporaries(name, extents, indices, [_WORD])
        return cls(array, indices)

    @property
    def element(self) -> Expr:
        return self.array.at(*map(index, self.indices))

    @property
    def is_set(self) -> Expr:
        return apply("ne", self.element, 0)

    def clearing(self) -> Plan:
        return [lower(fill([self.array], (const(0, _WORD),)))]

    def merging(self, others: "Marks", extents: Mapping[str, int]) -> Plan:
        """Adds the positions that the others have marked."""
        either = apply("or", self.element, others.element)
        return [lower(elementwise("combine marks", extents, self.indices, (either,)).writing([self.element]))]

    def marking(self, problem: Problem, entries: Mapping[str, Expr]) -> Plan:
        """Adds the problem's positions to those that are marked."""
        loops = tuple(name for name in problem.free if name in self.indices or name not in entries)
        locks = temporary("locks", "int32", (prod(self.array.shape),))
        nest = Nest(
            "mark the positions reached",
            problem.extents,
            loops,
            tuple(name for name in indices_in([problem.arrives]) if name in problem.reduced),
            (const(1, _WORD),),
            reducing("or", const(0, _WORD)),
            problem.arrives,
            auxiliary=True,
        )
        if not nest.work:
            return []
        target = self.array.at(*(entries[name] for name in self.indices))
        marking = plan_masked(replace(nest, locks=locks).writing([target]))
        return [lower(fill([locks], (const(0, "int32"),))), *marking]
