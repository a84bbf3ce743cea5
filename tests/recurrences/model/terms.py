"""The value of an expression, with the absent reads of `pad`."""

import ast
import operator
from functools import reduce

from tests import algebras
from tests.oracle import Algebra, maximum, minimum
from tests.recurrences.model import traced
from tests.recurrences.model.pieces import called

ABSENT = None
ALGEBRAS = algebras.ALGEBRAS | {
    "log": algebras.ALGEBRAS["log"]._replace(plus=traced.log_add_exp),
    "max_min": algebras.ALGEBRAS["max_min"]._replace(times=traced.bottleneck),
}
REDUCERS = {"*": Algebra(operator.mul, operator.mul, 1, 1)} | {
    reducer: ALGEBRAS[name]._replace(times=operator.mul)
    for reducer, name in {"+": "plus_times", "max": "max_plus", "min": "min_plus", "logsumexp": "log"}.items()
}
ORDINARY = ALGEBRAS["plus_times"]
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
FUNCTIONS = {"abs": abs, "mul": operator.mul}
EXTREMA = {"max": maximum, "min": minimum}


def element(algebra, value):
    """Where elements are tuples, a plain number stands for the first field."""
    if isinstance(algebra.zero, tuple) and not isinstance(value, tuple) and value is not ABSENT:
        return algebra.zero if value == algebra.zero[0] else (value, *algebra.one[1:])
    return value


def evaluated(node, leaf, algebra=ORDINARY, is_linear=False):
    """The node's value. `leaf` gives those of names and reads, and `is_linear` says that a sum is above."""

    def inner(child, is_linear=False):
        return evaluated(child, leaf, algebra, is_linear)

    match node:
        case ast.Constant():
            return node.value
        case ast.Name() | ast.Subscript():
            return leaf(node)
        case ast.UnaryOp(op=ast.USub()):
            return _strict(operator.neg, inner(node.operand, is_linear))
        case ast.BinOp(op=ast.LShift()):
            return _dropping(algebra.plus, *(element(algebra, inner(x, is_linear)) for x in _sides(node)))
        case ast.BinOp(op=ast.Mult() | ast.MatMult()):
            return _strict(algebra.times, *(element(algebra, inner(x, is_linear)) for x in _sides(node)))
        case ast.BinOp(op=ast.Add() | ast.Sub()) if is_linear:
            left, right = inner(node.left, True), inner(node.right, True)
            return _dropping(operator.add, left, _strict(operator.neg, right) if _subtracts(node) else right)
        case ast.BinOp():
            return _strict(OPERATORS[type(node.op)], inner(node.left), inner(node.right))
        case ast.Compare():
            return _strict(OPERATORS[type(node.ops[0])], inner(node.left), inner(node.comparators[0]))
    if called(node) == "where":
        condition = inner(node.args[0])
        return ABSENT if condition is ABSENT else inner(node.args[1 if condition else 2], is_linear)
    if called(node) in EXTREMA:
        return _dropping(EXTREMA[called(node)], *map(inner, node.args))
    return _strict(FUNCTIONS[called(node)], *map(inner, node.args))


def _sides(node):
    return node.left, node.right


def _subtracts(node):
    return isinstance(node.op, ast.Sub)


def _strict(function, *arguments):
    return ABSENT if any(x is ABSENT for x in arguments) else function(*arguments)


def _dropping(function, *arguments):
    present = [x for x in arguments if x is not ABSENT]
    return reduce(function, present) if present else ABSENT
