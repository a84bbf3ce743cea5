"""What the compiler knows of an operand: its type and layout, never its data."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from semigemm.scalar import dtypes
from semigemm.scalar.expr import Expr, node
from semigemm.scalar.trace import Traced


class Array(NamedTuple):
    """A strided view of the memory that a call's frame knows by `name`. Strides and offset count elements."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    field_of: str = ""  # the name of the tuple of arrays that it is in, if any
    serial: int = 0  # tells apart the temporaries of a plan that have one name, one after another

    @classmethod
    def contiguous(cls, name: str, dtype: str, shape: Sequence[int], field_of: str = "") -> "Array":
        strides = [1] * len(shape)
        for axis in reversed(range(1, len(shape))):
            strides[axis - 1] = strides[axis] * shape[axis]
        return cls(name, dtype, tuple(shape), tuple(strides), field_of=field_of)

    @property
    def operand(self) -> str:
        """The name of the operand that the array is, or is one field of."""
        return self.field_of or self.name

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * dtypes.itemsize(self.dtype)

    def at(self, *subscripts: Expr) -> Expr:
        """The element at these subscripts, to load or to store to."""
        return node("load", subscripts, dtypes.computed_in(self.dtype), self)


def size_of(arrays: Iterable[Array]) -> int:
    return sum(array.nbytes for array in arrays)


class Number(NamedTuple):
    """A scalar. Its value is known only where it shapes the loops: in a subscript or a range."""

    dtype: str  # weak for a Python number
    value: int | None = None
    bounds: tuple[int, int] = (0, 0)  # of an integer: one plan serves all that have its sign and its length

    @classmethod
    def of(cls, dtype: str, given: complex, is_position: bool = False) -> "Number":
        if not dtypes.is_integer(dtype) or not isinstance(given, int):
            return cls(dtype)
        # In two's complement, as a dtype's limits are. Too large a number is refused if it is used as one.
        top = 1 << min((given if given >= 0 else ~given).bit_length(), 64 if given >= 0 else 63)
        bounds = (top // 2, top - 1) if given >= 0 else (-top, -(top // 2) - 1)
        return cls(dtype, given if is_position else None, bounds)


Operand = Array | list[Array] | Number | Traced
"""A list has an array for each field of a tuple-valued semiring."""


def arrays_of(operand: Operand) -> list[Array]:
    return [operand] if isinstance(operand, Array) else operand if isinstance(operand, list) else []


def operand_of(arrays: Sequence[Array]) -> Operand:
    return arrays[0] if len(arrays) == 1 else list(arrays)
