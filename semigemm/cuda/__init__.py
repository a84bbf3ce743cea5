"""The CUDA back end. The names here are the schedules that `schedule=` takes."""

from semigemm.cuda.schedules import Batched, Cooperative, Generic, Mma, Nested, Strips, Team, Tiled, Windowed

__all__ = ["Batched", "Cooperative", "Generic", "Mma", "Nested", "Strips", "Team", "Tiled", "Windowed"]
