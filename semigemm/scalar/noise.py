"""Random numbers as expressions. Each is a hash of its place in a tree of streams, so it has no state.

The hash is SplitMix64 (Steele, Lea and Flood, 2014), in 64-bit arithmetic that wraps.
"""

from semigemm.scalar.build import apply, cast, const
from semigemm.scalar.expr import Expr

_GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LAST_SHIFT = 31
_FRACTION_BITS = 52


def substream(stream: Expr, number: Expr | int) -> Expr:
    """The random bits that are this number's own, among those of a stream."""
    count = _word(number) if isinstance(number, int) else cast(cast(number, "int64"), "uint64")
    bits = apply("add", apply("add", stream, _word(_GOLDEN)), apply("mul", count, _word(_GOLDEN)))
    for shift, multiplier in _ROUNDS:
        bits = apply("mul", _scrambled(bits, shift), _word(multiplier))
    return _scrambled(bits, _LAST_SHIFT)


def gumbel(bits: Expr) -> Expr:
    """A finite float64. Add one to each of some log weights, and each is the greatest in proportion."""
    whole = cast(cast(apply("shr", bits, _word(64 - _FRACTION_BITS)), "int64"), "float64")
    uniform = apply("mul", apply("add", whole, 0.5), 2.0**-_FRACTION_BITS)
    return apply("neg", apply("log", apply("neg", apply("log", uniform))))


def _scrambled(bits: Expr, shift: int) -> Expr:
    return apply("xor", bits, apply("shr", bits, _word(shift)))


def _word(value: int) -> Expr:
    return const(value, "uint64")
