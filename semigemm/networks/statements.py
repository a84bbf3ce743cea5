"""A statement on exact integers or polynomials, which is run as the network of its factors."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from semigemm.errors import DomainError, NotationError, ShapeError
from semigemm.networks import tables
from semigemm.networks.exact import brought_to_host, integers_of
from semigemm.networks.explanation import NetworkExplanation
from semigemm.networks.solver import Network
from semigemm.networks.values import tree_for, value_of
from semigemm.notation.contraction import Node, outside_subscripts
from semigemm.notation.script import Script, parse_script
from semigemm.program import Program
from semigemm.runtime.arguments import check_known
from semigemm.runtime.eager import one_node
from semigemm.runtime.labels import check_labels, is_labelled
from semigemm.runtime.options import Options
from semigemm.runtime.stage import CONTRACTION, Method
from semigemm.semiring.catalogue import DEFAULT

_OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "⊗": operator.mul, "⊕": operator.add,
    "mul": operator.mul, "**": operator.pow, "//": operator.floordiv, "%": operator.mod,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


def program_of(script: Script, options: Options, method: Method = CONTRACTION) -> Program:
    """The program of a text. It refuses, as it is made, options that its statements cannot have."""
    is_statement = method.can_be_sliced and not script.statements[0].is_einsum
    return (FactorProgram if options.has_long_elements and is_statement else Program)(script, options, method)


class FactorProgram(Program):
    """One statement whose subscripts are plain indices. Python works out a factor that is a formula."""

    def __call__(self, /, **operands: Any) -> Any:
        """Runs the statement, and returns its output."""
        return _run(self, operands)

    def explain(self, /, *names: str, **operands: Any) -> Any:
        """The steps of the statement's network."""
        if names:
            self._refuse("a gradient")
        found = tree_for(*self._network(operands))
        assert found
        return NetworkExplanation.of_tree(found[0], found[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return _parsed, super().__reduce__()[1]

    def _check_options(self, script: Script, options: Options) -> None:
        self._script, self._options = script, options
        (statement, *others), has_formulas = script.statements, (options.semiring or DEFAULT) == DEFAULT
        if others:
            self._refuse("a program of several statements", others[0].target)
        if statement.assignment != ":=":
            self._refuse(statement.assignment, statement.target)
        if statement.reducer and statement.reducer.value != "+":
            self._refuse("a reducer other than (+)", statement.reducer)
        for node in (*statement.finalisers, *(given.index for given in statement.ranges)):
            self._refuse("a finaliser or a range", node)
        for node in (at for access in statement.accesses for at in access.children):
            if not statement.is_index(node):
                self._refuse("a subscript that is not one index", node)
        for name in set(statement.free).difference(statement.indices_in(*statement.accesses[1:])):
            self._refuse("an index that is in no operand", statement.indices[name])
        self._factors = statement.term.terms("*", "⊗")
        for node in (part for factor in self._factors for part in factor.walk(outside_subscripts)):
            is_number = (node.kind == "number" and isinstance(node.value, int)) or node.kind in (
                "name",
                "given",
            )
            is_arithmetic = is_number or (node.kind == "operator" and node.value in _OPERATORS)
            if node.kind != "access" and not (is_arithmetic and has_formulas):
                self._refuse("this in a term", node)

    def _arguments(self, operands: Mapping[str, Any]) -> Any:
        self._refuse("arg, sample or grad")

    def _refuse(self, what: str, *nodes: Node) -> None:
        message = (
            f"{self._options.long_elements} is for one sum of products of arrays, and cannot take {what}"
        )
        raise NotationError(self._script.pointing(message, nodes))

    def _network(self, given: Mapping[str, Any]) -> tuple[Network, Options]:
        script, (statement,) = self._script, self._script.statements
        operands = {script.aliases.get(name, name): value for name, value in given.items()}
        for name in operands:
            check_known(script, name)
        for name in script.mentions.keys() - operands.keys():
            raise NotationError(script.pointing(f"{name} is not given", [script.mentions[name]]))
        check_labels(script, [pair for pair in operands.items() if is_labelled(pair[1])])
        options = self._options
        if options.dtype == "object":
            values, options = brought_to_host(list(operands.values()), options)
            operands = dict(zip(operands, values, strict=True))
        extents, arrays, inputs = self._extents(operands), [], []
        for factor in self._factors:
            if factor.kind == "access":
                arrays.append(operands[factor.value])
                inputs.append(tuple(node.value for node in factor.children))
            else:
                inputs.append(statement.indices_in(factor))
                arrays.append(self._evaluated(factor, operands, {name: extents[name] for name in inputs[-1]}))
        return Network(
            arrays, tuple(inputs), tuple(node.value for node in statement.target.children)
        ), options

    def _extents(self, operands: Mapping[str, Any]) -> dict[str, int]:
        """The length of each index. Unlike in einsum, an axis of length 1 does not stretch."""
        extents: dict[str, int] = {}
        for access in self._script.statements[0].accesses[1:]:
            shape = tables.labelled_shape(operands[access.value], self._options)
            if len(shape) != len(access.children):
                message = f"{access.value} has {len(shape)} axes but {len(access.children)} subscripts"
                raise ShapeError(self._script.pointing(message, [access]))
            for node, length in zip(access.children, shape, strict=True):
                if extents.setdefault(node.value, length) != length:
                    message = f"index {node.value} has length {length} here but {extents[node.value]} before"
                    raise ShapeError(self._script.pointing(message, [node]))
        return extents

    def _evaluated(self, factor: Node, operands: Mapping[str, Any], extents: Mapping[str, int]) -> np.ndarray:
        """A formula in Python's integers, with an axis for each of its indices."""
        grids = dict(zip(extents, np.indices(list(extents.values()), sparse=True), strict=True))
        values: dict[Node, Any] = {}
        for node in reversed(list(factor.walk(outside_subscripts))):
            if node.kind == "operator":
                args = [0] * (2 - len(node.children)) + [values.pop(child) for child in node.children]
                is_undefined = (
                    args[1] < 0 if node.value == "**" else (args[1] == 0) & (node.value in ("//", "%"))
                )
                if np.any(is_undefined):
                    message = "an integer is divided by zero or raised to a negative power"
                    raise DomainError(self._script.pointing(message, [node]))
                value = _OPERATORS[node.value](*args)
            elif node.kind == "number" or (node.kind == "name" and node.value in grids):
                value = grids.get(node.value, node.value)
            else:
                array = integers_of(operands[node.value], node.value)
                if array.ndim != len(node.children):
                    raise ShapeError(
                        self._script.pointing(f"{node.value} is an array, with no subscripts", [node])
                    )
                value = array[tuple(grids[child.value] for child in node.children)]
            values[node] = np.asarray(value).astype(object)
        return np.broadcast_to(values[factor], list(extents.values()))


@one_node
def _run(program: FactorProgram, operands: Mapping[str, Any]) -> Any:
    return value_of(*program._network(operands))


def _parsed(text: str, options: Options) -> Program:
    return program_of(parse_script(text), options)
