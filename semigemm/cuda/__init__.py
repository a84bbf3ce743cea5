"""The CUDA back end. The names here are the schedules that `schedule=` takes."""

from semigemm.cuda.schedules import Batched, Generic, Mma, Tiled

__all__ = ["Batched", "Generic", "Mma", "Tiled"]
