"""The gradient of one stage, for each kind of plus."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from semigemm.interop.autograd.adjoints import Backward, Share, adjoints, seed_of
from semigemm.interop.autograd.problems import (
    contraction,
    extents_of,
    is_log_sum,
    is_sum,
    term_of,
)
from semigemm.interop.autograd.stages import is_pointwise
from semigemm.planning.output import arg_outputs
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import TRUE, all_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.catalogue import REDUCERS

ONE = const(1)


def needs_winners(problem: Problem) -> bool:
    """Whether the forward pass must run with arg."""
    return bool(problem.reduced) and not (is_sum(problem) or is_log_sum(problem))


def backward(problem: Problem, wanted: Collection[str]) -> Backward:
    """The contractions that give the gradients of the `wanted` arrays."""
    if 0 in problem.extents.values():
        return Backward((), ())
    if needs_winners(problem):
        return _selected(problem, wanted)
    if is_pointwise(problem) and (problem.finaliser or not _is_sum_of_products(problem)):
        shares = _pointwise(problem)
    elif is_sum(problem):
        shares = _summed(problem)
    elif is_log_sum(problem):
        shares = _weighted(problem)
    else:
        return _scattered(problem, wanted)
    return Backward((), adjoints(problem, seed_of(problem), shares, wanted))


def finite_part(value: Expr) -> Expr:
    """The same value, with no slope at -inf: there it has no weight, but the slope of a log is infinite."""
    return value if value.op == "load" else where(apply("eq", value, -math.inf), -math.inf, value)


def subtrahend(problem: Problem) -> Expr:
    """A log-sum's output, or +inf where that is -inf: exp(term - this) is the term's weight, never NaN."""
    output = problem.outputs[0].at(*problem.subscripts)
    return where(apply("eq", output, -math.inf), math.inf, output)


def _is_sum_of_products(problem: Problem) -> bool:
    return is_sum(problem) and problem.algebra.semiring._times.operation == "mul"


def _addends(problem: Problem) -> list[Expr]:
    """Expressions whose slopes add up to the term's."""
    adds = problem.algebra.semiring._times.operation == "add"
    return [factor.element[0] for factor in problem.factors] if adds else [term_of(problem)]


def _valid(problem: Problem) -> Expr:
    return all_of(factor.valid for factor in problem.factors)


def _summed(problem: Problem) -> Iterator[Share]:
    if not _is_sum_of_products(problem):
        yield Share(term_of(problem), ONE, _valid(problem))
        return
    for at, ((value,), valid) in enumerate(problem.factors):
        yield Share(value, ONE, valid, problem.factors[:at] + problem.factors[at + 1 :])


def _weighted(problem: Problem) -> Iterator[Share]:
    """Each term of a log-sum weighs exp(term - output)."""
    weight = apply("decay", apply("min", apply("sub", term_of(problem), subtrahend(problem)), 0))
    return (Share(finite_part(value), weight, _valid(problem)) for value in _addends(problem))


def _pointwise(problem: Problem) -> Iterator[Share]:
    term, (zero,) = term_of(problem), problem.algebra.zero
    if problem.finaliser:
        yield Share(*substitute(problem.finaliser, {problem.result[0]: term}), ONE, TRUE)
        return
    present = apply("ne", term, zero) if math.isinf(zero.value.real) else TRUE
    yield from (Share(value, ONE, all_of([present, _valid(problem)])) for value in _addends(problem))


def _selected(problem: Problem, wanted: Collection[str]) -> Backward:
    """Only the winning term counts, so each reduced index becomes a gather from its array of winners."""
    winners = [array.at(*problem.subscripts) for array in arg_outputs(problem)]
    chosen = {index(name): apply("max", at, 0) for name, at in zip(problem.reduced, winners, strict=True)}
    won = apply("le", 0, winners[0])
    shares = (Share(value, ONE, won) for value in substitute(_addends(problem), chosen))
    return Backward((), adjoints(replace(problem, reduced=()), seed_of(problem), shares, wanted))


def _scattered(problem: Problem, wanted: Collection[str]) -> Backward:
    """Of the entries that equal their output, the first wins, unless it is the zero."""
    (output,), (entry,), extents = problem.outputs, problem.factors[0].element, extents_of(problem)
    position = const(0)
    for name, extent in extents.items():
        position = apply("add", apply("mul", position, size(f"{name}.extent", extent)), index(name))
    position = cast(position, "float64")  # exact below 2**53, and it has an infinity
    attains = apply("eq", entry, output.at(*problem.subscripts))
    candidate = Factor((position,), all_of([attains, apply("ne", entry, *problem.algebra.zero)]))
    first = Array.contiguous(f"first of {output.name}", "float64", output.shape).at(*problem.subscripts)
    search = contraction(f"winners of {problem.title}", first, [candidate], extents, REDUCERS["min"][0])
    share = Share(entry, ONE, apply("eq", position, first))
    return Backward((search,), adjoints(problem, seed_of(problem), [share], wanted))
