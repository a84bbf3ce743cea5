"""Turns the scatter `dx[i+a] += f(i, a)` into the gather `dx[p] = Σ f(p-a, a)`, which needs no atomics."""

from collections.abc import Mapping, Sequence

from semigemm.passes.gradient.problems import factor_indices
from semigemm.problem.problem import Factor
from semigemm.scalar.affine import affine, index, size
from semigemm.scalar.build import all_of, apply, const, substitute
from semigemm.scalar.expr import Expr, indices_in, walk

_MOST_WASTE = 2  # terms of the gather for each term of the scatter


def as_gather(
    target: Expr, factors: Sequence[Factor], extents: Mapping[str, int]
) -> tuple[Expr, Sequence[Factor], Mapping[str, int]]:
    """The same sum, with each shifted subscript of `target` replaced by an index, where that pays."""
    for axis, length in enumerate(target.value.shape):
        subscript = target.args[axis]
        position, padding = _unpadded(subscript, factors)
        form = affine(position)
        if not form or not (padding or len(form.coefficients) > 1):
            continue
        elsewhere = indices_in(target.args[:axis] + target.args[axis + 1 :])
        solvable = [
            name for name, step in form.coefficients.items() if abs(step) == 1 and name not in elsewhere
        ]
        name = max(solvable, key=extents.__getitem__, default=None)
        if name is None or length > _MOST_WASTE * extents[name]:
            continue

        # The index now runs along the axis; its old value is `solved`, where that is in its old range.
        new, (rest,) = index(name), substitute([position], {index(name): const(0)})
        solved = apply("sub", *(new, rest)[:: form.coefficients[name]])
        last = size(f"{name}.last", extents[name] - 1)
        inside = all_of([apply("le", 0, solved), apply("le", solved, last)])
        changes = {new: apply("min", apply("max", solved, 0), last), position: new, subscript: new}
        changes.update(dict.fromkeys(padding, const(True)))
        holder = next((at for at, factor in enumerate(factors) if name in factor_indices(factor)), 0)
        factors = [
            Factor(substitute(value, changes), *substitute([valid], changes)) for value, valid in factors
        ]
        factors[holder] = factors[holder]._replace(valid=all_of([factors[holder].valid, inside]))
        (target,), extents = substitute([target], changes), {**extents, name: length}
    return target, factors, extents


def _unpadded(subscript: Expr, factors: Sequence[Factor]) -> tuple[Expr, list[Expr]]:
    """The `i+a` of `pad(i+a, …)` with the two conditions that keep it on its axis; else the subscript."""
    if subscript.op == "min" and subscript.args[0].op == "max" and subscript.args[1].op == "size":
        position, (_, last) = subscript.args[0].args[0], subscript.args[1].value
        conditions = walk((factor.valid for factor in factors), lambda expr: expr.op != "and")
        lower = [c for c in conditions if c is apply("le", 0, position)]
        upper = [c for c in conditions if c.op == "lt" and c.args[0] is position and _is(c.args[1], last + 1)]
        if lower and upper:
            return position, lower + upper
    return subscript, []


def _is(expr: Expr, value: int) -> bool:
    return expr.op == "size" and expr.value[1] == value
