"""Takes the last nest's result to the output: overflow check, finaliser, overlap, scatter and `+=`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import inf, prod

from semigemm.errors import NotationError
from semigemm.planning.checks import first_fault, plan_checks, plan_refusal
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, fill, temporaries, temporary
from semigemm.planning.plan import Offer, Plan, Settings
from semigemm.planning.precision import scattering
from semigemm.planning.ragged import plan_masked
from semigemm.planning.reached import Marks
from semigemm.planning.sides import split
from semigemm.planning.stores import encoded, stores_of
from semigemm.planning.strategies import plan_nest
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, index, size
from semigemm.scalar.build import TRUE, apply, cast, const, substitute, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.scalar.machine import both
from semigemm.scalar.narrowing import narrowed
from semigemm.semiring.accumulator import Element

_WORDS = ("float32", "float64", "int32", "int64", "uint32", "uint64")  # which merge with no lock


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


def plan_output(
    problem: Problem, nest: Nest, settings: Settings, table: Expr | None = None, reached: Expr = TRUE
) -> Plan:
    """Completes the nest, which has no writes yet. With arg, the winning `k` goes to `table`, if any.

    An output keeps its old value, and fails no check, where `reached` is false.
    """
    return _Output(problem, nest, settings, reached).plan(table)


def _merging(nest: Nest, tables: Sequence[Array], targets: Sequence[Expr]) -> Plan:
    """Fills the tables with the empty state, and merges a scatter's states into their `targets`."""
    accumulator = nest.accumulator
    is_word = len(tables) == 1 and tables[0].dtype in _WORDS
    count = 1 if is_word else 2 * prod(tables[0].shape)  # an element that is held as a pair takes two offsets
    locks = temporary("locks", "int32", (count,))
    merging = replace(nest, locks=locks).writing(targets, accumulator.state)
    return [
        lower(fill(tables, accumulator.init)),
        lower(fill([locks], (const(0, "int32"),))),
        *(plan_masked(merging) if nest.volume(nest.free) else []),
    ]


