"""Checks that the operands given are the ones that the text names."""

from collections.abc import Mapping

from semigemm.errors import NotationError, ShapeError
from semigemm.notation.contraction import Contraction, Node, is_hole
from semigemm.problem.functions import CONSTANTS
from semigemm.problem.operands import Number, Operand, arrays_of
from semigemm.scalar.trace import Traced


def check_operands(statement: Contraction, operands: Mapping[str, Operand]) -> None:
    for node in statement.nodes[statement.assignment == ":=" :]:
        if node.kind not in ("number", "operator") and not statement.is_index(node) and not is_hole(node):
            _check_mention(statement, node, operands.get(node.value))


def _check_mention(statement: Contraction, node: Node, operand: Operand | None) -> None:
    name = node.value

    def refuse(error: type[Exception], message: str, *notes: str) -> Exception:
        return error(statement.pointing(message, [node], *notes))

    if operand is None:
        if node is statement.target:
            advice = f"pass {name}=…, or write := to make a new array"
            raise refuse(
                NotationError, f"{statement.assignment} writes into {name}, which was not given", advice
            )
        if node.kind != "call" and not (node.kind == "name" and name in CONSTANTS):
            raise refuse(NotationError, f"{name} was not given", f"pass it by keyword, as {name}=…")
    elif (node.kind == "call") != isinstance(operand, Traced):
        used, given = ("a function", "not one") if node.kind == "call" else ("a value", "a function")
        raise refuse(NotationError, f"{name} is used as {used}, but what was given is {given}")
    elif isinstance(operand, Number) and (node.children or node is statement.target):
        raise refuse(ShapeError, f"{name} must be an array, but a number was given")
    elif arrays := arrays_of(operand):
        shapes = dict.fromkeys(array.shape for array in arrays)
        note = f"{name} has shape {' and '.join(map(str, shapes))}"
        if len(shapes) > 1:
            raise refuse(ShapeError, f"the fields of {name} differ in shape", note)
        if len(arrays[0].shape) != len(node.children):
            raise refuse(
                ShapeError,
                f"{name} has {len(arrays[0].shape)} axes but {len(node.children)} subscripts",
                note,
            )
        for subscript, length in zip(node.children, arrays[0].shape, strict=True):
            if is_hole(subscript) and length != 1:
                message = f"_ stands for an axis of length 1, but this one has length {length}"
                advice = "write 0 for its first position, or an index to run over it"
                raise ShapeError(statement.pointing(message, [subscript], note, advice))
