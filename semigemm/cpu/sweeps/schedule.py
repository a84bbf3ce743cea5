"""How a recurrence is run on the CPU."""

from dataclasses import dataclass
from typing import Literal, get_args

from semigemm.errors import DeviceError

Family = Literal["scalar", "cells", "terms", "batch"]
MOST_LANES, MOST_PARTS, _MOST_ROWS = 128, 256, 8


@dataclass(frozen=True)
class SweepSchedule:
    """What a vector's `lanes` take in a recurrence's kernel.

    - `scalar`: nothing; the kernel is plain loops.
    - `cells`: consecutive cells of one step, such as states or an anti-diagonal.
    - `terms`: consecutive terms of one cell's reduction.
    - `batch`: the same cell of consecutive entries of the batch.

    With several `parts`, each step's cells are cut into that many, which threads share. Otherwise threads
    share the batch. With `cells`, so many `rows` of the batch take each vector of a matrix that they share.
    """

    family: Family
    lanes: int = 1
    parts: int = 1
    rows: int = 1

    def __post_init__(self) -> None:
        if self.family not in get_args(Family):
            raise DeviceError(
                f"the CPU has no {self.family!r} sweeps; use one of {', '.join(get_args(Family))}"
            )
        lanes = (1, 1) if self.family == "scalar" else (2, MOST_LANES)
        limits = [
            ("lanes", self.lanes, *lanes),
            ("parts", self.parts, 1, MOST_PARTS),
            ("rows", self.rows, 1, _MOST_ROWS if self.family == "cells" else 1),
        ]
        for name, value, low, high in limits:
            if not (isinstance(value, int) and low <= value <= high):
                raise DeviceError(
                    f"{name} must be from {low} to {high} in a {self.family} schedule, not {value!r}"
                )
        if self.lanes & (self.lanes - 1):
            raise DeviceError(f"lanes must be a power of two, not {self.lanes}")

    @property
    def tiles(self) -> list[tuple[str, int, int]]:
        """For pictures, which a recurrence has none of."""
        return []

    def __str__(self) -> str:
        kernel = "scalar loops" if self.family == "scalar" else f"{self.lanes} lanes along the {self.family}"
        if self.rows > 1:
            kernel += f", {self.rows} entries at a time"
        if self.parts > 1:
            kernel += f", each step in {self.parts} parts"
        return kernel
