"""Lowers a `Nest` to a `Step`: takes every size, stride and name out of the arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from semigemm.errors import ShapeError
from semigemm.planning.nest import Nest, Write
from semigemm.planning.sides import split
from semigemm.planning.step import MOST_TERMS, Axis, KernelSpec, Layout, Role, Step, Store
from semigemm.problem.operands import Array
from semigemm.scalar import dtypes
from semigemm.scalar.affine import ZERO, Affine, affine_parts
from semigemm.scalar.build import apply, rebuilt
from semigemm.scalar.expand import expand
from semigemm.scalar.expr import Expr, fold, node, var
from semigemm.scalar.narrowing import narrowed
from semigemm.scalar.pairs import Parts, part_dtypes
from semigemm.semiring.accumulator import Accumulator


def check_countable(title: str, terms: int) -> None:
    if terms >= MOST_TERMS:
        raise ShapeError(
            f"{title} has a step of about 2**{terms.bit_length()} terms, which no device can count"
        )


def lower(nest: Nest) -> Step:
    check_countable(nest.title, nest.work)
    written, scatter, nest = nest.written, nest if nest.locks else None, expanded(nest)
    sides = split((nest.valid, *nest.term), nest.free, nest.extents)
    slots = Slots()
    left, right = slots.lower(sides.left, "left"), slots.lower(sides.right, "right")
    valid, *term = slots.lower(sides.roots, "left")
    first_output_form = len(slots.forms)
    stores = slots.stores(nest.writes)
    if nest.locks:
        slots.buffers.append(nest.locks)
    spec = KernelSpec(
        buffers=slots.buffer_dtypes,
        parameters=slots.parameter_dtypes,
        forms=tuple(role for role, _ in slots.forms),
        left=left,
        right=right,
        term=tuple(term),
        valid=valid,
        accumulator=nest.accumulator,
        stores=stores,
        scatter=nest.locks is not None,
    )
    forms = [form for _, form in slots.forms]
    by_output = forms[first_output_form:] + forms[:first_output_form]
    groups = [in_memory_order(group, by_output) for group in (sides.batch, sides.rows, sides.columns)]
    groups.append(nest.reduced if nest.accumulator.ranked else in_memory_order(nest.reduced, forms))
    layout = Layout(
        tuple(form.constant for form in forms), *(axes_of(group, nest.extents, forms) for group in groups)
    )
    return Step(
        spec,
        layout,
        slots.buffer_names,
        slots.parameter_values,
        shared=nest.shared,
        auxiliary=nest.auxiliary,
        title=nest.title,
        label=nest.label,
        indices=(nest.free, nest.reduced),
        writes=written,
        scatter=scatter,
    )


class Operands:
    """A kernel's buffers and parameters, in the order of their numbers."""

    def __init__(self) -> None:
        self.buffers: list[Array] = []
        self.parameters: list[tuple[str, int | str]] = []

    @property
    def buffer_dtypes(self) -> tuple[str, ...]:
        return tuple(array.dtype for array in self.buffers)

    @property
    def buffer_names(self) -> tuple[str, ...]:
        return tuple(array.name for array in self.buffers)

    @property
    def parameter_dtypes(self) -> tuple[str, ...]:
        return tuple(dtype for dtype, _ in self.parameters)

    @property
    def parameter_values(self) -> tuple[int | str, ...]:
        return tuple(value for _, value in self.parameters)


