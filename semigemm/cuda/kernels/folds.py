"""The tiled kernel's innermost statement, and the shortcuts that give the same bits in fewer instructions.

- `ordered`: terms of one sign order as their bits do, so a three-way integer extremum takes two at once.
- `settling`: with nothing known of the signs, the same holds for max from the time that every state of a
  block is positive, since no negative term can then win and a NaN with no sign bit beats every number. PTX
  does not promise such NaNs, so the kernel first tries the card's arithmetic. Min runs as the max of negated
  terms once its states are negative.
- `compare`: with no NaN, a float64 extremum is one comparison.
- `paired`: two int16 share a register and a fused add and extremum.
- Arg notes only the `chunk` of terms in which a state last changed, and the epilogue searches it again: see
  `winners`.
"""

from dataclasses import dataclass
from typing import Literal

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import is_flat
from semigemm.cuda.kernels.module import Module, cells
from semigemm.planning.step import KernelSpec, Signs, Step
from semigemm.scalar.build import TRUE, apply
from semigemm.scalar.dtypes import is_float
from semigemm.scalar.expr import Expr, walk
from semigemm.scalar.operations import is_costly

Kind = Literal["plain", "ordered", "settling", "compare", "paired"]
NAN_TRIAL = {"SIGNED_NAN": 0xFFC00001, "ZERO": 0, "PLUS_INFINITY": 0x7F800000, "MINUS_INFINITY": 0xFF800000}
"""The bits of the float32 numbers that `Fold.try_nans` reads."""
_ORDERED = {  # the terms that an integer extremum ranks as this float one does
    "max": (Signs.MINUS_INFINITY | Signs.NEGATIVE | Signs.MINUS_ZERO | Signs.PLUS_ZERO, "min3_unsigned"),
    "min": (Signs.MINUS_ZERO | Signs.PLUS_ZERO | Signs.POSITIVE | Signs.PLUS_INFINITY, "min3_signed"),
}
_COMMENTS = {
    "plain": "",
    "ordered": "Terms of one sign order as their bits do, so an integer extremum takes two at once.",
    "settling": (
        "Floats with no sign bit order as their bits do, and the bits of any other are a negative integer.\n"
        "So once all the block's states have `settled` past 0, an integer max takes two terms at once."
    ),
    "compare": "No term is NaN, so an extremum is one comparison.",
    "paired": "Two int16 states share a register, and one instruction adds and compares both.",
}


def extremum_of(spec: KernelSpec) -> str | None:
    """`max` or `min`, if that is all that the state does with a term, but for noting its position."""
    return (spec.accumulator.ranked or spec.accumulator).extremum if spec.valid is TRUE else None


def kind_for(step: Step, signs: Signs, device: Device) -> Kind:
    spec = step.spec
    extremum, start = extremum_of(spec), spec.accumulator.init[0]
    if extremum is None:
        return "plain"
    if start.dtype == "float64" and not signs & Signs.NAN:
        return "compare"
    if device.capability < (9, 0):
        return "plain"
    if start.dtype == "int16" and spec.product == "add" and not spec.accumulator.ranked:
        return "paired"
    if start.dtype != "float32":
        return "plain"
    if spec.accumulator.ranked and not can_search(step):  # nothing would tell which of two terms had won
        return "plain"
    if signs in _ORDERED[extremum][0] and (start.value <= 0 if extremum == "max" else start.value >= 0):
        return "ordered"
    return "settling" if _gives_one_nan(spec.term[0]) else "plain"


def _gives_one_nan(term: Expr) -> bool:
    """Whether arithmetic comes last, which turns any NaN into the GPU's own. The compiler drops `1 * x`."""
    neutral = any(arg.op == "const" and arg.value in (-1, 0, 1) for arg in term.args)
    return term.op in ("add", "sub", "mul") and not neutral


def can_search(step: Step) -> bool:
    """Whether arg can find a term again by strides, and get the same bits: no product may fuse with a sum."""
    spec = step.spec
    if step.shared or not is_flat(step.layout) or not step.layout.sizes[3]:
        return False
    floats = (expr for expr in walk([*spec.left, *spec.right]) if is_float(expr.dtype))
    fusable = any(expr.op == "mul" or is_costly(expr.op) for expr in floats)  # exp ends in a product
    return bool(spec.accumulator.ranked and extremum_of(spec) and spec.product) and not fusable


