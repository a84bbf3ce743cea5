"""The calls of `einsum` that a tree runs: those on exact integers or polynomials, and very large networks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from semigemm.errors import ShapeError
from semigemm.networks import tables
from semigemm.networks.exact import exact_solver, exactly
from semigemm.networks.fitting import Question
from semigemm.networks.orders import MANY_OPERANDS
from semigemm.networks.solver import Network, Solver, solver_for
from semigemm.networks.tables import NUMBERS, Table
from semigemm.notation.parsing import MOST_FACTORS
from semigemm.runtime.options import Options

_SMALL_STEP = 1 << 14  # terms, which take far less time than planning their step does


def tree_for(network: Network, options: Options) -> tuple[Solver, Sequence[Table]] | None:
    """The solver and its tables, unless one statement is the better way to run the network."""
    if options.dtype == "object":
        return exact_solver(network, Question.EINSUM, options)
    count = len(network.operands)
    if options.has_long_elements or count > MOST_FACTORS:
        return solver_for(network, Question.EINSUM, options)
    if count < MANY_OPERANDS or options.executor or not isinstance(options.device, str | None):
        return None
    if not all(map(_is_plain, network.operands)):
        return None
    try:
        solver, operands = solver_for(network, Question.WHOLE, options)
    except ShapeError:  # which a statement shows with carets
        return None
    if solver.device == "cpu" and options.device not in (None, "cpu") and not solver.is_resident:
        return None  # each step would copy its tables to the GPU and back
    is_light = sum(step.form.terms for step in solver.tree.steps) <= _SMALL_STEP * count
    return (solver, operands) if is_light and solver.fitted.fits else None


def value_of(network: Network, options: Options) -> Any:
    """What `einsum` returns, or None if it is left to one statement."""
    if options.dtype == "object":
        return exactly(network, Question.EINSUM, options, _value)[1][0]
    found = tree_for(network, options)
    return found and _value(*found)[0]


def _value(solver: Solver, operands: Sequence[Table]) -> list[Table]:
    return [solver.finished(solver.total(operands), len(solver.tree.output))]


def _is_plain(operand: Any) -> bool:
    """Whether it is a number or an array that holds data, with no gradient and no autocast."""
    if type(operand) is np.ndarray or isinstance(operand, NUMBERS):
        return True
    if isinstance(operand, tuple):
        return all(map(_is_plain, operand))
    if tables.is_sparse(operand) or not tables.can_stack(operand) or tables.is_traced(operand):
        return False
    signature = tables.signature_of(operand)
    return not (signature.tracked or signature.autocast)
