"""`tune=True`: times the best-ranked schedules on the call's own operands, and remembers the winner."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from semigemm.cuda.kernels.axes import Access, reads, writes
from semigemm.cuda.kernels.module import compiled_source
from semigemm.cuda.launch import Launch, Runner
from semigemm.planning.step import Step
from semigemm.runtime import cache
from semigemm.runtime.backend import Frame
from semigemm.runtime.progress import progress_bar
from semigemm.scalar.dtypes import itemsize

_REPEATS = 3
_SLACK = 16  # bytes, so that a stand-in can be aligned as its output is


def can_tune(step: Step) -> bool:
    """Whether trial runs can use a stand-in for the output: its reach is known, and it is no subscript."""
    accesses = _accesses(step)
    outputs = {step.buffers[store.buffer] for store in step.spec.stores}
    subscripts = {step.buffers[buffer] for buffer, _ in reads(offset for _, offset in accesses)}
    affine = all(offset.op == "form" for buffer, offset in accesses if step.buffers[buffer] in outputs)
    return affine and not outputs & subscripts and not step.shared and not step.spec.scatter


def _accesses(step: Step) -> list[Access]:
    spec = step.spec
    return [*writes(step), *reads([*spec.left, *spec.right, *(store.value for store in spec.stores)])]


class Tuned:
    """Stands for the first of the candidates until it has run, or found an earlier winner on disk."""

    def __init__(
        self, step: Step, candidates: Sequence[Launch], runner: Runner, progress: bool | None
    ) -> None:
        self._step, self._candidates, self._runner, self._progress = step, candidates, runner, progress
        source = compiled_source(candidates[0].kernel.grid.variant).text
        self._name = f"cuda-{cache.digest(repr(runner.device), source, repr(step.layout))}.tuning"
        remembered = cache.load(self._name)
        self._winner = next((c for c in candidates if repr(c.schedule).encode() == remembered), None)
        self._adopt(self._winner or candidates[0])
        if not self._winner:
            stand_ins = sum(len(reach) + _SLACK for reach in _reaches(step).values())
            self.scratch = stand_ins + max(candidate.scratch for candidate in candidates)

    def _adopt(self, launch: Launch) -> None:
        self.schedule, self.scratch = launch.schedule, launch.scratch
        self.identity, self.sources = launch.identity, launch.sources

    def __call__(self, frame: Frame) -> None:
        if self._winner is None:
            self._winner = self._race(_with_stand_ins(self._step, frame))
            self._adopt(self._winner)
            cache.save(self._name, repr(self.schedule).encode())
        self._winner(frame)

    def _race(self, frame: Frame) -> Launch:
        times = {}
        with progress_bar(len(self._candidates), self._progress, "tuning") as bar:
            for launch in self._candidates:
                launch(frame)
                times[launch] = min(
                    self._runner.seconds(partial(launch, frame), frame.stream) for _ in range(_REPEATS)
                )
                bar.update()
        return min(times, key=times.__getitem__)


def _reaches(step: Step) -> dict[str, range]:
    """The bytes of each output that the step touches, relative to its element 0."""
    spec, layout = step.spec, step.layout
    reach: dict[str, list[int]] = {step.buffers[store.buffer]: [] for store in spec.stores}
    for buffer, offset in _accesses(step):
        if step.buffers[buffer] in reach:
            spans = [
                axis.strides[offset.value] * (axis.extent - 1) for group in layout.groups for axis in group
            ]
            origin, size = layout.origins[offset.value], itemsize(spec.buffers[buffer])
            low = origin + sum(min(span, 0) for span in spans)
            high = origin + sum(max(span, 0) for span in spans)
            reach[step.buffers[buffer]] += [low * size, (high + 1) * size]
    return {name: range(min(ends), max(ends)) for name, ends in reach.items()}


def _with_stand_ins(step: Step, frame: Frame) -> Frame:
    """The frame with fresh memory for each output, so that trials cannot spoil a `+=` or an in-place one."""
    trial = replace(frame, addresses=dict(frame.addresses), owners=dict(frame.owners))
    for name, reach in _reaches(step).items():
        trial.owners[name], start = frame.allocate(len(reach) + _SLACK)
        first = start - reach.start
        trial.addresses[name] = first + (frame.addresses[name] - first) % _SLACK
    return trial
