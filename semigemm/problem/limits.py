"""Reads, out of a mask such as `p[i] <= e < p[i+1]`, the ends between which it keeps an index."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from typing import NamedTuple

from semigemm.scalar.affine import affine, index
from semigemm.scalar.build import TRUE, apply, cast, const, substitute
from semigemm.scalar.expr import Expr, indices_in, loads_in, walk


class Limits(NamedTuple):
    """The `conditions` hold exactly where index `name` is at least all `starts` and below all `stops`."""

    name: str
    starts: tuple[Expr, ...]
    stops: tuple[Expr, ...]
    conditions: tuple[Expr, ...]

    @property
    def rows(self) -> tuple[str, ...]:
        """The indices on which the ends depend."""
        return indices_in((*self.starts, *self.stops))

    def ends(self, extent: Expr) -> tuple[Expr, Expr]:
        """The start and the stop. Whatever the data, 0 <= start <= stop <= extent, so no length overflows."""
        start = apply("min", reduce(partial(apply, "max"), self.starts, const(0, "int64")), extent)
        return start, apply("max", reduce(partial(apply, "min"), self.stops, extent), start)


class _End(NamedTuple):
    value: Expr
    is_stop: bool
    condition: Expr


def conjuncts(*conditions: Expr) -> list[Expr]:
    """The parts that `and` joins."""
    parts = walk(conditions, lambda expr: expr.op != "and")
    return [part for part in parts if part.op != "and" and part is not TRUE]


def limits_in(conditions: Iterable[Expr]) -> list[Limits]:
    """The limits of each index that these conditions compare with other indices, or with data."""
    ends: dict[str, list[_End]] = defaultdict(list)
    for condition in conditions:
        for name, end in _ends_in(condition):
            ends[name].append(end)
    return [
        Limits(
            name,
            starts=tuple(end.value for end in found if not end.is_stop),
            stops=tuple(end.value for end in found if end.is_stop),
            conditions=tuple(end.condition for end in found),
        )
        for name, found in ends.items()
    ]


def _ends_in(condition: Expr) -> Iterator[tuple[str, _End]]:
    """Solves a comparison for the index of either side: `j < i + 1` gives j a stop, and i a start."""
    if condition.op not in ("lt", "le") or condition.args[0].dtype not in ("int", "int64"):
        return
    left, right = condition.args
    for side, other, is_stop in ((left, right, True), (right, left, False)):
        name, others = shifted_index(side), indices_in([other])
        if name and name not in others and (others or loads_in([other])):
            (shift,) = substitute([side], {index(name): const(0)})
            end = apply("sub", cast(other, "int64"), cast(shift, "int64"))
            is_one_short = condition.op == ("le" if is_stop else "lt")
            yield name, _End(apply("add", end, 1) if is_one_short else end, is_stop, condition)


def shifted_index(side: Expr) -> str | None:
    """The name of the index, if this is one index plus numbers and scalars."""
    scalars = {expr: const(0, expr.dtype) for expr in walk([side]) if expr.op == "scalar"}
    form = affine(*substitute([side], scalars))
    if not form or list(form.coefficients.values()) != [1] or len(indices_in([side])) > 1:
        return None
    return next(iter(form.coefficients))
