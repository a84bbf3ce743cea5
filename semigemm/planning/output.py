"""Takes the last nest's result to the output: overflow check, finaliser, overlap, scatter and `+=`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

from semigemm.errors import DomainError, IntegerOverflowError, NotationError
from semigemm.planning.checks import plan_checks
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, fill, temporaries
from semigemm.planning.plan import Allocate, Free, Plan, Settings
from semigemm.planning.sides import split
from semigemm.planning.strategies import plan_nest
from semigemm.problem.guards import NEGATIVE_POWER, exponents, reads_result
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, index, size
from semigemm.scalar.build import FALSE, all_of, any_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import combined, identity


def arg_outputs(problem: Problem) -> tuple[Array, ...]:
    """The array of winners for each reduced index."""
    return tuple(
        Array.contiguous(f"#arg {name}", "int64", problem.outputs[0].shape) for name in problem.reduced
    )


def result_dtypes(problem: Problem) -> tuple[str, ...]:
    """The dtypes that the reduction's result must fit."""
    if problem.finaliser:
        return problem.algebra.dtypes
    return tuple(dtypes.computed_in(array.dtype) for array in problem.outputs)


def is_scatter(problem: Problem) -> bool:
    """Whether two values of the free indices may give one position of the output."""
    positions = [affine(subscript) for subscript in problem.subscripts]
    if not all(position and len(position.coefficients) <= 1 for position in positions):
        return True
    return {name for position in positions if position for name in position.coefficients} != set(problem.free)


def entries_of(problem: Problem) -> tuple[dict[str, int], dict[str, Expr], tuple[Expr, ...]]:
    """Describes a table with one entry for each output that the problem writes.

    Returns the extents, with those of any new indices; for the index of each of the table's axes, where a
    term goes along it; and the output's subscripts in terms of those indices.
    """
    extents, entries = dict(problem.extents), {}
    subscripts: list[Expr] = []
    for axis, subscript in enumerate(problem.subscripts):
        position = affine(subscript)
        if position and len(position.coefficients) <= 1:
            entries.update({name: index(name) for name in position.coefficients})
            cancelled = (name for name in indices_in([subscript]) if name not in position.coefficients)
            subscripts += substitute([subscript], {index(name): const(0) for name in cancelled})
        else:
            extents[f"#{axis}"], entries[f"#{axis}"] = problem.outputs[0].shape[axis], subscript
            subscripts.append(index(f"#{axis}"))
    return extents, entries, tuple(subscripts)


def plan_output(problem: Problem, nest: Nest, settings: Settings, table: Expr | None = None) -> Plan:
    """Completes the nest, which has no writes yet. With arg, the winning `k` goes to `table`, if any."""
    return _Output(problem, nest, settings).plan(table)


def _adds_exactly(problem: Problem) -> bool:
    """Whether `+=` can take the old values into the wider dtypes that integers are worked in."""
    pairs = list(zip(result_dtypes(problem), problem.algebra.working, strict=True))
    holds = all(dtypes.promote(dtype, working) == working for dtype, working in pairs)
    wider = any(dtypes.is_integer(working) and working != dtype for dtype, working in pairs)
    return wider and not problem.finaliser and holds


