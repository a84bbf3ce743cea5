"""Chooses the machine dtypes in which a problem's integers are summed, from the bounds of its factors."""

from dataclasses import replace
from functools import partial
from math import prod

from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import TRUE
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import is_load, walk
from semigemm.semiring import integers
from semigemm.semiring.integers import extent_of, image, joined, repeated


def bounded(problem: Problem, check: bool, arg: bool, widest: str = "int64") -> Problem:
    """The problem with an algebra that is exact for any data within the bounds of its leaves.

    Data of a wider dtype than `widest` is converted as it is read, if the bounds allow.
    """
    algebra, count = problem.algebra, len(problem.factors)
    if EXACT not in algebra.dtypes:
        return problem
    plus, times = (partial(image, algebra, f) for f in (algebra.semiring._plus, algebra.semiring._times))
    terms = prod(
        problem.extents[name] for name in (*problem.reduced, *(problem.free if problem.scatters else ()))
    )

    # 1. A whole term, and the product of any of its factors, since a network may be contracted in any order.
    term, *others = factors = [extent_of(factor.element) for factor in problem.factors]
    partial_product = term
    for factor in others:
        term = times(term, factor)
        partial_product = joined(partial_product, factor, times(partial_product, factor))

    # 2. Their sums. An intermediate of a network is such a sum, and is then multiplied again.
    results, held = (repeated(plus, part, max(terms, 1)) for part in (term, partial_product))
    operands = held if count > 2 else joined(*factors)

    # 3. The zero. A maximum of one term or more can start from its dtype's limit instead.
    zero = extent_of(algebra.exact_zero)
    may_be_empty = not terms or problem.scatters or any(valid is not TRUE for _, valid in problem.factors)
    if may_be_empty:
        results = joined(results, zero)
    if may_be_empty or arg or algebra.semiring._plus.operation not in ("max", "min", "and"):
        held = joined(held, zero)

    own = data_dtype(problem, widest)
    chosen = integers.held_for(algebra, held, operands, results, own)
    chosen = chosen.carrying_faults(count > 1) if check else integers.wrapping(chosen, _sum_dtypes(problem))
    return replace(problem, algebra=integers.with_stand_in(chosen, own) if count == 2 else chosen)


def data_dtype(problem: Problem, widest: str = "int64") -> str:
    """The dtype of the widest integer arrays in the factors. Atomic operations need four bytes."""
    nodes = walk((field for factor in problem.factors for field in factor.element[:1]), is_load)
    found = [expr.args[0].dtype for expr in nodes if expr.op == "decode" and is_load(expr.args[0])]
    own = max(found, key=dtypes.itemsize, default="int32")
    if dtypes.itemsize(own) > dtypes.itemsize(widest):
        return widest
    return "int32" if problem.scatters and dtypes.itemsize(own) < 4 else own


def _sum_dtypes(problem: Problem) -> list[str]:
    """For each field, the dtype in which an unchecked sum wraps."""
    widest = "uint64" if data_dtype(problem) == "uint64" else "int64"
    if problem.finaliser:
        return [widest] * len(problem.algebra.dtypes)
    return [array.dtype if dtypes.is_integer(array.dtype) else widest for array in problem.outputs]
