"""Carries a gradient that is zero almost everywhere through a large temporary, without ever making it.

    D[i,j] := (X[i,k] - Y[j,k])**2
    (min) d[i] := D[i,j]                 -->     dY[won[i],k] := dd[i] * -2 * (X[i,k] - Y[won[i],k])

The gradient of `D` would be the scatter `dD[i,won[i]] := dd[i]`. Such a *thin* part is put in place of the
seed in the adjoints of `D`, which then visit only the elements that it reaches. Winners, gathers and
diagonals all give thin parts.
"""

from functools import reduce
from math import prod

from semigemm.passes.bands import runs_along
from semigemm.passes.gradient.adjoints import Adjoint, Backward, arranged, seed_of
from semigemm.passes.gradient.problems import contraction, extents_of, valid_of
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import all_of, cast, substitute
from semigemm.scalar.derivatives import scaled

LEAST_SIZE = 1 << 21  # bytes of a temporary, below which its whole gradient costs next to nothing
_LEAST_SAVING = 32  # in terms, since those of a scatter cost far more than those of a tiled product


def is_thin(adjoint: Adjoint) -> bool:
    """Whether the adjoint is real, and has far fewer terms than its array has elements."""
    part, *imaginary = adjoint.parts
    is_real = not imaginary and dtypes.is_float(part.algebra.dtypes[0])
    return is_real and _LEAST_SAVING * prod(extents_of(part).values()) <= prod(part.outputs[0].shape)


def can_carry(maker: Problem, backward: Backward) -> bool:
    """Whether each of the maker's adjoints reads its seed at plain indices, and needs nothing made first."""
    is_dense = all(runs_along(maker, axis) for axis in range(len(maker.subscripts)))
    if not is_dense or backward.prelude or len(maker.outputs) > 1:
        return False
    seed = seed_of(maker)
    return all(seed in part.loads for adjoint in backward.adjoints for part in adjoint.parts)


def carried(maker: Problem, backward: Backward, thin: Problem) -> Backward:
    """The maker's backward pass for a seed that the problem `thin` would make."""
    adjoints = (
        adjoint._replace(parts=tuple(_at_reached(maker, part, thin) for part in adjoint.parts))
        for adjoint in backward.adjoints
    )
    return backward._replace(adjoints=tuple(adjoints))


def _at_reached(maker: Problem, adjoint: Problem, thin: Problem) -> Problem:
    """The adjoint, with the loops of `thin` in place of those over the maker's output."""
    seed, mark = seed_of(maker), "'"
    kept = {name: n for name, n in extents_of(adjoint).items() if index(name) not in seed.args}
    while any(name + mark in kept for name in thin.extents):
        mark += "'"
    renamed = {index(name): index(name + mark) for name in thin.extents}
    extents = {name + mark: n for name, n in extents_of(thin).items()} | kept
    thin = thin.rewritten(lambda roots: substitute(roots, renamed))

    term = cast(reduce(scaled, (value for (value,), _ in thin.factors)), seed.dtype)
    changes = dict(zip(seed.args, thin.subscripts, strict=True)) | {seed: term}
    moved = adjoint.rewritten(lambda roots: substitute(roots, changes))
    (element, valid), *others = moved.factors
    factors = [Factor(element, all_of([valid, valid_of(thin)])), *others]
    found = contraction(adjoint.title, adjoint.outputs[0].at(*moved.subscripts), factors, extents)
    return arranged(found)
