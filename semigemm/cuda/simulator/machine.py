"""The simulated GPU.

A kernel becomes a generator that yields wherever threads act together. Each warp then runs as far ahead of
the others as the barriers allow, and asynchronous copies land as late as they may, so a missing barrier or
wait gives a wrong answer on every run. Threads that disagree on a barrier raise. So do blocks that would wait
for ever: only those of a cooperative launch run together, each as far ahead as it may.
"""

import ast
import ctypes
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.module import Geometry, Source
from semigemm.cuda.schedules import WARP
from semigemm.cuda.simulator import arithmetic, memory, warp
from semigemm.cuda.simulator.memory import Index, Pointer

_FROM_MEMORY = "atomic_add compare_and_swap copy fence pointer prefetch registers reinterpret reload"
_FROM_MEMORY += " rounded_to_float16 rounded_to_bfloat16 ticket"
_Meeting = tuple[Pointer, int]
"""A counter, and the number that a block waits for it to reach."""


@dataclass
class _Thread:
    number: int
    steps: Generator[tuple[Any, ...], Any, None]
    waiting: tuple[Any, ...] = ()  # the name, line and arguments of a joint call; empty once it has returned
    copies: list[list[tuple[int, bytes]]] = field(default_factory=lambda: [[]])  # the last group is open


class Block:
    """One block of a launch: its shared memory, its threads and the names that its kernel sees."""

    def __init__(self, shared_bytes: int) -> None:
        self.memory = memory.junk(shared_bytes)
        self.cuda = SimpleNamespace(threadIdx=SimpleNamespace(x=0), blockIdx=SimpleNamespace(x=0, y=0))
        self.names = arithmetic.TWINS | {name: getattr(memory, name) for name in _FROM_MEMORY.split()}
        self.names |= {
            name: getattr(self, name)
            for name in ("cuda", "shared", "copy_async", "commit_copies", "wait_for_copies")
        }

    def shared(self, offset: int, pitch: int, dtype: str) -> Pointer:
        return Pointer(ctypes.addressof(self.memory) + offset, dtype, pitch, self.memory)

    def copy_async(
        self, tile: Pointer, to: Index, array: Pointer, at: Index, size: int, inside: bool
    ) -> None:
        content = ctypes.string_at(array.at(at, size), size) if inside else bytes(size)
        ctypes.memmove(tile.at(to, size), memory.junk(size), size)
        self._running.copies[-1].append((tile.at(to, size), content))

    def commit_copies(self) -> None:
        self._running.copies.append([])

    def wait_for_copies(self, pending: int) -> None:
        while len(self._running.copies) > pending + 1:
            for address, content in self._running.copies.pop(0):
                ctypes.memmove(address, content, len(content))

    def run(self, position: tuple[int, ...], threads: int, words: list[int]) -> Iterator[_Meeting]:
        """Pauses wherever the block meets others."""
        self.cuda.blockIdx.x, self.cuda.blockIdx.y = position
        everyone = [_Thread(number, self.names["kernel"](words)) for number in range(threads)]
        results: list[Any] | None = [None] * threads
        while results:
            for first in range(0, threads, WARP):
                self._run_warp(everyone[first : first + WARP], results[first : first + WARP])
            results = _together(everyone, warp.OF_A_BLOCK)
            if everyone[0].waiting[:1] == ("meet",):
                counter, arrivals = everyone[0].waiting[2:]
                counter[0] += 1
                yield counter, arrivals
                results = [None] * threads

    def _run_warp(self, lanes: list[_Thread], results: list[Any] | None) -> None:
        while results:
            for self._running, result in zip(lanes, results, strict=True):
                self.cuda.threadIdx.x = self._running.number
                try:
                    self._running.waiting = self._running.steps.send(result)
                except StopIteration:
                    self._running.waiting = ()
            results = _together(lanes, warp.OF_A_WARP)


def _run_blocks(blocks: list[Iterator[_Meeting]]) -> None:
    """Runs the last block that need not wait, until all have ended."""
    meetings: dict[Iterator[_Meeting], _Meeting | None] = dict.fromkeys(blocks)
    while meetings:
        free = [block for block, meeting in meetings.items() if not meeting or meeting[0][0] >= meeting[1]]
        if not free:
            raise RuntimeError("blocks wait for one that will never arrive")
        meetings[free[-1]] = next(free[-1], None)
        if meetings[free[-1]] is None:
            del meetings[free[-1]]


def _together(threads: list[_Thread], calls: dict[str, Any]) -> list[Any] | None:
    """Makes the joint call at which the threads wait, if it is one of `calls`."""
    places = {thread.waiting[:2] for thread in threads}
    if len(places) > 1:
        raise RuntimeError(f"threads that must act together have diverged: {sorted(places)}")
    [place] = places
    return (
        calls[place[0]]([thread.waiting[2:] for thread in threads]) if place and place[0] in calls else None
    )


class _Yielding(ast.NodeTransformer):
    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        """The twins stand in for the primitives."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = ast.unparse(node.func).removeprefix("cuda.")
        if name not in {*warp.OF_A_BLOCK, *warp.OF_A_WARP, "meet"}:
            return node
        return ast.Yield(ast.Tuple([ast.Constant(name), ast.Constant(node.lineno), *node.args], ast.Load()))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """A kernel whose threads never act together must be a generator too."""
        self.generic_visit(node)
        node.body += ast.parse("yield from ()").body
        return node


@lru_cache(256)
def _as_generator(source: str) -> CodeType:
    return compile(
        ast.fix_missing_locations(_Yielding().visit(ast.parse(source))), "<simulated kernel>", "exec"
    )


class Simulator:
    """A small device whose memory is the host's."""

    device = Device("the simulator", multiprocessors=2, threads_per_block=64, threads_per_multiprocessor=128)

    def launcher(self, source: Source, geometry: Geometry) -> Callable[[bytes, int], None]:
        if geometry.is_cooperative and prod(geometry.blocks) > self.device.multiprocessors:
            raise RuntimeError("the blocks of a cooperative launch may not all run at once")

        def started(position: tuple[int, ...], words: bytes) -> Iterator[_Meeting]:
            block = Block(geometry.shared)
            exec(_as_generator(source.text), block.names)
            return block.run(position, geometry.threads, np.frombuffer(words, np.int64).tolist())

        def launch(words: bytes, stream: int) -> None:
            blocks = (started(position, words) for position in np.ndindex(*geometry.blocks))
            with np.errstate(all="ignore"):
                for at_once in [list(blocks)] if geometry.is_cooperative else ([block] for block in blocks):
                    _run_blocks(at_once)

        return launch

    def seconds(self, work: Callable[[], None], stream: int) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def allocate(self, size: int, stream: int) -> tuple[Any, int]:
        owner = memory.junk(size)
        return owner, ctypes.addressof(owner)

    def read(self, address: int, into: np.ndarray, stream: int) -> None:
        ctypes.memmove(into.ctypes.data, address, into.nbytes)

    def write(self, address: int, source: np.ndarray, stream: int) -> None:
        ctypes.memmove(address, source.ctypes.data, source.nbytes)

    def clear(self, address: int, size: int, stream: int) -> None:
        ctypes.memset(address, 0, size)

    def order(self, first: int, then: int) -> None:
        """Every launch has finished by the time that it returns."""

    def lane(self, size: int) -> tuple[np.ndarray, int]:
        return np.empty(size, np.uint8), 0

    def wait(self, stream: int) -> None:
        """Nothing is ever still running."""

    def free_memory(self) -> int:
        return 2**32
