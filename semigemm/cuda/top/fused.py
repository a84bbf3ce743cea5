"""A fused top-k with its schedule. If its columns are split, a selection merges each row's lists."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.split import partial_stores
from semigemm.cuda.launch import Launch, Runner
from semigemm.cuda.schedules import Nested
from semigemm.cuda.top.launch import SelectionLaunch
from semigemm.planning.fusion.fused import Fused
from semigemm.planning.step import Axis, Step, Store
from semigemm.planning.top.lowering import Parameters
from semigemm.planning.top.selection import RANK, ROW, TERM, Selection, SelectionSpec
from semigemm.runtime.backend import Frame
from semigemm.scalar.build import substitute
from semigemm.scalar.expr import node
from semigemm.semiring.ranking import Ranking


class SplitTopLaunch(Launch):
    """The selection takes each row in one piece, so it needs no scratch of its own."""

    def __init__(self, step: Fused, schedule: Nested, device: Device, runner: Callable[[], Runner]) -> None:
        super().__init__(step, schedule, device, runner)
        assert step.spec.ranking
        selection = _merging(self._step, step.spec.ranking, schedule.splits)
        self._selection = SelectionLaunch(selection, 1, device, runner)

    def _merger(self, splits: int) -> None:
        """No step can merge lists."""

    def _merge(self, words: list[int], head: bytes, frame: Frame) -> None:
        self._selection(replace(frame, addresses=dict(zip(self._step.buffers, words, strict=False))))

    def identity(self) -> Hashable:
        return super().identity(), self._selection.identity()

    def sources(self) -> list[str]:
        return [*super().sources(), *self._selection.sources()]


def _merging(step: Step, ranking: Ranking, splits: int) -> Selection:
    """The selection that finishes a fused top-k which is `with_partials`, from the lists of its splits."""
    spec, layout = step.spec, step.layout
    (ranks,), outputs = layout.columns, prod(layout.sizes[:3])
    parameters = Parameters(spec.parameters, step.parameters)
    rows = parameters.digits(ROW, (*layout.batch, *layout.rows))
    known = dict(zip(spec.accumulator.state, ranking.a, strict=True))
    for form, origin in enumerate(layout.origins):
        known[node("form", (), "int64", form)] = parameters.form(form, origin, [*rows, (ranks, RANK)])
    stores = tuple(Store(at.buffer, *substitute([at.offset, at.value], known)) for at in spec.stores)

    # Each split has left a list for every row, and the rows' lists lie one after another.
    terms = parameters.digits(TERM, [Axis(splits, (outputs,)), Axis(ranks.extent, (1,))])
    offset = parameters.form(0, 0, [(Axis(outputs // ranks.extent, (ranks.extent,)), ROW), *terms])
    entry = tuple(node("load", (offset,), at.value.dtype, at.buffer) for at in partial_stores(spec))
    count = parameters.new(splits * ranks.extent)
    return Selection(
        SelectionSpec(spec.buffers, tuple(parameters.dtypes), count, entry, ranking, stores),
        rows=outputs // ranks.extent,
        longest=splits * ranks.extent,
        kept=ranks.extent,
        buffers=step.buffers,
        parameters=tuple(parameters.values),
        writes=step.writes,
        title=f"merge the splits of {step.title}",
    )
