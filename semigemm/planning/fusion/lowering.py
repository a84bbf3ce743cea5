"""Lowers an outer nest and its inner ones to a `Fused` step."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import inf

from semigemm.planning.fusion.cuts import Varies, cut, without
from semigemm.planning.fusion.fused import MOST_COLUMNS, Fused, FusedSpec
from semigemm.planning.fusion.indices import Loops
from semigemm.planning.fusion.inner import Inner, Unfusable
from semigemm.planning.lowering import Slots, axes_of, check_countable, expanded, flat, in_memory_order
from semigemm.planning.nest import Nest, names_in
from semigemm.planning.step import Axis, KernelSpec, Layout, Role
from semigemm.problem.limits import conjuncts, limits_in
from semigemm.scalar.affine import Affine, index, size
from semigemm.scalar.build import all_of, apply, cast, const, substitute, where
from semigemm.scalar.dtypes import HALVES
from semigemm.scalar.expr import Expr, indices_in, loads_in, node, var, variables, walk
from semigemm.scalar.rounding import unmergeable


def lower_fused(nest: Nest, inner: Inner, loops: Loops) -> Fused:
    """The nest reduces the column alone."""
    if nest.extents[loops.column] >= MOST_COLUMNS:
        raise Unfusable
    nest, reach = _with_reach(nest, loops, inner)
    written, nest, slots = nest.written, expanded(nest), _FusedSlots(loops)

    # 1. Each inner array's element becomes an expression of the scores.
    products: list[KernelSpec] = []
    for maker in map(expanded, inner.nests):
        state = _product(maker, slots, products) if maker.reduced else _one_term(maker, slots)
        for target, value in maker.writes:
            (lowered,) = slots.lower([value], "left")
            (element,) = substitute([lowered], dict(zip(maker.accumulator.state, state, strict=True)))
            slots.define(target, "left", _as_stored(element, target.value.dtype))

    # 2. The outer term is cut into weights and the values of channels, and then the weights are cut too.
    roots = slots.lower((nest.valid, *nest.term), "left")
    sides = {"a": without(Varies.CHANNELS), "b": without(Varies.ROWS), "u": without(Varies.COLUMNS)}
    (valid, *term), (weights, right, own) = cut(roots, slots.varies, sides)
    sides = {"x": without(Varies.COLUMNS), "y": without(Varies.ROWS)}
    left, (row_values, column_values) = cut(weights, slots.varies, sides)
    reach = slots.lower(flat(reach, ()), "left")
    first_output_form = len(slots.forms)
    stores = slots.stores(nest.writes)
    if loads_in((valid, *term)) or any(array.name in inner.makers for array in slots.buffers):
        raise Unfusable
    spec = FusedSpec(
        buffers=slots.buffer_dtypes,
        parameters=slots.parameter_dtypes,
        forms=tuple(role for role, _ in slots.forms),
        left=left,
        right=right,
        term=tuple(term),
        valid=valid,
        accumulator=nest.accumulator,
        stores=stores,
        products=tuple(products),
        row_values=row_values,
        column_values=column_values,
        own=own,
        reach=reach,
    )

    # 3. The loops.
    forms = [form for _, form in slots.forms]
    by_output = forms[first_output_form:] + forms[:first_output_form]
    batch, rows = (axes_of(in_memory_order(g, forms), nest.extents, forms) for g in (loops.batch, loops.rows))
    channels = _one_axis(in_memory_order(loops.channels, by_output), nest, forms)
    columns = _one_axis([loops.column], nest, forms)
    step = Fused(
        _rounding_last(spec),
        Layout(tuple(form.constant for form in forms), batch, rows, (channels,), (columns,)),
        slots.buffer_names,
        slots.parameter_values,
        title=nest.title,
        label=nest.label,
        writes=written,
        depths=tuple(
            _one_axis(in_memory_order(m.reduced, forms), m, forms) for m in inner.nests if m.reduced
        ),
    )
    check_countable(step.title, step.terms)
    return step


class _FusedSlots(Slots):
    """Slots whose forms never move along both the rows and the column. Such an offset is a sum of two."""

    def __init__(self, loops: Loops) -> None:
        super().__init__()
        self.varies: list[Varies] = []  # of each form
        self._rows, self._column = loops.rows, loops.column
        self._loops = {
            **dict.fromkeys(loops.batch, Varies.BATCH),
            **dict.fromkeys(loops.rows, Varies.ROWS),
            **dict.fromkeys(loops.channels, Varies.CHANNELS),
            loops.column: Varies.COLUMNS,
        }

    def form(self, role: Role, position: Affine) -> Expr:
        moves = position.coefficients
        if self._column in moves and any(name in moves for name in self._rows):
            along = Affine(0, {self._column: moves[self._column]})
            return apply("add", self.form(role, position.plus(along, -1)), self.form(role, along))
        found = (self._loops.get(name, Varies.DEPTH) for name in moves)
        self.varies.append(reduce(Varies.__or__, found, Varies.BATCH))
        return super().form(role, position)


def _product(maker: Nest, slots: _FusedSlots, products: list[KernelSpec]) -> Sequence[Expr]:
    """Adds the nest to the products, and gives its final state. A mask of whole scores is applied to that."""
    conditions = conjuncts(maker.valid)
    of_scores = [each for each in conditions if set(maker.reduced).isdisjoint(indices_in([each]))]
    of_terms = all_of(each for each in conditions if each not in of_scores)
    roots = slots.lower((of_terms, *maker.term), "left")
    if any(expr.op == "var" for expr in walk(roots)):  # it reads another product
        raise Unfusable
    sides = {"a": without(Varies.COLUMNS), "b": without(Varies.ROWS)}
    (valid, *term), (left, right) = cut(roots, slots.varies, sides)
    if loads_in((valid, *term)) or not (left and right):
        raise Unfusable
    first = sum(len(product.accumulator.init) for product in products)
    products.append(KernelSpec((), (), (), left, right, tuple(term), valid, maker.accumulator, ()))
    (exists,) = slots.lower([all_of(of_scores)], "left")
    zeros = enumerate(maker.accumulator.init, first)
    return [where(exists, var(f"z{at}", zero.dtype), zero) for at, zero in zeros]


def _one_term(maker: Nest, slots: _FusedSlots) -> Sequence[Expr]:
    """The state of a nest that reduces nothing."""
    accumulator, (valid, *term) = maker.accumulator, slots.lower((maker.valid, *maker.term), "left")
    names = (*accumulator.state, *variables("t", [field.dtype for field in term]))
    stepped = substitute(accumulator.step, dict(zip(names, (*accumulator.init, *term), strict=True)))
    pairs = zip(stepped, accumulator.init, strict=True)
    return [where(valid, unmergeable(new), zero) for new, zero in pairs]


def _as_stored(value: Expr, dtype: str) -> Expr:
    """What a load would give, had the value been stored in an array of this dtype."""
    if dtype in HALVES:
        return node("rounded", (value,), value.dtype, dtype)
    return value if value.op == "where" else unmergeable(value)


def _rounding_last(spec: FusedSpec) -> FusedSpec:
    """Rounding keeps the order of numbers, so the extremum of rounded scores is the rounded extremum."""
    accumulator = spec.accumulator
    if not (accumulator.extremum and spec.term == spec.a and spec.left[0].op == "rounded"):
        return spec
    if abs(accumulator.init[0].value) not in (0, inf):  # which every dtype holds
        return spec
    (weight,), (state,) = spec.left, accumulator.state
    rounded = {state: node(weight.op, (state,), weight.dtype, weight.value)}
    stores = (replace(store, value=substitute([store.value], rounded)[0]) for store in spec.stores)
    return replace(spec, left=weight.args, stores=tuple(stores))


def _with_reach(nest: Nest, loops: Loops, inner: Inner) -> tuple[Nest, tuple[Expr, ...]]:
    """Finds the ends of a dependent range of the column. The nest then compares with them in 32 bits."""
    conditions, of_rows = conjuncts(nest.valid), {*loops.batch, *loops.rows}
    usable = [
        condition
        for condition in conditions
        if set(indices_in([condition])) <= {*of_rows, loops.column}
        and inner.makers.keys().isdisjoint(names_in([condition]))
    ]
    limits = next((found for found in limits_in(usable) if found.name == loops.column), None)
    if not limits:
        return nest, ()
    zero, extent = const(0, "int64"), cast(size("columns", nest.extents[loops.column]), "int64")
    start = apply("min", reduce(lambda a, b: apply("max", a, b), limits.starts, zero), extent)
    stop = apply("max", reduce(lambda a, b: apply("min", a, b), limits.stops, extent), zero)
    start, stop, column = (cast(value, "int32") for value in (start, stop, index(loops.column)))
    kept = [condition for condition in conditions if condition not in limits.conditions]
    if limits.starts:
        kept.append(apply("le", start, column))
    if limits.stops:
        kept.append(apply("lt", column, stop))
    return replace(nest, valid=all_of(kept)), (start, stop)


def _one_axis(indices: Sequence[str], nest: Nest, forms: Sequence[Affine]) -> Axis:
    axis, *others = axes_of(indices, nest.extents, forms) or [Axis(1, (0,) * len(forms))]
    if others:
        raise Unfusable
    return axis
