"""Cuts a statement of three or more factors, some of them sparse, into statements that each cost little.

    y[i] := A[i,j] * B[j,k] * x[k]       -->       t[j] := B[j,k] * x[k];  y[i] := A[i,j] * t[j]
    t := A[i,j] * A[j,k] * A[k,i]        -->       T[i,j] := A[i,j] * A[j,k] * A[k,i];  t := T[i,j]

A temporary may have two of the sparse matrices' indices only if a matrix has the same two. It is then sparse.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from semigemm.passes.gradient.problems import factor_indices
from semigemm.passes.sparse.matrices import Matrices, Read
from semigemm.passes.sparse.results import is_whole, places_of, register
from semigemm.planning.network import new_elements
from semigemm.problem.copies import elementwise
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem, arg_outputs
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import TRUE, apply, where
from semigemm.scalar.expr import Expr, indices_in
from semigemm.scalar.machine import both
from semigemm.semiring.algebra import Algebra, algebra_for
from semigemm.semiring.catalogue import LOGICAL

_RATIO = 4  # of the largest dense temporary to the operands and the output together


class _Cut(NamedTuple):
    """Sums the product of the factors `inside` over all of their indices but those that are `kept`."""

    inside: tuple[Factor, ...]
    kept: tuple[str, ...]
    read: Read | None  # whose pattern the temporary has, if it is sparse


def in_steps(problem: Problem, matrices: Matrices) -> list[Problem]:
    """The statements that do the problem's work. With arg, the last ones trace its winners back."""
    if len(problem.factors) <= 2 or not problem.algebra.semiring.commutative:
        return [problem]
    is_dense = places_of(problem, matrices) is None
    is_plain = problem.subscripts == tuple(map(index, problem.free)) and problem.assignment == ":="
    if problem.arg and not (is_dense and is_plain and min(problem.starts.values()) >= 0):
        return [problem]  # since the traceback fills a whole dense array, and takes -1 for no winner
    return _Cutter(problem, matrices, is_dense).statements()


