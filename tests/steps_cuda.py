"""Steps made by hand from NumPy arrays, to test the CUDA back end without the planner."""

from math import prod
from types import SimpleNamespace

import numpy as np

from semigemm.cuda import backend
from semigemm.planning.step import Axis, KernelSpec, Layout, Signs, Step, Store
from semigemm.runtime.backend import Frame, Preferences
from semigemm.scalar.build import TRUE, apply, const
from semigemm.scalar.dtypes import computed_in, itemsize, limits
from semigemm.scalar.expr import node, var
from semigemm.semiring.accumulator import log_sum_exp, reducing, with_arg


def shaped(shape, dtype="float32"):
    """What `product` needs to know of a row-major array, at any size."""
    strides = [itemsize(dtype) * prod(shape[at + 1 :]) for at in range(len(shape))]
    return SimpleNamespace(shape=shape, dtype=dtype, itemsize=itemsize(dtype), strides=strides)


def accumulator_of(plus, dtype, arg=False):
    if plus == "logsumexp":
        return log_sum_exp(dtype)
    low, high = (-np.inf, np.inf) if dtype.startswith("float") else limits(dtype)
    plain = reducing(plus, const({"max": low, "min": high}.get(plus, 0), dtype))
    return with_arg(plain, "int32") if arg else plain


def product(subscripts, arrays, plus="add", times="mul", signs=Signs.ANY, shared=False, accumulate=False):
    """The step of `left,right->output` on arrays, or on anything with their shape, strides and dtype.

    A fourth array gets the arg. With `accumulate`, the output's old value is combined into the result.
    """
    labels = subscripts.replace("->", ",").split(",")
    labels += labels[2:] * (len(arrays) - 3)
    stored = tuple(str(array.dtype) for array in arrays)
    dtype = computed_in(stored[0])
    forms = [node("form", (), "int64", at) for at in range(len(arrays))]
    loads = [node("load", (form,), dtype, at) for at, form in enumerate(forms)]
    accumulator = accumulator_of(plus, dtype, arg=len(arrays) == 4)
    values = [apply(plus, loads[2], *accumulator.finish)] if accumulate else accumulator.finish
    spec = KernelSpec(
        buffers=stored,
        parameters=(),
        forms=("left", "right", "output", "output")[: len(arrays)],
        left=(loads[0],),
        right=(loads[1],),
        term=(apply(times, var("a0", dtype), var("b0", dtype)),),
        valid=TRUE,
        accumulator=accumulator,
        stores=tuple(Store(at, forms[at], value) for at, value in enumerate(values, 2)),
    )
    return Step(spec, _layout(labels, arrays), tuple("ABCI"[: len(arrays)]), (), signs, shared, subscripts)


def _layout(labels, arrays):
    groups = {
        (True, True, True): [],
        (True, False, True): [],
        (False, True, True): [],
        (True, True, False): [],
    }
    for label in dict.fromkeys(labels[2] + labels[0]):
        pairs = list(zip(labels, arrays, strict=True))
        strides = [a.strides[own.index(label)] // a.itemsize if label in own else 0 for own, a in pairs]
        extent = next(a.shape[own.index(label)] for own, a in pairs if label in own)
        if extent != 1:
            groups[tuple(label in own for own in labels[:3])].append(Axis(extent, tuple(strides)))
    return Layout((0,) * len(arrays), *map(tuple, groups.values()))


def run(device, step, arrays, **preferences):
    """Runs the step in the simulator or on the GPU, leaving the results in the arrays. Gives the launch."""
    target = backend.simulated() if device == "simulator" else backend.get(0)
    launch = target.prepare(step, Preferences(**preferences))
    frame, mirrors = Frame({}, {}, 0, lambda size: target.allocate(size, 0)), {}
    for name, array in zip(step.buffers, arrays, strict=True):
        whole = array if array.base is None else array.base
        if id(whole) not in mirrors:
            mirrors[id(whole)] = whole, *target.allocate(whole.nbytes, 0)
            target.write(mirrors[id(whole)][2], whole, 0)
        frame.addresses[name] = mirrors[id(whole)][2] + array.ctypes.data - whole.ctypes.data
    launch(frame)
    for whole, _, address in mirrors.values():
        target.read(address, whole, 0)
    return launch
