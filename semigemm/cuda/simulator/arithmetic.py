"""Twins of the primitives that compute. Indices are Python integers, and all else is NumPy scalars."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np

from semigemm.cuda.simulator.memory import Pointer, registers
from semigemm.scalar.operations import OPERATIONS

NAN_BITS = np.int32(2**31 - 1)


def _cast(dtype: str) -> Callable[[Any], Any]:
    return lambda value: np.array(value).astype(dtype)[()]


def _extremum(beats: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda old, new: new if beats(new, old) or new != new else old


def bits_of(x: Any) -> Any:
    """As on a GPU, where arithmetic gives one NaN."""
    return NAN_BITS if x != x else x.view(np.int32)


def _three_way(extremum: Callable[..., Any], kind: type) -> Callable[..., Any]:
    return lambda *terms: extremum(terms, key=lambda term: bits_of(term).view(kind))


def _halves(word: Any) -> np.ndarray:
    return np.array([word], np.int32).view(np.int16)


def halves_of(low: Any, high: Any, dtype: str) -> Any:
    pair = registers(1, 2, dtype)
    pair[0], pair[1] = low, high
    return Pointer(pair.at(0, 4), "int32")[0]


def _on_pairs(extremum: np.ufunc) -> Callable[..., Any]:
    return lambda x, y, z: extremum(_halves(x) + _halves(y), _halves(z)).view(np.int32)[0]


TWINS: dict[str, Any] = {
    **{
        op.source.partition("(")[0]: op.function
        for op in OPERATIONS.values()
        if op.source and op.source[0].isalpha()
    },
    **{name: _cast(name) for name in ("float32", "float64", "int8", "int16", "int32", "int64")},
    **{name: _cast(name) for name in ("uint8", "uint16", "uint32", "uint64")},
    "boolean": np.bool_,
    "inf": inf,
    "nan": nan,
    "invert": np.invert,
    "where": lambda condition, yes, no: yes if condition else no,
    "maximum": _extremum(lambda new, old: new > old),
    "minimum": _extremum(lambda new, old: new < old),
    "multiply_add": lambda x, y, z: type(x)(np.longdouble(x) * y + z),
    "short_exp": lambda x, sign: np.exp(sign * x),
    "bits_of": bits_of,
    "max3_signed": _three_way(max, np.int32),
    "min3_signed": _three_way(min, np.int32),
    "min3_unsigned": _three_way(min, np.uint32),
    "add_max_pairs": _on_pairs(np.maximum),
    "add_min_pairs": _on_pairs(np.minimum),
    "paired": lambda x: np.array([x, x], np.int16).view(np.int32)[0],
    "halves_of": halves_of,
    "half_of": lambda pair, which: _halves(pair)[which],
    "bit_count": lambda lanes: (int(lanes) % 2**32).bit_count(),
    "pinned": lambda index: index,
    "unrolled": range,
    "loop": lambda count, unroll: range(count),
    "narrow": lambda index: (int(index) + 2**31) % 2**32 - 2**31,
    "divide": lambda index, divisor: divmod(index % 2**32, divisor % 2**32),
    "scaled": lambda index, magic, shift: 2 * index * (magic % 2**64) >> 64 + shift,
    "shrunk": lambda index, magic: index * magic >> 31,
}
