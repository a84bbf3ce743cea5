"""A step: one loop nest, as a back end receives it.

    for b in batch, m in rows, n in columns:                 # in any order, or at once
        s = accumulator.init
        for k in depth:
            a = left(b, m, k)
            b = right(b, n, k)
            if valid(a, b):
                s = accumulator.step(s, term(a, b), k)
        for store in stores:
            buffers[store.buffer][store.offset(b, m, n)] = store.value(s, b, m, n)

The arithmetic is a `KernelSpec`, which holds no size, stride or index name. Those are the `Layout`, which
a kernel receives as data. Every statement takes this form: a term with no two sides has an empty `right`.

Expressions here use only the operations that have a `source` in `scalar.operations`, and `cast`, on
bool, 8- to 64-bit integers, float32 and float64. Their leaves are:

- `const`;
- `var`: `a0, a1, …` and `b0, b1, …`, the values of `left` and `right`, and the accumulator's;
- `parameter`: number `value` of the run-time numbers;
- `form`: number `value` of the int64 affine functions of the loop indices, whose coefficients are in
  the layout;
- `load`: the element of buffer number `value` at offset `args[0]`, counted in elements and possibly
  negative. A half float is loaded as float32, and stored from float32 by rounding. A bool is one byte.

Inside the loops every load is in bounds, whether `valid` holds or not; outside them none need be. A
stored value may load the element that it replaces. Outputs overlap inputs in no other way, unless the
back end has taken an `Offer` to run the step in place.
"""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Literal

from semigemm.planning.nest import Nest
from semigemm.problem.operands import Array
from semigemm.scalar.build import TRUE, substitute, where
from semigemm.scalar.expr import Expr, variables, walk
from semigemm.semiring.accumulator import Accumulator

Role = Literal["left", "right", "output"]
MOST_TERMS = 2**62  # every step has fewer


@dataclass(frozen=True)
class Store:
    """One write for each output position."""

    buffer: int
    offset: Expr
    value: Expr


@dataclass(frozen=True)
class KernelSpec:
    """The arithmetic of a step. With a schedule, it is all that decides a kernel.

    `forms` gives each form's role: a `left` one has no coefficient along the columns, a `right` one none
    along the rows, and an `output` one none along the depth. `term` and `valid` read only `a…`, `b…`,
    parameters and constants.

    With `scatter`, several positions may store to one place. There is then one store for each field of
    the state, and the buffers already hold states, with which the kernel merges its own atomically. The
    last buffer is a zeroed int32 array of locks, one for each offset of the first store, for the kernel to
    use if it must and to leave zeroed. A state that is one word of 4 or 8 bytes has no locks to use.
    """

    buffers: tuple[str, ...]  # the dtype in memory of each
    parameters: tuple[str, ...]  # the dtype of each
    forms: tuple[Role, ...]
    left: tuple[Expr, ...]
    right: tuple[Expr, ...]
    term: tuple[Expr, ...]
    valid: Expr
    accumulator: Accumulator
    stores: tuple[Store, ...]
    scatter: bool = False

    @property
    def a(self) -> tuple[Expr, ...]:
        return variables("a", [value.dtype for value in self.left])

    @property
    def b(self) -> tuple[Expr, ...]:
        return variables("b", [value.dtype for value in self.right])

    @property
    def operands(self) -> tuple[Expr, ...]:
        """The values that the loops load."""
        return (*self.left, *self.right)

    @cached_property
    def update(self) -> tuple[Expr, ...]:
        """The innermost loop's whole body: the next state, from the state, `a…`, `b…` and `k`."""
        terms = variables("t", [value.dtype for value in self.term])
        stepped = substitute(self.accumulator.step, dict(zip(terms, self.term, strict=True)))
        pairs = zip(stepped, self.accumulator.state, strict=True)
        return tuple(where(self.valid, new, old) for new, old in pairs)

    @property
    def product(self) -> str | None:
        """The name of the one operation on `a0` and `b0` that is the whole term, if there is one."""
        single = len(self.term) == len(self.left) == len(self.right) == 1 and self.valid is TRUE
        whole = single and len(self.term[0].args) == 2 and set(self.term[0].args) == {*self.a, *self.b}
        return self.term[0].op if whole else None

    @property
    def is_sum_of_products(self) -> bool:
        """Whether the step is an ordinary product of matrices."""
        return self.product == "mul" and self.accumulator.is_sum


