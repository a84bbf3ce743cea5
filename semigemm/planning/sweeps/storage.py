"""Says where a sweep keeps a table's cells for its own reads.

If every read is of the last few times, only those are kept, in a ring. For `D[i,j]` at time `i + j` that is
`ring[(i + j) & 3, i]`, in which an anti-diagonal is contiguous.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from semigemm.planning.sweeps.placing import by_length, time_of
from semigemm.problem.operands import Array
from semigemm.problem.recurrence import Recurrence, Table, whole_taps
from semigemm.problem.recurrent.dependencies import Dependency
from semigemm.scalar.affine import Affine, size
from semigemm.scalar.build import apply
from semigemm.scalar.expr import Expr


@dataclass(frozen=True)
class Storage:
    """An array for each field. It has the table's `axes`, after an axis for the `time` if it is a ring."""

    table: Table
    arrays: tuple[Array, ...]
    axes: tuple[str, ...]
    time: Affine | None = None

    @property
    def is_local(self) -> bool:
        """Whether it is the sweep's own, rather than an output."""
        return self.arrays != self.table.arrays

    def holding(self, load: Expr) -> Expr:
        """The element that holds this cell of the table."""
        array = self.arrays[self.table.arrays.index(load.value)]
        subscripts = [at for axis, at in zip(self.table.axes, load.args, strict=True) if axis in self.axes]
        if not self.time:
            return array.at(*subscripts)
        last = size(f"last slot of {self.table.name}", array.shape[0] - 1)
        return array.at(apply("and", time_of(self.time, self.table.axes, load.args), last), *subscripts)


def storage_of(recurrence: Recurrence, table: Table, dependencies: Sequence[Dependency]) -> Storage:
    order = recurrence.order
    axes = [axis for axis in table.axes if all(axis != batch[table.name] for batch in order.batch)]

    def local(shape: Sequence[int]) -> tuple[Array, ...]:
        return tuple(Array.contiguous(f"#cells of {a.name}", a.dtype, shape) for a in table.arrays)

    if order.times and (time := order.times[0][table.name]).coefficients:
        lags = (each.greatest(each.lag(order.times[0])) for each in dependencies if each.source is table)
        slots = 1 << int(max(lags, default=0)).bit_length()
        timed = next(axis for axis in by_length(table) if axis in time.coefficients)
        if slots < table.extents[timed]:
            axes.remove(timed)
            return Storage(table, local([slots, *map(table.extents.__getitem__, axes)]), tuple(axes), time)
    if set(whole_taps(table)) <= set(recurrence.taps):
        return Storage(table, table.arrays, table.axes)
    return Storage(table, local([table.extents[axis] for axis in axes]), tuple(axes))
