"""Writes one fold of a cell: its loops, and the merge of the lanes that share them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from semigemm.cuda.sweeps.module import Known, SweepModule
from semigemm.cuda.sweeps.positions import SHORT
from semigemm.cuda.sweeps.spreads import TERMS_A_LANE, Folding
from semigemm.cuda.sweeps.widths import index_source
from semigemm.planning.sweeps.sweep import Fold, Loop
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import Expr, walk
from semigemm.semiring.accumulator import Accumulator

_LONG_TERM = 100  # nodes, beyond which unrolling a loop only slows its compile
_UNROLL = 8
_CHAINS = 4  # at most: see `chains_of`


@dataclass(frozen=True)
class FoldWriter:
    """A fold, whose names end in `label`. The thread is number `lane` of the cell's `lanes`."""

    out: SweepModule
    fold: Fold
    folding: Folding
    lanes: int
    label: str

    @property
    def accumulator(self) -> Accumulator:
        assert self.fold.accumulator
        return self.fold.accumulator

    @property
    def state(self) -> dict[Expr, str]:
        fields = self.accumulator.state if self.fold.accumulator else ()
        return {field: f"{field.value}_{self.label}" for field in fields}

    @property
    def results(self) -> list[str]:
        return [result.value for result in self.fold.results]

    def write_alone(self, known: Known, known_in_loop: Known) -> None:
        """The whole fold, by one thread."""
        if self.fold.guard is not TRUE:
            self.out.assign(self.results, self.fold.otherwise, known)
        with self.out.only_if(self.fold.guard, known):
            if self.fold.accumulator:
                self.start()
                self.take_terms(known_in_loop)
            self.finish(known)

    def start(self) -> None:
        self.out.assign(list(self.state.values()), self.accumulator.init)

    def finish(self, known: Known) -> None:
        self.out.assign(self.results, self.fold.outputs, {**known, **self.state})

    def take_terms(self, known: Known) -> None:
        """Steps the state, which has just been started, through this lane's terms."""
        if (chains := chains_of(self.fold, self.folding)) > 1:
            self._take_in_chains(known, chains)
            return
        with ExitStack() as loops:
            for at, loop in enumerate(self.fold.loops):
                is_last = at == len(self.fold.loops) - 1
                if is_last and self.folding.turns:
                    loops.enter_context(self.unrolled_turns())
                else:
                    is_plain = not self.folding.is_rare and len(walk(self.fold.update)) <= _LONG_TERM
                    unroll = _UNROLL if is_last and is_plain else 1
                    lanes = self.lanes if at == self.folding.divided else 1
                    loops.enter_context(rolled_turns(self.out, loop, known, lanes, unroll))
            self.out.assign(list(self.state.values()), self.fold.update, {**known, **self.state})

    def _take_in_chains(self, known: Known, chains: int) -> None:
        out, state = self.out, self.state
        out(f"# The terms go to {chains} states in turn, so that none waits for the one before it.")
        out(*(f'{name}_chains = registers(1, {chains}, "{field.dtype}")' for field, name in state.items()))
        with out.unrolled("chain", chains):
            out(*(f"{name}_chains[chain] = {name}" for name in state.values()))
        with self.unrolled_turns():
            own = {field: f"{name}_chains[turn % {chains}]" for field, name in state.items()}
            out.assign(list(own.values()), self.fold.update, {**known, **own})
        out(*(f"{name} = {name}_chains[0]" for name in state.values()))
        with out.unrolled("chain", chains - 1):
            pairs = zip(self.accumulator.other, state.values(), strict=True)
            others = {field: f"{name}_chains[chain + 1]" for field, name in pairs}
            out.assign(list(state.values()), self.accumulator.merge, state | others)

    @property
    def turns(self) -> str:
        """The name of the constant that counts a lane's turns of the unrolled loop."""
        name = f"TURNS_{self.label}"
        self.out.define(f"the terms of fold {self.label} that a thread unrolls", **{name: self.folding.turns})
        return name

    @contextmanager
    def unrolled_turns(self) -> Iterator[None]:
        out, loop = self.out, self.fold.loops[-1]
        lanes = self.lanes if self.folding.divided == len(self.fold.loops) - 1 else 1
        with out.unrolled("turn", self.turns):
            out.set_index(loop, "turn" if lanes == 1 else f"lane + turn * {lanes}")
            if self.folding.length % lanes:
                with out.block(f"if {loop.index.value} < {out.value(loop.most)}:"):
                    yield
            else:
                yield

    def merge_lanes(self) -> None:
        """Leaves the state of all the cell's terms in each of its lanes."""
        out, state = self.out, self.state
        others = {field: f"{field.value}_{self.label}" for field in self.accumulator.other}
        with out.unrolled("level", self.lanes.bit_length() - 1):
            pairs = zip(others.values(), state.values(), strict=True)
            out(*(f"{other} = shuffle({own}, 1 << level)" for other, own in pairs))
            out.assign(list(state.values()), self.accumulator.merge, state | others)


def chains_of(fold: Fold, folding: Folding) -> int:
    """The number of states among which a lane deals its terms."""
    return max(1, min(_CHAINS, folding.turns // TERMS_A_LANE)) if len(fold.loops) == 1 else 1


@contextmanager
def rolled_turns(
    out: SweepModule, loop: Loop, known: Known, lanes: int = 1, unroll: int = 1
) -> Iterator[None]:
    """The turns of a loop that fall to the thread, as one of so many `lanes`."""
    count, index = length_of(out, loop, known), loop.index.value
    if lanes == 1:
        with out.block(f"for {index} in loop({index_source(loop, count)}, {unroll}):"):
            yield
        return
    turns = index_source(loop, f"({count} - lane + {lanes - 1}) >> {lanes.bit_length() - 1}")
    with out.block(f"for turn in loop({turns}, {unroll}):"):
        out.set_index(loop, f"lane + turn * {lanes}")
        yield


def length_of(out: SweepModule, loop: Loop, known: Known) -> str:
    """The source of a loop's count, or of 0 if that is negative."""
    count = out.value(loop.count, known)
    if loop.count is loop.most:
        return count
    return f"maximum({count}, 0)" if loop.count.dtype == SHORT else index_source(loop, f"maximum({count}, 0)")
