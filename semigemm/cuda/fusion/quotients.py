"""Divides a tile of scores by one number, such as a temperature, in four instructions each rather than 13.

With `r` the rounded reciprocal of `y`, `q = x * r` is near `x / y`, and `q + (x - q * y) * r` in two fused
multiply-adds is the correctly rounded quotient (Brisebarre, Muller and Raina, 2004). That fails only where
something underflows or is not finite, and a group that has such a quotient is divided in the usual way.
"""

from collections.abc import Mapping
from functools import lru_cache

from semigemm.cuda.kernels.module import Module, cells
from semigemm.planning.fusion.fused import FusedSpec
from semigemm.scalar.build import substitute
from semigemm.scalar.expr import Expr, walk

_AT_ONCE = 16  # quotients that share one test, and whose dividends take registers until then


@lru_cache(maxsize=256)
def without_division(spec: FusedSpec) -> tuple[Expr | None, tuple[Expr, ...]]:
    """The quotient that can take the place of the first score, if any, and the weights after that."""
    for expr in walk(spec.left):
        if expr.op != "div" or expr.dtype != "float32" or not spec.z or spec.z[0].dtype != expr.dtype:
            continue
        dividend, divisor = (set(walk([arg])) for arg in expr.args)
        is_fixed = not any(each.op in ("var", "load") for each in divisor)
        is_only_use = spec.z[0] not in walk(spec.left, {expr}.__contains__)
        if spec.z[0] in dividend and is_fixed and is_only_use:
            return expr, substitute(spec.left, {expr: spec.z[0]})
    return None, spec.left


def find_reciprocal(out: Module, quotient: Expr) -> None:
    out(f"divisor = {out.values(quotient.args[1:])[0]}")
    out("""
        is_moderate = (abs(divisor) > float32(1e-12)) & (abs(divisor) < float32(1e12))
        reciprocal = where(is_moderate, float32(1) / divisor, float32(nan))
    """)


def by_reciprocal(dividend: str) -> str:
    """The source of the quotient, which is exact unless it is tiny or NaN."""
    near = f"{dividend} * reciprocal"
    return f"multiply_add(multiply_add({near}, -divisor, {dividend}), reciprocal, {near})"


def estimate_quotients(out: Module, quotient: Expr, known: Mapping[Expr, str]) -> None:
    """Sets `ratio[i, j]` for each of the thread's pairs, and clears `is_usual` unless all are exact."""
    out("# A reciprocal and one correction divide exactly, unless a quotient is tiny or not finite.")
    out('ratio = registers(THREAD_M, THREAD_N, "float32")')
    with out.each_cell():
        out.assign(["dividend"], quotient.args[:1], known)
        out(f"ratio[i, j] = {by_reciprocal('dividend')}")
        out("is_usual = is_usual & (abs(ratio[i, j]) > float32(1e-18))")


def divide_scores(out: Module, spec: FusedSpec, quotient: Expr, tile: tuple[int, int]) -> None:
    """Replaces each of the thread's first scores by the quotient."""
    known = cells(spec.z, "i, j") | cells(spec.x, "i") | cells(spec.y, "j")
    rows = min(max(_AT_ONCE // tile[1], 1), tile[0])
    out("# A reciprocal and one correction divide exactly, unless a quotient is tiny or not finite.")
    out(f'dividend = registers({rows}, THREAD_N, "float32")')
    with out.unrolled("group", tile[0] // rows):
        out("is_exact = True")
        with out.unrolled("r", rows), out.unrolled("j", "THREAD_N"):
            out(f"i = group * {rows} + r")
            out.assign(["dividend[r, j]"], quotient.args[:1], known)
            out(f"z0[i, j] = {by_reciprocal('dividend[r, j]')}")
            out("is_exact = is_exact & (abs(z0[i, j]) > float32(1e-18))")
        with out.block("if not is_exact:"), out.unrolled("r", rows), out.unrolled("j", "THREAD_N"):
            out(f"z0[group * {rows} + r, j] = dividend[r, j] / divisor")
