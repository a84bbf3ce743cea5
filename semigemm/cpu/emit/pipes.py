"""Moves a term's addition to the multipliers, on a processor whose adders also take every max and min.

There `max(s, a + b)` would leave the multipliers idle. `fma(a, one, b)` gives the same bits as `a + b`, and
runs beside the max. `one` is worked out at run time, or LLVM would turn the product back into the sum.
"""

from semigemm.codegen.writer import Writer
from semigemm.planning.step import KernelSpec
from semigemm.scalar.dtypes import is_float
from semigemm.scalar.expr import Expr

_SPELLINGS = {"add": "fma({0}, one, {1})", "sub": "fma({1}, minus_one, {0})"}


def moved_addition(spec: KernelSpec) -> dict[Expr, str]:
    """The term's new spelling, if the update is an extremum of a sum or a difference of the two sides.

    A longer update has no register to spare for the one.
    """
    accumulator, term = spec.accumulator.ranked or spec.accumulator, spec.term[0]
    plain = term.op in _SPELLINGS and is_float(term.dtype) and set(term.args) <= {*spec.a, *spec.b}
    return {term: _SPELLINGS[term.op]} if plain and accumulator.extremum else {}


def define_ones(out: Writer, addition: Expr) -> None:
    out("# A sum that is issued as fma(a, one, b) runs on the multipliers, beside the extremum.")
    out(f"one = {addition.dtype}(minimum(pitch, 1))", "minus_one = -one")
