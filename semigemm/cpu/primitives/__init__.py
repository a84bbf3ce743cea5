"""All that a generated kernel may call, as extensions of Numba. Only a compile imports this package."""

# ruff: noqa: F401, I001
from math import inf, nan

from semigemm.cpu.primitives.arithmetic import FUNCTIONS as _FUNCTIONS
from semigemm.cpu.primitives.arithmetic import broadcast, lower_half, ramp, upper_half, where
from semigemm.cpu.primitives.arithmetic import HIGH, LOW, NAN, bits, lowest, specials
from semigemm.cpu.primitives.lanes import any_lane, gather, greatest, load_lanes, scatter, store_lanes
from semigemm.cpu.primitives.memory import bfloat16, float16, local, mask, pointer, prefix
from semigemm.cpu.primitives.memory import load, prefetch, store, store_where
from semigemm.cpu.primitives.pipeline import kernel
from semigemm.cpu.primitives.positions import is_set, point, real, word
from semigemm.cpu.primitives.positions import length, locate, move, offsets, runs, start
from semigemm.cpu.primitives.tickets import finish_part, finished_parts, idle, take_ticket

globals().update(_FUNCTIONS)
