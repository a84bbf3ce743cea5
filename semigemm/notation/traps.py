"""Refuses statements that parse, but would silently mean something other than what they seem to."""

from semigemm.errors import NotationError
from semigemm.notation.contraction import Contraction, Node, outside_subscripts
from semigemm.semiring.definition import Semiring


def check_traps(statement: Contraction, semiring: Semiring) -> None:
    if statement.reducer:
        _check_no_semiring_operators(statement, statement.term, "under a reducer")
    elif semiring._times.operation != "mul":
        _check_ambiguous_products(statement, semiring)
    for root in (*statement.finalisers, *statement.accesses):
        _check_no_semiring_operators(statement, root, "in a subscript or a finaliser")
    if semiring._plus.operation == "add":
        _check_repeated_addends(statement)


def _is_operator(node: Node, *operators: str) -> bool:
    return node.kind == "operator" and node.value in operators


def _check_no_semiring_operators(statement: Contraction, root: Node, place: str) -> None:
    for node in root.walk():
        if _is_operator(node, "⊗", "⊕"):
            message = f"all arithmetic is ordinary {place}, so {node.value} has no meaning there"
            raise NotationError(statement.pointing(message, [node]))


def _check_ambiguous_products(statement: Contraction, semiring: Semiring) -> None:
    def semiring_level(node: Node) -> tuple[Node, ...]:
        if node.kind == "call" and node.value == "where":
            return node.children[1:]
        return node.children if _is_operator(node, "*", "⊗", "⊕") else ()

    clear = set(statement.term.walk(semiring_level))
    for node in statement.term.walk(outside_subscripts):
        if _is_operator(node, "*") and node not in clear:
            message = f"under {semiring.name}, a * inside ordinary arithmetic could mean either product"
            advice = "write mul(a, b) for the ordinary product, or a ⊗ b for the semiring's"
            raise NotationError(statement.pointing(message, [node], advice))


def _check_repeated_addends(statement: Contraction) -> None:
    addends = statement.term.terms("+", "-", "⊕")
    for addend in addends if len(addends) > 1 else ():
        arrays = [node for node in addend.walk(outside_subscripts) if node.kind == "access"]
        present = set(statement.indices_in(addend))
        missing = next((index for index in statement.reduced if index not in present), None)
        if arrays and missing:
            first = arrays[0]
            written = statement.text[first.span.start : statement.text.index("]", first.span.start) + 1]
            message = (
                f"this term lacks the summed index {missing}, so it would be added once for each {missing}"
            )
            advice = f"to add it once, write it as a finaliser: … |> _ + {written}"
            raise NotationError(statement.pointing(message, [first], advice))
