"""Gives a closure's planner the edges of a sparse matrix, by their tails or by their heads."""

from typing import NoReturn

from semigemm.errors import DomainError
from semigemm.passes.sparse.entries import kept_inside, within_row
from semigemm.passes.sparse.matrices import Matrices
from semigemm.planning.paths.edges import ENTRY, TAIL, over_edges
from semigemm.problem.problem import Problem
from semigemm.problem.sparse import Role
from semigemm.scalar.affine import index
from semigemm.scalar.build import all_of, apply


def over_sparse_edges(problem: Problem, matrices: Matrices, in_order: bool) -> Problem:
    """`problem` is `rows[s,j] := a[sources[s],j]`. `in_order` says that the back end takes any frontier."""
    by_tails = in_order or problem.algebra.is_selective
    (load,), entry = matrices.loads(problem.factors[0].element), index(ENTRY)
    stored = matrices.read_of(load.value.at(index(TAIL), load.args[1]))
    read = stored if (stored.row is index(TAIL)) == by_tails else stored.transposed
    within = within_row(matrices.array(Role.STARTS, read.pattern), read.row, entry)
    column = matrices.element(Role.COLUMNS, read.pattern, entry)
    if not read.pattern.is_checked:
        column = kept_inside(column, read.pattern.shape[1])
    valid = all_of([*within, apply("eq", read.column, column)])
    position = entry if read == stored else matrices.element(Role.ORDER, read.pattern, entry)
    edges = {load: matrices.values[load.value.name].at(position)}
    problem = over_edges(problem, edges, valid, matrices.count(read.pattern))
    matrices.require(problem.reads)
    return problem


def refuse_gradients(problem: Problem) -> NoReturn:
    raise DomainError("a closure from sources=, or of a sparse matrix, has none")
