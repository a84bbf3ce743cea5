"""Plans a network once for each signature of its operands, and contracts it from the leaves to the root."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from semigemm.errors import IntegerOverflowError, ShapeError
from semigemm.networks import moving, placing, tables
from semigemm.networks.fitting import Budget, Question, fitted
from semigemm.networks.model import Model, Sublist
from semigemm.networks.steps import Dtypes, Steps
from semigemm.networks.tables import Table
from semigemm.networks.tree import Form
from semigemm.runtime.libraries.base import TRACED
from semigemm.runtime.options import Options
from semigemm.runtime.progress import with_progress
from semigemm.scalar.dtypes import kind
from semigemm.semiring.catalogue import DEFAULT
from semigemm.semiring.families import Polynomial

Starts = dict[int, int]
"""Where a slice starts along each label that is cut."""


class Network(NamedTuple):
    """What a call has given: the tables, their labels, and the output's if those were given too."""

    operands: Sequence[Any]
    inputs: tuple[Sublist, ...]
    output: Sublist | None


class _Examples:
    """The tables for which a solver is first made. They are no part of its key in the cache."""

    def __init__(self, operands: Sequence[Table]) -> None:
        self.operands = operands

    def __eq__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0


def solver_for(
    network: Network, question: Question, options: Options, rows: int = 0
) -> tuple["Solver", Sequence[Table]]:
    """The solver, and the operands as tables. The call returns `rows` integers for each label."""
    operands, fields = network.operands, (options.semiring or DEFAULT).fields
    if set(map(type, operands)) == {np.ndarray}:
        shapes, kinds = tuple([x.shape for x in operands]), tuple([x.dtype for x in operands])
    else:
        operands = [tables.adopted(operand, f"operand {at}", fields) for at, operand in enumerate(operands)]
        shapes, kinds = tuple(map(tables.shape_of, operands)), tuple(map(tables.kind_of, operands))
    rows, examples = 0 if options.memory_limit is None else rows, _Examples(operands)
    try:
        return _solver(
            network.inputs, network.output, shapes, kinds, question, options, rows, examples
        ), operands
    finally:
        del examples.operands  # the cache holds no array


@lru_cache(maxsize=16)
def _solver(
    inputs: tuple[Sublist, ...],
    output: Sublist | None,
    shapes: tuple[tuple[int, ...], ...],
    kinds: tuple[Hashable, ...],
    question: Question,
    options: Options,
    rows: int,
    examples: _Examples,
) -> "Solver":
    if isinstance(options.semiring, Polynomial):
        for at in (at for at, shape in enumerate(shapes) if not shape or not shape[-1]):
            raise ShapeError(f"operand {at} has no last axis of one or more coefficients")
        kinds = tuple(zip(kinds, (shape[-1] for shape in shapes), strict=True))  # a stack has one length
        shapes = tuple(shape[:-1] for shape in shapes)
    by_kind = dict(zip(kinds, examples.operands, strict=True))
    return Solver(Model.of(inputs, output, shapes), kinds, by_kind, question, options, rows)


