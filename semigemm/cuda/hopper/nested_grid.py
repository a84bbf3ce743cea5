"""Checks the limits of a fused schedule on `wgmma`, and makes its kernel and its grid."""

from dataclasses import replace

from semigemm.cuda.device import Device
from semigemm.cuda.fusion import kernel as on_mma
from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.scores import half_dtype
from semigemm.cuda.fusion.screens import Winner, screen_for
from semigemm.cuda.fusion.tensors import half_product_dtype
from semigemm.cuda.fusion.tiles import Span
from semigemm.cuda.hopper.nested import NestedKernel
from semigemm.cuda.hopper.operands import TERMS, mapped, with_maps
from semigemm.cuda.hopper.outer import WgmmaOuter, WgmmaWinner
from semigemm.cuda.hopper.ring import registers_for
from semigemm.cuda.kernels.axes import Table
from semigemm.cuda.kernels.limits import require
from semigemm.cuda.kernels.module import Grid, Words, registers_of
from semigemm.cuda.schedules import Nested, NestedWgmma
from semigemm.planning.fusion.fused import Fused, FusedSpec
from semigemm.planning.step import Step
from semigemm.scalar.affine import ceil_div


def grid(step: Step, schedule: NestedWgmma, device: Device, splits: bool, aligned: bool) -> Grid:
    assert isinstance(step, Fused)
    _check(step, schedule, device)
    if not aligned:  # the copy engine cannot start at this call's addresses
        on_mma_sync = Nested((128, 64, 64), (2, 16), 4, schedule.channels, schedule.spread, tensor=True)
        return on_mma.grid(step, replace(on_mma_sync, splits=schedule.splits), device, splits, aligned)
    spec, layout, plain = step.spec, step.layout, replace(schedule, splits=1)
    table = Table.holding(step, len(spec.forms))
    rows = Span("M", "m0", schedule.block[0], table if layout.rows[1:] else None)
    sides = [mapped(step, "right", spec.products[0].right[0], schedule.block[1], layout.depth, step.depths)]
    if spec.has_channels:
        sides.append(mapped(step, "values", spec.right[0], schedule.channels, layout.columns, layout.depth))
        outer: Outer = WgmmaOuter(spec, plain, rows, splits, values=sides[1].operand)
    else:
        screen = screen_for(spec)
        outer = (WgmmaWinner if screen is Winner else screen)(spec, plain, rows, splits)
    kernel = NestedKernel(spec, plain, table, sides[0].operand, outer)

    tiles, blocks = turns(step, schedule, device)
    words = _words(step, schedule, table) | {"TILES": tiles, "BLOCKS": blocks}
    shared = kernel.ring.size + kernel.ring.barrier_bytes
    return with_maps(Grid(kernel, (blocks, schedule.splits), shared, words), sides)


def keeps_rows(step: Fused) -> bool:
    """Whether every entry of the batch has the same rows, as every document has the same queries."""
    form = step.spec.products[0].left[0].args[0].value
    return bool(step.layout.batch) and not any(axis.strides[form] for axis in step.layout.batch)


def turns(step: Fused, schedule: NestedWgmma, device: Device) -> tuple[int, int]:
    """The tiles of rows and channels, and the blocks that take turns at them."""
    batches, rows, channels, _ = step.layout.sizes
    each = ceil_div(rows, schedule.block[0]) * ceil_div(channels, schedule.channels)
    require(batches * each < 2**30, f"it takes fewer than {2**30:,} tiles")
    blocks = min(batches * each, max(device.multiprocessors // schedule.splits, 1))
    if keeps_rows(step):  # then a block that always has the same rows reads them once
        blocks = blocks // each * each or each
    return batches * each, blocks


def _check(step: Fused, schedule: NestedWgmma, device: Device) -> None:
    spec, (height, width, depth), thread = step.spec, schedule.block, schedule.thread
    require(device.capability == (9, 0), "it needs compute capability 9.0")
    is_product = len(spec.products) == 1 and half_dtype(spec, 0) and spec.z[0].dtype == "float32"
    require(is_product, "it takes only one inner product, of float16 or bfloat16 arrays")
    require(not spec.ranking and not spec.reach, "it takes no top-k, and no range that depends on the row")
    if spec.has_channels:
        is_product = half_product_dtype(spec) and not spec.own
        require(is_product, "with channels, it needs a second product of half floats")
        require(schedule.spread and schedule.channels in (64, 128), "it spreads 64 or 128 channels")
    else:
        require(schedule.channels == 1 and not schedule.spread, "this step has no channels to spread")
    require(schedule.tensor and schedule.lanes == 4, "tensor cores need 4 lanes")
    require(width in (64, 128, 256), "a block scores 64, 128 or 256 columns at once")
    require(
        thread in ((2, width // 4), (4, width // 4)), "a thread has 2 or 4 rows, and a quarter of the columns"
    )
    consumers, rest = divmod(height, 32 * thread[0])
    require(not rest and consumers <= 4, "a block's rows must be those of 1 to 4 warpgroups")
    require(depth % TERMS == 0, f"a block's depth must be a multiple of {TERMS}")
    require(depth >= step.depths[0].extent, "a block's depth must hold all the terms")
    require(schedule.stages >= 2, "it needs at least 2 stages")
    require(schedule.resident == 1, "a block needs all of a multiprocessor's registers")
    needed, limit = registers(spec, schedule), registers_for(consumers)
    require(needed < limit, f"a thread's tiles need {needed} registers, and it has {limit}")


def registers(spec: FusedSpec, schedule: NestedWgmma) -> int:
    """Those of a thread's rows, scores, states and values."""
    height, width = schedule.thread
    states = schedule.channels // 4 if spec.has_channels else registers_of(spec.accumulator.state)
    return height * (schedule.block[2] // 8 + width + states + registers_of(spec.x))


def _words(step: Fused, schedule: NestedWgmma, table: Table) -> Words:
    """The sizes, and each form's origin and strides."""
    layout, width = step.layout, schedule.block[1]
    _, m, channels, n = layout.sizes
    words: Words = {"M": m, "N": n, "C": channels, "K0": step.depths[0].extent}
    words["TILES_DOWN"] = ceil_div(m, schedule.block[0])
    words["TILES_ACROSS"] = ceil_div(channels, schedule.channels)
    words["SPAN"] = ceil_div(n, width * schedule.splits) * width
    groups = {"M": layout.rows, "N": layout.depth, "C": layout.columns, "K0": step.depths}
    for form, origin in enumerate(layout.origins):
        words[f"F{form}"] = origin
        for letter, group in groups.items():
            strides = group[-1].strides if group else ()
            words[f"F{form}_{letter}"] = strides[form] if form < len(strides) else 0
    return words | table.words(BATCH=layout.batch, ROW=layout.rows)
