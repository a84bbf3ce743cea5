"""The CUDA back end. The names here are the schedules that `schedule=` takes."""

from semigemm.cuda.schedules import (
    Batched,
    Cooperative,
    Generic,
    Mma,
    Nested,
    NestedWgmma,
    Strips,
    Team,
    Tiled,
    Wgmma,
    Windowed,
)

__all__ = [
    "Batched",
    "Cooperative",
    "Generic",
    "Mma",
    "Nested",
    "NestedWgmma",
    "Strips",
    "Team",
    "Tiled",
    "Wgmma",
    "Windowed",
]