class Solver:
    """A network's tree, cut to fit its memory, and the steps that contract it. It holds no array."""

    def __init__(
        self,
        model: Model,
        kinds: Sequence[Hashable],
        examples: dict[Hashable, Table],
        question: Question,
        options: Options,
        rows: int,
    ) -> None:
        self.model, self.question, self.options = model, question, options
        semiring = options.semiring or DEFAULT
        coefficients = semiring.degree + 1 if isinstance(semiring, Polynomial) else None
        plain = replace(options, semiring=DEFAULT) if coefficients else options
        self.dtypes = Dtypes.of(list(examples.values()), plain)
        if question is Question.SAMPLE and not semiring.fields and kind(self.dtypes.working[0]) < 2:
            # Booleans would only say that there is a weight, and integers would soon overflow.
            self.dtypes = Dtypes.of(list(examples.values()), replace(options, dtype="float64"))

        # 1. The tree. A stack would be made on its library's stream, and `best` searches components in turn.
        may_stack = options.stream is None and question is not Question.BEST
        stackable = {key: at for at, (key, table) in enumerate(examples.items()) if tables.can_stack(table)}
        itemsize = self.dtypes.itemsize * (coefficients or 1)
        results = 16 * rows * len(model.extents)  # they are joined from parts
        results += 2 * itemsize * sum(model.extents) if question is Question.MARGINALS else 0
        self.device = placing.device_of(examples.values())
        self.is_resident = placing.is_resident(examples.values(), options)
        budget = Budget(
            itemsize, results, partial(placing.free_memory, self.device, options), self.is_resident
        )
        own_kinds = list(map(stackable.get, kinds)) if may_stack else None
        self.fitted = fitted(model, question, own_kinds, options, budget)
        self.tree = self.fitted.tree
        self.cuts = {
            x: width
            for x, width in enumerate(self.tree.extents[: len(model.extents)])
            if width < model.extents[x]
        }
        self.slice_count = prod(model.extents[label] // width for label, width in self.cuts.items())

        # 2. Its steps. A semiring of booleans says itself what a number means, so it is given no dtype.
        limit = options.memory_limit and options.memory_limit - results - self.fitted.held
        own = replace(
            options,
            semiring=self.dtypes.semiring,
            memory_limit=limit,
            optimize="auto",
            progress=False,
            is_step=True,
        )
        steps, is_logical = Steps(own, coefficients), self.dtypes.working == ("bool",)
        self._rounding = steps if options.dtype and self.dtypes.results != self.dtypes.working else None
        self.converts = is_logical or self.dtypes.results != self.dtypes.working
        self.use(steps if is_logical else steps.storing(self.dtypes.working))

    def use(self, steps: Steps) -> None:
        """Makes these the steps that contract the tree."""
        self.steps, self.step = steps, lru_cache(maxsize=None)(steps)
        self._finishing = steps.storing(self.dtypes.results)
        self._tape = [(self.step(step.form), step.operands, step.halves) for step in self.tree.steps]

    def slices(self) -> Iterator[Starts]:
        ranges = (range(0, self.model.extents[label], width) for label, width in self.cuts.items())
        starts = (dict(zip(self.cuts, position, strict=True)) for position in itertools.product(*ranges))
        with with_progress(range(self.slice_count), self.options.progress if self.cuts else False) as numbers:
            yield from (position for _, position in zip(numbers, starts, strict=True))

    def inward(self, operands: Sequence[Table], starts: Starts, keeps: bool) -> list[Table]:
        """The tables of one slice. The last is its value, and the others are freed unless it `keeps`."""
        made = self._leaves(operands, starts)
        with with_progress(self._tape, False if self.cuts else self.options.progress) as tape:
            for step, own, halves in tape:
                if halves:
                    table = step(**dict(zip("ab", halves_of(made[own[0]]), strict=True)))
                else:
                    table = step(a=made[own[0]], b=made[own[1]]) if len(own) == 2 else step(a=made[own[0]])
                made.append(self.as_table(table))
                if not keeps:
                    made[own[0]] = made[own[-1]] = None
        return made

    def as_table(self, result: Table) -> Table:
        """A step repeats fastest on arrays, but beside a GPU's arrays a host's number must stay a scalar."""
        is_array = isinstance(result, np.generic) and self.device == "cpu" and not self.is_resident
        return np.asarray(result) if is_array else result

    def total(self, operands: Sequence[Table]) -> Table:
        """The network's value, in the working dtypes."""
        total = None
        for starts in self.slices():
            total = self.sum(total, self.inward(operands, starts, keeps=False)[-1], len(self.tree.output))
        return total

    def sum(self, total: Table | None, more: Table, rank: int) -> Table:
        """Adds a slice's table, which has this many labels, to those of the slices before."""
        if total is None:
            return more
        return self.as_table(self.step(_same(more, rank, 2), "⊕")(a=total, b=more))

    def copy(self, table: Table, rank: int) -> Table:
        """A new contiguous table in the working dtypes, with every field."""
        return self.step(_same(table, rank, 1))(a=table)

    def finished(self, table: Table, rank: int) -> Table:
        """A table as the call returns it."""
        if self.steps.coefficients:
            table = self._finishing.padded(_same(table, rank, 1), table)
        elif self.converts:
            self._check_booleans(table)
            table = self._finishing(_same(table, rank, 1))(a=table)
        return moving.returned(table, self.options)

    def _check_booleans(self, table: Table) -> None:
        """Refuses to return an integer as a boolean unless it is 0 or 1, as `dtype=` would do."""
        kinds = zip(tables.fields_of(table), self.dtypes.working, self.dtypes.results, strict=True)
        for field, working, result in kinds if self.options.check else ():
            if result != "bool" or working == "bool":
                continue
            if self.device is TRACED or not np.isin(moving.on_host(field, self.options), (0, 1)).all():
                name = self.dtypes.semiring.name
                raise IntegerOverflowError(f"a result over {name} may not fit bool; pass dtype='int64'")

    def _leaves(self, operands: Sequence[Table], starts: Starts) -> list[Table]:
        leaves = [
            operands[leaf] if type(leaf) is int else tables.stacked([operands[at] for at in leaf])  # type: ignore[union-attr]
            for leaf in self.tree.leaves
        ]
        for at, scope in enumerate(self.tree.scopes[: len(leaves)] if starts else ()):
            if not starts.keys().isdisjoint(scope):
                window = (
                    slice(starts[x], starts[x] + self.cuts[x]) if x in starts else slice(None) for x in scope
                )
                leaves[at] = tables.part_of(leaves[at], tuple(window))
        if self.dtypes.semiring.fields and (self.is_resident or self.device.startswith("cuda")):
            leaves = moving.without_numbers(leaves, self.options)
        if self.is_resident:
            leaves = moving.made_resident(leaves, self.options)
        if self._rounding:  # `dtype=` converts the operands, though the steps work in a wider one
            for at, (leaf, scope) in enumerate(zip(leaves, self.tree.scopes, strict=False)):
                leaves[at] = self.as_table(self._rounding(_same(leaf, len(scope), 1))(a=leaf))
        if 0 in self.model.extents:  # there is no term, so not even an infinity may count
            return [
                self._zeros(leaf, len(scope)) for leaf, scope in zip(leaves, self.tree.scopes, strict=False)
            ]
        return leaves

    def _zeros(self, table: Table, rank: int) -> Table:
        """A table of this one's shape that holds the semiring's zero: a sum over a new, empty axis."""
        empty = tables.part_of(tables.part_of(self.copy(table, rank), None), slice(0))
        labels = tuple(range(rank + 1))
        return self.as_table(
            self.step(Form((labels,), labels[1:], tables.shape_of(empty)[: rank + 1]))(a=empty)
        )


def halves_of(vector: Table) -> tuple[Table, Table]:
    half = tables.shape_of(vector)[0] // 2
    return tables.part_of(vector, slice(half)), tables.part_of(vector, slice(half, None))


def _same(table: Table, rank: int, count: int) -> Form:
    """The form of a step on `count` tables like this one, which reduces nothing."""
    labels = tuple(range(rank))
    return Form((labels,) * count, labels, tables.shape_of(table)[:rank])
