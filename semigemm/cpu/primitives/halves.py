"""Half floats to and from float32, in integer arithmetic that every processor has."""

from semigemm.cpu.primitives.values import Value

_INFINITY = 0x7F800000


def widened(bits: Value, dtype: str) -> Value:
    """The float32 that these 16 bits of a float16 or bfloat16 stand for."""
    bits = bits.cast("uint32")
    if dtype == "bfloat16":
        return (bits << 16).view("float32")
    magnitude = (bits & 0x7FFF) << 13
    normal = magnitude + (112 << 23)
    subnormal = ((normal + (1 << 23)).view("float32") - 2.0**-14).view("uint32")
    result = normal.unless(magnitude < (1 << 23), subnormal).unless(
        magnitude > (31 << 23) - 1, normal | _INFINITY
    )
    return (result | (bits & 0x8000) << 16).view("float32")


def narrowed(value: Value, dtype: str) -> Value:
    """The bits of the nearest half float to a float32, with ties to even."""
    bits = value.view("uint32")
    magnitude = bits & 0x7FFFFFFF
    if dtype == "bfloat16":
        result = _rounded(magnitude, 16).unless(magnitude > _INFINITY, 0x7FC0)
    else:
        subnormal = (abs(value) + 0.5).view("uint32") - (126 << 23)
        result = _rounded(magnitude - (112 << 23), 13).unless(magnitude < (113 << 23), subnormal)
        result = result.unless(magnitude > (143 << 23), 0x7C00).unless(magnitude > _INFINITY, 0x7E00)
    return (result | bits >> 16 & 0x8000).cast("uint16")


def _rounded(bits: Value, dropped: int) -> Value:
    return (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped
