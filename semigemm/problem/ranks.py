"""Checks a top-k against its operands."""

from semigemm.errors import NotationError, ShapeError
from semigemm.problem.operands import Number, arrays_of
from semigemm.problem.subscripts import constant
from semigemm.problem.translate import Translator


def check_count(translator: Translator) -> None:
    """Refuses a count that is not a positive integer, or not the length of a given output's last axis."""
    statement, operands = translator.statement, translator.operands
    if not (count := statement.count):
        return
    for node in count.walk():
        if node.kind in ("name", "given") and not isinstance(operands.get(node.value), Number):
            message = f"a top-k's count decides a shape, so {node.value} must be a number on the host"
            raise NotationError(statement.pointing(message, [node]))
    kept = constant(translator, count, "the count of a top-k")
    if kept < 1:
        raise NotationError(
            statement.pointing(f"the count of a top-k must be at least 1, not {kept}", [count])
        )
    target = statement.target
    if statement.assignment == "=" and (shape := arrays_of(operands[target.value])[0].shape)[-1] != kept:
        message = f"this top-k has {kept} ranks, but the last axis of {target.value} has length {shape[-1]}"
        raise ShapeError(statement.pointing(message, [count, target.children[-1]]))