class _Output:
    """The values on their way out: expressions of the state of `nest`, which is replaced at each spill."""

    def __init__(self, problem: Problem, nest: Nest, settings: Settings, reached: Expr) -> None:
        self.problem, self.nest, self.settings, self.reached = problem, nest, settings, reached
        self.actions: Plan = []

    def plan(self, table: Expr | None) -> Plan:
        problem, algebra = self.problem, self.problem.algebra
        depth = problem.reduced if problem.rank else self.nest.reduced
        extents, entries, _ = entries_of(problem)
        if any(extents[name] == 0 for name in entries):  # an empty range leaves no output to compute
            background = self._background()
            return [*self.actions, *background]
        if problem.scatters and self._is_own_table(extents, entries):
            return _merging(self.nest, problem.outputs, [problem.outputs[0].at(*problem.subscripts)])
        subscripts, state = (
            self._scatter() if problem.scatters else (problem.subscripts, self.nest.accumulator.finish)
        )
        result, winner = algebra.result(state[: len(algebra.dtypes)]), state[len(algebra.dtypes) :]
        outputs = tuple(array.at(*subscripts) for array in problem.outputs)
        values, faults = stores_of(problem, result, outputs, self.settings.check)
        if self.reached is not TRUE:
            pairs = zip(values, outputs, strict=True)
            values = tuple(where(self.reached, cast(new, old.dtype), old) for new, old in pairs)
            faults = tuple(fault._replace(condition=both(self.reached, fault.condition)) for fault in faults)
        if (
            winner
            and not problem.rank
            and result[0].dtype == EXACT
            and abs(algebra.exact_zero[0].value) == inf
        ):
            winner = narrowed([where(apply("eq", result[0], algebra.exact_zero[0]), -1, *winner)])

        # 1. Where the values and the winners go.
        targets = outputs
        if table:
            targets, values = (*outputs, table), (*values, *winner)
        elif winner:
            targets = (*outputs, *(array.at(*subscripts) for array in arg_outputs(problem)))
            values = (*values, *self._decoded(depth, *winner))

        # 2. A new output is written along with its faults. A given one is written only when it has none.
        if faults and problem.assignment == ":=":
            _, (codes,) = temporaries("faults of results", self.nest.extents, self.nest.free, ["uint8"])
            nest = self.nest.writing([*targets, codes], [*values, first_fault(faults)])
            last = [*plan_nest(nest, self.settings), *plan_refusal(faults, codes, nest.extents)]
        elif faults:
            *_, codes = self._spill("result", (*values, first_fault(faults)))
            self.nest = elementwise(self.nest.title, self.nest.extents, self.nest.free, self.nest.term[:-1])
            last = [*plan_refusal(faults, codes, self.nest.extents), lower(self.nest.writing(targets))]
        else:
            last = self._writing(targets, values)
        background = self._background()
        return [*self.actions, *background, *last]

    def _spill(self, name: str, values: Element) -> Element:
        """Ends the nest by writing `values` to temporaries, and starts one that reads these elements."""
        nest = self.nest
        _, elements = temporaries(name, nest.extents, nest.free, [value.dtype for value in values])
        self.actions += plan_nest(nest.writing(elements, values), self.settings)
        self.nest = elementwise(f"write {self.problem.outputs[0].name}", nest.extents, nest.free, elements)
        return elements

    def _is_own_table(self, extents: Mapping[str, int], entries: Collection[str]) -> bool:
        """Whether a scatter's states are just the floats of its new output, so that they can merge there."""
        problem, (output, *others) = self.problem, self.problem.outputs
        if (
            others
            or problem.assignment != ":="
            or problem.finaliser
            or self.settings.arg
            or self.reached is not TRUE
        ):
            return False
        accumulator = scattering(self.nest, entries).accumulator
        is_same = (
            accumulator.finish == accumulator.state
            and accumulator.dtypes == problem.algebra.dtypes == (output.dtype,)
        )
        return (
            is_same
            and dtypes.is_float(output.dtype)
            and prod(map(extents.__getitem__, entries)) == prod(output.shape)
        )

    def _scatter(self) -> tuple[tuple[Expr, ...], Element]:
        """Merges the nest's states into a table, and starts a nest that reads it, one entry an output."""
        problem, nest = self.problem, self.nest
        extents, entries, subscripts = entries_of(problem)
        if self.settings.arg:
            raise NotationError(
                f"the scatter {problem.title} has winners only through arg, in a program with no recurrence; "
                "write (min) or (max), and call argcontract"
            )
        for name in indices_in(problem.finaliser or ()):
            if name not in entries:
                raise NotationError(
                    f"the finaliser of {problem.title} runs once per output, so it cannot use index {name}"
                )
        results, nest = nest.accumulator.finish, scattering(nest, entries)
        accumulator = nest.accumulator
        tables, states = temporaries("states", extents, list(entries), accumulator.dtypes)
        self.actions += _merging(nest, tables, [table.at(*entries.values()) for table in tables])
        if problem.spares_unreached:
            marks = Marks.of("reached", problem, extents, entries)
            self.actions += [*marks.clearing(), *marks.marking(problem, entries)]
            self.reached = marks.is_set
        self.nest = elementwise(f"write {problem.outputs[0].name}", extents, list(entries), states)
        finished = zip(accumulator.finish, results, strict=True)
        return subscripts, tuple(cast(value, result.dtype) for value, result in finished)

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

    def _writing(self, targets: Element, values: Element) -> Plan:
        """Writes the values, by way of a temporary if they could overwrite an input before it is read."""
        nest, finaliser = self.nest.writing(targets, values), self.problem.finaliser or ()

        def by_temporary() -> Plan:
            spilling = _Output(self.problem, self.nest, self.settings, self.reached)
            spilling._spill("result", values)
            return [*spilling.actions, lower(spilling.nest.writing(targets))]

        at_risk = self._overlapping_loads((nest.valid, *nest.term, *finaliser))
        if not at_risk:
            return plan_nest(nest, self.settings)
        target = nest.writes[0].target
        if any(load.value.name not in self.settings.identical for load in at_risk):
            return by_temporary()
        if not nest.reduced and all(load.args == target.args for load in at_risk):
            return [lower(nest)]
        if any(load.args != target.args for load in self._overlapping_loads(finaliser)):
            return by_temporary()  # a finaliser reads while other outputs are being written
        batch = set(map(index, split((nest.valid, *nest.term), nest.free, nest.extents).batch))
        pairs = (pair for load in at_risk for pair in zip(load.args, target.args, strict=True))
        apart = (
            batch
            and batch <= set(target.args)
            and all(read is written for read, written in pairs if written in batch)
        )
        if not apart:
            return by_temporary()
        step = lower(nest)
        return [Offer("in place", step, lambda: [step], by_temporary)]

    def _overlapping_loads(self, roots: Element) -> list[Expr]:
        return [load for load in loads_in(roots) if load.value.name in self.settings.overlapping]

    def _background(self) -> Plan:
        """Fills the parts of new outputs that the nest does not write, as off a diagonal."""
        problem = self.problem
        if self.nest.volume(self.nest.free) == prod(problem.outputs[0].shape):
            return []
        arrays: tuple[Array, ...] = ()
        zeros: Element = ()
        if problem.assignment == ":=":
            arrays, zero = problem.outputs, problem.algebra.semiring._zero
            element = (
                const(x, EXACT if dtypes.kind(a.dtype) < 2 else None)
                for x, a in zip(zero, arrays, strict=False)
            )
            zeros, faults = encoded(problem, tuple(element), self.settings.check)
            self.actions += plan_checks(faults, {})
        winners = arg_outputs(problem) if self.settings.arg else ()
        values = (*zeros, *[const(-1, "int64")] * len(winners))
        return [lower(fill([*arrays, *winners], values))] if values else []
