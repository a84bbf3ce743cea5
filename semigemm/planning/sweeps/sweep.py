"""A sweep: the loop nest of a recurrence, as a back end receives it.

    for entry in batch:                              # in any order, or at once
        for step in steps:                           # in order
            for phase in phases:                     # in order: each sees all that those before it stored
                for cell in phase.cells:             # in any order, or at once
                    if phase.guard:
                        for fold in phase.folds:
                            results = fold.otherwise
                            if fold.guard:
                                s = accumulator.init
                                for k in fold.loops:                 # may be split, and merged in any order
                                    if fold.valid:
                                        s = accumulator.step(s, fold.term)
                                results = fold.outputs
                        for store in phase.stores:
                            if store.condition:
                                store.target = store.value

An expression's loads are in bounds wherever this nest works it out, except that `fold.term` may be worked out
where it is not `valid`, and a store's target and value where its condition is false. A `where` may work out
both of its branches, and the one that is not taken may read an element that is stale, unwritten or being
written. Otherwise no cell of a phase reads what another cell of it stores, and no entry of the batch reads
what another stores. Several may store to one element, if any one of their values will do. A buffer that is
stored to overlaps no other.

The planner writes these classes over named indices and arrays, as an `Outline`. In a `SweepSpec` they are as
a `KernelSpec`'s are (see `planning.step`), with these leaves:

- `const`, and `parameter`: number `value` of the run-time numbers;
- `var`: a loop's index, in int64; a fold's result; or the state of the fold's accumulator;
- `load`: the element of buffer number `value` at offset `args[0]`. A stride of 0 or 1 is a constant.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

from semigemm.problem.operands import Array
from semigemm.scalar.build import TRUE, substitute, where
from semigemm.scalar.expr import Expr, variables
from semigemm.semiring.accumulator import Accumulator, Element


@dataclass(frozen=True)
class Loop:
    """Runs `index` from 0 to `count`, which may be negative and may depend on outer loops and on data."""

    index: Expr
    count: Expr
    most: Expr  # a size or a parameter that `count` never passes


@dataclass(frozen=True)
class Fold:
    """Sets `results`, which later folds and the stores may read. With no loops it has no accumulator."""

    guard: Expr
    results: Element  # in an outline, the loads of arrays with no axes: see `register`
    outputs: Element
    otherwise: Element
    loops: tuple[Loop, ...] = ()
    term: Element = ()
    valid: Expr = TRUE
    accumulator: Accumulator | None = None

    @cached_property
    def update(self) -> Element:
        """The innermost loop's whole body: the next state."""
        assert self.accumulator
        terms = variables("t", [value.dtype for value in self.term])
        stepped = substitute(self.accumulator.step, dict(zip(terms, self.term, strict=True)))
        return tuple(where(self.valid, *pair) for pair in zip(stepped, self.accumulator.state, strict=True))

    @property
    def expressions(self) -> Element:
        counts = (loop.count for loop in self.loops)
        return (self.guard, *counts, self.valid, *self.term, *self.outputs, *self.otherwise)


class Store(NamedTuple):
    target: Expr  # a load
    value: Expr
    condition: Expr = TRUE


@dataclass(frozen=True)
class Phase:
    cells: tuple[Loop, ...]  # outermost first
    guard: Expr
    folds: tuple[Fold, ...]
    stores: tuple[Store, ...]

    @property
    def read(self) -> Iterator[Expr]:
        """Every expression, but for the stores' targets only their subscripts."""
        yield from (self.guard, *(loop.count for loop in self.cells))
        yield from (expr for fold in self.folds for expr in fold.expressions)
        yield from (x for store in self.stores for x in (store.condition, store.value, *store.target.args))


class Neighbour(NamedTuple):
    """`value` is what `result` was, so many rows `up` and so many columns to the `left`."""

    value: Expr
    result: Expr
    up: int
    left: int


@dataclass(frozen=True)
class Stencil:
    """Another way to run all of an entry's steps, which needs no locals.

    The cells of `phase` are rows and columns, whose counts are parameters, and its folds have no loops. Each
    cell reads others only as its `neighbours`, and so must come after them. A neighbour that would lie
    outside the table may have any value.
    """

    phase: Phase
    neighbours: tuple[Neighbour, ...]


@dataclass(frozen=True, eq=False)
class Outline:
    """A sweep over named indices and arrays. Each entry of the batch has its own copy of the `locals`."""

    title: str
    batch: tuple[Loop, ...]
    steps: Loop
    phases: tuple[Phase, ...]
    locals: tuple[Array, ...]
    stencil: Stencil | None = None


@dataclass(frozen=True)
class SweepSpec:
    """The arithmetic of a sweep. With a schedule, it is all that decides a kernel.

    Buffers are numbered through `buffers` and then `locals`. The back end provides the locals, wherever it
    likes: a set for each entry of the batch that is under way. They start with any contents.
    """

    buffers: tuple[str, ...]  # the dtype in memory of each
    locals: tuple[str, ...]
    parameters: tuple[str, ...]
    batch: tuple[Loop, ...]  # whose counts are parameters, as that of `steps` is
    steps: Loop
    phases: tuple[Phase, ...]
    stencil: Stencil | None = None


@dataclass(frozen=True)
class Sweep:
    """A spec, its sizes, and where a call's frame keeps its buffers and parameters."""

    spec: SweepSpec
    buffers: tuple[str, ...]  # names in `Frame.addresses`
    writes: tuple[Array, ...]  # the arrays among them that it stores to
    locals: tuple[Array, ...]  # contiguous
    parameters: tuple[int | float | str, ...]  # numbers, or names in `Frame.scalars`
    title: str = field(default="", compare=False)
    parameter_names: tuple[str, ...] = field(default=(), compare=False)  # for the source that users see
    auxiliary: bool = False  # if so, `schedule=` does not apply to it
    label: str = field(default="", compare=False)  # a short title
    statements: str = field(default="", compare=False)  # what it works out, as the heading of its source
    reaches: tuple[range, ...] = ()  # for each buffer and local, offsets at which any load is harmless

    def most(self, loops: tuple[Loop, ...]) -> int:
        """The most turns that these loops take together."""
        return prod(int(self.parameters[loop.most.value]) for loop in loops)

    @property
    def terms(self) -> int:
        """A bound on the terms of the whole sweep, if each cell takes its phase's longest fold."""
        phases = self.spec.phases
        each = (self.most(p.cells) * max((self.most(f.loops) for f in p.folds), default=1) for p in phases)
        return self.most((*self.spec.batch, self.spec.steps)) * sum(each)

    @cached_property
    def sizes(self) -> tuple[int, int, int, int]:
        """The entries of the batch, the steps, and at most the cells of a phase and the terms of a fold."""
        phases = self.spec.phases
        cells = max((self.most(phase.cells) for phase in phases), default=0)
        terms = max((self.most(fold.loops) for phase in phases for fold in phase.folds), default=0)
        return self.most(self.spec.batch), self.most((self.spec.steps,)), cells, terms


def register(name: str, dtype: str) -> Expr:
    """A result of a fold, in an outline."""
    return Array.contiguous(f"#{name}", dtype, ()).at()
