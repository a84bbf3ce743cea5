"""Plans a scatter of floats so that its bits do not depend on the order in which threads arrive.

Integers add up to the same total in any order. So a sum is taken in fixed point, where each output's unit
comes from its largest term. For any other plus, each output searches all the terms for its own.
"""

import math
from dataclasses import replace
from functools import partial, reduce

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, fill, temporaries, temporary
from semigemm.planning.plan import Plan
from semigemm.problem.sparse import holds_order, holds_pattern
from semigemm.scalar import dtypes
from semigemm.scalar.affine import ceil_div, index, size
from semigemm.scalar.build import TRUE, all_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, valued_loads
from semigemm.semiring.accumulator import reducing

_ROOM = 60  # the bits of an int64 for a term and for the count of terms, where a term is under 4 units
_DIGITS = {"float32": 32, "float64": 61}  # the bits that are kept below an output's unit


def plan_in_order(scatter: Nest) -> Plan:
    """Merges the same terms into the same tables."""
    accumulator, target = scatter.accumulator, scatter.writes[0].target
    if not accumulator.is_sum:
        return [lower(_searching(scatter))]
    plan: Plan = []
    value = where(scatter.valid, scatter.term[0], 0)
    if scatter.reduced:
        _, (value,) = temporaries("terms in order", scatter.extents, scatter.free, accumulator.dtypes)
        plan.append(lower(replace(scatter, locks=None, auxiliary=True).writing([value], accumulator.state)))
    parts = [apply("real", value), apply("imag", value)] if dtypes.is_complex(value.dtype) else [value]
    sums = [_FixedPoint(scatter, part, f"part {at}") for at, part in enumerate(parts)]
    total = sums[0].total if len(sums) == 1 else _complex(sums[0].total, sums[1].total)
    old = target.value.at(*sums[0].place)
    adding = sums[0].for_each_output("add the sums", old, apply("add", old, cast(total, old.dtype)))
    return [*plan, *(action for each in sums for action in each.plan), *adding]


def is_along_pattern(scatter: Nest) -> bool:
    """Whether a sparse matrix's pattern says where the terms go, and may send several to one place."""
    loads = valued_loads(scatter.writes[0].target.args)
    is_permutation = len(loads) == 1 and holds_order(loads[0].value)
    return not is_permutation and any(holds_pattern(load.value) for load in loads)


def _complex(real: Expr, imaginary: Expr) -> Expr:
    return apply("add", real, apply("mul", imaginary, 1j))


def _own_indices(scatter: Nest) -> dict[int, str]:
    """The axes of the tables whose subscript is a free index, over its whole length."""
    target, found = scatter.writes[0].target, dict[int, str]()
    for axis, (subscript, length) in enumerate(zip(target.args, target.value.shape, strict=True)):
        name = subscript.value
        if subscript.op == "index" and scatter.extents[name] == length and name not in found.values():
            found[axis] = name
    return found


def _searching(scatter: Nest) -> Nest:
    """The nest in which each output reduces the terms that arrive at it, and merges them with its state."""
    target, own, accumulator = scatter.writes[0].target, _own_indices(scatter), scatter.accumulator
    free = tuple(own.get(axis, f"#place {axis}") for axis in range(len(target.args)))
    arrives = (apply("eq", at, index(free[axis])) for axis, at in enumerate(target.args) if axis not in own)
    tables = [write.target.value.at(*map(index, free)) for write in scatter.writes]
    nest = replace(
        scatter,
        extents={**scatter.extents, **dict(zip(free, target.value.shape, strict=True))},
        free=free,
        reduced=tuple(name for name in (*scatter.free, *scatter.reduced) if name not in free),
        valid=all_of([scatter.valid, *arrives]),
        locks=None,
        auxiliary=True,
    )
    return nest.writing(
        tables, substitute(accumulator.merge, dict(zip(accumulator.other, tables, strict=True)))
    )


class _FixedPoint:
    """The `plan` that scatters a real value, and the `total` that it leaves for the output at `place`."""

    def __init__(self, scatter: Nest, value: Expr, name: str) -> None:
        self._scatter, self._name, self._target = scatter, name, scatter.writes[0].target
        self._extents = {f"#place {axis}": length for axis, length in enumerate(self._target.value.shape)}
        self.place, self.plan = tuple(map(index, self._extents)), Plan()

        # 1. Each output's unit is the power of two below its largest term, or NaN if that is not finite.
        high, low = (self._scattered(op, op, value) for op in ("max", "min"))
        largest = cast(apply("max", high, apply("neg", low)), "float64")
        exponent = apply("min", apply("max", apply("floor", apply("log2", largest)), -1022), 1023)
        is_finite = apply("lt", largest, math.inf)
        units = temporary(f"units of {name}", "float64", self._target.value.shape)
        unit = where(is_finite, apply("pow", const(2, "float64"), exponent), math.nan)
        self.plan += self.for_each_output("find the units", units.at(*self.place), unit)

        # 2. A term, in units, is cut into words that are short enough for their sums to fit.
        own = _own_indices(scatter).values()
        bits = max(1, _ROOM - scatter.volume([each for each in scatter.free if each not in own]).bit_length())
        base = cast(size("base", 2**bits), "float64")
        rest = apply("div", cast(value, "float64"), units.at(*self._target.args))
        rest, sums = where(apply("eq", rest, rest), rest, 0), []
        for number in range(ceil_div(_DIGITS[value.dtype], bits)):
            word = apply("rint", scaled := apply("mul", rest, base))
            sums.append(cast(self._scattered(f"word {number}", "add", cast(word, "int64")), "float64"))
            rest = apply("sub", scaled, word)

        # 3. The words are joined. Where a term is not finite, the two extremes add up to the sum.
        joined = reduce(partial(_joined, base), reversed(sums), const(0, "float64"))
        total = cast(apply("mul", joined, units.at(*self.place)), value.dtype)
        self.total = where(is_finite, total, apply("add", high, low))

    def for_each_output(self, title: str, target: Expr, value: Expr) -> Plan:
        return [lower(elementwise(title, self._extents, list(self._extents), (value,)).writing([target]))]

    def _scattered(self, role: str, op: str, value: Expr) -> Expr:
        """Merges the values into a new table of zeros, by an operation that rounds nothing."""
        table = temporary(f"{role} of {self._name}", value.dtype, self._target.value.shape)
        accumulator = reducing(op, const(0, value.dtype))
        nest = replace(self._scatter, reduced=(), term=(value,), accumulator=accumulator, valid=TRUE)
        merging = replace(nest, auxiliary=True).writing([table.at(*self._target.args)], accumulator.state)
        self.plan += lower(fill([table], accumulator.init)), lower(merging)
        return table.at(*self.place)


def _joined(base: Expr, lower_words: Expr, word: Expr) -> Expr:
    return apply("div", apply("add", word, lower_words), base)
