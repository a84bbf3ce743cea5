"""The chain rule within one cell: from the cell's gradient to those of the values that it is made of.

Those values are the leaves of its expressions. A leaf is a cell of a table, the result of the piece's fold,
or a largest part that reads only operands:

    min(D[i-1,j], D[i,j-1]) + abs(x[i] - y[j])     has the leaves     D[i-1,j], D[i,j-1], abs(x[i] - y[j])
"""

import cmath
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial, reduce

from semigemm.passes.gradient.recurrent.reductions import Reduction
from semigemm.passes.gradient.recurrent.tables import Setting
from semigemm.planning.network import multiplied
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import all_of, apply, cast, const, substitute, where
from semigemm.scalar.derivatives import derivative, is_holomorphic, scaled
from semigemm.scalar.expr import Expr, fold, is_load, var, walk
from semigemm.semiring.accumulator import Element


def leaf_gradients(
    piece: Problem, reduction: Reduction, seeds: Sequence[Expr | None], own: Collection[str], setting: Setting
) -> dict[Expr, Expr]:
    """Each leaf's gradient, from a seed for each field of the cell. The tables have the `own` arrays."""
    algebra, roots = piece.algebra, [field for element, _ in reduction.factors for field in element]
    found = _leaves([*roots, *(piece.finaliser or ())], own)
    leaves = [leaf for leaf in found if setting.is_active(leaf) or leaf in reduction.sums]
    names = {leaf: var(f"leaf {at}", leaf.dtype) for at, leaf in enumerate(leaves)}
    term, valid = multiplied(algebra, [Factor(substitute(e, names), v) for e, v in reduction.factors])
    finaliser = substitute(piece.finaliser or piece.result, names)
    restored = {name: leaf for leaf, name in names.items()}

    # 1. From the cell, unless it is an infinite zero, back through its finaliser to the term.
    if piece.finaliser and not setting.table.adds and not cmath.isfinite(algebra.zero[0].value):
        is_zero = apply("eq", setting.table.element[0], algebra.zero[0].value)
        seeds = [seed and where(is_zero, 0, seed) for seed in seeds]
    value = algebra.result(tuple(map(where, [valid] * len(term), term, algebra.zero)))
    results = dict(zip(piece.result, substitute(substitute(value, restored), reduction.values), strict=True))
    rough = substitute(substitute(term, restored), reduction.rough)
    onward = []
    for at, result in enumerate(piece.result):
        gradient = pulled(seeds, finaliser, result, setting)
        onward.append(gradient and where(all_of([valid, *_counting(piece, rough, at)]), gradient, 0))

    # 2. From both to the leaves.
    gradients = {}
    for leaf, name in names.items():
        if gradient := pulled([*seeds, *onward], [*finaliser, *term], name, setting):
            gradients[leaf] = substitute(substitute([gradient], results | restored), reduction.values)[0]
    return gradients


def pulled(seeds: Sequence[Expr | None], values: Sequence[Expr], leaf: Expr, setting: Setting) -> Expr | None:
    """The gradient for a leaf, from those for some values. Complex ones follow PyTorch's convention."""
    if dtypes.kind(leaf.dtype) < 2:
        return None
    parts = []
    for seed, value in zip(seeds, values, strict=True):
        is_whole = dtypes.is_complex(leaf.dtype) and is_holomorphic(value)
        for direction in (1, 1j) if dtypes.is_complex(leaf.dtype) and not is_whole else (1,):
            if seed and (slope := derivative(value, leaf, direction)):
                part = _times(seed, slope.value, setting)
                part = apply("real", part) if dtypes.is_complex(part.dtype) and not is_whole else part
                parts.append(part if direction == 1 else apply("mul", part, direction))
    return cast(reduce(partial(apply, "add"), parts), setting.working(leaf.dtype)) if parts else None


def _times(seed: Expr, slope: Expr, setting: Setting) -> Expr:
    """The seed times the slope's conjugate. It goes down the slope's branches, most of which are 0 or 1."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "where":
            return where(expr.args[0], *args[1:])
        if expr.op == "const" and expr.value == 0:
            return const(0, seed.dtype)
        rate = apply("conj", expr) if dtypes.is_complex(expr.dtype) else expr
        return scaled(seed, cast(rate, setting.working(expr.dtype))) if dtypes.kind(expr.dtype) > 1 else expr

    return fold([slope], visit, lambda expr: expr.op != "where")[0]


def _counting(piece: Problem, term: Element, field: int) -> Iterator[Expr]:
    """As in `rules`, a term that is an infinite zero has no gradient, and a NaN wins nothing."""
    algebra, value = piece.algebra, term[field]
    if algebra.is_selective:
        yield apply("eq", value, value)
    if not cmath.isfinite(algebra.zero[field].value):
        yield apply("ne", value, algebra.zero[field])


def _leaves(roots: Iterable[Expr], own: Collection[str]) -> list[Expr]:
    """Sums and casts of operands are entered too, so that two pieces which read one element share a leaf."""
    roots, varying = list(roots), set[Expr]()
    for expr in walk(roots, is_load):
        if expr.op == "var" or (expr.value.name in own if is_load(expr) else varying.intersection(expr.args)):
            varying.add(expr)

    def is_leaf(expr: Expr) -> bool:
        is_whole = expr not in varying and expr.op not in ("add", "cast")
        return is_whole or expr.op in ("load", "var") or dtypes.kind(expr.dtype) < 2

    return [expr for expr in walk(roots, is_leaf) if is_leaf(expr) and dtypes.kind(expr.dtype) > 1]
