"""Rewrites the pieces of a recurrence that read a sparse matrix, so that each cell runs along one row.

    a[t,j] := a[t-1,i] * A[i,j]     -->     a[t,j] := a[t-1,columns[e]] * values[order[e]]  (e in column j)

A cell then reads only some of the cells that it read before, so the recurrence's order still holds.
"""

from dataclasses import replace

from semigemm.errors import NotationError
from semigemm.passes.sparse.absence import with_presence
from semigemm.passes.sparse.matrices import Matrices
from semigemm.passes.sparse.statements import only_load, rewritten_statement
from semigemm.problem.problem import Check, Problem
from semigemm.problem.recurrence import Recurrence
from semigemm.scalar.affine import index
from semigemm.scalar.build import substitute


def recurrence_over_entries(recurrence: Recurrence, matrices: Matrices) -> Recurrence:
    extents, checks = dict(recurrence.extents), list[Check]()

    def keep(check: Check) -> None:
        """A check of a matrix's values is made of all of them, before the recurrence starts."""
        if matrices.loads([check.condition]):
            if (load := only_load(check, matrices)) is None:
                raise NotationError(f"{recurrence.title} would have to check every place of a sparse matrix")
            values, name = matrices.values[load.value.name], f"entry of check {len(checks)}"
            extents[name], stored = values.shape[0], {load: values.at(index(name))}
            check = check.rewritten(lambda roots: substitute(roots, stored))
        checks.append(check)

    def rewritten(piece: Problem) -> Problem:
        if matrices.formats.keys().isdisjoint(piece.reads):
            return piece
        piece = with_presence(piece, matrices)
        for check in (check for check in piece.checks if only_load(check, matrices)):
            keep(check)
        others = tuple(check for check in piece.checks if not only_load(check, matrices))
        return rewritten_statement(replace(piece, checks=others), matrices, None, None)[0]

    for check in recurrence.checks:
        keep(check)
    return replace(recurrence.mapped(rewritten), checks=tuple(checks), extents=extents)
