"""Split-K: a first kernel stores partial states, and a second step merges them."""

from dataclasses import replace
from math import prod

from semigemm.planning.precision import MOST_ROUNDINGS, drifts
from semigemm.planning.step import Axis, KernelSpec, Layout, Role, Step, Store
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import node, variables

_MOST_SPLITS = 2**15  # the largest power of two that a grid's second axis can be


def fewest_splits(step: Step, lanes: int = 1) -> int:
    """The splits, a power of two, that keep each thread's float32 sum short when `lanes` share a split."""
    if not drifts(step.spec.accumulator):
        return 1
    needed = ceil_div(max(step.layout.sizes[3], 1), lanes * MOST_ROUNDINGS)
    return min(1 << (needed - 1).bit_length(), _MOST_SPLITS)


def with_partials(step: Step) -> Step:
    """The step with one more buffer for each field of the state, and a last form that numbers the outputs."""
    spec, layout = step.spec, step.layout
    groups, count = [], prod(layout.sizes[:3])
    for group in layout.groups[:3]:
        axes = []
        for axis in group:
            count //= axis.extent
            axes.append(Axis(axis.extent, (*axis.strides, count)))
        groups.append(tuple(axes))
    depth = tuple(Axis(axis.extent, (*axis.strides, 0)) for axis in layout.depth)
    return replace(
        step,
        spec=replace(spec, buffers=(*spec.buffers, *spec.accumulator.dtypes), forms=(*spec.forms, "output")),
        layout=Layout((*layout.origins, 0), groups[0], groups[1], groups[2], depth),
        buffers=(*step.buffers, *(f"partial s{at}" for at in range(len(spec.accumulator.dtypes)))),
    )


def partial_stores(spec: KernelSpec) -> tuple[Store, ...]:
    """The stores of the first kernel, which has added its split's first position to the last form."""
    state = spec.accumulator.state
    offset = node("form", (), "int64", len(spec.forms) - 1)
    return tuple(Store(at, offset, field) for at, field in enumerate(state, len(spec.buffers) - len(state)))


def merging(step: Step, splits: int) -> Step:
    """The second step, for a first that is `with_partials`. All its outputs count as its batch."""
    spec, layout = step.spec, step.layout
    partials = tuple(node("load", (at.offset,), at.value.dtype, at.buffer) for at in partial_stores(spec))
    roles: list[Role] = ["output"] * (len(spec.forms) - 1)
    merger = replace(
        spec,
        forms=(*roles, "left"),
        left=partials,
        right=(),
        term=variables("a", spec.accumulator.dtypes),
        valid=TRUE,
        accumulator=spec.accumulator.merging(),
    )
    depth = Axis(splits, (*[0] * (len(spec.forms) - 1), prod(layout.sizes[:3])))
    outputs = (*layout.batch, *layout.rows, *layout.columns)
    return replace(step, spec=merger, layout=Layout(layout.origins, outputs, (), (), (depth,)))
