"""All that a generated kernel may call, as extensions of Numba. Only a compile imports this package."""

from math import inf, nan

from semigemm.cpu.primitives.arithmetic import (
    FUNCTIONS,
    HIGH,
    LOW,
    NAN,
    broadcast,
    lower_half,
    ramp,
    specials,
    upper_half,
    where,
)
from semigemm.cpu.primitives.memory import bfloat16, float16, load, mask, pointer, prefetch, prefix, store
from semigemm.cpu.primitives.pipeline import kernel
from semigemm.cpu.primitives.positions import length, locate, move, offsets, point, real, runs, start, word

globals().update(FUNCTIONS)
__all__ = [
    "HIGH", "LOW", "NAN", "bfloat16", "broadcast", "float16", "inf", "kernel", "length", "load", "locate", "lower_half",
    "mask", "move", "nan", "offsets", "point", "pointer", "prefetch", "prefix", "ramp", "real", "runs",
    "specials", "start", "store", "upper_half", "where", "word",
]  # fmt: skip
__all__ += FUNCTIONS
