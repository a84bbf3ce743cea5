"""The axes of a block's tile, and the source of places and offsets within it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

from semigemm.cuda.kernels.module import Module
from semigemm.planning.step import KernelSpec, is_plain
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import loads_in, walk


@dataclass(frozen=True)
class TileAxis:
    """All of a `Slide` that decides the source."""

    name: str
    threads: int
    outputs: int  # of each thread
    taps: int
    stride: int
    dilation: int
    moved: frozenset[int]  # the forms that differ from one output to the next
    tapped: frozenset[int]  # those that differ from one tap to the next

    @property
    def tile(self) -> int:
        return self.threads * self.outputs

    @property
    def halo(self) -> int:
        return abs(self.dilation) * (self.taps - 1)

    @property
    def span(self) -> int:
        """The positions that the tile's outputs read."""
        return self.stride * (self.tile - 1) + self.halo + 1

    def constant(self, stem: str) -> str:
        return f"{stem}_{self.name.upper()}"

    @property
    def position(self) -> str:
        """The source of the position that an output's tap reads."""
        output = times(self.stride, self.name)
        if self.taps == 1:
            return output
        tap = times(abs(self.dilation), f"tap_{self.name}")
        return f"({output} + {tap})" if self.dilation > 0 else f"({output} + {self.halo} - {tap})"


def times(factor: int, source: str) -> str:
    return source if factor == 1 else f"{factor} * {source}"


def place_in(box: str, axes: Sequence[TileAxis], coordinates: Iterable[str] = ()) -> str:
    """A place in the row-major `box`, `TILE`, `SPAN` or `TAPS`. By default, that at `z`, `y` and `x`."""
    extents = [axis.constant(box) for axis in axes]
    coordinates = coordinates or (axis.name for axis in axes)
    return " + ".join(" * ".join([each, *extents[at + 1 :]]) for at, each in enumerate(coordinates))


def digits(number: str, extents: Sequence[int]) -> list[str]:
    """The coordinates of a place in a row-major box. Past the box's end, the first one goes on rising."""
    found = []
    for at, extent in enumerate(extents):
        inside, digit = prod(extents[at + 1 :]), f"uint32({number})"
        if inside > 1:
            digit = f"quotient({digit}, uint32({inside}))"
        found.append(f"narrow(remainder({digit}, uint32({extent})))" if at else f"narrow({digit})")
    return found


class Offsets:
    """Writes forms as a start and a distance within the tile, which is known to fit 32 bits.

    If a form is just one buffer's offset, that buffer's pointer moves to the start instead. An address then
    takes one instruction.
    """

    def __init__(self, out: Module, spec: KernelSpec) -> None:
        self._out, self._spec, self._starts = out, spec, dict[int, str]()
        roots = [*spec.operands, *(store.value for store in spec.stores)]
        accesses = {(load.value, load.args[0]) for load in loads_in(roots)}
        accesses |= {(store.buffer, store.offset) for store in spec.stores}
        others = set(walk([*roots, *(offset for _, offset in accesses if offset.op != "form")], is_plain))
        self._buffers = {
            offset.value: buffer
            for buffer, offset in accesses
            if offset.op == "form"
            and offset not in others
            and sum(buffer == other or offset is its_offset for other, its_offset in accesses) == 1
        }

    def start_at(self, starts: Mapping[int, str]) -> None:
        """Makes each form count from the variable of this name."""
        self._starts |= starts
        for form in (form for form in starts if form in self._buffers):
            buffer = self._buffers[form]
            dtype = self._spec.buffers[buffer]
            address = f"words[{buffer}] + {times(itemsize(dtype), starts[form])}"
            self._out(f'{self._out.buffer(buffer)} = pointer({address}, "{dtype}")')

    def set(self, form: int, distances: Sequence[str], is_repeated: bool = False) -> None:
        """Pinning keeps the compiler from widening the arithmetic, but also from seeing a repeated load."""
        start = "" if form in self._buffers else f"{self._starts[form]} + "
        distance = f"narrow({' + '.join(distances) or 0})"
        self._out(f"f{form} = {start}{distance if is_repeated else f'pinned({distance})'}")
