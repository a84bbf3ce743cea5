"""Lowers a nest to `Rows`: takes every size, stride and name out of the arithmetic."""

from collections.abc import Sequence
from functools import reduce

from semigemm.planning.digits import digits
from semigemm.planning.lowering import Operands, expanded, flat
from semigemm.planning.nest import Nest
from semigemm.planning.rows.rows import COLUMN, ENTRY, LAYER, ROW, Rows, RowsSpec
from semigemm.planning.step import Store
from semigemm.problem.limits import Limits, conjuncts, shifted_index
from semigemm.problem.sparse import holds_starts
from semigemm.scalar.affine import Affine, affine_parts, size
from semigemm.scalar.build import all_of, apply, cast, const, rebuilt, substitute, where
from semigemm.scalar.expr import Expr, fold, indices_in, loads_in, node, valued_loads, variables


def starts_in(limits: Limits) -> Expr | None:
    """The load of a sparse matrix's `starts` that gives these limits their start, if one does."""
    return next((load for load in valued_loads(limits.starts) if holds_starts(load.value)), None)


def are_consecutive(limits: Limits) -> bool:
    """Whether one index counts the rows of a sparse matrix, in their order."""
    load = starts_in(limits)
    is_one_range = len(limits.starts) == len(limits.stops) == len(limits.rows) == 1
    return load is not None and is_one_range and shifted_index(load.args[0]) is not None


def lower_rows(nest: Nest, limits: Limits, position: Expr | None = None) -> Rows:
    """Unless it scatters, the nest reduces only the limited index. `position` is a term's `k`, for arg."""
    load, written, scatters = starts_in(limits), nest.written, nest.locks is not None
    assert load is not None
    valid = all_of(each for each in conjuncts(nest.valid) if each not in limits.conditions)
    nest, (valid,) = expanded(nest), flat([valid], ())
    accumulator, entries = nest.accumulator, nest.extents[limits.name]

    # 1. Each index becomes one of the four variables, or a digit of one.
    others = [name for name in (*nest.free, *nest.reduced) if name != limits.name and name not in limits.rows]
    column = [name for name in others if _is_contiguous_along(nest, name, limits.name)][-1:]
    layers = [name for name in others if name not in column]
    slots = Slots()
    for variable, names in ((LAYER, layers), (ROW, limits.rows), (COLUMN, column), (ENTRY, [limits.name])):
        slots.count(variable, {name: nest.extents[name] for name in names})

    # 2. The state after one more entry. A scatter merges that entry into what it has stored.
    given = dict(zip(variables("t", [each.dtype for each in nest.term]), nest.term, strict=True))
    if position is not None:
        given[accumulator.position] = cast(position, accumulator.position.dtype)
    if scatters:
        alone = substitute(
            accumulator.step, given | dict(zip(accumulator.state, accumulator.init, strict=True))
        )
        is_plain = accumulator.merging().step == accumulator.step
        stepped = substitute(
            accumulator.merge, dict(zip(accumulator.other, nest.term if is_plain else alone, strict=True))
        )
    else:
        stepped = substitute(accumulator.step, given)
    update = slots.lower(
        [where(valid, new, old) for new, old in zip(stepped, accumulator.state, strict=True)]
    )

    # 3. The ends of a row stay within the entries, whatever the data.
    start, stop = slots.lower(flat(limits.ends(cast(size("entries", entries), "int64")), ()))
    stores = tuple(
        Store(target.value, target.args[0], value) for target, value in map(slots.lower, nest.writes)
    )
    kinds = slots.buffer_dtypes, slots.parameter_dtypes
    return Rows(
        RowsSpec(*kinds, start, stop, update, accumulator, stores, are_consecutive(limits), scatters),
        layers=nest.volume(layers),
        rows=nest.volume(limits.rows),
        columns=nest.volume(column),
        entries=entries,
        length=entries / max(1, load.value.shape[0] - 1),
        buffers=slots.buffer_names,
        buffer_sizes=tuple(array.nbytes for array in slots.buffers),
        parameters=slots.parameter_values,
        writes=written,
        auxiliary=nest.auxiliary,
        title=nest.title,
        label=nest.label,
    )


def _is_contiguous_along(nest: Nest, name: str, entry: str) -> bool:
    """Whether a step of this index moves by one element, or one pair, in all that an entry touches."""
    targets = [write.target for write in nest.writes] if nest.locks else []
    if nest.extents[name] == 1 or any(name not in indices_in([target]) for target in targets):
        return False
    for load in (*loads_in([nest.valid, *nest.term]), *targets):
        if {name, entry} <= set(indices_in([load])) or load in targets:
            moving = [
                (at, by)
                for at, by in zip(load.args, load.value.strides, strict=True)
                if name in indices_in([at])
            ]
            if len(moving) > 1 or shifted_index(moving[0][0]) != name or moving[0][1] not in (1, 2):
                return False
    return True


class Slots(Operands):
    """Numbers the buffers and parameters as they are met. A stride of 1 is a constant."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[object, int] = {}  # of the buffers and the parameters, by what they stand for
        self._digits: dict[str, Expr] = {}

    def count(self, variable: Expr, extents: dict[str, int]) -> None:
        """Makes these indices the digits of a variable, the last being the fastest."""
        inner = [self._parameter(("extent", name), "int64", n) for name, n in list(extents.items())[1:]]
        self._digits.update(zip(extents, digits(variable, inner), strict=False))

    def lower(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        forms = {expr: form for expr, form in affine_parts(roots).items() if expr.op != "const"}

        def visit(expr: Expr, args: list[Expr]) -> Expr:
            if expr in forms:
                return self._form(expr, forms[expr])
            if expr.op == "scalar":
                return self._parameter(expr, expr.dtype, expr.value)
            return self._load(expr, args) if expr.op == "load" else rebuilt(expr, args)

        return fold(roots, visit, forms.__contains__)

    def _form(self, expr: Expr, form: Affine) -> Expr:
        if not form.coefficients:
            return self._parameter(expr, "int64", form.constant)
        indices = [self._digits[name] for name in form.coefficients]
        return self._sum(expr, indices, list(form.coefficients.values()), form.constant)

    def _load(self, load: Expr, subscripts: list[Expr]) -> Expr:
        array = load.value
        if (key := (array.name, array.dtype)) not in self._numbers:
            self._numbers[key] = len(self.buffers)
            self.buffers.append(array)
        offset = self._sum(array, [cast(at, "int64") for at in subscripts], array.strides, array.offset)
        return node("load", (offset,), load.dtype, self._numbers[key])

    def _sum(self, owner: object, values: Sequence[Expr], weights: Sequence[int], constant: int) -> Expr:
        parts = [
            value if weight == 1 else apply("mul", value, self._parameter((owner, at), "int64", weight))
            for at, (value, weight) in enumerate(zip(values, weights, strict=True))
        ]
        if constant:
            parts.append(const(1, "int64") if constant == 1 else self._parameter(owner, "int64", constant))
        return reduce(lambda a, b: apply("add", a, b), parts) if parts else const(0, "int64")

    def _parameter(self, key: object, dtype: str, value: int | str) -> Expr:
        if key not in self._numbers:
            self._numbers[key] = len(self.parameters)
            self.parameters.append((dtype, value))
        return node("parameter", (), dtype, self._numbers[key])
