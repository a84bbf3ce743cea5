"""Finds where a max or min that propagates NaN can give way to one instruction that does not.

Packing notes which of NaN and the two infinities each side holds. If no term can then be NaN, a NaN can
only be in the state, where the one instruction keeps it.
"""

from dataclasses import dataclass

from semigemm.planning.step import KernelSpec
from semigemm.scalar.dtypes import is_float
from semigemm.scalar.expr import Expr, walk

_LONGEST = 16  # operations in an update, beyond which saving one is not worth a second loop
_ANY_NAN = "(left | right) & NAN"
_HAZARDS = {
    "add": f"{_ANY_NAN} or (left & LOW and right & HIGH) or (left & HIGH and right & LOW)",
    "sub": f"{_ANY_NAN} or left & right",
    "mul": "left | right",
    "max": _ANY_NAN,
    "min": _ANY_NAN,
}
_QUICK = {"max": "larger", "min": "smaller"}


@dataclass(frozen=True)
class Shortcut:
    watched: tuple[Expr, ...]  # one of `a…` and one of `b…`
    hazard: str  # the source of "a term may be NaN", from the bit sets `left` and `right`
    respelled: dict[Expr, str]


def shortcut(spec: KernelSpec) -> Shortcut | None:
    nodes = [expr for expr in walk(spec.update) if expr.args]
    term = core = spec.term[0]
    while core.op in ("abs", "neg"):
        core = core.args[0]
    two_sided = set(core.args) & set(spec.a) and set(core.args) & set(spec.b)
    if not (is_float(term.dtype) and core.op in _HAZARDS and two_sided and len(nodes) <= _LONGEST):
        return None
    numbers, respelled = {term, core, *core.args}, {}
    for expr in nodes:
        if expr.op in _QUICK and not numbers.isdisjoint(expr.args):
            respelled[expr] = _QUICK[expr.op] + ("({0}, {1})" if expr.args[1] in numbers else "({1}, {0})")
    return Shortcut(core.args, _HAZARDS[core.op], respelled) if respelled else None
