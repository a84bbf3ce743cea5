"""A simulated GPU whose blocks are large enough for warpgroups, and run in clusters.

The last warp that can run always does, so a producer is as far ahead as its barriers allow. Boxes land only
when no warp can run. So a stage that is read too soon, or freed too soon, goes wrong on every run.
"""

import ast
import re
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import numpy as np

from semigemm.cuda.kernels.module import Geometry, Source, TensorMap
from semigemm.cuda.schedules import WARP
from semigemm.cuda.simulator import hopper, warp
from semigemm.cuda.simulator.machine import Block, Simulator

_OF_PRODUCTS = ("begin_products", "commit_products", "wait_for_products", "wgmma", "wgmma_from_registers")
_PAUSES = {*warp.OF_A_WARP, *_OF_PRODUCTS, "syncthreads", "sync_cluster", "wait_for_phase"}
_AT_ONCE = "arrive arrive_in_block expect_bytes fetch_box fetch_box_for_all new_barrier publish_barriers"
_FOR_THE_COMPILER = ("keep_registers", "settle", "take_registers")


@dataclass
class _Warp:
    block: "_Member"
    first: int  # thread
    lanes: list[Generator[tuple[Any, ...], Any, None]]
    waiting: list[tuple[Any, ...]] = field(
        default_factory=lambda: [()] * WARP
    )  # empty for one that has ended
    products: hopper.Products = field(default_factory=hopper.Products)

    def resume(self, results: dict[int, Any]) -> None:
        for lane, result in results.items():
            self.block.cuda.threadIdx.x = self.first + lane
            try:
                self.waiting[lane] = self.lanes[lane].send(result)
            except StopIteration:
                self.waiting[lane] = ()

    def step(self) -> bool:
        """Runs to the next pause, and says whether it could."""
        calls = self.waiting
        passed = [
            lane
            for lane, call in enumerate(calls)
            if call[:1] == ("wait_for_phase",) and self.block.barriers[call[2]].has_passed(call[3])
        ]
        name = calls[0][0] if calls[0] and all(call[:2] == calls[0][:2] for call in calls) else ""
        if passed:
            self.resume(dict.fromkeys(passed))
        elif name in warp.OF_A_WARP:
            self.resume(dict(enumerate(warp.OF_A_WARP[name]([call[2:] for call in calls]))))
        elif name in _OF_PRODUCTS:
            self._on_products(name, [call[2:] for call in calls])
            self.resume(dict.fromkeys(range(WARP)))
        else:
            return False
        return True

    def _on_products(self, name: str, calls: warp.Calls) -> None:
        if name == "begin_products":
            self.products.is_fenced = True
        elif name == "commit_products":
            self.products.groups.append([])
        elif name == "wait_for_products":
            self.products.wait(*calls[0])
        else:
            first = calls[0]
            sums, row, adds = first[:3]
            left, right, dtype = first[3:-4], first[-4:-1], first[-1]
            memory, top = self.block.memory, self.first // WARP % 4 * 16

            def sides() -> tuple[np.ndarray, np.ndarray]:
                columns = hopper.matrix_at(memory, right[0], right[1], right[2], range(4 * sums.pitch))
                if name == "wgmma":
                    return hopper.matrix_at(memory, left[0], left[1], left[2], range(top, top + 16)), columns
                return hopper.matrix_in([call[3:5] for call in calls]), columns

            self.products.start([call[0] for call in calls], row, adds, sides, dtype)


