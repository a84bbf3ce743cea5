"""Traces the Python functions that a call gives by keyword."""

from collections.abc import Mapping
from typing import Any

from semigemm.errors import NotationError
from semigemm.notation.contraction import HOLE, Contraction, Node, outside_subscripts
from semigemm.notation.script import Script
from semigemm.scalar.trace import Traced, trace
from semigemm.semiring.definition import Semiring, element_type


def traced(script: Script, semiring: Semiring | None, given: Mapping[str, Any]) -> dict[str, Traced]:
    """Traced at every call, since the values that a function closes over may have changed."""
    calls = {name: call for name, call in script.mentions.items() if callable(given.get(name))}
    for name, call in calls.items():
        if call.kind != "call":
            message = f"{name} is used as a value, but what was given is a function"
            raise NotationError(script.pointing(message, [call]))
    found: dict[str, Traced] = {}
    if semiring and semiring.fields:
        known = dict(given)
        for statement in (statement for statement in script.statements if not statement.reducer):
            functions, gives_tuple = _among_tuples(statement, element_type(semiring.fields), known)
            found.update(functions)
            known.setdefault(statement.target.value, () if gives_tuple else None)
    return {
        name: found.get(name) or trace(given[name], [None] * len(call.children), f"function {name}")
        for name, call in calls.items()
    }


def _among_tuples(
    statement: Contraction, element: Any, given: Mapping[str, Any]
) -> tuple[dict[str, Traced], bool]:
    """The functions outside subscripts, and whether the result is a tuple.

    What one function returns decides whether the next takes an `element`.
    """
    functions: dict[str, Traced] = {}
    takes: dict[str, list[Any]] = {}
    kinds: dict[Node, Any] = {}  # `element`, or None for a number
    hole = element
    for root in (statement.term, *statement.finalisers):
        for node in reversed(list(root.walk(outside_subscripts))):
            name, arguments = node.value, [kinds[child] for child in outside_subscripts(node)]
            if node.kind == "call" and callable(given.get(name)):
                if takes.setdefault(name, arguments) != arguments:
                    raise NotationError(
                        statement.pointing(f"{name} is used with different arguments", [node])
                    )
                functions[name] = functions.get(name) or trace(given[name], arguments, f"function {name}")
                is_element = len(functions[name].results) > 1
            elif arguments:
                is_element = any(arguments) or (root is statement.term and name in ("*", "⊗", "⊕"))
            else:
                is_element = bool(hole) if name == HOLE else isinstance(given.get(name), tuple)
            kinds[node] = element if is_element else None
        hole = element if root is statement.term else kinds[root]
    return functions, bool(hole)