class _Cutter:
    def __init__(self, problem: Problem, matrices: Matrices, is_dense: bool) -> None:
        self._problem, self._matrices, self._steps = problem, matrices, list[Problem]()
        self._factors, self._reduced, self._checks = problem.factors, problem.reduced, problem.checks
        self._sparse = {name for read in self._reads(problem.factors) for name in read.indices}
        stored = (matrices.values.get(name, array) for name, array in problem.reads.items())
        held = [array for array in stored if array.name not in matrices.formats]
        if is_dense:
            held += problem.outputs
        self._largest = _RATIO * sum(prod(array.shape) for array in held)

    def statements(self) -> list[Problem]:
        while cuts := [cut for name in self._reduced if (cut := self._cut_for(name))]:
            self._make(min(cuts, key=lambda cut: (self._size(cut), bool(self._reads(cut.inside)))))
        if cut := self._cut_at_a_matrix():
            self._make(cut)
        last = replace(self._problem, factors=self._factors, reduced=self._reduced, checks=self._checks)
        last = replace(last, optimize="auto")
        return [*self._steps, last, *(self._traceback(last) if last.arg else [])]

    def _reads(self, factors: Iterable[Factor]) -> list[Read]:
        return self._matrices.required(valid for _, valid in factors)

    def _size(self, cut: _Cut) -> int:
        if cut.read:
            return self._matrices.count(cut.read.pattern)
        return prod(self._problem.extents[name] for name in cut.kept)

    def _cut_for(self, name: str) -> _Cut | None:
        """The cut that sums over this index, if other factors have indices that it then need not run over."""
        indices = factor_indices(*(factor for factor in self._factors if name in factor_indices(factor)))
        inside = tuple(factor for factor in self._factors if set(indices).issuperset(factor_indices(factor)))
        outside = [factor for factor in self._factors if factor not in inside]
        needed = {*self._problem.free, *factor_indices(*outside)}
        if not (indices and outside) or name in needed:
            return None
        if self._problem.arg and needed.isdisjoint(self._reduced):
            return None  # the last statement must have a winner, to say where there is none
        kept = tuple(each for each in indices if each in needed)
        whole = (read for read in self._reads(inside) if is_whole(read, self._problem))
        read = next((read for read in whole if read.indices == set(kept)), None)
        if read:
            return _Cut(inside, indices_in(read[1:]), read)
        cut = _Cut(inside, tuple(sorted(kept, key=lambda each: each not in self._sparse)), None)
        return cut if len(self._sparse.intersection(kept)) < 2 and self._size(cut) <= self._largest else None

    def _cut_at_a_matrix(self) -> _Cut | None:
        """Where one matrix's entries would each run over another's row, their sums are made first."""
        reads, free = self._reads(self._factors), set(self._problem.free)
        remaining = {name for read in reads for name in read.indices}
        for read in reads:
            if is_whole(read, self._problem) and free < read.indices < remaining:
                return _Cut(self._factors, indices_in(read[1:]), read)
        return None

    def _make(self, cut: _Cut) -> None:
        """Adds the cut's statement, and puts its result in place of its factors."""
        outside = tuple(factor for factor in self._factors if factor not in cut.inside)
        indices, reads = set(factor_indices(*cut.inside)), set(self._reads(cut.inside))
        reduced = tuple(name for name in self._reduced if name in indices and name not in cut.kept)
        element = self._add(self._problem.algebra, cut.inside, cut.kept, reduced)
        own = [
            check
            for check in self._checks
            if indices.issuperset(indices_in([check.condition]))
            and reads.issuperset(map(self._matrices.read_of, self._matrices.loads([check.condition])))
        ]
        self._steps[-1] = replace(self._steps[-1], checks=tuple(own), arg=self._problem.arg)
        self._checks = tuple(check for check in self._checks if check not in own)

        # A sum that has no term is absent too: as the zero, it could meet an infinity and give NaN.
        valid, has_terms = self._matrices.presence(cut.read) if cut.read else TRUE, TRUE
        if outside and (mask := both(*(valid for _, valid in cut.inside))) is not TRUE:
            names = indices_in([mask])
            kept, others = (tuple(name for name in group if name in names) for group in (cut.kept, reduced))
            (has_terms,) = self._add(algebra_for(LOGICAL, ("bool",)), (Factor((TRUE,), mask),), kept, others)
        self._factors = (Factor(element, both(valid, has_terms)), *outside)
        self._reduced = tuple(name for name in self._reduced if name not in reduced)

    def _add(
        self, algebra: Algebra, factors: tuple[Factor, ...], free: tuple[str, ...], reduced: tuple[str, ...]
    ) -> tuple[Expr, ...]:
        """Adds the statement that makes a temporary, and gives the temporary's element."""
        problem, number, subscripts = self._problem, len(self._steps) + 1, tuple(map(index, free))
        extents = {name: problem.extents[name] for name in (*free, *reduced)}
        name, shape = f"step {number} for {problem.outputs[0].name}", [extents[name] for name in free]
        arrays, element = new_elements(name, algebra, shape, subscripts)
        title, starts = f"step {number} of {problem.title}", dict.fromkeys(extents, 0)
        step = Problem(
            title, extents, starts, free, reduced, algebra, factors, None, arrays, subscripts, ":="
        )
        self._steps.append(step)
        register(step, self._matrices)
        return element

    def _traceback(self, last: Problem) -> list[Problem]:
        """Each step's winners are read at the winners of the steps after it."""
        problem, statements = self._problem, []
        results = dict(zip(problem.reduced, arg_outputs(problem), strict=True))
        for step in reversed([step for step in self._steps if step.arg]):
            for name, table in zip(step.reduced, arg_outputs(step), strict=True):
                statements.append(_followed(last, results, name, table, step.free))
        return statements


def _followed(
    last: Problem, results: dict[str, Array], name: str, table: Array, at: Sequence[str]
) -> Problem:
    """The statement that reads the winner of index `name` from a table whose indices are `at`."""

    def value(*output: Expr) -> Expr:
        def winner(each: str) -> Expr:
            if each in last.free:
                return output[last.free.index(each)]
            shifted = apply("sub", results[each].at(*output), size(f"{each}.start", last.starts[each]))
            return apply("max", shifted, 0)

        found = apply("add", table.at(*map(winner, at)), size(f"{name}.start", last.starts[name]))
        return where(apply("lt", results[last.reduced[0]].at(*output), 0), -1, found)

    return elementwise(f"trace {name} back in {last.title}", results[name], value)
