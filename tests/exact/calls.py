"""Generates calls on integers and booleans: a statement, the dtypes of its arrays, and its options."""

import math
import random
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from tests.exact.reductions import BARE, GENERAL, REDUCTIONS
from tests.exact.storage import fields, is_boolean
from tests.exact.terms import COMPARISONS, Node, is_infinite, nodes_in
from tests.statements import Part

INTEGERS = [np.dtype(code) for code in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]]
DTYPES = [np.dtype(bool), *INTEGERS]
FLOAT = np.dtype(float)
COMMONEST = ["plus_times", "(+)", "max_plus", "(max)", "min_plus", "(min)"]
LITERALS = [0, 1, 1, 2, 2, 3, 7, -1, -2, 127, 255, 256, -128, 2**31 - 1]

# Each list has an operation as often as it should be drawn.
SMOOTH = ["+", "+", "+", "-", "-", "-", "*", "*", "max", "min", "abs", "negative", "square", "where", "clamp"]
SMOOTH += ["compare", "sign"]
ANY = [*SMOOTH, "//", "//", "%", "%", "**", "&", "|", "xor", "~", "guarded"]
AROUND_PADS = [*["+", "-"] * 3, "*", "max", "min", "where", "where", "abs", "negative"]


class Array(NamedTuple):
    """An operand's shape and the dtype of each field. Its `role` is value, divisor, exponent or bit."""

    shape: tuple
    dtypes: tuple
    role: str = "value"


class ToFloat(NamedTuple):
    """A last finaliser that makes a float of an integer."""

    text: str
    function: Callable


TO_FLOATS = [
    ToFloat("sqrt(abs(_))", lambda x: math.sqrt(abs(x))),
    ToFloat("_ / 4", lambda x: x / 4),
    ToFloat("0.5 * _ + 1", lambda x: 0.5 * x + 1),
]


