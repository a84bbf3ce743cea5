"""A ring of stages in shared memory, which one thread fills and the other warpgroups consume.

Each stage has two barriers. `full` ends a phase when the stage's bytes have landed, and `empty` when every
warp that reads them has finished. Both sides go round the ring, and flip a parity at each lap.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from semigemm.cuda.kernels.limits import REGISTERS_PER_THREAD
from semigemm.cuda.kernels.module import Module
from semigemm.cuda.schedules import WARP, WARPGROUP

# Where several warpgroups consume, the producer's gives them its registers. This is each thread's share, in
# the producer's and in theirs. Together they are those of a block that has a multiprocessor to itself.
_SHARES = {2: (40, 232), 3: (32, 160), 4: (32, 112)}


def registers_for(consumers: int) -> int:
    """The registers of a thread that consumes, where so many warpgroups do."""
    return _SHARES[consumers][1] if consumers > 1 else REGISTERS_PER_THREAD


@dataclass(frozen=True)
class Ring:
    stages: int
    stage_bytes: int
    consumers: int  # warpgroups of a block
    cluster: int = 1  # blocks that fill one another's stages

    @property
    def size(self) -> int:
        """The bytes of its stages, which start shared memory."""
        return self.stages * self.stage_bytes

    @property
    def barrier_bytes(self) -> int:
        return 16 * self.stages

    def start(self, out: Module, barriers: int) -> None:
        """Makes the barriers, at this offset in shared memory."""
        out.define(
            "tiles in shared memory at once, and their size", STAGES=self.stages, STAGE_BYTES=self.stage_bytes
        )
        out.define("the first of each kind of barrier", FULL=barriers, EMPTY=barriers + 8 * self.stages)
        out.define("threads that multiply", CONSUMERS=self.consumers * WARPGROUP)
        with out.block("if thread == 0:"):
            with out.unrolled("each", "STAGES"):
                out("new_barrier(FULL + 8 * each, 1)")
                out(f"new_barrier(EMPTY + 8 * each, {self.cluster * self.consumers * WARPGROUP // WARP})")
            out("publish_barriers()")
        out("sync_cluster()" if self.cluster > 1 else "cuda.syncthreads()")
        out("stage, lap, lane = narrow(0), narrow(0), thread & 31")
        out("warp = from_lane(narrow(thread >> 5), 0)  # so the compiler knows that lanes agree on it")

    @contextmanager
    def producer(self, out: Module) -> Iterator[None]:
        with out.block("if warp >= CONSUMERS >> 5:"):
            if self.consumers > 1:
                out(f"keep_registers({_SHARES[self.consumers][0]})")
            with out.block("if thread == CONSUMERS:"):
                yield
            self._leave(out)

    @contextmanager
    def consumer(self, out: Module) -> Iterator[None]:
        with out.block("else:"):
            if self.consumers > 1:
                out(f"take_registers({_SHARES[self.consumers][1]})")
            yield
            self._leave(out)

    def _leave(self, out: Module) -> None:
        if self.cluster > 1:
            out("sync_cluster()  # no block may end while another can still arrive at its barriers")

    @contextmanager
    def filling(self, out: Module) -> Iterator[None]:
        """Inside, the producer fetches a stage's boxes to `tile`, with the barrier `full`."""
        out("""
            wait_for_phase(EMPTY + 8 * stage, lap ^ 1)
            tile, full = stage * STAGE_BYTES, FULL + 8 * stage
            expect_bytes(full, STAGE_BYTES)
        """)
        yield
        self.advance(out)

    def wait(self, out: Module) -> None:
        out("wait_for_phase(FULL + 8 * stage, lap)", "tile = narrow(stage * STAGE_BYTES)")

    def release(self, out: Module, stage: str) -> None:
        """Says that the warp has finished with a stage."""
        if self.cluster > 1:
            with out.block(f"if lane < {self.cluster}:"):
                out(f"arrive_in_block(EMPTY + 8 * {stage}, lane)")
        else:
            with out.block("if lane == 0:"):
                out(f"arrive(EMPTY + 8 * {stage})")

    def advance(self, out: Module) -> None:
        out("lap = narrow(where(stage == STAGES - 1, lap ^ 1, lap))")
        out("stage = narrow(where(stage == STAGES - 1, 0, stage + 1))")