@dataclass(frozen=True)
class Fold:
    """Writes the update of state `i, j` from the fragments, which have a row for each term."""

    spec: KernelSpec
    kind: Kind = "plain"
    searched: bool = False  # whether arg leaves its positions to `winners`

    @property
    def terms(self) -> int:
        """The terms that the innermost statement takes."""
        return 2 if self.is_three_way else 1

    @property
    def is_three_way(self) -> bool:
        return self.kind in ("ordered", "settling")

    @property
    def negates(self) -> bool:
        return self.kind == "settling" and extremum_of(self.spec) == "min"

    def explain(self, out: Module) -> None:
        """Writes a comment on the shortcut that the main loop takes, if any."""
        out.comment(_COMMENTS[self.kind])
        if self.negates:
            out("# A min then runs as the max of negated terms, so the states are negated before and after.")

    def one(self, out: Module, k: str) -> None:
        """One term, the `k`-th."""
        spec, position = self.spec, self.spec.accumulator.position
        if self.kind == "paired":
            out(f"pairs[i, j] = add_{extremum_of(spec)}_pairs(a0[0, i], b0[0, j], pairs[i, j])")
            return
        state = cells(spec.accumulator.state, "i, j")
        known = state | self._operands(0) | {position: f"{position.dtype}({k})"}
        out.assign(list(state.values()), spec.update, known)

    def several(self, out: Module, k: str, shape: tuple[str, str]) -> None:
        """`terms` terms, from the `k`-th, into every state. With `settling`, `settled` says which way."""
        if self.kind == "settling":
            with out.block("if settled:"), out.each_cell(*shape):
                self._three_way(out, "max3_signed", self._negated() if self.negates else self.spec.term)
            with out.block("else:"), out.each_cell(*shape):
                self._two_way(out, k)
            return
        with out.each_cell(*shape):
            if self.kind == "ordered":
                self._three_way(out, _ORDERED[str(extremum_of(self.spec))][1], self.spec.term)
            elif self.kind == "compare" or self.searched:
                self._two_way(out, k)
            else:
                self.one(out, k)

    def _two_way(self, out: Module, k: str) -> None:
        extremum = extremum_of(self.spec)
        out("best = s0[i, j]")
        for row in range(self.terms):
            out.assign(["term"], self.spec.term, self._operands(row))
            if self.kind == "compare":
                out(f"best = where(term {'>' if extremum == 'max' else '<'} best, term, best)")
            else:
                out(f"best = {extremum}imum(best, term)")
        if self.spec.accumulator.ranked and not self.searched:
            out(f"s1[i, j] = where(best != s0[i, j], {self.spec.accumulator.position.dtype}({k}), s1[i, j])")
        out("s0[i, j] = best")

    def _three_way(self, out: Module, instruction: str, term: tuple[Expr, ...]) -> None:
        first, second = (out.values(term, self._operands(row))[0] for row in range(2))
        out(f"s0[i, j] = {instruction}(s0[i, j], {first}, {second})")

    def _negated(self) -> tuple[Expr, ...]:
        """The term's negative, but for the sign of a zero, in the same one instruction."""
        term = self.spec.term[0]
        x, y = term.args
        if term.op == "sub":
            return (apply("sub", y, x),)
        return (apply("mul" if term.op == "mul" else "sub", apply("neg", x), y),)

    def try_nans(self, out: Module) -> None:
        """Sets `ready` if arithmetic on this card clears a NaN's sign bit, whether it meets or makes one."""
        out.takes(*NAN_TRIAL)
        out("""
            # A NaN must rank above every number. These come as data, so that the card does the arithmetic.
            signed, zero = reinterpret(SIGNED_NAN, "float32"), reinterpret(ZERO, "float32")
            high, low = reinterpret(PLUS_INFINITY, "float32"), reinterpret(MINUS_INFINITY, "float32")
            ready = (bits_of(signed + high) | bits_of(high - signed) | bits_of(high + low)) >= 0
            ready &= (bits_of(signed * high) | bits_of(zero * low) | bits_of(zero * high + low)) >= 0
        """)

    def settles(self) -> str:
        """Whether state `i, j` lets the integer extremum take over."""
        return "(s0[i, j] < 0)" if self.negates else "(bits_of(s0[i, j]) >= 0)"

    def _operands(self, row: int) -> dict[Expr, str]:
        return cells(self.spec.a, f"{row}, i") | cells(self.spec.b, f"{row}, j")
