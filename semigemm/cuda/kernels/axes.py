"""From positions to offsets: the tables of axes that kernels decode, and what makes an access contiguous."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from semigemm.cuda.kernels.module import Alignment, Module, Words
from semigemm.planning.step import Axis, Layout, Step
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, is_load, loads_in, walk

SECTOR = 32  # the bytes that memory moves at once
Access = tuple[int, Expr]
"""A buffer and an offset into it."""


def log2(power: int) -> int:
    return power.bit_length() - 1


def power_below(number: int) -> int:
    """The greatest power of two that does not exceed the number, and at least 1."""
    return 1 << log2(max(number, 1))


def aligned_starts(sizes: Iterable[int]) -> list[int]:
    """Where areas of so many bytes start, one after another at multiples of 16, and then their end."""
    return list(accumulate((16 * ceil_div(size, 16) for size in sizes), initial=0))


def reciprocal(divisor: int) -> list[int]:
    """The magic number and shift with which `scaled` divides any number below 2**63 exactly."""
    shift = (divisor - 1).bit_length()
    return [ceil_div(1 << 63 + shift, divisor), shift]


@dataclass(frozen=True)
class Table:
    """Room in a kernel's words for groups of axes, each axis with a divisor and `width` strides."""

    capacity: int
    width: int

    @staticmethod
    def holding(step: Step, width: int) -> "Table":
        count = sum(map(len, step.layout.groups)) + 2
        return Table(next(size for size in (8, 40, 160) if size >= max(count, 40 * step.shared)), width)

    def words(self, **groups: Sequence[Axis]) -> Words:
        """Innermost first. A stride takes back what the axis inside ran past, so no remainder is needed."""
        words: Words = {}
        entries: list[int] = []
        for name, axes in groups.items():
            words |= {f"{name}_AT": len(entries), f"{name}_AXES": len(axes)}
            carried = [0] * self.width
            for axis in reversed(axes):
                entries += reciprocal(axis.extent)
                entries += (stride - carry for stride, carry in zip(axis.strides, carried, strict=True))
                carried = [stride * axis.extent for stride in axis.strides]
        return words | {"AXES": entries}

    def decode(self, out: Module, group: str, index: str, targets: Mapping[int, str]) -> None:
        """Adds to each target what position `index` of the group adds to that column's form."""
        if not targets:
            return
        out.table("AXES", self.capacity * (2 + self.width), "the table of axes")
        out.define("the length of an axis's entry", AXIS_WORDS=2 + self.width)
        out.define("its extent's reciprocal", AXIS_MAGIC="AXES", AXIS_SHIFT="AXES + 1")
        out.define("its strides, less what the axis inside it runs past", AXIS_STRIDES="AXES + 2")
        out(f"rest = {index}")
        out.takes(f"{group}_AXES", f"{group}_AT")
        with out.block(f"for axis in loop(narrow({group}_AXES), 1):"):
            out(f"entry = {group}_AT + axis * AXIS_WORDS")
            out(*(f"{name} += rest * words[entry + AXIS_STRIDES + {at}]" for at, name in targets.items()))
            out("rest = scaled(rest, words[entry + AXIS_MAGIC], words[entry + AXIS_SHIFT])  # rest // extent")


def flat_words(layout: Layout) -> Words:
    """The sizes, and each form's origin `F0` and strides `F0_M`, … along the innermost axis of each group."""
    words: Words = dict(zip(("BATCHES", "M", "N", "K"), layout.sizes, strict=True))
    for form, origin in enumerate(layout.origins):
        words[f"F{form}"] = origin
        for letter, group in zip("BMNK", layout.groups, strict=True):
            words[f"F{form}_{letter}"] = group[-1].strides[form] if group else 0
    return words


def is_flat(layout: Layout) -> bool:
    return all(len(group) <= 1 for group in layout.groups[1:])


def reads(roots: Iterable[Expr]) -> list[Access]:
    return [(expr.value, expr.args[0]) for expr in loads_in(roots)]


def writes(step: Step) -> list[Access]:
    return [(store.buffer, store.offset) for store in step.spec.stores]


class Traffic:
    """Ranks axes by how much memory a warp wastes when its threads run along them."""

    def __init__(self, step: Step, accesses: Iterable[Access]) -> None:
        axes = [axis for group in step.layout.groups for axis in group]
        self._forms = []  # each with its itemsize and the number of elements that it reaches
        for buffer, offset in accesses:
            for form in (expr.value for expr in walk([offset], is_load) if expr.op == "form"):
                count = 1
                for axis in axes:
                    count *= axis.extent if axis.strides[form] else 1
                self._forms.append((form, itemsize(step.spec.buffers[buffer]), count))
        self.bytes = sum(size * count for _, size, count in self._forms)

    def rank(self, axis: Axis) -> tuple[float, int]:
        steps = [(abs(axis.strides[form]) * size, count) for form, size, count in self._forms]
        waste = sum(min(step, SECTOR) * count for step, count in steps)
        return waste, min((step for step, _ in steps if step), default=0)

    def best(self, axes: Iterable[Axis]) -> tuple[float, int]:
        return min(map(self.rank, axes), default=(float("inf"), 0))


def vector_alignments(
    step: Step, accesses: Sequence[Access], along: Sequence[Axis], width: int
) -> list[Alignment] | None:
    """How addresses must be aligned for `width` elements along a group to move as one, if they can."""
    if len(along) != 1 or along[0].extent % width:
        return None
    others = [axis for group in step.layout.groups for axis in group if axis is not along[0]]
    alignments = []
    for buffer, offset in accesses:
        if offset.op != "form" or along[0].strides[offset.value] != 1:
            return None
        if any(axis.strides[offset.value] % width for axis in others):
            return None
        size = itemsize(step.spec.buffers[buffer])
        alignments.append((buffer, step.layout.origins[offset.value] * size, width * size))
    return alignments
