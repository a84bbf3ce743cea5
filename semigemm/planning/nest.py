"""A loop nest over named indices: what the planner thinks in, before it is lowered to a `Step`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import NamedTuple

from semigemm.errors import NotationError
from semigemm.problem.operands import Array
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import TRUE, apply, cast, const
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.semiring.accumulator import Accumulator, Element, folding
from semigemm.semiring.algebra import Algebra

MOST_READS = 256  # array elements that one nest may name; beyond this, a compile grows faster than its text

new_serial = count(1).__next__


class Write(NamedTuple):
    """Stores `value`, an expression of the accumulator's state, where the load `target` reads."""

    target: Expr
    value: Expr


@dataclass(frozen=True, eq=False)
class Nest:
    """For each value of `free`, accumulates `term` over `reduced` where `valid` holds, and writes."""

    title: str
    extents: Mapping[str, int]
    free: tuple[str, ...]
    reduced: tuple[str, ...]
    term: Element
    accumulator: Accumulator
    valid: Expr = TRUE
    writes: tuple[Write, ...] = ()
    locks: Array | None = None  # set for a scatter: see `KernelSpec`
    shared: bool = False
    auxiliary: bool = False
    label: str = ""  # see `Step`
    algebra: Algebra | None = None  # whose plus the accumulator applies, where a strategy may need its traits

    @property
    def work(self) -> int:
        return self.volume((*self.free, *self.reduced))

    @property
    def written(self) -> tuple[Array, ...]:
        """The arrays that it stores to."""
        targets = tuple(write.target.value for write in self.writes)
        return (*targets, self.locks) if self.locks else targets

    @property
    def buffers(self) -> tuple[str, ...]:
        """The names of the arrays that it loads from or stores to."""
        roots = (self.valid, *self.term, *(expr for write in self.writes for expr in write))
        return (*names_in(roots), *(array.name for array in self.written))

    def volume(self, indices: Sequence[str]) -> int:
        return prod(self.extents[name] for name in indices)

    def writing(self, targets: Sequence[Expr], values: Sequence[Expr] | None = None) -> "Nest":
        """The nest, storing these values, or else its result, to these targets."""
        values = self.accumulator.finish if values is None else values
        if (reads := len(loads_in((self.valid, *self.term, *values)))) > MOST_READS:
            raise NotationError(
                f"one step of the statement reads {reads:,} different array elements, over the limit of "
                f"{MOST_READS}\n    use an index for them, as in (+) y[i] := x[i+a] (a in 0:{reads}), "
                "or write several statements"
            )
        pairs = zip(targets, values, strict=True)
        return replace(
            self, writes=tuple(Write(target, cast(value, target.dtype)) for target, value in pairs)
        )

    def surveying(
        self, title: str, term: Element, accumulator: Accumulator, keep: Sequence[str] = ()
    ) -> "Nest":
        return survey(title, self.extents, term, accumulator, keep)


def names_in(roots: Iterable[Expr]) -> tuple[str, ...]:
    """The names of the arrays that these expressions load from."""
    return tuple(load.value.name for load in loads_in(roots))


def survey(
    title: str, extents: Mapping[str, int], term: Element, accumulator: Accumulator, keep: Sequence[str] = ()
) -> Nest:
    """A look at the data, which reduces `term` over all of its indices but those to `keep`."""
    reduced = tuple(name for name in indices_in(term) if name not in keep)
    return Nest(title, extents, tuple(keep), reduced, term, accumulator, auxiliary=True)


def elementwise(title: str, extents: Mapping[str, int], free: Sequence[str], term: Element) -> Nest:
    """A nest with no reduction, whose state is `term` bit for bit."""
    neutral = tuple(const(complex(-0.0, -0.0) if dtypes.kind(f.dtype) > 1 else 0, f.dtype) for f in term)
    carrying = folding(neutral, lambda a, b: tuple(apply("add", *pair) for pair in zip(a, b, strict=True)))
    return Nest(title, extents, tuple(free), (), term, carrying, auxiliary=True)


def fill(arrays: Sequence[Array], values: Element) -> Nest:
    """Sets every element of each array, all of one shape."""
    extents = {f"#{axis}": length for axis, length in enumerate(arrays[0].shape)}
    nest = elementwise(f"fill {arrays[0].name}", extents, list(extents), values)
    return nest.writing([array.at(*map(index, extents)) for array in arrays])


def temporary(name: str, dtype: str, shape: Sequence[int], field_of: str = "") -> Array:
    """A new array of a plan. It takes memory from its first write to its last use: see `liveness`."""
    return Array.contiguous(f"#{name}", dtype, shape, field_of)._replace(serial=new_serial())


def temporaries(
    name: str, extents: Mapping[str, int], indices: Sequence[str], kinds: Sequence[str]
) -> tuple[tuple[Array, ...], Element]:
    """New arrays of these dtypes with an axis for each index, and their elements at those indices."""
    shape = [extents[name] for name in indices]
    arrays = tuple(temporary(f"{name}.{at}", dtype, shape, f"#{name}") for at, dtype in enumerate(kinds))
    return arrays, tuple(array.at(*map(index, indices)) for array in arrays)
