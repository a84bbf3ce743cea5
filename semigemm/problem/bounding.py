"""Chooses the machine dtypes in which a problem's integers are summed, from the bounds of its factors."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod

from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine
from semigemm.scalar.bounds import Bounds, bounds_of
from semigemm.scalar.build import TRUE, rebuilt
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.exact import decoded
from semigemm.scalar.expr import Expr, fold, is_load, walk
from semigemm.scalar.narrowing import holding
from semigemm.semiring import integers
from semigemm.semiring.integers import Extent, extent_of, image, joined, repeated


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
    may_be_empty = not terms or problem.scatters or not _always_has_a_term(problem)
    if may_be_empty or (problem.rank and problem.extents[problem.rank] > terms):
        results = joined(results, zero)
    if (
        may_be_empty
        or arg
        or problem.rank
        or not (algebra.traits.is_extremum or algebra.traits.is_conjunction)
    ):
        held = joined(held, zero)

    own = data_dtype(problem, widest)
    chosen = integers.held_for(algebra, held, operands, results, own)
    chosen = (
        chosen.carrying_faults(count > 1)
        if check
        else integers.wrapping(chosen, _sum_dtypes(problem, results))
    )
    return replace(problem, algebra=integers.with_stand_in(chosen, own) if count == 2 else chosen)


def with_bounds(problem: Problem, bounds: Mapping[Expr, Bounds]) -> Problem:
    """The problem with other bounds on these of its leaves."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        return decoded(args[0], bounds[expr]) if expr in bounds else rebuilt(expr, args)

    return problem.rewritten(lambda roots: fold(roots, visit))


def needs_128_bits(problem: Problem) -> bool:
    """Whether 64 bits may not hold a bounded problem's sums, or the integers in its terms."""
    nodes = walk(replace(problem, finaliser=None).expressions)
    known = (bounds_of(expr) for expr in nodes if expr.dtype == EXACT)
    return "int128" in problem.algebra.working or any(holding(bounds, ()) == "int128" for bounds in known)


def _always_has_a_term(problem: Problem) -> bool:
    """Whether the middle of the reduction lies inside every padded array, for every output."""
    middle = {
        name: range(problem.extents[name] // 2, problem.extents[name] // 2 + 1) for name in problem.reduced
    }
    loops = {name: range(extent) for name, extent in problem.extents.items()} | middle

    def holds(condition: Expr, parts: list[bool]) -> bool:
        if condition.op not in ("le", "lt"):
            return condition is TRUE or (condition.op == "and" and all(parts))
        left, right = map(affine, condition.args)
        if not (left and right):
            return False
        least_gap, _ = right.plus(left, -1).bounds(loops)
        return least_gap > 0 if condition.op == "lt" else least_gap >= 0

    masks = (valid for _, valid in problem.factors)
    return all(fold(masks, holds, lambda condition: condition.op != "and"))


def data_dtype(problem: Problem, widest: str = "int64") -> str:
    """The dtype of the widest integer arrays in the factors. Atomic operations need four bytes."""
    nodes = walk((field for factor in problem.factors for field in factor.element[:1]), is_load)
    found = [expr.args[0].dtype for expr in nodes if expr.op == "decode" and is_load(expr.args[0])]
    own = max(found, key=dtypes.itemsize, default="int32")
    if dtypes.itemsize(own) > dtypes.itemsize(widest):
        return widest
    return "int32" if problem.scatters and dtypes.itemsize(own) < 4 else own


def _sum_dtypes(problem: Problem, results: Extent) -> list[str]:
    """For each field, the dtype in which an unchecked sum wraps."""
    is_unsigned = data_dtype(problem) == "uint64"
    widest = ["uint64" if is_unsigned and bounds and bounds.low >= 0 else "int64" for bounds in results]
    if not (problem.reduced or problem.scatters):  # there is no sum, so only an integer output may wrap
        widest = ["int128"] * len(results)
    if problem.finaliser or len(results) > 1:  # a narrow field may feed a wide one
        return widest
    return [
        a.dtype if dtypes.is_integer(a.dtype) else w for a, w in zip(problem.outputs, widest, strict=True)
    ]
