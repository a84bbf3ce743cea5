"""Keeps long float32 sums accurate.

A float32 sum drifts as it grows, and stops growing at 2**24 times its terms. So no float32 state is rounded
more than `MOST_ROUNDINGS` times in a row: a longer sum is cut into parts, or is kept in float64.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from semigemm.planning.nest import Nest
from semigemm.planning.step import Step
from semigemm.scalar import dtypes
from semigemm.scalar.build import cast, substitute
from semigemm.scalar.expr import Expr, var, variables, walk
from semigemm.scalar.operations import is_costly
from semigemm.semiring.accumulator import Accumulator, Element
from semigemm.semiring.algebra import Algebra

MOST_ROUNDINGS = 2**16
_DOUBLE = {"float32": "float64", "complex64": "complex128"}


@lru_cache(maxsize=256)
def rounded_dtypes(accumulator: Accumulator) -> frozenset[str]:
    """The dtypes in which merging two states rounds. A maximum, or a sum of integers, has none."""
    arithmetic = (e for e in walk(accumulator.merge) if e.op in ("add", "sub", "mul") or is_costly(e.op))
    return frozenset(e.dtype for e in arithmetic if dtypes.is_float(e.dtype) or dtypes.is_complex(e.dtype))


def drifts(accumulator: Accumulator) -> bool:
    """Whether a long reduction by this accumulator loses accuracy in single precision."""
    return not accumulator.ranked and not rounded_dtypes(accumulator).isdisjoint(_DOUBLE)


def scattering(nest: Nest, kept: Collection[str]) -> Nest:
    """A scatter's nest, summing in double precision if too many of its terms could meet in one place.

    It has no writes yet. Terms that differ in one of the `kept` indices never meet.
    """
    meeting = nest.volume([name for name in nest.free if name not in kept])
    if meeting + nest.volume(nest.reduced) <= MOST_ROUNDINGS or not drifts(nest.accumulator):
        return nest
    return replace(nest, term=_doubled(nest.term), accumulator=_accumulator_in_double(nest.accumulator))


def totalling(algebra: Algebra, parts: int) -> Algebra:
    """The algebra in which to add up this many partial sums, one after another."""
    if parts <= MOST_ROUNDINGS or not drifts(algebra.accumulator):
        return algebra
    return replace(algebra, working=tuple(_DOUBLE.get(dtype, dtype) for dtype in algebra.working))


def step_in_double(step: Step) -> Step:
    """The step with the same terms, which it sums in float64 and rounds to float32 before it stores."""
    spec, accumulator = step.spec, _accumulator_in_double(step.spec.accumulator)
    states = zip(spec.accumulator.state, accumulator.state, strict=True)
    rounded = {single: cast(double, single.dtype) for single, double in states}
    stores = tuple(replace(store, value=substitute([store.value], rounded)[0]) for store in spec.stores)
    return replace(step, spec=replace(spec, term=_doubled(spec.term), accumulator=accumulator, stores=stores))


def _doubled(element: Element) -> Element:
    return tuple(cast(field, _DOUBLE.get(field.dtype, field.dtype)) for field in element)


@lru_cache(maxsize=256)
def _accumulator_in_double(accumulator: Accumulator) -> Accumulator:
    singles = (*accumulator.state, *accumulator.other, *variables("t", accumulator.dtypes))
    doubles: dict[Expr, Expr] = {v: var(v.value, _DOUBLE[v.dtype]) for v in singles if v.dtype in _DOUBLE}
    parts = accumulator.init, accumulator.step, accumulator.merge, accumulator.finish
    init, step, merge, finish = (_doubled(substitute(part, doubles)) for part in parts)
    return Accumulator(init, step, merge, finish)
