"""Why a schedule cannot run."""

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.module import Geometry, Grid

RESERVED_SHARED = 1024  # what the driver takes of a multiprocessor's shared memory for each block
REGISTERS_PER_THREAD = 255
_MOST_BLOCKS = 2**31 - 1, 2**16 - 1


class Unfit(Exception):
    """A schedule breaks the limit that the message names."""


def require(condition: object, limit: str) -> None:
    if not condition:
        raise Unfit(limit)


def require_powers_of_two(**sizes: int | tuple[int, ...]) -> None:
    for name, size in sizes.items():
        numbers = size if isinstance(size, tuple) else (size,)
        require(all(n & (n - 1) == 0 for n in numbers), f"{name} must be made of powers of two, not {size}")


def require_loads_for(threads: int, block: tuple[int, int, int]) -> None:
    fewest = min(block[:2]) * block[2]
    require(threads <= fewest, f"its {threads} threads must each load some of a side's {fewest} elements")


def require_registers(words: int) -> None:
    limit = REGISTERS_PER_THREAD
    require(words <= limit, f"a thread's tile needs {words} registers, and a thread has {limit}")


def require_room(grid: Grid, device: Device) -> None:
    require_launchable(grid.geometry, device, grid.variant.schedule.resident)


def require_launchable(geometry: Geometry, device: Device, resident: int = 1) -> None:
    threads = geometry.threads
    for needed, limit, what in [
        (threads, device.threads_per_block, "threads in a block"),
        (threads * resident, device.threads_per_multiprocessor, "threads on a multiprocessor"),
        (geometry.shared, device.shared_per_block, "bytes of shared memory in a block"),
        (geometry.blocks[0], _MOST_BLOCKS[0], "blocks"),
        (geometry.blocks[1], _MOST_BLOCKS[1], "splits"),
    ]:
        require(needed <= limit, f"it needs {needed:,} {what}, and {device.name} allows {limit:,}")
