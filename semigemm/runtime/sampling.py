"""Checks a user's semiring on a few of a call's own values, for the laws that the call relies on."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from semigemm.errors import SemiringError
from semigemm.planning.network import network_of
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.runtime import layouts
from semigemm.runtime.backend import Backend, Frame
from semigemm.scalar import dtypes
from semigemm.scalar.build import convert
from semigemm.scalar.expr import Expr, fold, indices_in
from semigemm.scalar.rational import call, exactly, is_finite, is_unknown, value_of
from semigemm.semiring import laws
from semigemm.semiring.catalogue import REDUCERS, semirings
from semigemm.semiring.laws import Law, Values
from semigemm.semiring.trials import find_breach

_PROVEN = [s._functions for s in (*semirings.values(), *(s for s, _ in REDUCERS.values()))]
"""The functions and identities of the built-in semirings, which are all that is registered at import."""
_SAMPLES = 12  # terms that are wanted
_MOST_POINTS = 64  # at which to look for them, since operands may be mostly the zero
_MOST_FACTORS = 6  # of a network


class LawCheck:
    """The check that a problem needs before its first run. `more` are laws that its planner relies on too."""

    def __init__(self, problem: Problem, enabled: bool, more: Sequence[Law] = ()) -> None:
        self._problem, self._more = problem, more
        is_proven = problem.algebra.semiring._functions in _PROVEN
        self.is_due = enabled and not is_proven and 0 not in problem.extents.values()

    def __call__(self, arrays: Mapping[str, Array], frame: Frame, backend: Backend | None) -> None:
        """Raises `SemiringError`, or is no longer due. With no `backend`, the arrays are the host's."""
        problem, semiring = self._problem, self._problem.algebra.semiring
        adds = problem.reduced or problem.assignment == "+=" or problem.scatters
        on_terms, on_factors = laws.OF_PLUS if adds else (), [*_laws_of_times(problem), *self._more]
        if on_terms or on_factors:
            factors, terms = _Sampler(
                problem, frame.scalars, partial(_read, arrays, frame, backend)
            ).samples()
            for relied_on, elements in ((on_terms, terms), (on_factors, factors)):
                if breach := find_breach(semiring._functions, relied_on, elements):
                    reason = f"{problem.title} relies on that law, and these values come from its operands"
                    raise SemiringError(f"in semiring {semiring.name}, {breach}\n    {reason}")
        self.is_due = False


def _read(
    arrays: Mapping[str, Array], frame: Frame, backend: Backend | None, name: str, position: Sequence[int]
) -> Any:
    """One element of an operand, as a Python number."""
    if name not in arrays:  # an inner statement makes it, a slice at a time
        return math.nan
    array = arrays[name]
    size = dtypes.itemsize(array.dtype)
    offset = sum(at * stride for at, stride in zip(position, array.strides, strict=True))
    address, raw = frame.addresses[name] + size * offset, np.empty(size, np.uint8)
    if backend:
        backend.read(address, raw, frame.stream)
    else:
        raw[:] = layouts.host_view(Array.contiguous(name, "uint8", [size]), address)
    if array.dtype == "bfloat16":  # the upper half of a float32
        return (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32).item()
    return raw.view(array.dtype).item()


def _laws_of_times(problem: Problem) -> Iterator[Law]:
    """Two factors are multiplied as written. More are regrouped, and a sum may be taken of only some."""
    is_step = problem.shared and len(problem.factors) == 2  # of a network that has been regrouped
    if len(problem.factors) <= 2 and not is_step:
        return
    yield laws.TIMES_ASSOCIATES
    if problem.algebra.semiring.commutative:
        yield laws.TIMES_COMMUTES
    if _sums_early(problem) or (is_step and problem.reduced):
        yield from laws.DISTRIBUTION


def _sums_early(problem: Problem) -> bool:
    """Whether some reduced index is missing from a factor, so that it can be summed before that is met."""
    indexed = [names for names in network_of(problem).inputs if names]
    return len(problem.factors) > 2 and any(not names.issuperset(problem.reduced) for names in indexed)


class _Sampler:
    """Works out a problem's factors on the host, at points that are the same in every run."""

    def __init__(self, problem: Problem, scalars: Mapping[str, Any], read: Callable[..., Any]) -> None:
        self.problem, self.scalars, self.read = problem, scalars, read
        self.semiring, self.random = problem.algebra.semiring, random.Random(0)

    def samples(self) -> tuple[list[Values], list[Values]]:
        """Some values that times is given, and some that plus is given."""
        factors: list[Values] = []
        terms: list[Values] = []
        sums_early = _sums_early(self.problem)
        for _ in range(_MOST_POINTS):
            chosen = self.problem.factors
            if len(chosen) > _MOST_FACTORS:
                chosen = tuple(self.random.sample(chosen, _MOST_FACTORS))
            names = indices_in(expr for element, valid in chosen for expr in (*element, valid))
            point = {name: self.random.randrange(self.problem.extents[name]) for name in names}
            found = [value for factor in chosen if (value := self._factor(factor, point))]
            factors += found
            if len(found) == len(self.problem.factors):
                terms += filter(self._is_ordinary, [self._product(found)])
            if sums_early or len(chosen) < len(self.problem.factors):
                terms += found
            if len(terms) >= _SAMPLES:
                break
        return factors[: 2 * _SAMPLES], terms[: 2 * _SAMPLES]

    def _factor(self, factor: Factor, point: Mapping[str, int]) -> Values | None:
        """The factor's value, unless `pad` leaves it out or it says nothing about the laws."""
        valid, *fields = fold([factor.valid, *factor.element], partial(self._visit, point))
        value = tuple(fields)
        return value if valid is True and self._is_ordinary(value) else None

    def _visit(self, point: Mapping[str, int], expr: Expr, args: list[Any]) -> Any:
        match expr.op:
            case "index":
                return point[expr.value]
            case "size":
                return expr.value[1]
            case "scalar":
                return exactly(self.scalars[expr.value])
            case "decode":
                ends = (end for end in expr.value.infinities if args[0] == convert(end, expr.args[0].dtype))
                return next(ends, args[0])
            case "require":
                return args[0] if args[1] is False else math.nan
            case "excuse":
                return args[0]
            case "load":
                inside = all(
                    isinstance(at, int) and 0 <= at < n for at, n in zip(args, expr.value.shape, strict=True)
                )
                return exactly(self.read(expr.value.name, args)) if inside else math.nan
        return _rounded(value_of(expr, args), expr.dtype)

    def _is_ordinary(self, value: Values) -> bool:
        """NaN and stray infinities obey no law, and the zero may be a large number that only nearly does."""
        zero, one = self.semiring._zero, self.semiring._one
        known = all(is_finite(x) or x in ends for x, *ends in zip(value, zero, one, strict=True))
        return known and value[0] != zero[0]

    def _product(self, values: Sequence[Values]) -> Values:
        return reduce(lambda a, b: call(self.semiring._times, (*a, *b), []), values)


def _rounded(number: Any, dtype: str) -> Any:
    """The number as a kernel would hold it."""
    if is_unknown(number) or not dtypes.is_float(dtype):
        return number
    return exactly(convert(number, dtype)) if abs(number) < 1e308 or not is_finite(number) else math.nan
