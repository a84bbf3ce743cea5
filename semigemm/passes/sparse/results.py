"""Decides whether a statement's new output is sparse, and which entries it then has.

S[i,j] := A[i,j] * X[i,k] * Y[j,k]       has the entries of A
C[i,k] := A[i,j] * B[j,k]                has an entry wherever it has a term
"""

from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from semigemm.errors import NotationError
from semigemm.passes.sparse.matrices import Matrices, Read
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.problem.sparse import Sparse, values_name
from semigemm.scalar.expr import Expr


class Places(NamedTuple):
    """The entries of a sparse output: those of one read, or of the product of two."""

    given: tuple[Read, ...]  # as the statement has them
    turned: tuple[Read, ...]  # the same, transposed where a product needs that

    @property
    def read(self) -> Read:
        """The output's own place."""
        first, *others = self.turned
        return Read(first.pattern.times(others[0].pattern), first.row, others[0].column) if others else first


def is_whole(read: Read, problem: Problem) -> bool:
    """Whether the read's subscripts are two bare indices that cover the matrix."""
    return read.is_plain and tuple(problem.extents[at.value] for at in read[1:]) == read.pattern.shape


def places_of(problem: Problem, matrices: Matrices) -> Places | None:
    """None if the output is dense."""
    ends = set(problem.subscripts)
    if problem.assignment != ":=" or not len(problem.subscripts) == len(ends) == len(problem.free) == 2:
        return None
    required = matrices.required(valid for _, valid in problem.factors)
    reads = [read for read in required if is_whole(read, problem)]
    for read in reads:
        if set(read[1:]) == ends:
            return Places((read,), (read,))
    products = [
        Places((first, second), (left, right))
        for first, second in permutations(reads, 2)
        for left in (first, first.transposed)
        for right in (second, second.transposed)
        if left.column is right.row and {left.row, right.column} == ends
    ]
    if products:
        return min(products, key=lambda found: len(set(found.turned).difference(found.given)))
    if _are_linked(*problem.subscripts, reads=reads):
        raise NotationError(
            f"{problem.title} multiplies three or more sparse matrices into one; "
            "write a statement for each product of two"
        )
    return None


def _are_linked(start: Expr, end: Expr, reads: list[Read]) -> bool:
    """Whether a chain of reads leads from one index to the other."""
    reached = {start}
    for _ in reads:
        reached.update(at for read in reads if not reached.isdisjoint(read[1:]) for at in read[1:])
    return end in reached


def register(problem: Problem, matrices: Matrices) -> Places | None:
    """Notes the problem's outputs and winners as sparse matrices, if that is what they are."""
    places = places_of(problem, matrices)
    if places is None:
        return None
    read = places.read
    sparse, count = Sparse(read.pattern, problem.subscripts[0] is not read.row), matrices.count(read.pattern)
    outputs = tuple(
        Array.contiguous(values_name(a.name), a.dtype, (count,), a.field_of and values_name(a.field_of))
        for a in problem.outputs
    )
    stored = replace(problem, outputs=outputs)
    for array, values in zip(
        (*problem.outputs, *arg_outputs(problem)), (*outputs, *arg_outputs(stored)), strict=True
    ):
        matrices.add(array.name, sparse, values)
    return places
