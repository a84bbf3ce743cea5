"""What a finished sum stores: its result through the finaliser and `+=`, in the output's dtype."""

from collections.abc import Iterator
from typing import NamedTuple

from semigemm.errors import IntegerOverflowError
from semigemm.problem.problem import Check, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.bounds import bounds_of
from semigemm.scalar.build import FALSE, cast, substitute
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.encoding import Encoding
from semigemm.scalar.expr import Expr
from semigemm.scalar.machine import Integer, both
from semigemm.scalar.narrowing import Narrower
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import add
from semigemm.semiring.catalogue import counts_optima
from semigemm.semiring.integers import Integers


class Stores(NamedTuple):
    """A value for each output. They mean nothing where the condition of one of the `faults` holds."""

    values: Element
    faults: tuple[Check, ...]


def stores_of(problem: Problem, result: Element, targets: Element, check: bool) -> Stores:
    """`result` is in the algebra's `dtypes`, and `targets` are the elements of the outputs."""
    if problem.finaliser:
        result = substitute(problem.finaliser, dict(zip(problem.result, result, strict=True)))
    if problem.assignment == "+=":
        old = tuple(_decoded(problem, at, target) for at, target in enumerate(targets))
        new = (cast(x, y.dtype) if dtypes.kind(y.dtype) > 1 else x for x, y in zip(result, old, strict=True))
        result = add(problem.algebra.semiring, old, tuple(new))
    return encoded(problem, result, check)


def encoded(problem: Problem, element: Element, check: bool) -> Stores:
    """The element as the outputs hold it. Unchecked, a number that does not fit wraps, or else saturates."""
    narrower, values, faults = Narrower(), [], list[Check]()
    for at, (value, output) in enumerate(zip(element, problem.outputs, strict=True)):
        if not (encoding := _encoding(problem, at)) or value.dtype == "bool":
            value = cast(value, dtypes.computed_in(output.dtype))
            values.append(narrower(value).value)
        elif check or problem.totals or not _is_ordered(problem, at):
            values.append(encoding.encode(value, narrower).value)
        else:
            values.append(encoding.encode(encoding.saturated(value, bounds_of(value)), narrower).value)
        if check and not problem.totals:
            found = narrower(value).faults.items()
            faults += [Check(occurs, f.error, f"in {problem.title}, {f.value}") for f, occurs in found]
            if encoding and value.dtype == EXACT:
                faults += _misfits(problem, at, encoding, narrower.integer(value))
    return Stores(tuple(values), tuple(fault for fault in faults if fault.condition is not FALSE))


def _encoding(problem: Problem, at: int) -> Encoding | None:
    if isinstance(problem.totals, Integers):
        return problem.totals.encodings[at]
    dtype = problem.outputs[at].dtype
    return problem.algebra.stored_as(at, dtype) if dtypes.kind(dtype) < 2 else None


def _decoded(problem: Problem, at: int, target: Expr) -> Expr:
    encoding = _encoding(problem, at)
    return encoding.decode(target) if encoding and target.dtype != "bool" else target


def _is_ordered(problem: Problem, at: int) -> bool:
    """Whether plus compares the field, so that a wrapped value could pass for a good one, or for the zero."""
    has_infinities = bool(problem.algebra.stored_as(at, "int64").bounds.infinities)
    return has_infinities or problem.algebra.traits.is_extremum


def _misfits(problem: Problem, at: int, encoding: Encoding, integer: Integer) -> Iterator[Check]:
    """The checks that a value fits its output. The first that fails names a dtype that would do."""
    misfit = encoding.misfit(integer)
    for wider, occurs in (
        ("float64", both(misfit, problem.algebra.stored_as(at, "int64").misfit(integer))),
        ("int64", FALSE if encoding.dtype == "int64" else misfit),
    ):
        advice = f"pass dtype='{wider}'" if problem.assignment == ":=" else f"give it an output of {wider}"
        semiring = problem.algebra.semiring
        if wider == "float64" and (semiring.traits.is_plus_times or counts_optima(semiring)):
            advice += ", or make a new array of exact integers with dtype=object"
        message = f"a result of {problem.title} does not fit {encoding.dtype}; {advice}"
        yield Check(occurs, IntegerOverflowError, message)