class _Member(Block):
    """A block of a cluster, with the twins of the primitives at which a thread does not pause."""

    def __init__(self, cluster: "_Cluster", position: tuple[int, int], code: CodeType) -> None:
        super().__init__(cluster.geometry.shared)
        self.cluster = cluster
        self.cuda.blockIdx.x, self.cuda.blockIdx.y = position
        self.barriers: dict[int, hopper.Barrier] = {}
        self._unpublished: dict[int, hopper.Barrier] = {}
        self.names |= {name: getattr(self, name) for name in _AT_ONCE.split()}
        self.names |= dict.fromkeys(_FOR_THE_COMPILER, lambda *arguments: None)
        exec(code, self.names)
        self.warps = [
            _Warp(self, first, [self.names["kernel"](cluster.words) for _ in range(WARP)])
            for first in range(0, cluster.geometry.threads, WARP)
        ]

    @property
    def has_ended(self) -> bool:
        return not any(call for each in self.warps for call in each.waiting)

    def new_barrier(self, barrier: int, arrivals: int) -> None:
        self.shared(barrier, 0, "int64").at(0, 8)
        self._unpublished[barrier] = hopper.Barrier(arrivals)

    def publish_barriers(self) -> None:
        self.barriers |= self._unpublished

    def arrive(self, barrier: int) -> None:
        self.barriers[barrier].note(arrivals=1)

    def arrive_in_block(self, barrier: int, rank: int) -> None:
        if self.cluster.blocks[rank].has_ended:
            raise RuntimeError("a block arrives at a barrier of one that has ended")
        self.cluster.blocks[rank].arrive(barrier)

    def expect_bytes(self, barrier: int, size: int) -> None:
        self.barriers[barrier].note(1, size)

    def fetch_box(self, to: int, word: int, corner: tuple[int, ...], barrier: int) -> None:
        lines = hopper.box_at(self.cluster.words, word, corner)
        hopper.put_box(self.memory, to, hopper.junk_like(lines))
        self.cluster.boxes.append(partial(self._land, to, lines, self.barriers[barrier]))

    def fetch_box_for_all(
        self, to: int, word: int, corner: tuple[int, ...], barrier: int, blocks: int
    ) -> None:
        for rank in range(blocks):
            self.cluster.blocks[rank].fetch_box(to, word, corner, barrier)

    def _land(self, to: int, lines: np.ndarray, barrier: hopper.Barrier) -> None:
        hopper.put_box(self.memory, to, lines)
        barrier.note(expected_bytes=-lines.nbytes)


class _Cluster:
    def __init__(
        self, code: CodeType, geometry: Geometry, positions: list[tuple[int, int]], words: bytes
    ) -> None:
        self.geometry, self.words = geometry, np.frombuffer(words, np.int64).tolist()
        self.boxes: deque[Callable[[], None]] = deque()  # that are on their way
        self.blocks = [_Member(self, position, code) for position in positions]

    def run(self) -> None:
        warps = sorted((each for block in self.blocks for each in block.warps), key=lambda each: -each.first)
        meetings = [("sync_cluster", warps), *(("syncthreads", block.warps) for block in self.blocks)]
        for each in warps:
            each.resume(dict.fromkeys(range(WARP)))
        while not all(block.has_ended for block in self.blocks):
            if any(each.step() for each in warps) or any(_met(*meeting) for meeting in meetings):
                continue
            if not self.boxes:
                places = {call[:2] for each in warps for call in each.waiting}
                raise RuntimeError(f"threads would wait for ever: {sorted(places)}")
            self.boxes.popleft()()
        if self.boxes:
            raise RuntimeError("a block has ended before its boxes landed")


def _met(name: str, warps: list[_Warp]) -> bool:
    """Lets the warps go on, if all their threads have come to a barrier of this name."""
    has_met = all(call[:1] == (name,) for each in warps for call in each.waiting)
    for each in warps if has_met else ():
        each.resume(dict.fromkeys(range(WARP)))
    return has_met


class _Pausing(ast.NodeTransformer):
    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        """The twins stand in for the primitives."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = ast.unparse(node.func).removeprefix("cuda.")
        pause = ast.Tuple([ast.Constant(name), ast.Constant(node.lineno), *node.args], ast.Load())
        return ast.Yield(pause) if name in _PAUSES else node


@lru_cache(64)
def _as_generator(source: str) -> CodeType:
    return compile(
        ast.fix_missing_locations(_Pausing().visit(ast.parse(source))), "<simulated kernel>", "exec"
    )


class HopperSimulator(Simulator):
    """It runs kernels that have no `wgmma` as the small simulator does."""

    device = replace(Simulator.device, threads_per_block=1024, threads_per_multiprocessor=2048)

    def tensor_map(self, tensor: TensorMap, address: int) -> bytes:
        return hopper.encoded(tensor, address)

    def launcher(self, source: Source, geometry: Geometry) -> Callable[[bytes, int], None]:
        if "wgmma" not in source.text:
            return super().launcher(source, geometry)
        size = int(next(iter(re.findall(r"^CLUSTER_BLOCKS = (\d+)", source.text, re.MULTILINE)), 1))
        if geometry.blocks[0] % size:
            raise RuntimeError("the grid is not a whole number of clusters")

        def launch(words: bytes, stream: int) -> None:
            with np.errstate(all="ignore"):
                for cluster, y in np.ndindex(geometry.blocks[0] // size, geometry.blocks[1]):
                    positions = [(cluster * size + rank, y) for rank in range(size)]
                    _Cluster(_as_generator(source.text), geometry, positions, words).run()

        return launch
