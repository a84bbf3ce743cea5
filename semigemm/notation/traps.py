"""Refuses statements that parse, but would silently mean something other than what they seem to."""

from collections import Counter

from semigemm.errors import NotationError
from semigemm.notation.contraction import Contraction, Node, outside_subscripts
from semigemm.semiring.definition import Semiring


def check_traps(statement: Contraction, semiring: Semiring) -> None:
    if statement.reducer:
        _check_no_semiring_operators(statement, statement.term, "under a reducer")
    elif not semiring.traits.times_is_product:
        _check_ambiguous_products(statement, semiring)
    for root in (*statement.finalisers, *statement.accesses, *statement.ends):
        _check_no_semiring_operators(statement, root, "in a subscript, a range or a finaliser")
    if semiring.traits.is_sum and statement.reduced and not statement.reducer:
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
    """Refuses an addend that seems to be added once, as the `b` of `y[i] := A[i,j] * x[j] + b` does."""
    addends, rows = _addends(statement), statement.indices_in(*statement.ends)
    in_term = statement.indices_in(statement.term)
    summed = [index for index in statement.reduced if index in in_term or index not in rows]
    contracted = [index for addend in addends for index in _contracted(statement, addend)]
    for addend in addends if len(addends) > 1 else ():
        arrays, present = _arrays(addend), statement.indices_in(addend)
        if arrays:
            missing = [index for index in summed if index not in present]
        else:  # x[i] - mean plainly shifts each term, so a constant is a trap only beside a product
            missing = [] if present else contracted
        if missing:
            index, first = missing[0], (arrays or [node for node in addend.walk() if not node.children])[0]
            message = f"this term lacks the summed index {index}, so it would be added once for each {index}"
            once = f"to add it once, write it as a finaliser, as in … |> _ + {_written(statement, first)}"
            each = f"to add it for each {index}, start the statement with (+)"
            raise NotationError(statement.pointing(message, [first], once, each))


def _addends(statement: Contraction) -> list[Node]:
    """The parts that the term adds or subtracts, seen through signs and through scaling by a constant."""
    varying: set[Node] = set()
    for node in reversed(list(statement.term.walk())):
        if statement.is_index(node) or not varying.isdisjoint(node.children):
            varying.add(node)

    def parts(node: Node) -> list[Node]:
        if _is_operator(node, "+", "-", "⊕"):
            return list(node.children)
        scaled = [child for child in node.children if child in varying]
        return scaled if len(scaled) == 1 and scaled[0] in _multiplied(node) else []

    return [node for node in statement.term.walk(parts) if not parts(node)]


def _multiplied(node: Node) -> tuple[Node, ...]:
    """The operands to which a node is proportional: those of a product or a sign, or a numerator."""
    is_sign = _is_operator(node, "+", "-") and len(node.children) == 1
    if is_sign or _is_operator(node, "*", "⊗", "mul") or (node.kind, node.value) == ("call", "mul"):
        return node.children
    return node.children[:1] if _is_operator(node, "/") else ()


def _contracted(statement: Contraction, addend: Node) -> list[str]:
    """The summed indices that the arrays of two or more of an addend's factors share."""
    uses: Counter[str] = Counter()
    for factor in addend.walk(_multiplied):
        if not _multiplied(factor):
            uses.update({index for array in _arrays(factor) for index in statement.indices_in(array)})
    return [index for index in statement.reduced if uses[index] > 1]


def _arrays(root: Node) -> list[Node]:
    return [node for node in root.walk(outside_subscripts) if node.kind == "access"]


def _written(statement: Contraction, leaf: Node) -> str:
    """The text of a number, a name, or an array with its subscripts."""
    start, end = leaf.span
    for node in leaf.walk():
        if node.kind == "access":
            end = statement.text.index("]", end) + 1
    return statement.text[start:end]
