"""Recognises integer expressions that are affine in the loop indices."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from semigemm.scalar.expr import Expr, node, walk


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def index(name: str) -> Expr:
    return node("index", (), "int", name)


def size(label: str, value: int) -> Expr:
    """An integer that kernels receive as data. The label keeps apart two that happen to be equal."""
    return node("size", (), "int", (label, value))


class Affine(NamedTuple):
    """`constant + Σ coefficients[name] * name`."""

    constant: int
    coefficients: Mapping[str, int]

    def plus(self, other: "Affine", scale: int = 1) -> "Affine":
        """This, plus `scale` times the other."""
        summed = dict(self.coefficients)
        for name, coefficient in other.coefficients.items():
            summed[name] = summed.get(name, 0) + scale * coefficient
        return Affine(self.constant + scale * other.constant, {name: c for name, c in summed.items() if c})

    def bounds(self, ranges: Mapping[str, range]) -> tuple[int, int]:
        """The least and the greatest value."""
        low = high = self.constant
        for name, coefficient in self.coefficients.items():
            ends = coefficient * ranges[name].start, coefficient * (ranges[name].stop - 1)
            low, high = low + ends[coefficient < 0], high + ends[coefficient > 0]
        return low, high


ZERO = Affine(0, {})


def affine(expr: Expr) -> Affine | None:
    return Affine(0, {expr.value: 1}) if expr.op == "index" else affine_parts([expr]).get(expr)


def affine_parts(roots: Iterable[Expr]) -> dict[Expr, Affine]:
    """Every affine node under `roots`."""
    found: dict[Expr, Affine] = {}
    for expr in walk(roots):
        if expr.dtype not in ("int", "int64") or not all(arg in found for arg in expr.args):
            continue
        args = [found[arg] for arg in expr.args]
        if expr.op == "index":
            found[expr] = Affine(0, {expr.value: 1})
        elif expr.op in ("const", "size"):
            found[expr] = Affine(expr.value if expr.op == "const" else expr.value[1], {})
        elif expr.op in ("add", "sub"):
            found[expr] = args[0].plus(args[1], 1 if expr.op == "add" else -1)
        elif expr.op in ("neg", "cast"):
            found[expr] = ZERO.plus(args[0], -1 if expr.op == "neg" else 1)
        elif expr.op == "mul" and not (args[0].coefficients and args[1].coefficients):
            scale, scaled = sorted(args, key=lambda arg: len(arg.coefficients))
            found[expr] = ZERO.plus(scaled, scale.constant)
    return found
