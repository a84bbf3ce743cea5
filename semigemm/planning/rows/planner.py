"""Chooses how a nest runs whose mask keeps one index within a row of a sparse matrix.

| The index is | As in | Runs as |
|---|---|---|
| Reduced | `y[i] := v[e] * x[col[e]]` | `Rows`, and a second step if other indices are reduced too |
| Scattered | `y[col[e]] := v[e] * x[i]` | `Rows` in order, if the back end takes that, or else as below |
| An output's | `dv[e] := dy[i] * x[col[e]]` | An ordinary step, once the row of each entry is known |
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, fill, temporaries
from semigemm.planning.plan import Offer, Plan
from semigemm.planning.precision import scattering
from semigemm.planning.rows.lowering import are_consecutive, lower_rows
from semigemm.problem.limits import Limits
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import all_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import reducing


def plan_rows(nest: Nest, limits: Limits, otherwise: Callable[[], Plan]) -> Plan:
    """`otherwise` plans the nest as one with any other dependent range."""
    sums_rows = are_consecutive(limits) and limits.rows[0] in nest.reduced and not nest.accumulator.ranked
    if sums_rows and limits.name in nest.free:
        otherwise = partial(_with_rows_found, nest, limits)
    if nest.locks:
        rows = lower_rows(nest, limits, _position(nest))
        return [Offer("order", rows, lambda: [rows], otherwise)]
    return _reduced(nest, limits) if limits.name in nest.reduced else otherwise()


def _position(nest: Nest) -> Expr | None:
    """With arg, the place of a term in the row-major order of the reduced indices."""
    if not nest.accumulator.ranked:
        return None
    position = const(0)
    for name in nest.reduced:
        position = apply(
            "add", apply("mul", position, size(f"{name}.extent", nest.extents[name])), index(name)
        )
    return position


def _reduced(nest: Nest, limits: Limits) -> Plan:
    others, position = tuple(name for name in nest.reduced if name != limits.name), _position(nest)
    each_row = replace(nest, free=(*nest.free, *others), reduced=(limits.name,), writes=())
    if not are_consecutive(limits):  # such rows are not cut into pieces, however long they are
        each_row = scattering(each_row, each_row.free)
    if not others and each_row.accumulator == nest.accumulator:
        return [lower_rows(nest, limits, position)]
    accumulator = each_row.accumulator
    _, states = temporaries(f"states of {limits.name}", nest.extents, each_row.free, accumulator.dtypes)
    term = tuple(map(cast, states, nest.accumulator.dtypes))
    merging = Nest("finish the rows", nest.extents, nest.free, others, term, nest.accumulator.merging())
    return [
        lower_rows(each_row.writing(states, accumulator.state), limits, position),
        lower(replace(merging, writes=nest.writes, auxiliary=True)),
    ]


def _with_rows_found(nest: Nest, limits: Limits) -> Plan:
    """An entry lies in one row at most, so the sum over the rows is that row's term."""
    (name,), entry = limits.rows, limits.name
    (table,), (row,) = temporaries(f"rows of {entry}", nest.extents, [entry], ["int64"])
    title, zero = "find the row of each entry", const(0, "int64")

    # 1. Each row marks its entries, or else each entry searches the rows.
    term, inside = (cast(index(name), "int64"),), all_of(limits.conditions)
    marking = Nest(
        title, nest.extents, (name, entry), (), term, reducing("max", zero), inside, auxiliary=True
    )
    marks = lower_rows(replace(marking, locks=table).writing([row], marking.accumulator.state), limits)
    found, last = zero, size(f"{name}.last", nest.extents[name] - 1)
    for bit in reversed(range(nest.extents[name].bit_length())):
        probe = apply("min", apply("add", found, 1 << bit), last)
        (start,) = substitute(limits.starts, {index(name): probe})
        found = where(apply("le", start, index(entry)), probe, found)
    searching = elementwise(title, nest.extents, [entry], (found,)).writing([row])
    finding = Offer(
        "order", marks, lambda: [lower(fill([table], (zero,))), marks], lambda: [lower(searching)]
    )

    # 2. That row takes the place of the index.
    valid, *values = substitute((nest.valid, *nest.term), {index(name): row})
    reduced = tuple(each for each in nest.reduced if each != name)
    return [finding, lower(replace(nest, reduced=reduced, valid=valid, term=tuple(values)))]
