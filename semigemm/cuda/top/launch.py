"""A selection with its schedule: a kernel that makes runs, and another for each round of merging them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import aligned_starts
from semigemm.cuda.kernels.module import Geometry, Source
from semigemm.cuda.launch import Runner, head_packer, packed_words
from semigemm.cuda.top.merge import Merge
from semigemm.cuda.top.module import Kernel, SelectionModule
from semigemm.cuda.top.runs import Runs, capacity_for
from semigemm.planning.top.selection import Selection, SelectionSpec
from semigemm.runtime.backend import Frame
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize

MOST_QUEUED = 1024  # entries in a warp's shared memory
_LEAST_PIECE = 16  # times the queue's capacity, so that sorting it costs little beside the piece's terms
_WARPS = 32  # blocks of one warp that a multiprocessor holds
_MOST_BLOCKS = 1 << 20
_MANY_ROWS = 64  # of unequal length, for which runs that cover the longest waste more than idle warps do


@dataclass(frozen=True)
class Queues:
    """How a selection runs: a warp for each of the `pieces` of a row."""

    pieces: int
    tiles = ()

    def __str__(self) -> str:
        if self.pieces == 1:
            return "a warp and a queue for each row"
        return f"a warp and a queue for each of {self.pieces:,} pieces of a row, merged in pairs"


class Round(NamedTuple):
    """One launch: its kernel, its geometry, its words, and the entries that it leaves in scratch."""

    kernel: Kernel
    geometry: Geometry
    words: dict[str, int]
    left: int


class SelectionLaunch:
    """`splits` is the least number of pieces, if a user's schedule gives one."""

    def __init__(
        self, selection: Selection, splits: int | None, device: Device, runner: Callable[[], Runner]
    ) -> None:
        self._selection, self._runner = selection, runner
        longest, kept, kinds = selection.longest, selection.kept, selection.spec.ranking.dtypes
        width = ceil_div(longest, splits or _pieces(selection, device))
        is_large = capacity_for(min(kept, width), width) > MOST_QUEUED
        in_scratch = is_large and selection.is_ragged and selection.rows >= _MANY_ROWS
        if is_large and not in_scratch:
            width = MOST_QUEUED
        self.schedule = Queues(ceil_div(longest, width))
        self.rounds = self._rounds(width, Runs(in_scratch), device)

        # Rounds write to two areas of scratch in turn. Each area has an array for each field.
        areas = [max((each.left for each in self.rounds[first::2]), default=0) for first in range(2)]
        if in_scratch:  # the first round's queues lie where the second will write
            areas[1] = max(areas[1], self.rounds[0].words["BLOCKS"] * self.rounds[0].words["CAPACITY"])
        sizes = (entries * itemsize(dtype) for entries in areas for dtype in kinds)
        *offsets, self.scratch = aligned_starts(sizes)
        self._areas = offsets[: len(kinds)], offsets[len(kinds) :]
        self._head = head_packer(selection.buffers, selection.parameters, selection.spec.parameters)

    def _rounds(self, width: int, first: Runs, device: Device) -> list[Round]:
        rows, kept, count = self._selection.rows, self._selection.kept, self.schedule.pieces
        length, tasks = min(kept, width), rows * count
        capacity = capacity_for(length, width)
        shared = capacity * sum(map(itemsize, self._selection.spec.ranking.dtypes))
        words = {"TASKS": tasks, "PIECES": count, "WIDTH": width, "LENGTH": length, "CAPACITY": capacity}
        blocks, shared = (
            (min(tasks, _WARPS * device.multiprocessors), 0) if first.in_scratch else (tasks, shared)
        )
        rounds = [_round(first, blocks, shared, words, tasks * length if count > 1 else 0)]
        while count > 1:
            pairs, merged = ceil_div(count, 2), min(kept, 2 * length)
            words = {"TASKS": rows * 2 * pairs * length, "RUNS": count, "LENGTH": length, "MERGED": merged}
            left = rows * pairs * merged if pairs > 1 else 0
            rounds.append(_round(Merge(), ceil_div(words["TASKS"], Merge.threads), 0, words, left))
            count, length = pairs, merged
        return rounds

    @cached_property
    def _ready(self) -> list[tuple[Callable[[bytes, int], None], list[tuple[int, bool]]]]:
        """What launches each round, and its own words, each with whether it is an offset into scratch."""
        ready = []
        for number, each in enumerate(self.rounds):
            words = {key: (value, False) for key, value in each.words.items()}
            for name, area in (("TARGET", number % 2), ("SOURCE", 1 - number % 2)):
                words.update((f"{name}{at}", (offset, True)) for at, offset in enumerate(self._areas[area]))
            source = source_of(each.kernel, self._selection.spec)
            launch = self._runner().launcher(source, each.geometry)
            ready.append((launch, [words[key] for key, _ in source.words]))
        return ready

    def __call__(self, frame: Frame) -> None:
        ready = self._ready
        _owner, scratch = frame.allocate(self.scratch) if self.scratch else (None, 0)
        head = self._head(frame)
        for launch, words in ready:
            tail = packed_words([scratch + word if is_offset else word for word, is_offset in words])
            launch(head + tail, frame.stream)

    def identity(self) -> Hashable:
        return tuple(source_of(each.kernel, self._selection.spec).text for each in self.rounds[:2])

    def sources(self) -> list[str]:
        spec, names, title = self._selection.spec, self._selection.buffers, self._selection.title
        roles = zip(self.rounds, (str(self.schedule), "merges the runs"), strict=False)
        return [source_of(each.kernel, spec, names, f"{title}\n{role}").text for each, role in roles]


def _round(kernel: Kernel, blocks: int, shared: int, words: dict[str, int], left: int) -> Round:
    """A block takes several tasks if they are too many for a grid."""
    geometry = Geometry((min(blocks, _MOST_BLOCKS), 1), kernel.threads, shared)
    return Round(kernel, geometry, words | {"BLOCKS": geometry.blocks[0], "IS_FINAL": int(not left)}, left)


def _pieces(selection: Selection, device: Device) -> int:
    """Enough to give every multiprocessor its warps, unless the pieces would be short."""
    wanted = _WARPS * device.multiprocessors // selection.rows
    shortest = _LEAST_PIECE * capacity_for(selection.kept, selection.longest)
    return max(1, min(wanted, selection.longest // shortest))


@lru_cache(512)
def source_of(kernel: Kernel, spec: SelectionSpec, names: Sequence[str] = (), heading: str = "") -> Source:
    """With no names and no heading, this is the source that is compiled."""
    module = SelectionModule(spec, names)
    kernel.write(module)
    return module.finished(kernel.threads, heading)