class _Output:
    """The values on their way out: expressions of the state of `nest`, which is replaced at each spill."""

    def __init__(self, problem: Problem, nest: Nest, settings: Settings) -> None:
        self.problem, self.nest, self.settings = problem, nest, settings
        self.actions: Plan = []
        self.spilled: list[Array] = []

    def plan(self, table: Expr | None) -> Plan:
        problem, algebra, fields = self.problem, self.problem.algebra, len(self.problem.algebra.dtypes)
        depth = self.nest.reduced
        subscripts, values = (
            self._scatter() if is_scatter(problem) else (problem.subscripts, self.nest.accumulator.finish)
        )
        into, targets = result_dtypes(problem), tuple(array.at(*subscripts) for array in problem.outputs)
        adds = problem.assignment == "+="
        if adds and _adds_exactly(problem):  # before the check, since a result that loses need not fit
            values, adds = algebra.plus(algebra.lift(targets), values), False
        if self.settings.check and algebra.misfit(values[:fields], into) is not FALSE:
            values = self._spill("exact", values)
            message = f"a finite result of {problem.title} does not fit {into[0]}"
            misfit = Check(algebra.misfit(self.nest.term[:fields], into), IntegerOverflowError, message)
            self.actions += plan_checks([misfit], self.nest.extents)
        result, winner = algebra.lower(values[:fields], into), values[fields:]
        if winner and dtypes.is_integer(algebra.dtypes[0]):
            is_zero = all_of(map(apply, ["eq"] * fields, result, map(identity, algebra.semiring._zero, into)))
            winner = (where(is_zero, -1, *winner),)
        if problem.finaliser:
            result, winner = self._finalised(problem.finaliser, result, winner)
        values = (*(cast(value, dtypes.WEAK.get(value.dtype, value.dtype)) for value in result), *winner)

        def finished(values: Element) -> Nest:
            result, winner = values[: len(targets)], values[len(targets) :]
            if adds:
                result = combined(algebra.semiring, targets, result)
            if table:
                return self.nest.writing([*targets, table], [*result, *winner])
            winners = [array.at(*subscripts) for array in arg_outputs(problem)] if winner else []
            return self.nest.writing(
                [*targets, *winners], [*result, *(self._decoded(depth, *winner) if winner else ())]
            )

        last = self._unless_overlapping(finished(values), values)
        last = last or plan_nest(finished(self._spill("result", values)), self.settings)
        return [*self.actions, *self._background(), *last, Free(tuple(self.spilled))]

    def _finalised(self, finaliser: Element, result: Element, winner: Element) -> tuple[Element, Element]:
        """Applies the finaliser, once it is known to raise no integer to a negative power."""

        def given(roots: Iterable[Expr], values: Element) -> Element:
            return substitute(roots, dict(zip(self.problem.result, values, strict=False)))

        negative = [apply("lt", exponent, 0) for exponent in exponents(finaliser) if reads_result(exponent)]
        if self.settings.check and negative:
            values = self._spill("unfinalised", (*result, *winner))
            result, winner = values[: len(result)], values[len(result) :]
            message = f"in the finaliser of {self.problem.title}, {NEGATIVE_POWER}"
            fault = Check(any_of(given(negative, self.nest.term)), DomainError, message)
            self.actions += plan_checks([fault], self.nest.extents)
        return given(finaliser, result), winner

    def _spill(self, name: str, values: Element) -> Element:
        """Ends the nest by writing `values` to temporaries, and starts one that reads them."""
        nest = self.nest
        arrays, elements = temporaries(name, nest.extents, nest.free, [value.dtype for value in values])
        self.actions += [Allocate(arrays), *plan_nest(nest.writing(elements, values), self.settings)]
        self.spilled += arrays
        self.nest = elementwise(f"write {self.problem.outputs[0].name}", nest.extents, nest.free, elements)
        return self.nest.accumulator.finish

    def _scatter(self) -> tuple[tuple[Expr, ...], Element]:
        """Merges the nest's states into a table, and starts a nest that reads it, one entry an output."""
        problem, nest = self.problem, self.nest
        extents, entries, subscripts = entries_of(problem)
        if self.settings.arg:
            raise NotationError(f"arg is not defined for a scatter, such as {problem.title}")
        for name in indices_in(problem.finaliser or ()):
            if name not in entries:
                raise NotationError(
                    f"the finaliser of {problem.title} runs once per output, so it cannot use index {name}"
                )
        accumulator = nest.accumulator
        tables, states = temporaries("states", extents, list(entries), accumulator.dtypes)
        # An element that kernels hold as a pair takes two offsets.
        locks = Array.contiguous("#locks", "int32", (2 * prod(tables[0].shape),))
        merging = replace(nest, locks=locks).writing(
            [t.at(*entries.values()) for t in tables], accumulator.state
        )
        self.actions += [
            Allocate((*tables, locks)),
            lower(fill(tables, accumulator.init)),
            lower(fill([locks], (const(0, "int32"),))),
            *([lower(merging)] if nest.volume(nest.free) else []),
            Free((locks,)),
        ]
        self.spilled += tables
        self.nest = elementwise(f"write {problem.outputs[0].name}", extents, list(entries), states)
        return subscripts, accumulator.finish

    def _decoded(self, depth: Sequence[str], winner: Expr) -> list[Expr]:
        """The user's value of each reduced index, from the position in the flattened reduction."""
        decoded, rest = [], winner
        for name in reversed(depth):
            extent = cast(size(f"{name}.extent", max(1, self.problem.extents[name])), winner.dtype)
            digit, rest = (
                (rest, rest)
                if name == depth[0]
                else (apply("rem", rest, extent), apply("quot", rest, extent))
            )
            value = apply("add", cast(digit, "int64"), size(f"{name}.start", self.problem.starts[name]))
            decoded.append(where(apply("lt", winner, 0), -1, value))
        return decoded[::-1]

    def _unless_overlapping(self, nest: Nest, values: Element) -> Plan | None:
        """The nest's plan, unless it could overwrite an input before it has read it."""
        at_risk = self._overlapping_loads((nest.valid, *nest.term, *values))
        if not at_risk:
            return plan_nest(nest, self.settings)
        target = nest.writes[0].target
        if any(load.value.name not in self.settings.identical for load in at_risk):
            return None
        if not nest.reduced and all(load.args == target.args for load in at_risk):
            return [lower(nest)]
        if any(load.args != target.args for load in self._overlapping_loads(values)):
            return None  # a finaliser reads while other outputs are being written
        batch = set(map(index, split((nest.valid, *nest.term), nest.free, nest.extents).batch))
        pairs = (pair for load in at_risk for pair in zip(load.args, target.args, strict=True))
        apart = (
            batch
            and batch <= set(target.args)
            and all(read is written for read, written in pairs if written in batch)
        )
        step = lower(nest)
        return [step] if apart and self.settings.target.runs_in_place(step) else None

    def _overlapping_loads(self, roots: Element) -> list[Expr]:
        return [load for load in loads_in(roots) if load.value.name in self.settings.overlapping]

    def _background(self) -> Plan:
        """Fills the parts of new outputs that the nest does not write, as off a diagonal."""
        problem = self.problem
        if self.nest.volume(self.nest.free) == prod(problem.outputs[0].shape):
            return []
        arrays = problem.outputs if problem.assignment == ":=" else ()
        zeros = [
            identity(zero, dtypes.computed_in(a.dtype))
            for zero, a in zip(problem.algebra.semiring._zero, arrays, strict=False)
        ]
        winners = arg_outputs(problem) if self.settings.arg else ()
        values = (*zeros, *[const(-1, "int64")] * len(winners))
        return [lower(fill([*arrays, *winners], values))] if values else []
