"""Lowers the nest of a top-k to a `Selection`, which has one loop over its rows and one over their terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from semigemm.planning.digits import digits
from semigemm.planning.lowering import flat, lower
from semigemm.planning.nest import Nest, Write
from semigemm.planning.step import Axis, Store
from semigemm.planning.top.selection import RANK, ROW, TERM, Selection, SelectionSpec
from semigemm.problem.limits import conjuncts, limits_in
from semigemm.problem.operands import Array
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import apply, cast, const, substitute
from semigemm.scalar.expr import Expr, node
from semigemm.scalar.pairs import part_dtypes
from semigemm.semiring.ranking import Ranking

_FLAT = "#term"


def lower_selection(nest: Nest, ranking: Ranking, results: Sequence[Array]) -> Selection:
    """The nest's term is an entry, which is absent where the nest is not `valid`.

    Each of the `results` takes one field of the entries. Its axes are the free indices and the rank.
    """
    nest, count = _within_limits(nest)

    # 1. A step has merged loops, and forms for addresses. One more store carries the count through it.
    firsts = [array.at(*map(index, nest.free), const(0)) for array in results]
    writes = (*map(Write, firsts, nest.accumulator.state), Write(results[-1].at(*firsts[-1].args), count))
    step = lower(replace(nest, writes=writes))
    spec, layout = step.spec, step.layout
    *stores, counting = spec.stores

    # 2. Each form becomes an expression of the row and the term.
    parameters = Parameters(spec.parameters, step.parameters)
    rows = parameters.digits(ROW, (*layout.batch, *layout.rows, *layout.columns))
    terms = parameters.digits(TERM, layout.depth)
    forms = {
        node("form", (), "int64", form): parameters.form(form, origin, (*rows, *terms))
        for form, origin in enumerate(layout.origins)
    }
    sides = dict(zip((*spec.a, *spec.b), substitute((*spec.left, *spec.right), forms), strict=True))

    # 3. A wide integer is two parts, which lie side by side.
    ranking = expanded_ranking(ranking)
    pitches = [len(part_dtypes(array.dtype)) for array in results for _ in part_dtypes(array.dtype)]
    offsets = substitute((store.offset for store in stores), forms)
    placed = (
        Store(store.buffer, apply("add", offset, apply("mul", RANK, pitch)), field)
        for store, offset, pitch, field in zip(stores, offsets, pitches, ranking.a, strict=True)
    )
    entry, (count,) = substitute(spec.term, sides), substitute([counting.value], forms)
    return Selection(
        SelectionSpec(spec.buffers, tuple(parameters.dtypes), count, entry, ranking, tuple(placed)),
        rows=nest.volume(nest.free),
        longest=nest.volume(nest.reduced),
        kept=results[0].shape[-1],
        buffers=step.buffers,
        parameters=tuple(parameters.values),
        writes=tuple(results),
        auxiliary=nest.auxiliary,
        title=nest.title,
        label=nest.label,
    )


def expanded_ranking(ranking: Ranking) -> Ranking:
    """The ranking in kernels' own operations and dtypes."""
    return Ranking(
        flat(ranking.absent, ranking.dtypes), *flat([ranking.precedes, ranking.beats], ranking.dtypes)
    )


def digits_of(number: Expr, extents: Mapping[str, int]) -> dict[str, Expr]:
    """The value of each index at this turn of loops that have these extents, the outermost first."""
    inner = [cast(size(f"{name}.extent", max(1, n)), number.dtype) for name, n in list(extents.items())[1:]]
    return dict(zip(extents, digits(number, inner), strict=True))


def _within_limits(nest: Nest) -> tuple[Nest, Expr]:
    """The nest with each row's terms counted from the start of its dependent range, and their count."""
    found = limits_in(conjuncts(nest.valid))
    limits = next(
        (each for each in found if each.name in nest.reduced and set(each.rows) <= set(nest.free)), None
    )
    if limits is None:
        return nest, cast(size("terms", nest.volume(nest.reduced)), "int64")
    extents = {name: nest.extents[name] for name in dict.fromkeys((limits.name, *nest.reduced))}
    start, stop = limits.ends(cast(size("limit", extents[limits.name]), "int64"))
    others = cast(size("other terms", prod(list(extents.values())[1:])), "int64")
    values = digits_of(cast(index(_FLAT), "int64"), extents)
    values[limits.name] = apply("add", start, values[limits.name])
    term = substitute(nest.term, {index(name): at for name, at in values.items()})
    flattened = {**nest.extents, _FLAT: nest.volume(nest.reduced)}
    count = apply("mul", apply("sub", stop, start), others)
    return replace(nest, extents=flattened, reduced=(_FLAT,), term=term, valid=const(True)), count


class Parameters:
    """A step's parameters, and after them the extents and strides of its loops."""

    def __init__(self, dtypes: Sequence[str], values: Sequence[int | float | str]) -> None:
        self.dtypes, self.values = list(dtypes), list(values)

    def digits(self, number: Expr, axes: Sequence[Axis]) -> list[tuple[Axis, Expr]]:
        """Each loop, with its index at this turn of them all."""
        return list(zip(axes, digits(number, [self.new(axis.extent) for axis in axes[1:]]), strict=False))

    def form(self, form: int, origin: int, digits: Sequence[tuple[Axis, Expr]]) -> Expr:
        """A stride of 0 or 1 is a constant, so that kernels can tell a broadcast or a contiguous load."""
        value = self.new(origin)
        for axis, digit in digits:
            if stride := axis.strides[form]:
                value = apply("add", value, digit if stride == 1 else apply("mul", digit, self.new(stride)))
        return value

    def new(self, value: int) -> Expr:
        self.dtypes.append("int64")
        self.values.append(value)
        return node("parameter", (), "int64", len(self.values) - 1)
