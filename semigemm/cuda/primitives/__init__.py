"""What generated kernels are written in, and the compiler for them.

Only this package touches numba-cuda and llvmlite. `cuda.simulator` has a plain Python twin of each name.
"""

from math import inf, nan  # noqa: F401

import numpy as np

_MENDED = not hasattr(np, "row_stack")
if _MENDED:  # numba-cuda reads this name as it loads, and NumPy 2.5 has dropped it
    vars(np)["row_stack"] = np.vstack
try:
    import numba.cuda.np.arrayobj  # noqa: F401
finally:
    if _MENDED:
        del vars(np)["row_stack"]

from numba import cuda  # noqa: E402, F401
from numba.cuda.types import (  # noqa: E402, F401
    boolean,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)  # fmt: skip

from semigemm.cuda.primitives.arithmetic import *  # noqa: E402, F403
from semigemm.cuda.primitives.control import *  # noqa: E402, F403
from semigemm.cuda.primitives.grid import *  # noqa: E402, F403
from semigemm.cuda.primitives.hopper import *  # noqa: E402, F403
from semigemm.cuda.primitives.memory import *  # noqa: E402, F403
from semigemm.cuda.primitives.warp import *  # noqa: E402, F403
