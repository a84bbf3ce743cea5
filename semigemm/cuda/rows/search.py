"""Runs a `Frontier`. One launch makes many rounds, and the host decides between launches whether to go on."""

from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import aligned_starts
from semigemm.cuda.kernels.module import Geometry
from semigemm.cuda.launch import Runner, head_packer, packed_words
from semigemm.cuda.rows.frontier import ARRAYS, COUNTS, STATUS, Search, sources_of
from semigemm.cuda.schedules import WARP
from semigemm.errors import DeviceError
from semigemm.planning.paths.frontier import Frontier
from semigemm.runtime.backend import Frame
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize

MOST_CELLS = 2**24  # of the sources that are searched at once, which bounds the scratch memory
_THREADS = 1024
_FEWEST_ROUNDS, _MOST_ROUNDS = 16, 1024  # of one launch; Ctrl-C is seen between two


class FrontierLaunch:
    def __init__(self, frontier: Frontier, device: Device, runner: Callable[[], Runner]) -> None:
        assert frontier.spec.is_selective, "any other frontier is an offer, which is declined"
        self._frontier, self._runner, vertices = frontier, runner, frontier.vertices
        if vertices >= 2**31 or vertices.bit_length() + frontier.edges.bit_length() > 63:
            raise DeviceError(f"a GPU cannot number {vertices:,} vertices and their edges; use the CPU")
        team = min(WARP, 1 << max(frontier.sizes[3] - 1, 0).bit_length())
        self.schedule = Search(team, min(_THREADS, device.threads_per_block))
        self._layers = min(frontier.sources, max(1, MOST_CELLS // vertices))
        cells, most_blocks = self._layers * vertices, device.multiprocessors if device.can_cooperate else 1
        blocks = min(most_blocks, ceil_div(cells * team, self.schedule.threads))
        share = ceil_div(cells, blocks)
        self._words = {
            "BLOCKS": blocks,
            "VERTICES": vertices,
            "SHARE": share,
            "ENTRY_BITS": frontier.edges.bit_length(),
            "LAST_LEVEL": vertices.bit_length() + 1,
        }

        # The scratch memory. The status and the counts come first, so that one call clears both.
        lengths = COUNTS, blocks * COUNTS, 2 * blocks * share, blocks * share, cells, cells
        sizes = {name: n * itemsize(ARRAYS[name]) for name, n in zip(ARRAYS, lengths, strict=True)}
        sizes |= {f"offered{at}": cells * itemsize(own.dtype) for at, own in enumerate(frontier.spec.own)}
        *offsets, self.scratch = aligned_starts(sizes.values())
        self._offsets = dict(zip(map(str.upper, sizes), offsets, strict=True))
        self._head = head_packer(frontier.buffers, frontier.parameters, frontier.spec.parameters)

    @cached_property
    def _ready(self) -> dict[str, tuple[Callable[[bytes, int], None], list[str]]]:
        """What launches each kernel, and the keys of its own words."""
        blocks, sources, ready = self._words["BLOCKS"], sources_of(self._frontier.spec, self.schedule), {}
        for name, source in zip(("rounds", "look", "store"), sources, strict=True):
            geometry = Geometry((blocks, 1), self.schedule.threads, 0, name == "rounds" and blocks > 1)
            ready[name] = self._runner().launcher(source, geometry), [key for key, _ in source.words]
        return ready

    def __call__(self, frame: Frame) -> None:
        frontier = self._frontier
        _owner, scratch = frame.allocate(self.scratch)
        head = self._head(frame)
        words = self._words | {key: scratch + offset for key, offset in self._offsets.items()}

        def launch(name: str, **more: int) -> None:
            queue, keys = self._ready[name]
            queue(head + packed_words([(words | more)[key] for key in keys]), frame.stream)

        for first in range(0, frontier.sources, self._layers):
            layers = min(self._layers, frontier.sources - first)
            words |= {"FIRST_LAYER": first, "LAYERS": layers, "CELLS": layers * frontier.vertices}
            launch("store", DIVERGES=self._search(launch, scratch, frame.stream))

    def _search(self, launch: Callable[..., None], status: int, stream: int) -> bool:
        """Runs rounds until they improve nothing, and says whether they diverge instead."""
        runner, found, rounds = self._runner(), np.empty(len(STATUS), np.int64), 0
        limit = 2 * self._frontier.vertices + 1  # which is enough to reach a NaN, and to spread it
        while rounds < limit:
            first, rounds = rounds, min(limit, rounds + min(max(rounds, _FEWEST_ROUNDS), _MOST_ROUNDS))
            runner.clear(status, found.itemsize if first else self._offsets["LISTS"], stream)
            launch("rounds", FIRST_ROUND=first, LAST_ROUND=rounds)
            runner.read(status, found, stream)
            has_ended = found[STATUS.index("latest")] < rounds

            # Only an edge that makes a path better, such as a negative one, can close a cycle.
            if found[STATUS.index("has_gained")] and (has_ended or rounds.bit_count() == 1):
                for level in range(self._words["LAST_LEVEL"] + 1):
                    launch("look", LEVEL=level)
                runner.read(status, found, stream)
            if has_ended or found[STATUS.index("has_cycle")]:
                return bool(found[STATUS.index("has_cycle")])
        return True

    def identity(self) -> Hashable:
        return tuple(source.text for source in sources_of(self._frontier.spec, self.schedule))

    def sources(self) -> list[str]:
        frontier = self._frontier
        heading = f"{frontier.title}\n{self.schedule}"
        return [source.text for source in sources_of(frontier.spec, self.schedule, frontier.buffers, heading)]
