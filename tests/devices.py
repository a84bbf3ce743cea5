"""Runs a test's NumPy arrays on any device, and compares results."""

import os
import subprocess
import sys
import textwrap
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import semigemm as sg

ROOT = Path(__file__).parent.parent


@cache
def device_named(name):
    if name == "large simulator":  # whose blocks hold warpgroups
        from semigemm.cuda.backend import CudaBackend
        from semigemm.cuda.simulator.clusters import HopperSimulator

        return CudaBackend("cuda:simulator", HopperSimulator, shares_host_memory=True)
    if name != "simulator":
        return name
    from semigemm.cuda.backend import simulated

    return simulated()


class On:
    """semigemm's functions on one device, taking and giving NumPy arrays.

    On a GPU the arrays become CuPy arrays with the same strides, offsets and overlaps, so that kernels meet
    the layout that the test made. Every call also checks that no input changed and, if it is refused, that
    no output did.
    """

    def __init__(self, device):
        self.device = device

    def __getattr__(self, name):
        return partial(self.call, getattr(sg, name))

    def call(self, function, /, *arguments, **keywords):
        given = arrays_in((arguments, keywords))
        before = [array.tobytes() for array in given]
        written = []
        try:
            in_cupy = self.device == "cuda" and all(array.dtype.name != "bfloat16" for array in given)
            invoke = _on_gpu if in_cupy else _on_host
            result = invoke(function, arguments, {**keywords, "device": self.device})
            written = arrays_in(result)
            return result
        finally:
            for array, content in zip(given, before, strict=True):
                if not any(np.shares_memory(array, output) for output in written):
                    assert array.tobytes() == content, "an operand changed"


def _on_host(function, arguments, keywords):
    return function(*arguments, **keywords)


def _on_gpu(function, arguments, keywords):
    import cupy

    memories, twins = {}, {}

    def there(array):
        if not isinstance(array, np.ndarray):
            return array
        if id(array) not in twins:
            host = _whole_memory(array)
            if host.ctypes.data not in memories:
                memories[host.ctypes.data] = host, cupy.asarray(host)
            pointer = memories[host.ctypes.data][1].data
            offset = array.ctypes.data - host.ctypes.data
            twin = (
                cupy.ndarray(array.shape, array.dtype, pointer + offset, array.strides)
                if array.size
                else cupy.empty(array.shape, array.dtype)
            )
            twins[id(array)] = array, twin
        return twins[id(array)][1]

    def back(array):
        assert not (twins and isinstance(array, np.ndarray | np.generic)), "a CuPy array in, but NumPy out"
        if not isinstance(array, cupy.ndarray):
            return array
        originals = [original for original, twin in twins.values() if twin is array]
        return originals[0] if originals else array.get()

    try:
        return _mapped(back, function(*_mapped(there, arguments), **_mapped(there, keywords)))
    finally:
        for host, mirror in memories.values():
            if host.flags.writeable:
                host[:] = mirror.get()


def _whole_memory(array):
    """The bytes of the allocation that the array views."""
    owner = link = array
    while (link := getattr(link, "base", None)) is not None:
        owner = link if isinstance(link, np.ndarray) else owner
    return owner.ravel(order="K").view(np.uint8)


def _mapped(function, value):
    if isinstance(value, dict):
        return {key: _mapped(function, item) for key, item in value.items()}
    if type(value) is tuple or hasattr(value, "_make"):
        return getattr(value, "_make", tuple)(_mapped(function, item) for item in value)
    return function(value)


def arrays_in(value):
    found = []
    _mapped(lambda leaf: found.append(leaf) if isinstance(leaf, np.ndarray) else None, value)
    return found


def seeds(device, quick, total, *marks):
    """Parameters for a seeded test, of which those after the `quick` ones need `--full`."""
    rest = [*marks, pytest.mark.full]
    return [pytest.param(device, seed, marks=marks if seed < quick else rest) for seed in range(total)]


def whole_numbers(seed, *shape, low=-9, high=9, dtype=np.float64):
    """Random numbers on which sums and products are exact."""
    return np.random.default_rng(seed).integers(low, high, shape, endpoint=True).astype(dtype)


def assert_same(actual, expected, dtype=None, tolerance=0.0):
    """Equal in shape, in value (NaN equals NaN) and, if one is given, in dtype; field by field for tuples."""
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        for mine, theirs in zip(actual, expected, strict=True):
            assert_same(mine, theirs, dtype, tolerance)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype == object:
        expected = np.array(expected.tolist()).reshape(expected.shape)
    assert actual.shape == expected.shape
    assert dtype is None or actual.dtype == dtype
    if actual.dtype.name == "bfloat16":
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    if tolerance:
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def start_python(program, **environment):
    """A new process that runs the program after importing `np` and `sg`."""
    source = "import numpy as np\nimport semigemm as sg\n" + textwrap.dedent(program)
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", source], cwd=ROOT, env=environment, text=True, **pipes)


def output_of(process):
    """What the process printed. It must succeed; the time limit only turns a hang into a failure."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def python(program, **environment):
    return output_of(start_python(program, **environment))
