"""The conformance matrix of fused steps: nested reduction × layout × forced path, at sizes 1 and tile ± 1.

Without `--full`, each case runs on one path of the CPU and on one of the simulator.
"""

from dataclasses import replace

import numpy as np
import pytest

from semigemm.cuda import Nested
from tests import paths_cpu, paths_cuda
from tests.devices import On, assert_same, device_named
from tests.nested import CASES, fused_steps

PATHS = {"cpu": paths_cpu.FUSED_PATHS, "simulator": paths_cuda.FUSED_PATHS, "cuda": paths_cuda.FUSED_PATHS}
SIZES = [dict(b=2, m=9, n=19, k=3, c=2), dict(b=1, m=7, n=33, k=17, c=6), dict(b=1, m=2, n=2, k=2, c=1)]
SIZES += [dict(b=1, m=5, n=9, k=12, c=3)]  # whose rows are whole vectors
LONG = dict(b=3, m=131, n=300, k=40, c=35)


def matrix():
    for device, paths in PATHS.items():
        for number, name in enumerate(CASES):
            fitting = [
                path for path in paths if "mma" not in path or np.dtype(CASES[name].dtype).itemsize == 2
            ]
            usual = (
                fitting[-1 - number % 2] if "mma" in str(fitting) else fitting[number % (len(fitting) or 1)]
            )
            for path in fitting:
                marks = [pytest.mark.gpu] if device == "cuda" else []
                yield pytest.param(device, path, name, marks=marks + [pytest.mark.full] * (path != usual))


def holding(schedule, depth):
    """The schedule, with tiles that hold a product this deep if it takes several passes over each."""
    if not isinstance(schedule, Nested) or schedule.pass_columns == schedule.block[1]:
        return schedule
    return replace(schedule, block=(*schedule.block[:2], max(schedule.block[2], 1 << depth.bit_length())))


def laid_out(array, layout):
    """The array in row-major order, in column-major order, or reversed and strided."""
    if layout == 2:
        spread = np.zeros([2 * length for length in array.shape], array.dtype)[(np.s_[::-2],) * array.ndim]
        spread[...] = array
        return spread
    return np.asfortranarray(array) if layout else array


@pytest.mark.parametrize(("device", "path", "name"), list(matrix()))
def test_fused_paths(device, path, name, request):
    case, on = CASES[name], On(device_named(device))
    is_quick = not request.config.getoption("--full") and device != "cuda"
    turn = list(CASES).index(name)
    sizes = (
        [SIZES[(0, 1, 3)[turn % 4 % 3]]] if is_quick else SIZES if device == "simulator" else [*SIZES, LONG]
    )
    for at, each in enumerate(sizes):
        options = {"semiring": case.semiring, "schedule": holding(PATHS[device][path], each["k"])}
        operands = {key: laid_out(x, (turn + at) % 3) for key, x in case.operands(each, at).items()}
        assert len(fused_steps(case.text, case.given(operands), device=on.device, **options)) == case.fused
        found = on.contract(case.text, **case.given(operands), **options)
        assert_same(found, case.result(operands), tolerance=case.tolerance)
