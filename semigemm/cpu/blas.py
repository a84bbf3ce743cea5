"""Hands plain floating-point matrix products to NumPy's BLAS, on the operands where they lie."""

from collections.abc import Hashable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from semigemm.codegen.names import buffer_names
from semigemm.codegen.writer import Writer
from semigemm.cpu import blas_calls, blas_threads
from semigemm.cpu.schedule import Schedule
from semigemm.planning.step import Axis, Step, is_plain
from semigemm.runtime.backend import Frame

_NARROWEST, _FEWEST_TERMS = 16, 1 << 16  # in one product, below which generated loops are faster


def obstacle(step: Step) -> str | None:
    """Why `matmul` cannot compute the step, if it cannot."""
    spec, store = step.spec, step.spec.stores[0]
    if not spec.is_sum_of_products or spec.accumulator.init[0].value != 0:
        return "its reduction is not a sum of products"
    if not all(map(is_plain, (*spec.left, *spec.right))):
        return "its factors are not plain elements of arrays"
    whole = len(spec.stores) == 1 and store.value is spec.accumulator.state[0] and store.offset.op == "form"
    if spec.scatter or not whole:
        return "it does more with a sum than write it"
    if {spec.buffers[buffer] for buffer, _ in _places(step)} not in ({"float32"}, {"float64"}):
        return "its arrays are not all float32 or all float64"
    if any(len(group) > 1 for group in step.layout.groups[1:]):
        return "its rows, columns or depth have more than one axis"
    return None


def suits(step: Step) -> bool:
    """Whether BLAS is the fastest way, and NumPy would copy no operand to call it."""
    _, rows, columns, terms = step.layout.sizes
    if min(rows, columns, terms) < _NARROWEST or rows * columns * terms < _FEWEST_TERMS or obstacle(step):
        return False

    def has_leading_dimension(view: _View) -> bool:
        (unit, extent), (leading, _) = sorted(zip(view.strides[-2:], view.shape[-2:], strict=True))
        return unit == view.dtype.itemsize and leading >= unit * extent

    return all(map(has_leading_dimension, _views(step)))


@dataclass(frozen=True)
class _View:
    name: str
    offset: int  # in bytes, as are the strides
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    def array(self, frame: Frame) -> np.ndarray:
        data = frame.addresses[self.name] + self.offset, False
        interface = dict(version=3, data=data, shape=self.shape, strides=self.strides, typestr=self.dtype.str)
        return np.asarray(SimpleNamespace(__array_interface__=interface))


class BlasLaunch:
    schedule = Schedule("blas")

    def __init__(self, step: Step) -> None:
        self._title, self._views = step.title, _views(step)
        output, depth = self._views[-1], step.layout.sizes[3]
        self.scratch = blas_calls.scratch_bytes(output.shape, depth, output.dtype)
        self._is_long = blas_calls.cycles(output.shape, depth, output.dtype) > blas_calls.LONGEST_CALL

    def __call__(self, frame: Frame) -> None:
        left, right, output = (view.array(frame) for view in self._views)
        with np.errstate(all="ignore"), blas_threads.limited():
            if self._is_long:
                scratch = np.empty(self.scratch // output.itemsize, output.dtype)
                blas_calls.multiply(left, right, output, scratch, blas_threads.count())
            else:
                np.matmul(left, right, out=output)

    def identity(self) -> Hashable:
        return self.schedule

    def sources(self) -> list[str]:
        out, names = Writer(), buffer_names(view.name for view in self._views)
        out.comment(f"{self._title}\n{self.schedule}".strip())
        out("import numpy as np", "", "")
        with out.block(f"def compute({', '.join(names)}):"):
            out("np.matmul({}, {}, out={})".format(*names))
        return [out.text()]


def _places(step: Step) -> list[tuple[int, int]]:
    """The buffer and the form of the left factor, the right factor and the output."""
    spec, store = step.spec, step.spec.stores[0]
    loads = [(side.value, side.args[0].value) for side in (*spec.left, *spec.right)]
    return [*loads, (store.buffer, store.offset.value)]


def _views(step: Step) -> list[_View]:
    layout, still = step.layout, (Axis(1, (0,) * len(step.spec.forms)),)
    rows, columns, depth = (group or still for group in layout.groups[1:])
    views = []
    for (buffer, form), matrix in zip(
        _places(step), (rows + depth, depth + columns, rows + columns), strict=True
    ):
        axes, dtype = layout.batch + matrix, np.dtype(step.spec.buffers[buffer])
        shape = tuple(axis.extent for axis in axes)
        strides = tuple(axis.strides[form] * dtype.itemsize for axis in axes)
        views.append(
            _View(step.buffers[buffer], layout.origins[form] * dtype.itemsize, shape, strides, dtype)
        )
    return views
