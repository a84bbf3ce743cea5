"""Sums integers in one pass where a survey would double the cost, by guessing that they are not huge.

A dot product of int64 reads each element once. It is run as if every element were below 2**20, say, which
proves that int64 holds the sum, and the same loop notes any element that is not. Only then is it run again.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from math import prod

from semigemm.planning.checks import plan_checks, plan_surveys
from semigemm.planning.nest import Nest, elementwise, temporaries
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.ragged import plan_masked
from semigemm.planning.stores import stores_of
from semigemm.problem.bounding import bounded, needs_128_bits, with_bounds
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import size
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import FALSE, all_of, apply, cast, const
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, is_load, var, walk
from semigemm.scalar.machine import either
from semigemm.scalar.narrowing import narrowed
from semigemm.semiring.accumulator import Accumulator, reducing

_BITS = (60, 52, 44, 36, 30, 26, 22, 18, 14, 10)  # the guesses, of which the widest that suffices is made
_FEW_OUTPUTS = 1024  # whose flags the host reads as they are


def plan_guessed(problem: Problem, otherwise: Callable[[], Plan]) -> Plan | None:
    """None unless the problem is one step, into all of a new array, that a guess keeps within 64 bits."""
    outputs = prod(problem.extents[name] for name in problem.free)
    is_whole = (
        problem.assignment == ":=" and not problem.scatters and outputs == prod(problem.outputs[0].shape)
    )
    if not is_whole or len(problem.factors) > 2 or problem.algebra.dtypes != (EXACT,):
        return None
    nodes = walk((factor.element[0] for factor in problem.factors), is_load)
    leaves = [expr for expr in nodes if expr.op == "decode" and is_load(expr.args[0])]
    if any(leaf.value.infinities for leaf in leaves) or not needs_128_bits(problem):
        return None

    def guessing(bits: int) -> Problem:
        return bounded(with_bounds(problem, _guesses(leaves, bits)), check=True, arg=False)

    choice = bisect_left(_BITS, True, key=lambda bits: not needs_128_bits(guessing(bits)))
    if choice == len(_BITS):
        return None
    guessed, wrong = guessing(_BITS[choice]), _guesses(leaves, _BITS[choice])

    # A check or a mask is not part of the term, so nothing would notice if it relied on a wrong guess.
    relying = [check.condition for check in guessed.checks if check not in problem.checks]
    masks = [[valid for _, valid in each.factors] for each in (problem, guessed)]
    if masks[0] != masks[1] or any(condition is not FALSE for condition in narrowed(relying)):
        return None
    return [
        *plan_checks(guessed.checks, problem.extents),
        *_summing(guessed, wrong, _BITS[choice], otherwise, tuple(problem.reads)),
    ]


def _guesses(leaves: list[Expr], bits: int) -> dict[Expr, Bounds]:
    """The 2**(bits + 1) values round 0, or from 0 up, for each leaf whose dtype has more."""
    guesses = {}
    for leaf in (leaf for leaf in leaves if leaf.value.high - leaf.value.low >= 2 << bits):
        low = -(1 << bits) if leaf.value.low < 0 else 0
        guesses[leaf] = Bounds(low, low + (2 << bits) - 1)
    return guesses


def _summing(
    problem: Problem,
    guesses: Mapping[Expr, Bounds],
    bits: int,
    otherwise: Callable[[], Plan],
    reads: tuple[str, ...],
) -> Plan:
    """`reads` names the arrays that the plan from `otherwise` reads."""
    # 1. Each element, counted from its guess's low end, joins a bitwise or, which stays small if all fit.
    algebra, word = problem.algebra, f"uint{8 * max(4, *(dtypes.itemsize(g.args[0].dtype) for g in guesses))}"
    offsets = (
        apply("add", cast(leaf.args[0], word), cast(size("guess", -guess.low), word))
        for leaf, guess in guesses.items()
    )
    term = reduce(algebra.times, (algebra.lift(element) for element, _ in problem.factors))
    term += (reduce(lambda a, b: apply("or", a, b), offsets),)
    nest = elementwise(problem.title, problem.extents, problem.free, term)
    valid = all_of(valid for _, valid in problem.factors)
    if problem.reduced or valid is not nest.valid:
        nest = replace(
            nest, reduced=problem.reduced, valid=valid, accumulator=_with_or(algebra.accumulator, word)
        )

    # 2. An output is flagged if an element of it was too large, or if it has a fault of its own.
    *state, seen = nest.accumulator.finish
    targets = tuple(array.at(*problem.subscripts) for array in problem.outputs)
    values, faults = stores_of(problem, algebra.result(tuple(state)), targets, check=True)
    is_wrong = apply("le", cast(size("guessed values", 2 << bits), word), seen)
    (evidence,), (flag,) = temporaries("wrong guesses", problem.extents, problem.free, ["bool"])
    flagged = either([is_wrong, *(fault.condition for fault in faults)])
    plan = plan_masked(replace(nest, auxiliary=False).writing([*targets, flag], [*values, flagged]))

    # 3. If any is, the plan that is right for all data overwrites them.
    if evidence.nbytes > _FEW_OUTPUTS:
        steps, evidence = plan_surveys("any wrong", [_any(nest, flag)], "bool")
        plan += steps
    choice = Choice(
        evidence,
        decide=lambda found: bool(found.any()),
        branch=lambda again: otherwise() if again else [],
        buffers=reads,
        writes=problem.outputs,
    )
    return [*plan, choice]


def _any(nest: Nest, flag: Expr) -> Nest:
    return nest.surveying("check the guess", (flag,), reducing("or", FALSE))


def _with_or(accumulator: Accumulator, word: str) -> Accumulator:
    """An accumulator of one field, with a second that is the bitwise or of its terms."""
    state, term, other = (var(f"{prefix}1", word) for prefix in "sto")
    return Accumulator(
        (*accumulator.init, const(0, word)),
        (*accumulator.step, apply("or", state, term)),
        (*accumulator.merge, apply("or", state, other)),
        (*accumulator.finish, state),
    )
