"""Finds the products whose sides are half floats in value, though they may be computed.

Half floats are worked in float32, so a side may go to the tensor cores only if no rounding is needed to make
it a half float again. `abs(A[i,k])` is one, and `exp(A[i,k])` is not.
"""

from dataclasses import replace
from math import frexp, isfinite

import numpy as np

from semigemm.planning.step import KernelSpec
from semigemm.scalar.build import apply, substitute
from semigemm.scalar.dtypes import HALVES
from semigemm.scalar.expr import Expr, loads_in

_SMALL = ("bool", "int8", "uint8")  # whose values both half floats hold


def as_halves(spec: KernelSpec) -> tuple[KernelSpec, str] | None:
    """An equal spec whose sides are exact in one half float, and that dtype, if there is such a spec."""
    is_sum = spec.accumulator.is_sum and spec.accumulator.dtypes == ("float32",) and not spec.scatter
    if not is_sum or not len(spec.term) == len(spec.left) == len(spec.right) == 1:
        return None
    found = {spec.buffers[load.value] for load in loads_in(spec.operands)}
    for dtype in sorted(found.intersection(HALVES)):
        plain = _without_factors(spec) if dtype == "float16" else spec
        if plain.is_sum_of_products and all(_is_exact(side, dtype, spec.buffers) for side in plain.operands):
            return plain, dtype
    return None


def _is_exact(value: Expr, dtype: str, buffers: tuple[str, ...]) -> bool:
    if value.op == "load":
        return buffers[value.value] == dtype
    if value.op == "const":
        return _holds(dtype, value.value)
    if value.op == "cast":
        return value.args[0].dtype in _SMALL
    if value.op in ("abs", "neg", "max", "min", "where"):
        return all(_is_exact(arg, dtype, buffers) for arg in value.args[value.op == "where" :])
    if dtype == "bfloat16" and (scaling := _scaling(value)) and scaling[1].op == "const":
        # its exponents are those of float32
        mantissa, exponent = frexp(scaling[1].value)
        return (
            value.op == "mul"
            and abs(mantissa) == 0.5
            and exponent > 0
            and _is_exact(scaling[0], dtype, buffers)
        )
    return False


def _holds(dtype: str, number: float) -> bool:
    with np.errstate(over="ignore"):
        if dtype == "float16":
            return not isfinite(number) or float(np.float16(number)) == number
        return int(np.float32(number).view(np.uint32)) % 2**16 == 0


def _scaling(value: Expr) -> tuple[Expr, Expr] | None:
    """What is scaled and by what, if the value is a product or a quotient by one number."""
    for scaled, factor in {"mul": (value.args, value.args[::-1]), "div": (value.args,)}.get(value.op, ()):
        if factor.op == "parameter" or (factor.op == "const" and factor.value and isfinite(factor.value)):
            return scaled, factor
    return None


def _without_factors(spec: KernelSpec) -> KernelSpec:
    """Scales the sum rather than each term: `2*abs(A[i,k]) * B[k,j]` becomes `abs(A[i,k]) * B[k,j] |> 2*_`.

    It is for float16, whose sums of products can neither overflow nor underflow in float32.
    """
    (total,), bare = spec.accumulator.state, []
    scaled = total
    for value in (*spec.term, *spec.operands):
        while scaling := _scaling(value):
            scaled, value = apply(value.op, scaled, scaling[1]), scaling[0]
        bare.append(value)
    stores = tuple(
        replace(store, value=substitute([store.value], {total: scaled})[0]) for store in spec.stores
    )
    return replace(spec, term=(bare[0],), left=(bare[1],), right=(bare[2],), stores=stores)
