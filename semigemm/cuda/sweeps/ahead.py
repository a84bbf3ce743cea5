"""Writes the loads that one phase makes ahead of time, which `early` has found."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from semigemm.cuda.sweeps.early import Needs
from semigemm.cuda.sweeps.folds import FoldWriter
from semigemm.cuda.sweeps.module import SweepModule
from semigemm.cuda.sweeps.spreads import Early
from semigemm.cuda.sweeps.widths import index_source, machine_dtype
from semigemm.scalar.expr import Expr

_PREFETCHED_STEPS = 6


class EarlyWriter:
    """The early values of phase number `number`. The indices of the thread's cell must be at hand."""

    def __init__(
        self, out: SweepModule, number: int, values: Sequence[Early], folds: Sequence[FoldWriter]
    ) -> None:
        self._out, self._folds = out, folds
        self._names = {
            early: f"{'fetched' if early.is_fetched else 'held'}{number}_{at}"
            for at, early in enumerate(values)
        }
        self._held = [early for early in values if not early.is_fetched]
        self.fetched = [early for early in values if early.is_fetched]

    def known(self, fold: int | None = None) -> dict[Expr, str]:
        """The values that are at hand in the phase, or inside the loop of one of its folds."""
        return self._sources(self._names, fold)

    def prepare(self) -> None:
        """Loads what is held, and fetches for the first step."""
        for early, name in self._names.items():
            for array in [name, f"next_{name}"] if early.is_fetched else [name]:
                if early.fold is not None:
                    turns = self._folds[early.fold].turns
                    self._out(f'{array} = registers(1, {turns}, "{machine_dtype(early.expr)}")')
        for early in self._held:
            with self._each_copy(early) as name, self._out.speculating():
                self._out.assign([name], [early.expr])
        if self.fetched:
            self._fetch(index_source(self._out.spec.steps, "0"))

    def advance(self) -> None:
        """Takes what was fetched for this step, and fetches for the next."""
        for early in self.fetched:
            with self._each_copy(early) as name:
                self._out(f"{name} = next_{name}")
        self._fetch(self._step_after(1))

    def prefetch(self) -> None:
        out, steps = self._out, self._out.spec.steps
        wanted = {x: Needs([x.expr], ()).prefetched(out.spec.batch, steps) for x in self.fetched}
        if any(wanted.values()):
            out(f"later_step = {self._step_after(_PREFETCHED_STEPS)}")
        for early in filter(wanted.__getitem__, wanted):
            known = self._sources(self._held, early.fold) | {steps.index: "later_step"}
            with self._each_copy(early), out.speculating():
                for load in wanted[early]:
                    out.prefetch(load, known)

    def _step_after(self, count: int) -> str:
        """The source of the step that is so many on, or of the last."""
        steps = self._out.spec.steps
        later = index_source(steps, f"step + {count}")
        return index_source(steps, f"minimum({later}, {self._out.value(steps.count)} - 1)")

    def _fetch(self, step: str) -> None:
        out = self._out
        out(f"next_step = {step}")
        for early in self.fetched:
            with self._each_copy(early) as name, out.speculating():
                known = self._sources(self._held, early.fold) | {out.spec.steps.index: "next_step"}
                out.assign([f"next_{name}"], [early.expr], known)

    @contextmanager
    def _each_copy(self, early: Early) -> Iterator[str]:
        """Gives the source of an early value, inside the loop over its turns if it has any."""
        if early.fold is None:
            yield self._names[early]
        else:
            with self._folds[early.fold].unrolled_turns():
                yield f"{self._names[early]}[turn]"

    def _sources(self, values: Iterable[Early], fold: int | None) -> dict[Expr, str]:
        return {
            early.expr: self._names[early] + ("" if early.fold is None else "[turn]")
            for early in values
            if early.fold in (None, fold)
        }
