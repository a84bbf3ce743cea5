"""The outline of the pass: takes each statement that reads a sparse matrix through the other modules."""

from collections.abc import Sequence

from semigemm.passes.sparse.absence import with_presence
from semigemm.passes.sparse.matrices import Matrices
from semigemm.passes.sparse.networks import in_steps
from semigemm.passes.sparse.recurrences import recurrence_over_entries
from semigemm.passes.sparse.statements import over_entries
from semigemm.problem.graph import Leaf
from semigemm.problem.problem import Problem


def without_sparse(
    statements: Sequence[Leaf], matrices: Matrices, may_scatter: bool
) -> tuple[tuple[Leaf, ...], bool]:
    """Statements that read only dense arrays, and whether one of them sums only some of a term's factors.

    `matrices` gains the sparse results. Raises `MissingParts` if it lacks an array that is needed.
    """
    rewritten, regroups = list[Leaf](), False
    for statement in statements:
        if matrices.formats.keys().isdisjoint(statement.reads):
            rewritten.append(statement)
        elif isinstance(statement, Problem):
            steps = in_steps(with_presence(statement, matrices), matrices)
            regroups |= len(steps) > 1
            rewritten += (each for step in steps for each in over_entries(step, matrices, may_scatter))
        else:
            rewritten.append(recurrence_over_entries(statement, matrices))
        matrices.temporaries.update(array.name for array in statement.makes)
    matrices.require(name for statement in rewritten for name in statement.reads)
    return tuple(rewritten), regroups