@dataclass(frozen=True)
class Axis:
    """One loop: its trip count, and what a turn of it adds to each form."""

    extent: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """The loops of a step, each group's outermost first, and each form's value where all are at 0.

    Loops of one turn are left out and loops that can be merged are, so a plain matrix product has at
    most one axis in a group, and a tensor network's step any number. Only the depth can have an extent
    of 0. `k` counts the depth in row-major order.
    """

    origins: tuple[int, ...]
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    depth: tuple[Axis, ...]

    @property
    def groups(self) -> tuple[tuple[Axis, ...], ...]:
        return self.batch, self.rows, self.columns, self.depth

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of batches, M, N and K."""
        return tuple(prod(axis.extent for axis in group) for group in self.groups)


class Signs(enum.IntFlag):
    """The classes of floating-point values that may occur."""

    NAN = 1
    MINUS_INFINITY = 2
    NEGATIVE = 4
    MINUS_ZERO = 8
    PLUS_ZERO = 16
    POSITIVE = 32
    PLUS_INFINITY = 64
    ANY = 127


@dataclass(frozen=True)
class Step:
    """A spec, its layout, and where a call's frame keeps its buffers and parameters.

    `signs` bounds the term's values, where a back end has taken an `Offer` to find them.
    `shared` marks one of the many steps of a network or a closure: compiling for each would cost more
    than it gains, so a back end serves all such steps of a spec with at most three or four kernels.
    """

    spec: KernelSpec
    layout: Layout
    buffers: tuple[str, ...]  # names in `Frame.addresses`
    parameters: tuple[int | float | str, ...]  # numbers, or names in `Frame.scalars`
    signs: Signs = Signs.ANY
    shared: bool = False
    auxiliary: bool = False  # a survey, a fill or a copy, rather than the statement's own work
    title: str = field(default="", compare=False)  # what it computes, in the user's words
    label: str = field(default="", compare=False)  # a short title, such as `step 2`, if it has one
    indices: tuple[tuple[str, ...], ...] = field(default=((), ()), compare=False)  # the free and the reduced
    writes: tuple[Array, ...] = field(default=(), compare=False)  # the buffers that it stores to
    scatter: Nest | None = field(default=None, compare=False)  # its nest, if it is a scatter: see `ordered`

    def transposed(self) -> "Step":
        """The same step with its sides, and so its rows and columns, exchanged."""
        spec = self.spec
        exchanged = dict(zip(spec.a, variables("b", [value.dtype for value in spec.left]), strict=True))
        exchanged.update(zip(spec.b, variables("a", [value.dtype for value in spec.right]), strict=True))
        valid, *term = substitute((spec.valid, *spec.term), exchanged)
        opposite: dict[Role, Role] = {"left": "right", "right": "left", "output": "output"}
        forms = tuple(opposite[role] for role in spec.forms)
        return replace(
            self,
            spec=replace(spec, left=spec.right, right=spec.left, term=tuple(term), valid=valid, forms=forms),
            layout=replace(self.layout, rows=self.layout.columns, columns=self.layout.rows),
        )


def forms_in(roots: Iterable[Expr]) -> list[int]:
    return sorted(expr.value for expr in walk(roots) if expr.op == "form")


def is_plain(expr: Expr) -> bool:
    """Whether it is a load at an affine offset."""
    return expr.op == "load" and expr.args[0].op == "form"