class Slots(Operands):
    """Numbers a step's buffers, parameters and forms as they are met."""

    def __init__(self) -> None:
        super().__init__()
        self.forms: list[tuple[Role, Affine]] = []
        self._lowered: dict[tuple[Role, Expr], Expr] = {}

    def lower(self, roots: Sequence[Expr], role: Role) -> tuple[Expr, ...]:
        affines = affine_parts(roots)

        def is_leaf(expr: Expr) -> bool:
            return expr.op in ("load", "scalar") or (expr in affines and expr.op != "const")

        def leaf(expr: Expr) -> Expr:
            if expr.op == "scalar":
                return self._parameter(expr.dtype, expr.value)
            if expr.op != "load":
                position = affines[expr]
                varies = position.coefficients
                return self.form(role, position) if varies else self._parameter("int64", position.constant)
            array, linear, others = expr.value, ZERO._replace(constant=expr.value.offset), []
            for subscript, stride in zip(expr.args, array.strides, strict=True):
                if subscript in affines:
                    linear = linear.plus(affines[subscript], stride)
                else:
                    others.append(
                        apply("mul", *fold([subscript], visit, is_leaf), self._parameter("int64", stride))
                    )
            offset = self.form(role, linear)
            for other in others:
                offset = apply("add", offset, other)
            self.buffers.append(array)
            return node("load", (offset,), expr.dtype, len(self.buffers) - 1)

        def visit(expr: Expr, args: list[Expr]) -> Expr:
            if (role, expr) not in self._lowered:
                self._lowered[role, expr] = leaf(expr) if is_leaf(expr) else rebuilt(expr, args)
            return self._lowered[role, expr]

        return fold(roots, visit, is_leaf)

    def define(self, load: Expr, role: Role, value: Expr) -> None:
        """Makes this load stand for a lowered value, so that it needs no buffer."""
        self._lowered[role, load] = value

    def form(self, role: Role, position: Affine) -> Expr:
        self.forms.append((role, position))
        return node("form", (), "int64", len(self.forms) - 1)

    def stores(self, writes: Sequence[Write]) -> tuple[Store, ...]:
        targets = self.lower([write.target for write in writes], "output")
        values = self.lower([write.value for write in writes], "output")
        pairs = zip(targets, values, strict=True)
        return tuple(Store(target.value, target.args[0], value) for target, value in pairs)

    def _parameter(self, dtype: str, value: int | str) -> Expr:
        self.parameters.append((dtype, value))
        return node("parameter", (), dtype, len(self.parameters) - 1)


def in_memory_order(indices: Sequence[str], forms: Sequence[Affine]) -> Sequence[str]:
    """Outermost first, by the first form that moves along each."""

    def stride(name: str) -> int:
        return next((abs(form.coefficients[name]) for form in forms if name in form.coefficients), 0)

    return sorted(indices, key=stride, reverse=True)


def axes_of(indices: Sequence[str], extents: Mapping[str, int], forms: Sequence[Affine]) -> tuple[Axis, ...]:
    axes: list[Axis] = []
    for name in (name for name in indices if extents[name] != 1):
        axis = Axis(extents[name], tuple(form.coefficients.get(name, 0) for form in forms))
        if axes and axes[-1].strides == tuple(axis.extent * stride for stride in axis.strides):
            axis = Axis(axes.pop().extent * axis.extent, axis.strides)
        axes.append(axis)
    return tuple(axes)


def expanded(nest: Nest) -> Nest:
    """The nest in kernels' own operations and dtypes."""

    def flattened(roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return flat(roots, nest.accumulator.dtypes)

    targets = flattened([write.target for write in nest.writes])
    values = flattened([write.value for write in nest.writes])
    return replace(
        nest,
        term=flattened(nest.term),
        valid=flattened([nest.valid])[0],
        accumulator=expanded_accumulator(nest.accumulator),
        writes=tuple(map(Write, targets, values)),
    )


@lru_cache(maxsize=256)
def expanded_accumulator(accumulator: Accumulator) -> Accumulator:
    parts = (accumulator.init, accumulator.step, accumulator.merge, accumulator.finish)
    init, step, merge, finish = (flat(part, accumulator.dtypes) for part in parts)
    return Accumulator(
        init, step, merge, finish, accumulator.ranked and expanded_accumulator(accumulator.ranked)
    )


def flat(roots: Sequence[Expr], state: Sequence[str]) -> tuple[Expr, ...]:
    """Expands `roots`, renumbering the variables of an accumulator whose state has these dtypes."""

    def parts_of(leaf: Expr, subscripts: list[Expr]) -> Parts:
        kinds = part_dtypes(leaf.dtype)
        if leaf.op == "var" and leaf.value != "k":
            first = sum(len(part_dtypes(dtype)) for dtype in state[: int(leaf.value[1:])])
            return tuple(var(f"{leaf.value[0]}{first + at}", dtype) for at, dtype in enumerate(kinds))
        if len(kinds) == 1:
            return (node(leaf.op, tuple(subscripts), leaf.dtype, leaf.value),)
        if leaf.op == "scalar":
            return tuple(
                node("scalar", (), dtypes.real_part(leaf.dtype), f"{leaf.value}.{p}")
                for p in ("real", "imag")
            )
        array = leaf.value
        halves = array._replace(dtype=kinds[0], strides=tuple(2 * stride for stride in array.strides))
        return tuple(halves._replace(offset=2 * array.offset + at).at(*subscripts) for at in range(2))

    return tuple(part for parts in expand(narrowed(roots), parts_of) for part in parts)
