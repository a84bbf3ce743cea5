"""Gives a closure's planner the edges of a sparse matrix, by their tails or by their heads."""

from typing import NoReturn

from semigemm.errors import DomainError
from semigemm.passes.sparse.matrices import Matrices
from semigemm.planning.paths.edges import ENTRY, TAIL, over_edges
from semigemm.problem.problem import Problem
from semigemm.problem.sparse import Role
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import all_of, apply, cast


def over_sparse_edges(problem: Problem, matrices: Matrices, by_tails: bool) -> Problem:
    """`problem` is `rows[s,j] := a[sources[s],j]`."""
    (load,), entry = matrices.loads(problem.factors[0].element), index(ENTRY)
    stored = matrices.read_of(load.value.at(index(TAIL), load.args[1]))
    read = stored if (stored.row is index(TAIL)) == by_tails else stored.transposed
    start, stop = (
        matrices.element(Role.STARTS, read.pattern, at) for at in (read.row, apply("add", read.row, 1))
    )
    column = matrices.element(Role.COLUMNS, read.pattern, entry)
    if not read.pattern.is_checked:
        column = apply("min", apply("max", column, 0), cast(size("last", read.pattern.shape[1] - 1), "int64"))
    valid = all_of([apply("le", start, entry), apply("lt", entry, stop), apply("eq", read.column, column)])
    position = entry if read == stored else matrices.element(Role.ORDER, read.pattern, entry)
    edges = {load: matrices.values[load.value.name].at(position)}
    problem = over_edges(problem, edges, valid, matrices.count(read.pattern))
    matrices.require(problem.reads)
    return problem


def refuse_gradients(problem: Problem) -> NoReturn:
    raise DomainError("a closure from sources=, or of a sparse matrix, has none")
