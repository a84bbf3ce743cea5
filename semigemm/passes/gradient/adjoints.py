"""Makes a contraction of the gradient with respect to each load, whose subscripts become its output's."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from semigemm.passes.gradient.problems import contraction, elements_held, extents_of, factor_indices
from semigemm.passes.gradient.shifts import as_gather
from semigemm.planning.network import network_of
from semigemm.planning.order import find_order
from semigemm.problem.graph import Leaf
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import TRUE, all_of, apply, const
from semigemm.scalar.derivatives import Slope, derivative, is_holomorphic, is_one, scaled
from semigemm.scalar.expr import Expr, indices_in, loads_in, valued_loads

ONE = const(1)
_LARGEST_SCALE = 16  # of a seed, which a large one might take out of range where the whole term is not


class Share(NamedTuple):
    """Where `valid`, a change of `value` changes the output by that times `weight` and the `others`."""

    value: Expr
    weight: Expr
    valid: Expr
    others: tuple[Factor, ...] = ()


class Adjoint(NamedTuple):
    """What one load adds to its array's gradient: one problem, or a real and an imaginary part."""

    array: str
    parts: tuple[Problem, ...]


class Backward(NamedTuple):
    prelude: tuple[Leaf, ...]  # whose outputs the adjoints read
    adjoints: tuple[Adjoint, ...]
    is_finite: bool = False  # whether the adjoints need no guard against zero times infinity


def seed_of(problem: Problem, field: int = 0) -> Expr:
    """The gradient with respect to an output, which later statements provide. A tuple has one a field."""
    output = problem.outputs[field]
    return output._replace(name=f"gradient of {output.name}").at(*problem.subscripts)


def adjoints(
    problem: Problem, seed: Expr, shares: Iterable[Share], wanted: Collection[str]
) -> tuple[Adjoint, ...]:
    found: list[Adjoint] = []
    for share in shares:
        for load in (load for load in valued_loads([share.value]) if load.value.name in wanted):
            array = load.value
            whole = not dtypes.is_complex(array.dtype) or is_holomorphic(share.value)
            slopes = [derivative(share.value, load, direction) for direction in ((1,) if whole else (1, 1j))]
            if not any(slopes):
                continue
            name = f"gradient {len(found)} from {problem.outputs[0].name}"
            dtype = array.dtype if whole else dtypes.real_part(array.dtype)
            target = Array.contiguous(name, dtype, array.shape).at(*load.args)
            title = f"gradient for {array.name} of {problem.title}"
            parts = (
                contraction(title, *as_gather(target, _factors(seed, share, slope), extents_of(problem)))
                for slope in slopes
            )
            found.append(Adjoint(array.name, tuple(map(arranged, parts))))
    return tuple(found)


def _factors(seed: Expr, share: Share, slope: Slope | None) -> list[Factor]:
    """As in PyTorch, a complex gradient is the seed times the conjugate of the derivative."""
    rate, reached = slope or Slope(const(0), TRUE)
    is_fixed = not indices_in([rate]) and not is_one(share.weight)  # as 1 / eps is
    constant, rate = (rate, ONE) if is_fixed else _without_constant(rate)
    seed = scaled(seed, constant)
    own, counts = scaled(share.weight, rate), all_of([share.valid, reached])
    factors = [*share.others, *([] if is_one(own) else [Factor((own,), counts)])]
    conjugates = [
        Factor((apply("conj", value) if dtypes.is_complex(value.dtype) else value,), valid)
        for (value,), valid in factors
    ]
    return [Factor((seed,), counts if is_one(own) else TRUE), *conjugates]


def _without_constant(rate: Expr) -> tuple[Expr, Expr]:
    """A real constant and the rest, if the rate joins several loads, as `2 * (x[i] - y[j]) * -1` does.

    The constant can then scale the seed once, rather than every term.
    """
    scale, rest = 1.0, rate
    while rest.op == "mul" and dtypes.is_float(rest.dtype):
        number, other = sorted(rest.args, key=lambda arg: arg.op != "const")
        if number.op != "const" or not 1 <= abs(scale * number.value) <= _LARGEST_SCALE:
            break
        scale, rest = scale * number.value, other
    return (const(scale, rest.dtype), rest) if rest is not rate and len(loads_in([rest])) > 1 else (ONE, rate)


def arranged(problem: Problem) -> Problem:
    """Puts the output's rows on the left, and fuses factors whose pairwise product would take much memory."""
    innermost = set(indices_in(problem.subscripts[-1:]))
    factors = sorted(problem.factors, key=lambda factor: not innermost.isdisjoint(factor_indices(factor)))
    problem = replace(problem, factors=tuple(factors))
    network = network_of(problem)
    *inner, _ = network.merges(find_order(network, "auto", commutative=True))
    if any(merge.reduced and network.volume(merge.kept) > elements_held(problem) for merge in inner):
        product = reduce(scaled, (factor.element[0] for factor in factors))
        return replace(problem, factors=(Factor((product,), all_of(factor.valid for factor in factors)),))
    return problem
