"""Says which loop of a fused step each index of the outer reduction belongs to."""

from typing import NamedTuple

from semigemm.planning.fusion.inner import Inner, Unfusable
from semigemm.planning.nest import Nest
from semigemm.scalar.expr import indices_in


class Loops(NamedTuple):
    """The indices of each loop. All but the `column` are kept, even those that the nest reduces."""

    batch: tuple[str, ...]
    rows: tuple[str, ...]
    channels: tuple[str, ...]
    column: str


def loops_of(nest: Nest, inner: Inner) -> Loops:
    """The column is the scores' longest reduced index. The rows are those that no load of a score has too."""
    makers = [maker for maker in inner.nests if maker.reduced] or inner.nests
    scored = {name for maker in makers for name in maker.free}
    columns = [name for name in nest.reduced if all(name in maker.free for maker in makers)]
    if not columns or not scored <= {*nest.free, *nest.reduced}:
        raise Unfusable
    column = max(reversed(columns), key=nest.extents.__getitem__)
    loads = inner.loads_under(root for maker in makers for root in (maker.valid, *maker.term))
    subscripts = [indices_in([load]) for load in loads]
    beside_column = {name for names in subscripts if column in names for name in names}
    kept = [name for name in (*nest.free, *nest.reduced) if name != column]
    return Loops(
        batch=tuple(name for name in kept if name in scored and name in beside_column),
        rows=tuple(name for name in kept if name in scored and name not in beside_column),
        channels=tuple(name for name in kept if name not in scored),
        column=column,
    )
