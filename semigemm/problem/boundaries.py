"""The subscripts that `mod`, `clamp` and `reflect` make, and how a later pass knows them again."""

from semigemm.scalar.affine import size
from semigemm.scalar.build import apply
from semigemm.scalar.expr import Expr


def within_axis(boundary: str | None, wanted: Expr, array: str, axis: int, length: int) -> Expr:
    """The position that a subscript reads. Anything but `mod` and `reflect` is clamped."""
    if boundary == "mod":
        return apply("mod", wanted, size(f"{array}.shape[{axis}]", length))
    if boundary == "reflect":  # the axis and its mirror image repeat: a b c | c b a | a b c
        phase = apply("mod", wanted, size(f"{array}.period[{axis}]", 2 * length))
        return apply("min", phase, apply("sub", size(f"{array}.period[{axis}]-1", 2 * length - 1), phase))
    return apply("min", apply("max", wanted, 0), size(f"{array}.last[{axis}]", length - 1))


def reflection_in(subscript: Expr) -> tuple[Expr, Expr] | None:
    """What a subscript wants and its period, if `reflect` made it."""
    if subscript.op != "min":
        return None
    phase, mirrored = subscript.args
    if phase.op != "mod" or mirrored.op != "sub" or mirrored.args[1] is not phase:
        return None
    (wanted, period), end = phase.args, mirrored.args[0]
    is_mirror = period.op == end.op == "size" and end.value[1] == period.value[1] - 1
    return (wanted, period) if is_mirror else None
