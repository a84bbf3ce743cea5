"""Turns a read of a table round, so that each cell gathers the gradient from those that have read it.

    a[t,s] reads a[t-1,s-d]        -->        da[t,s] += Σ over d of da[t+1,s+d] * …

An index that the subscripts do not give stays a reduced one, under the condition that the read lands here.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

from semigemm.passes.gradient.recurrent.tables import in_bounds, reducing, summing
from semigemm.problem.boundaries import reflection_in
from semigemm.problem.limits import conjuncts
from semigemm.problem.problem import Factor, Problem
from semigemm.problem.recurrence import Table
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, index, size
from semigemm.scalar.build import FALSE, TRUE, apply, cast, const, substitute
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, indices_in
from semigemm.scalar.facts import Facts, inequalities
from semigemm.scalar.linear import as_position, solved, tidied
from semigemm.scalar.machine import both


class Flow(NamedTuple):
    """At each point of `extents` that meets the `conditions`, the factors' product goes to `load`."""

    load: Expr
    factors: tuple[Expr, ...]
    conditions: tuple[Expr, ...]
    extents: Mapping[str, int]


class _Landing(NamedTuple):
    """One way for a subscript to give a position: its two `sides` are equal, and the `conditions` hold."""

    sides: tuple[Expr, Expr]
    conditions: tuple[Expr, ...] = ()
    extents: Mapping[str, int] = {}  # of any new index


def gathers(flow: Flow, adjoint: Table) -> Iterator[Problem]:
    """The pieces that add the flow to the `adjoint` of the table that it reads."""
    names = {name: f"{name} of the reader" for name in flow.extents}
    apart = partial(substitute, replacements={index(old): index(new) for old, new in names.items()})
    safe = in_bounds([flow.load, *flow.factors, *flow.conditions], flow.extents)
    load, *parts = apart(safe)
    extents = {names[name]: extent for name, extent in flow.extents.items()}
    ways = (
        _landings(subscript, axis, adjoint.extents[axis], extents)
        for subscript, axis in zip(load.args, adjoint.axes, strict=True)
    )
    parts = list(substitute(parts, {load: load.value.at(*adjoint.cell)}))
    factors, conditions = parts[: len(flow.factors)], parts[len(flow.factors) :]
    for landings in product(*ways):
        further = [condition for landing in landings for condition in landing.conditions]
        loops = extents | {name: extent for landing in landings for name, extent in landing.extents.items()}
        equations = [landing.sides for landing in landings]
        yield from _solved(adjoint, equations, factors, [*conditions, *further], loops)


def _landings(subscript: Expr, axis: str, length: int, extents: Mapping[str, int]) -> list[_Landing]:
    """The ways in which a subscript gives the position `axis`. No two of them hold at once."""
    here, last = index(axis), size(f"{axis}.last", length - 1)
    inner = subscript.args[0] if subscript.op == "cast" and subscript.args[0].dtype == EXACT else subscript
    nesting = inner.op, inner.args[0].op if inner.args else ""
    if nesting == ("min", "max"):  # a guard, which changes nothing where the read counts
        return [_Landing((here, as_position(inner.args[0].args[0])))]
    if nesting == ("max", "min"):  # a clamp
        wanted = as_position(inner.args[0].args[0])
        return [
            _Landing((here, wanted)),
            _Landing((here, const(0)), (apply("lt", wanted, 0),)),
            _Landing((here, last), (apply("lt", last, wanted),)),
        ]
    if inner.op == "mod" and affine(inner.args[0]):
        return [_in_any_lap(here, inner.args[0], inner.args[1], axis, length, extents)]
    if (reflection := reflection_in(inner)) and affine(reflection[0]):
        mirrored = apply("sub", inner.args[1].args[0], here)
        return [_in_any_lap(phase, *reflection, axis, 2 * length, extents) for phase in (here, mirrored)]
    return [_Landing((here, subscript))]


def _in_any_lap(
    phase: Expr, wanted: Expr, period: Expr, axis: str, length: int, extents: Mapping[str, int]
) -> _Landing:
    """Says that what is `wanted` is the `phase` plus some number of periods, each of this `length`."""
    form, laps = affine(wanted), f"laps of {axis}"
    assert form
    low, high = (end // length for end in form.bounds({n: range(e) for n, e in extents.items()}))
    lap = apply("add", index(laps), size(f"first lap of {axis}", low))
    unwound = apply("add", phase, apply("mul", lap, period))
    return _Landing((unwound, wanted), extents={laps: high - low + 1})


def _solved(
    adjoint: Table,
    equations: Sequence[tuple[Expr, Expr]],
    factors: Sequence[Expr],
    conditions: Sequence[Expr],
    extents: Mapping[str, int],
) -> Iterator[Problem]:
    """The piece for these equations, unless they can hold at no cell."""
    values, unsolved = solved(equations, sorted(extents, key=extents.__getitem__, reverse=True))
    reduced = {name: extent for name, extent in extents.items() if index(name) not in values}

    # 1. A solved index may leave its range. Comparisons see that; whatever loads with it must not.
    inside, lasts = (
        list[Expr](),
        {name: size(f"{name.value}.last", extents[name.value] - 1) for name in values},
    )
    for name, value in values.items():
        inside += apply("le", 0, value), apply("le", value, lasts[name])
    everywhere = Facts.within({**adjoint.extents, **reduced})
    kept: dict[Expr, Expr] = {}
    for name in values:
        (value,) = _loading_safely([values[name]], {**adjoint.extents, **reduced})
        kept[name] = apply("min", apply("max", value, 0), lasts[name])
    moved = (substitute([c], kept if inequalities(c) is None else values)[0] for c in conjuncts(*conditions))
    tests = _loading_safely([*inside, *unsolved], {**adjoint.extents, **reduced})
    tests = tuple(conjuncts(*everywhere.simplified([*tests, *moved])))

    # 2. What the cell alone decides is the piece's cover, and the rest masks its terms.
    covers = [test for test in dict.fromkeys(tests) if reduced.keys().isdisjoint(indices_in([test]))]
    facts = everywhere.given(*covers)
    valid = both(*facts.simplified(test for test in dict.fromkeys(tests) if test not in covers))
    if FALSE in tests or valid is FALSE or everywhere.given(*tests).is_empty:
        return
    factors = facts.simplified(substitute(factors, kept))
    yield _piece(adjoint, factors, valid, reduced, both(*_needed(covers, adjoint.extents)))


def _loading_safely(roots: Sequence[Expr], extents: Mapping[str, int]) -> tuple[Expr, ...]:
    return in_bounds(tidied(roots), extents)


def _needed(covers: Sequence[Expr], extents: Mapping[str, int]) -> Iterator[Expr]:
    """The conditions that earlier ones do not imply."""
    facts = Facts.within(extents)
    for cover in covers:
        if facts.simplified([cover]) != (TRUE,):
            facts = facts.given(cover)
            yield cover


def _piece(
    adjoint: Table, factors: Sequence[Expr], valid: Expr, reduced: Mapping[str, int], arrives: Expr
) -> Problem:
    """A factor that is the same for every term multiplies their sum."""
    dtype = dtypes.promote(*(factor.dtype for factor in factors))
    varying = [factor for factor in factors if not reduced.keys().isdisjoint(indices_in([factor]))]
    first, *others = varying = varying if varying and valid is TRUE else list(factors)
    terms = [Factor((first,), valid), *(Factor((factor,)) for factor in others)]
    piece = reducing(adjoint, summing(dtype), terms, reduced, arrives)
    value = reduce(partial(apply, "mul"), (f for f in factors if f not in varying), *piece.result)
    if dtypes.is_complex(dtype) and not dtypes.is_complex(adjoint.arrays[0].dtype):
        value = apply("real", value)
    value = cast(value, adjoint.arrays[0].dtype)
    return piece if (value,) == piece.result else replace(piece, finaliser=(value,))