class Call:
    """A random call that the notation accepts, but for the sums of padded reads that are ambiguous."""

    def __init__(self, seed, longest):
        self.rng = rng = random.Random(seed)
        self.reduction = rng.choice([*GENERAL, *BARE, *[REDUCTIONS[name] for name in COMMONEST * 3]])
        self.is_bare = self.reduction in BARE or rng.random() < 0.15
        self.arrays, self.scalars, self.tables = {}, {}, {}
        self.ranged = set()  # the indices whose range the text implies

        self.choose_form(longest)
        self.choose_dtypes()
        self.term = self.right_side()
        self.may_pad = False  # a finaliser's reads are never padded
        self.has_floats = self.float_dtype or self.reduction.name == "(logsumexp)" or self.float_factor
        self.left_side()
        self.finish()

        is_plain = all(node.op in ("load", "*", "⊗") for node in nodes_in(self.term)) and self.is_bare
        is_plain &= self.assignment == ":=" and not (self.reduction.is_reducer or self.scatters)
        is_plain &= not (self.finaliser or self.to_float or self.padding or self.tables or self.has_fixed)
        self.as_einsum = is_plain and (self.reduction.is_sum or DTYPES[0] not in self.palette)

    def choose_form(self, longest):
        rng = self.rng
        self.assignment = rng.choice([":=", ":=", ":=", "=", "+="])
        self.lengths = {index: rng.choice([1, 2, 2, 3, 4]) for index in "ijk"[: rng.randint(1, 3)]}
        self.scatters = rng.random() < 0.15 and self.reduction.name != "(&)"
        self.padding = rng.random() < 0.25 and self.reduction.name != "(&)"
        self.has_pad_value = self.padding and (self.scatters or rng.random() < 0.3)
        if self.has_pad_value and self.reduction.is_tuple:
            self.padding = self.has_pad_value = False
        can_be_empty = not (self.scatters or self.padding) and self.reduction.name != "(&)"
        length = 0 if can_be_empty and rng.random() < 0.04 else rng.choice([2, 3, rng.randint(2, longest)])
        self.lengths[rng.choice(list(self.lengths))] = length
        self.may_pad, self.has_fixed = self.padding, False

    def choose_dtypes(self):
        rng, name = self.rng, self.reduction.name
        self.choices = INTEGERS if self.reduction in BARE else DTYPES
        self.palette = rng.sample(self.choices, rng.choice([1, 1, 2, 2, 3]))
        self.dtype = None
        if rng.random() < 0.2 and not self.reduction.is_tuple and name != "(logsumexp)":
            self.dtype = rng.choice([*INTEGERS, FLOAT] if name in COMMONEST else INTEGERS)
        self.float_dtype = self.dtype is not None and self.dtype.kind == "f"
        self.float_factor = self.dtype is None and name in COMMONEST and rng.random() < 0.1
        self.operations = SMOOTH if self.float_dtype else ANY
        if self.padding and rng.random() < 0.7:
            self.operations = AROUND_PADS

    def right_side(self):
        rng, indices, joint = self.rng, list(self.lengths), self.reduction.joint
        depths = [0] if self.is_bare else [0, 1, 2, 3] if self.padding else [0, 0, 1, 1, 2, 3]
        count = rng.choice([1, 2, 2, 2, 3, 4] if self.is_bare else [1, 1, 2, 2, 3])
        factors = [self.expression(indices, rng.choice(depths), self.load) for _ in range(count)]
        if self.float_factor:
            factors.append(self.load(indices, dtype=FLOAT))
        term = reduce(lambda a, b: Node(joint, (a, b)), factors)
        if not self.reduction.is_reducer and not self.reduction.is_sum and rng.random() < 0.15:
            return Node("⊕", (term, self.load(indices)))
        if self.reduction.is_sum and any(node.op in ("+", "-") for node in nodes_in(term)):
            self.reduction = REDUCTIONS["(+)"]  # without it, an addend could be a refused trap
        return term

    def left_side(self):
        rng = self.rng
        self.used = [index for index in self.lengths if index in self.indices_in(self.term)]
        self.free = [index for index in rng.sample(self.used, len(self.used)) if rng.random() < 0.55]
        self.reduced = [index for index in self.indices_in(self.term) if index not in self.free]
        self.left, self.shape = [index_part(i) for i in self.free], [self.lengths[i] for i in self.free]
        self.scatters = self.scatters and bool(self.free)
        if self.scatters:
            self.left[0] = self.lookup(self.free[0], 4)
            positions = [self.left[0].value({self.free[0]: n}) for n in range(self.shape[0])]
            self.shape[0] = max(positions) + 1 if self.assignment == ":=" else 4
        if self.assignment != ":=":
            dtypes = [rng.choice([*self.palette, rng.choice(self.choices)]) for _ in self.each_field()]
            if self.has_floats or (self.reduction.name in COMMONEST and rng.random() < 0.15):
                dtypes, self.has_floats = [FLOAT], True
            # Where a scatter adds nothing to a 3 that stands for True, either 3 or 1 would be right.
            role = "bit" if self.scatters and self.reduction.name in ("boolean", "gf2") else "value"
            self.arrays["out"] = Array(tuple(self.shape), tuple(dtypes), role)

    def finish(self):
        rng, self.finaliser, self.to_float = self.rng, None, None
        if self.reduction.is_tuple or self.reduction.name == "(logsumexp)":
            return
        if self.scatters and self.assignment != "=":
            return
        if self.assignment == "+=" and self.reduction.name not in COMMONEST:
            return  # the finaliser's value might not be an element
        if rng.random() < 0.35:
            self.operations, self.is_bare = SMOOTH if self.has_floats else ANY, False
            indices = [] if self.scatters else self.free
            self.finaliser = self.expression(indices, rng.choice([1, 1, 2]), lambda _: Node("_", value="_"))
        can_be_float = self.assignment == ":=" or self.arrays["out"].dtypes == (FLOAT,)
        if can_be_float and rng.random() < 0.15:
            self.to_float = rng.choice(TO_FLOATS)

    def each_field(self):
        return fields(self.reduction.algebra.zero)

    def indices_in(self, term):
        """The term's indices, in the order in which they are first written."""
        found = []
        for node in nodes_in(term):
            texts = [node.value] if node.op == "index" else [part.text for part in node.subscripts]
            found += [letter for text in texts for letter in text if letter in self.lengths]
        return list(dict.fromkeys(found))

    def expression(self, indices, depth, first):
        """Ordinary arithmetic whose first leaf is made by `first`."""
        if depth == 0:
            return first(indices)
        rng, op = self.rng, self.rng.choice(self.operations)
        a = self.expression(indices, rng.randrange(depth), first)

        def other():
            return self.expression(indices, rng.randrange(depth), self.leaf)

        match op:
            case "abs" | "negative" | "sign" if is_boolean(a, self):
                return Node("-", (literal(1), a))
            case "abs" | "negative" | "sign":
                return Node(op, (a,))
            case "~" if a.op == "load" and self.arrays[a.value].dtypes[0].kind != "u" and self.dtype is None:
                return Node("not" if is_boolean(a, self) else "invert", (a,))
            case "~":
                return Node("not", (self.comparison(a, other()),))
            case "square":
                return Node("**", (a, literal(rng.choice([2, 2, 2, 3]))))
            case "**":
                return Node("**", (a, self.operand(indices, "exponent")))
            case "//" | "%":
                return Node(op, (a, self.operand(indices, "divisor") if rng.random() < 0.8 else other()))
            case "guarded":
                b = self.load(indices)
                quotient = Node(rng.choice(["//", "%"]), (a, b))
                return Node("where", (Node("!=", (b, literal(0))), quotient, self.leaf(indices)))
            case "clamp":
                return Node("clamp", (a, *map(literal, sorted(rng.sample(LITERALS, 2)))))
            case "compare":
                return self.comparison(a, other())
            case "where":
                branches = rng.sample([a, self.leaf_or_zero(indices)], 2)
                tested = a if rng.random() < 0.5 else other()
                return Node("where", (self.comparison(tested, other()), *branches))
        return Node(op, tuple(rng.sample([a, other()], 2)))

    def comparison(self, a, b):
        return Node(self.rng.choice(list(COMPARISONS)), (a, b))

    def leaf(self, indices):
        choice = self.rng.random()
        if choice < 0.15 and indices:
            return Node("index", value=self.rng.choice(indices))
        if choice < 0.3:
            return literal(self.rng.choice(LITERALS))
        return self.scalar("value") if choice < 0.45 else self.load(indices)

    def leaf_or_zero(self, indices):
        zero = self.reduction.algebra.zero
        if is_infinite(zero) and self.reduction.name != "(logsumexp)" and self.rng.random() < 0.3:
            return literal(zero)
        return self.leaf(indices)

    def operand(self, indices, role):
        """A divisor or an exponent. Arrays and scalars in those roles are seldom 0 or negative."""
        choice = self.rng.random()
        if choice < 0.3 and role == "divisor":
            return literal(self.rng.choice([x for x in LITERALS if x]))
        if choice < 0.3 and indices:
            return Node("index", value=self.rng.choice(indices))
        return self.scalar(role) if choice < 0.55 else self.load(indices, role)

    def scalar(self, role):
        name = f"c{len(self.scalars)}"
        self.scalars[name] = role
        return Node("scalar", value=name)

    def load(self, indices, role="value", dtype=None):
        rng = self.rng
        chosen = rng.sample(indices, rng.randint(1, min(2, len(indices)))) if indices else [None]
        subscripts, shape = zip(*(self.subscript(index, role) for index in chosen), strict=True)
        dtypes = [rng.choice(self.palette) for _ in self.each_field()] if dtype is None else [dtype]
        name = f"A{len(self.arrays)}"
        self.arrays[name] = Array(shape, tuple(dtypes), role)
        return Node("load", value=name, subscripts=subscripts)

    def subscript(self, index, role):
        """A subscript and the length of its axis."""
        rng, choice = self.rng, self.rng.random()
        if index is None or choice < 0.03:
            position, self.has_fixed = rng.choice([0, 1, -1, -2]), True
            return Part(str(position), lambda at: position), 2
        length = self.lengths[index]
        if choice < 0.07:
            return self.lookup(index, 3), 3
        if choice < 0.65 and self.may_pad and role == "value":
            shift = rng.choice([-2, -1, 1])
            inside = lambda at: at[index] + shift if 0 <= at[index] + shift < length else None  # noqa: E731
            return Part(f"pad({index}{shift:+}, 2)", inside), length
        self.ranged.add(index)
        return index_part(index), length

    def lookup(self, index, length):
        self.ranged.add(index)
        positions = [self.rng.randrange(length) for _ in range(self.lengths[index])]
        name = f"T{len(self.tables)}"
        self.tables[name] = np.array(positions, self.rng.choice(["i8", "i4", "u1", "u8"]))
        return Part(f"{name}[{index}]", lambda at: positions[at[index]])

    @property
    def text(self):
        """The statement, or einsum's subscripts."""
        if self.as_einsum:
            loads = [node for node in nodes_in(self.term) if node.op == "load"]
            inputs = ["".join(part.text for part in node.subscripts) for node in loads]
            return f"{','.join(inputs)}->{''.join(self.free)}"
        words = [self.reduction.name] if self.reduction.is_reducer else []
        words += [subscripted("out", self.left) if self.left else "out", self.assignment]
        words += [self.spelled(self.term)]
        words += ["|>", self.spelled(self.finaliser)] if self.finaliser else []
        words += ["|>", self.to_float.text] if self.to_float else []
        ranges = [f"{i} in 0:{self.lengths[i]}" for i in self.used if i not in self.ranged or self.padding]
        return " ".join([*words, f"({', '.join(ranges)})"] if ranges else words)

    def spelled(self, node):
        arguments = [self.spelled(argument) for argument in node.args]
        star_is_ordinary = self.reduction.is_reducer or self.reduction.is_sum
        match node.op:
            case "load":
                return subscripted(node.value, node.subscripts)
            case "literal":
                return f"({node.value})" if node.value < 0 else str(node.value)
            case "scalar" | "index" | "_":
                return node.value
            case "negative" | "not" | "invert":
                return f"({'-' if node.op == 'negative' else '~'}{arguments[0]})"
            case "*" if not star_is_ordinary:
                return f"mul({', '.join(arguments)})"
            case "abs" | "sign" | "max" | "min" | "xor" | "clamp" | "where":
                return f"{node.op}({', '.join(arguments)})"
        return f"({arguments[0]} {node.op} {arguments[1]})"


def literal(number):
    return Node("literal", value=number)


def index_part(index):
    return Part(index, lambda at: at[index])


def subscripted(name, parts):
    return f"{name}[{','.join(part.text for part in parts)}]"
