"""Copies a side that the copy engine cannot read, or that is computed, to an aligned array of half floats."""

from dataclasses import replace
from typing import NamedTuple

from semigemm.cuda.hopper.operands import is_mappable
from semigemm.cuda.hopper.sides import as_halves
from semigemm.cuda.kernels.axes import Traffic, reads
from semigemm.cuda.kernels.limits import Unfit, require
from semigemm.planning.step import Axis, Layout, Role, Step, Store, forms_in
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.expr import Expr, node

_PITCH = 64  # elements, of which a packed line's length is a multiple: a whole line of the cache


class Packing(NamedTuple):
    """The step that fills an array, and that array's name and bytes."""

    step: Step
    name: str
    size: int


def packed(step: Step) -> tuple[Step, list[Packing]]:
    """The product of packed arrays in place of the sides that need them, and the steps that pack those."""
    halves = as_halves(step.spec)
    if halves is None:
        raise Unfit("it takes only a sum of products whose sides are exact in float16, or in bfloat16")
    require(all(len(group) == 1 for group in step.layout.groups[1:]), "M, N and K must be one axis each")
    require(step.layout.sizes[3], "it needs some terms")
    step, dtype, packings = replace(step, spec=halves[0]), halves[1], []
    for role in ("left", "right"):
        across = step.layout.rows if role == "left" else step.layout.columns
        if not is_mappable(step, getattr(step.spec, role)[0], across, step.layout.depth):
            step, packing = _with_packed(step, role, dtype)
            packings.append(packing)
    return step, packings


def _with_packed(step: Step, role: Role, dtype: str) -> tuple[Step, Packing]:
    spec, layout, name = step.spec, step.layout, f"packed {role}"
    side: Expr = getattr(spec, role)[0]
    forms = forms_in([side])
    (across,), (depth,) = layout.rows if role == "left" else layout.columns, layout.depth

    # 1. Lay the array out as the side's own arrays are, with no copy for each entry that shares a matrix.
    traffic = Traffic(step, reads([side]))
    inner, outer = sorted((depth, across), key=traffic.rank)
    pitch = ceil_div(inner.extent, _PITCH) * _PITCH
    batch = [axis for axis in layout.batch if any(axis.strides[form] for form in forms)]
    strides, size = {id(inner): 1, id(outer): pitch}, pitch * outer.extent
    for axis in reversed(batch):
        strides[id(axis)] = size
        size *= axis.extent

    def widened(*axes: Axis) -> tuple[Axis, ...]:
        return tuple(Axis(axis.extent, (*axis.strides, strides.get(id(axis), 0))) for axis in axes)

    # 2. Give both steps that array, and a form for it.
    offset, origins = node("form", (), "int64", len(spec.forms)), (*layout.origins, 0)
    step = replace(step, buffers=(*step.buffers, name))
    wide = replace(spec, buffers=(*spec.buffers, dtype), forms=(*spec.forms, role))
    load = node("load", (offset,), "float32", len(spec.buffers))
    product = replace(wide, left=(load,)) if role == "left" else replace(wide, right=(load,))
    store = Store(len(spec.buffers), offset, spec.accumulator.state[0])
    roles: list[Role] = ["left"] * len(wide.forms)
    copy = replace(wide, forms=tuple(roles), left=(side,), right=(), term=spec.a, stores=(store,))
    groups = (widened(*group) for group in layout.groups)
    filling = replace(step, spec=copy, layout=Layout(origins, widened(*batch), widened(outer, inner), (), ()))
    return replace(step, spec=product, layout=Layout(origins, *groups)), Packing(filling, name, 2 * size)
