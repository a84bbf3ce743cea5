"""Proves that a term is the semiring's zero wherever a sparse matrix has no entry, and leaves it out.

y[i] := abs(A[i,j]) * x[j]       -->       y[i] := abs(A[i,j]) * x[j]  where A has an entry at i, j
y[i] := exp(A[i,j]) * x[j]                 is refused, since exp(0) is not 0
"""

from collections.abc import Collection
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from semigemm.errors import DomainError, NotationError
from semigemm.passes.sparse.matrices import Matrices
from semigemm.problem.problem import Check, Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import apply, const, convert, substitute
from semigemm.scalar.expr import Expr, fold, indices_in, is_load, loads_in, walk
from semigemm.scalar.machine import both
from semigemm.scalar.operations import OPERATIONS

# The values that decide an operation, whatever its other argument is.
_ABSORBING = {"mul": (0,), "add": (inf, -inf), "max": (inf,), "min": (-inf,), "and": (0,), "or": (-1,)}
_UNCHANGED = ("cast", "decode", "require", "excuse")  # nodes whose value is that of their first argument


def with_presence(problem: Problem, matrices: Matrices) -> Problem:
    """The problem, in which each factor is valid only where its sparse matrices have entries."""
    check_places(problem, matrices)
    factors, checks = [], list(problem.checks)
    loads = matrices.loads(field for element, _ in problem.factors for field in element)
    for read in dict.fromkeys(map(matrices.read_of, loads)):
        absent = [load for load in loads if matrices.read_of(load) == read]
        if not any(_is_zero(problem, element[0], absent) for element, _ in problem.factors):
            checks.append(_check_of_scalars(problem, absent))
    for element, valid in problem.factors:
        reads = dict.fromkeys(map(matrices.read_of, matrices.loads(element)))
        factors.append(Factor(element, both(valid, *map(matrices.presence, reads))))
    return replace(problem, factors=tuple(factors), checks=tuple(checks))


def check_finaliser(problem: Problem) -> None:
    """Refuses a finaliser that would fill the gaps of a sparse output."""
    if problem.finaliser and not _is_zero(problem, problem.finaliser[0], problem.result[:1]):
        raise DomainError(
            f"the output of {problem.title} is sparse, but its finaliser does not keep the zero, so it "
            "would fill the gaps\n    to get every place, write into a dense array with ="
        )


def check_places(problem: Problem, matrices: Matrices) -> None:
    """Outside the term, a gap would have to be read as a value."""
    subscripts = (at for load in problem.loads for at in load.args)
    masks = (valid for _, valid in problem.factors)
    elsewhere = (*subscripts, *masks, *problem.subscripts, *(problem.finaliser or ()), problem.arrives)
    for load in matrices.loads(elsewhere):
        raise NotationError(
            f"{_name(load)} is sparse, so it can only be a value in the term of {problem.title}, and not in "
            "a subscript, a range, a finaliser or a condition that decides about pad"
        )


def _check_of_scalars(problem: Problem, absent: list[Expr]) -> Check:
    """A term such as `A[i,j] / eps` is the zero for some values of its scalars. Any other is refused."""
    zero = problem.algebra.traits.zero[0]
    message = (
        f"{_name(absent[0])} is sparse, but where it has no entry, and so holds {zero}, the term of "
        f"{problem.title} is not sure to be {zero}\n    to use only its entries, write the term as "
        f"where({_name(absent[0])}[…] != {zero}, term, {zero}); or pass a dense array"
    )
    if all(dtypes.is_float(load.dtype) for load in absent):
        zeros = {load: const(zero, load.dtype) for load in absent}
        for element, _ in problem.factors:
            (value,) = substitute(element[:1], zeros)
            has_scalars = any(expr.op == "scalar" for expr in walk([value]))
            if value is not element[0] and has_scalars and not (loads_in([value]) or indices_in([value])):
                return Check(apply("ne", value, const(zero, value.dtype)), DomainError, message)
    raise DomainError(message)


def _name(load: Expr) -> str:
    return str(load.value.name).removesuffix("'")


def _is_zero(problem: Problem, value: Expr, leaves: Collection[Expr]) -> bool:
    """Whether the value is the semiring's zero when these leaves are, whatever the other numbers may be."""
    zero = problem.algebra.traits.zero[0]

    def visit(expr: Expr, args: list[Any]) -> Any:
        if expr in leaves:
            return zero
        if expr.op == "const":
            return expr.value
        if expr.op in _UNCHANGED:  # but NumPy would add two booleans that have become numbers as booleans
            return int(args[0]) if isinstance(args[0], bool) and expr.dtype != "bool" else args[0]
        return _known_result(expr, args) if expr.op in OPERATIONS else None

    (found,) = fold([value], visit, is_load)
    if found is None or value.dtype != "bool":
        return bool(found == zero)
    return bool(convert(found, "bool") == convert(zero, "bool"))


def _known_result(expr: Expr, args: list[Any]) -> Any:
    """The result of an operation on numbers, of which those that are None may be any that are finite."""
    args = [
        convert(value, "bool") if value is not None and arg.dtype == "bool" else value
        for arg, value in zip(expr.args, args, strict=True)
    ]
    if None not in args:
        try:
            with np.errstate(all="ignore"):
                return np.asarray(OPERATIONS[expr.op].function(*args)).item()
        except (TypeError, ValueError, OverflowError):
            return None
    match expr.op, args:
        case "where", [None, yes, no]:
            return yes if yes == no else None
        case "where", [condition, yes, no]:
            return yes if condition else no
        case "or", _ if expr.dtype == "bool":
            return True if True in args else None
        case "sub", [first, None] if first in (inf, -inf):
            return first
        case "sub", [None, second] if second in (inf, -inf):
            return -second
        case "div" | "floordiv", [0, None]:
            return 0
    return next((value for value in args if value in _ABSORBING.get(expr.op, ())), None)
