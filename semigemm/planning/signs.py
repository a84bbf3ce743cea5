"""Bounds the classes of a term's values from a survey of its two sides."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from semigemm.planning.cases import plan_cases
from semigemm.planning.checks import plan_surveys
from semigemm.planning.nest import Nest
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.sides import Sides
from semigemm.planning.step import Signs, Step
from semigemm.scalar.build import all_of, apply, const, where
from semigemm.scalar.evaluate import evaluate
from semigemm.scalar.expr import Expr, var
from semigemm.scalar.operations import OPERATIONS
from semigemm.semiring.accumulator import reducing

_PRODUCTS = ("add", "mul", "max", "min")


def with_signs(nest: Nest, sides: Sides, step: Step, check: bool) -> Plan | None:
    """Surveys, and runs the step knowing its `signs`. None if the term is not one that can be bounded."""
    product = step.spec.product
    if product not in _PRODUCTS or len(sides.left) != 1 or len(sides.right) != 1:
        return None
    dtype, union = step.spec.term[0].dtype, reducing("or", const(0, "int32"))
    if not dtype.startswith("float"):
        return None
    surveys = [
        nest.surveying("survey the signs", (_class_of(value),), union)
        for value in (*sides.left, *sides.right)
    ]
    plan, evidence = plan_surveys("signs", surveys, "int32")

    def branch(signs: Hashable) -> Plan:
        assert isinstance(signs, Signs)
        return [replace(step, signs=signs)]

    def decide(found: np.ndarray) -> Signs:
        return _combined(product, dtype, *found.ravel().tolist())

    choice = Choice(evidence, decide, branch, Signs.ANY, step.buffers, step.writes)
    if check:
        return [*plan, choice]
    hoped, sides_found = _hoped_for(step), (evidence.at(const(side), const(0)) for side in range(2))
    return [*plan, *plan_cases(choice, {hoped: _all_within(hoped, product, dtype, *sides_found)}, Signs.ANY)]


def _hoped_for(step: Step) -> Signs:
    """The one bound that is most worth knowing, for a device that must have its kernel ready beforehand."""
    accumulator, zeros = step.spec.accumulator, Signs.MINUS_ZERO | Signs.PLUS_ZERO
    if accumulator.dtypes[0] == "float64":
        return ~Signs.NAN
    if (accumulator.ranked or accumulator).extremum == "max":
        return Signs.MINUS_INFINITY | Signs.NEGATIVE | zeros
    return zeros | Signs.POSITIVE | Signs.PLUS_INFINITY


def _all_within(bound: Signs, product: str, dtype: str, left: Expr, right: Expr) -> Expr:
    """Whether no class of the left side meets a class of the right with which it can leave the bound."""
    conditions = []
    for own in map(int, Signs):
        unsafe = sum(other for other in map(int, Signs) if _combined(product, dtype, own, other) not in bound)
        absent = (apply("eq", apply("and", side, bits), 0) for side, bits in ((left, own), (right, unsafe)))
        conditions.append(apply("or", *absent))
    return all_of(conditions)


def _class_of(x: Expr) -> Expr:
    def bit(signs: Signs) -> Expr:
        return const(int(signs), "int32")

    negative = where(apply("eq", x, -np.inf), bit(Signs.MINUS_INFINITY), bit(Signs.NEGATIVE))
    positive = where(apply("eq", x, np.inf), bit(Signs.PLUS_INFINITY), bit(Signs.POSITIVE))
    zero = where(apply("lt", apply("copysign", 1, x), 0), bit(Signs.MINUS_ZERO), bit(Signs.PLUS_ZERO))
    ordered = where(apply("lt", x, 0), negative, where(apply("lt", 0, x), positive, zero))
    return where(apply("ne", x, x), bit(Signs.NAN), ordered)


@lru_cache(maxsize=1024)
def _combined(product: str, dtype: str, left: int, right: int) -> Signs:
    """Tries the product on each class's extremes, which show any overflow, underflow or cancellation."""
    info, x = np.finfo(dtype), var("x", dtype)
    magnitudes = np.array([0, info.smallest_subnormal, 1, info.max, np.inf, np.nan], dtype)
    samples = np.concatenate([magnitudes, -magnitudes])
    (classes,) = evaluate([_class_of(x)], {x: samples})
    a, b = samples[classes & left != 0][:, None], samples[classes & right != 0]
    with np.errstate(all="ignore"):
        terms = np.stack([OPERATIONS[product].function(a, b), OPERATIONS[product].function(b, a)])
    return Signs(int(np.bitwise_or.reduce(evaluate([_class_of(x)], {x: terms})[0], axis=None)))
