"""The properties of a GPU from which schedules are chosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """The defaults stand in where there is no GPU, so that steps can still be explained."""

    name: str = "the stand-in for a GPU"
    capability: tuple[int, int] = (9, 0)
    multiprocessors: int = 128
    threads_per_block: int = 1024
    threads_per_multiprocessor: int = 2048
    registers: int = 65536  # of a multiprocessor
    shared_per_block: int = 227 * 1024
    shared_per_multiprocessor: int = 228 * 1024
    bytes_per_cycle: float = 1600.0  # of device memory, in a multiprocessor's cycles
    float64_slowdown: int = 2
    can_cooperate: bool = True  # whether it has launches whose blocks are sure to run at once
