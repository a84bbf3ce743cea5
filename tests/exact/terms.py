"""A term's value in Python's integers, with infinities and the absent reads of `pad`."""

import operator
from functools import reduce
from typing import Any, NamedTuple

from tests.oracle import inf, nan

ABSENT = None  # a read in the margin of a `pad`
NO_ANSWER = nan  # such as 1 // 0 or inf - inf


class Node(NamedTuple):
    """An operation on other nodes, or a leaf: a "load", a "scalar", an "index", a "literal" or "_"."""

    op: str
    args: tuple = ()
    value: Any = None  # a literal's number, or another leaf's name
    subscripts: tuple = ()  # a load's; each has a `text` and a `value(at)`


def is_infinite(x):
    return x in (inf, -inf)


def sign(x):
    return int(x > 0) - int(x < 0)


def arithmetic(function):
    """Makes an operator take an infinity beside an integer that is too large to become a float."""

    def extended(a, b):
        if is_infinite(a) or is_infinite(b):
            return function(*(x if is_infinite(x) or x != x else sign(x) for x in (a, b)))
        return function(a, b)

    return extended


def bitwise(function):
    return lambda a, b: NO_ANSWER if is_infinite(a) or is_infinite(b) else function(a, b)


def floor_divide(a, b):
    if b == 0 or (is_infinite(a) and is_infinite(b)):
        return NO_ANSWER
    if is_infinite(a):
        return a * sign(b)
    return int(sign(a) // b) if is_infinite(b) else a // b


def remainder(a, b):
    if b == 0 or is_infinite(a):
        return NO_ANSWER
    if is_infinite(b):
        return a if sign(a) in (0, sign(b)) else b
    return a % b


def power(a, b):
    if b < 0:
        return a**-b if a in (1, -1) else NO_ANSWER
    return 1 if b == 0 else a**b


add, subtract, multiply = map(arithmetic, (operator.add, operator.sub, operator.mul))
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
OPERATIONS = COMPARISONS | {
    "+": add,
    "-": subtract,
    "*": multiply,
    "//": floor_divide,
    "%": remainder,
    "**": power,
    "&": bitwise(operator.and_),
    "|": bitwise(operator.or_),
    "xor": bitwise(operator.xor),
    "invert": lambda x: NO_ANSWER if is_infinite(x) else -x - 1,
    "not": operator.not_,
    "negative": operator.neg,
    "abs": abs,
    "sign": sign,
    "max": max,
    "min": min,
    "clamp": lambda x, low, high: min(max(x, low), high),
}


def nodes_in(node):
    yield node
    for argument in node.args:
        yield from nodes_in(argument)


def operands_of(node, op):
    """Flattens a chain of one operation: `(a + b) + c` has the operands a, b and c."""
    if node.op != op:
        return [node]
    return [operand for argument in node.args for operand in operands_of(argument, op)]


def with_linearity(node, linear):
    """Pairs each argument with whether a sum depends on it linearly, given whether it does on `node`."""
    if node.op == "where":
        return list(zip(node.args, (False, linear, linear), strict=True))
    return [(argument, linear and node.op in ("+", "-", "negative", "*", "⊗", "⊕")) for argument in node.args]


def drops_absent(node, linear):
    return node.op in ("max", "min", "⊕") or (linear and node.op in ("+", "-"))


def is_padded(node):
    return any(subscript.text.startswith("pad(") for subscript in node.subscripts)


def can_be_absent(node, linear):
    if node.op == "load":
        return is_padded(node)
    arguments = [can_be_absent(*pair) for pair in with_linearity(node, linear)]
    return all(arguments) if drops_absent(node, linear) else any(arguments)


def is_ambiguous(node, linear):
    """Whether the term holds a sum of two padded reads, inside a function that would not drop either."""
    arguments = with_linearity(node, linear)
    if node.op in ("+", "-") and not linear and all(can_be_absent(*pair) for pair in arguments):
        return True
    return any(is_ambiguous(*pair) for pair in arguments)


class Evaluator:
    """Gives nodes their values, and notes what it meets on the way that would excuse a refusal."""

    def __init__(self, reduction, operands, ends):
        self.reduction, self.operands = reduction, operands
        self.ends = ends  # maps each limit that stands for an infinity in some operand to that infinity
        self.pad = operands.get("pad", ABSENT)
        self.largest = 0  # the greatest magnitude of a finite value so far
        self.doubtful = False  # whether it met something for which the rules allow a DomainError or a value

    def note(self, value):
        for field in value if isinstance(value, tuple) else [value]:
            if isinstance(field, int):
                self.largest = max(self.largest, abs(field))
        return value

    def element(self, node, at, linear):
        """The node's value as an element of the semiring."""
        value = self.value(node, at, linear)
        return value if value is ABSENT or value != value else self.reduction.admit(value)

    def value(self, node, at, linear=False):
        match node.op:
            case "literal":
                return self.note(node.value)
            case "scalar":
                return self.note(self.operands[node.value])
            case "index" | "_":
                return at[node.value]
            case "load":
                place = tuple(subscript.value(at) for subscript in node.subscripts)
                if ABSENT in place:
                    return self.ends.get(self.pad, self.pad)
                return self.operands[node.value][place]
            case "where":
                condition, yes, no = (self.value(x, at, flag) for x, flag in with_linearity(node, linear))
                if condition is ABSENT or condition != condition:
                    return condition
                return self.as_element(node.args[1], yes) if condition else self.as_element(node.args[2], no)
        read = self.element if node.op in ("⊗", "⊕") else self.value
        values = [read(argument, at, flag) for argument, flag in with_linearity(node, linear)]
        return self.note(self.combined(node, values, linear))

    def as_element(self, node, value):
        """A literal or a scalar that stands in for an operand's element may name an infinity by its limit."""
        return self.ends.get(value, value) if node.op in ("literal", "scalar") else value

    def combined(self, node, values, linear):
        present = [value for value in values if value is not ABSENT]
        answered = all(value == value for value in present)
        if len(present) < len(values):
            if not present or not drops_absent(node, linear):
                self.doubtful |= not answered
                return ABSENT
            return -present[0] if node.op == "-" and values[0] is ABSENT else present[0]
        if not answered:
            return NO_ANSWER
        if node.op in ("⊗", "⊕"):
            algebra = self.reduction.algebra
            return reduce(algebra.times if node.op == "⊗" else algebra.plus, values)
        self.doubtful |= node.op in ("//", "%") and is_infinite(values[1])
        self.doubtful |= node.op == "**" and values[1] < 0
        if node.op in COMPARISONS and len(set(map(self.as_element, node.args, values))) == 1:
            values = [0, 0]  # an infinity equals the limit that it is stored as
        result = OPERATIONS[node.op](*values)
        return int(result) if isinstance(result, bool) else result
