"""Generates whole statements, each as text for semigemm and as Python functions for the oracle."""

import operator
import random
import re
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from tests.oracle import ALGEBRAS

# The semiring that gives the meaning, the reducer that spells it (if any), and dtypes that keep it exact.
SETTINGS = [
    ("plus_times", "", ["f8", "i8"]),
    ("plus_times", "(+) ", ["f8"]),
    ("max_plus", "", ["f4", "f8", "i4"]),
    ("max_plus", "(max) ", ["f4"]),
    ("min_plus", "", ["f4", "i8"]),
    ("min_plus", "(min) ", ["f8"]),
    ("max_min", "", ["f4"]),
    ("log", "", ["f8"]),
]
SUMS = {"({} + {})": operator.add, "({} - {})": operator.sub}
EXTREMA = {"max({}, {})": max, "min({}, {})": min}
BINARY = SUMS | EXTREMA | {"mul({}, {})": operator.mul}
UNARY = {"abs({})": abs, "(-{})": operator.neg, "({} ** 2)": lambda x: x * x}
COMPARISONS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class Part(NamedTuple):
    """Some text, and its value where the indices are `at`: None if a `pad` makes it absent."""

    text: str
    value: Callable


def applied(template, function, *parts):
    def value(at):
        arguments = [part.value(at) for part in parts]
        return None if None in arguments else function(*arguments)

    return Part(template.format(*(part.text for part in parts)), value)


def dropping(template, function, a, b):
    """Like `applied`, but an absent argument is dropped, and only two of them make the result absent."""

    def value(at):
        x, y = a.value(at), b.value(at)
        if x is None and y is not None:
            return -y if function is operator.sub else y
        return x if y is None else function(x, y)

    return Part(template.format(a.text, b.text), value)


def selected(condition, yes, no):
    """A `where`, which is not absent on account of the branch that it does not take."""

    def value(at):
        taken = condition.value(at)
        return None if taken is None else (yes if taken else no).value(at)

    return Part(f"where({condition.text}, {yes.text}, {no.text})", value)


class Statement:
    """A random legal statement, with its operands."""

    def __init__(self, seed, longest):
        self.rng = rng = random.Random(seed)
        self.name, reducer, dtypes = rng.choice(SETTINGS)
        self.algebra, self.dtype = ALGEBRAS[self.name], np.dtype(rng.choice(dtypes))
        self.keywords = {} if reducer else {"semiring": self.name}
        self.lengths = {index: rng.choice([1, 2, 2, 3, 3, 4]) for index in "ijkl"[: rng.randint(1, 4)]}
        self.lengths[rng.choice(list(self.lengths))] = rng.choice([0, *[2, 5, rng.randint(1, longest)] * 4])
        self.ranged = set()  # the indices whose range the text so far implies
        self.padding = True

        self.factors = rng.choice([1, 2, 2, 2, 3, 4])
        self.term = self.right_side(reducer)
        used = list(dict.fromkeys(re.findall(r"(?<![A-Za-z])[ijkl]\b", self.term.text)))
        self.free = [index for index in rng.sample(used, len(used)) if rng.random() < 0.55]
        self.reduced = [index for index in used if index not in self.free]

        self.assignment = rng.choice([":=", ":=", "=", "+="])
        self.left, self.scatters = self.left_side()
        self.finaliser = None if self.scatters else self.finish()

        left = f"out[{', '.join(part.text for part in self.left)}]" if self.left else "out"
        self.text = f"{reducer}{left} {self.assignment} {self.term.text}"
        self.text += f" |> {self.finaliser.text}" if self.finaliser else ""
        ranges = [f"{index} in 0:{self.lengths[index]}" for index in used if index not in self.ranged]
        self.text += f" ({', '.join(ranges)})" if ranges else ""

    def right_side(self, reducer):
        rng, indices = self.rng, list(self.lengths)
        linear = self.name == "plus_times" and self.factors > 1
        depths = [rng.choice([0, 0, 1, 2]) for _ in range(self.factors)]
        factors = [self.expression(indices, depth, self.load, linear) for depth in depths]
        if self.factors == 1 and self.name in ("plus_times", "log"):
            return applied("abs({})", abs, *factors)  # a bare sum of arrays could be a refused trap
        sign = rng.choice("*⊗") if not reducer else "*" if self.name == "plus_times" else "+"
        term = reduce(lambda a, b: applied(f"{{}} {sign} {{}}", self.algebra.times, a, b), factors)
        if self.name in ("max_plus", "min_plus", "max_min") and not reducer and rng.random() < 0.15:
            return dropping("{} ⊕ {}", self.algebra.plus, term, self.load(indices))
        return term

    def left_side(self):
        rng, self.padding = self.rng, False
        parts, self.shape = [self.index(index) for index in self.free], [self.lengths[i] for i in self.free]
        scatter = bool(parts) and self.assignment == "+=" and rng.random() < 0.4
        if scatter:
            parts[0], self.shape[0] = self.lookup(self.free[0], 3), 3
        elif parts and rng.random() < 0.15:
            parts, self.shape = [*parts, parts[0]], [*self.shape, self.shape[0]]
        if self.assignment != ":=":
            if rng.random() < 0.2:
                parts, self.shape = [self.number(1), *parts], [3, *self.shape]
            self.keywords["out"] = self.array(self.shape, -3, 3, self.dtype)
        return parts, scatter

    def finish(self):
        if self.rng.random() < 0.7:
            return None
        total = Part("_", operator.itemgetter("_"))
        if self.rng.random() < 0.3 and self.dtype.kind == "f":  # an integer dtype has only one infinity
            return applied("abs", abs, total)
        return applied("2 * {} - {}", lambda x, y: 2 * x - y, total, self.expression(self.free, 1, self.leaf))

    def expression(self, indices, depth, first, linear=False):
        """Ordinary arithmetic whose first leaf is made by `first`. A sum may depend on it `linear`ly."""
        if depth == 0:
            return first(indices)
        rng, choice = self.rng, self.rng.random()

        def argument(first, linear):
            return self.expression(indices, rng.randrange(depth), first, linear)

        if choice < 0.25:
            template, function = rng.choice(list(UNARY.items()))
            return applied(template, function, argument(first, linear and function is operator.neg))
        if choice < 0.4:
            sign, compare = rng.choice(list(COMPARISONS.items()))
            condition = applied(
                f"{{}} {sign} {{}}", compare, argument(first, False), argument(self.leaf, False)
            )
            return selected(condition, argument(self.leaf, linear), self.leaf(indices))

        template, function = rng.choice(list(BINARY.items()))
        linear = linear and template not in EXTREMA
        a, padding = argument(first, linear), self.padding
        if template in SUMS and not linear and "pad(" in a.text:
            self.padding = False  # a second padded read would be refused as ambiguous
        b, self.padding = argument(self.leaf, linear), padding
        drops = template in EXTREMA or (template in SUMS and linear)
        return (dropping if drops else applied)(template, function, a, b)

    def leaf(self, indices):
        choice = self.rng.random()
        if choice < 0.15 and indices:
            return self.index(self.rng.choice(indices))
        return self.number(self.rng.randint(0, 3)) if choice < 0.4 else self.load(indices)

    def index(self, index):
        return Part(index, operator.itemgetter(index))

    def number(self, value):
        text = str(value) if self.rng.random() < 0.6 else "$" + self.operand("c", value)
        return Part(text, lambda at: value)

    def load(self, indices):
        count = self.rng.choice([1, 1, 2, 2, 2, 3]) if indices else 1
        subscripts, shape = zip(*(self.subscript(indices) for _ in range(count)), strict=True)
        array = self.array(shape, -3, 3, self.dtype)
        template = self.operand("A", array) + "[" + ",".join(["{}"] * count) + "]"
        return applied(template, array.copy().item, *subscripts)

    def subscript(self, indices):
        """A subscript and the length of its axis."""
        rng = self.rng
        kinds = ["bare"] * 12 + ["fixed", "gather", "affine", "affine", "mod", "clamp", "pad"]
        kind, index = (rng.choice(kinds), rng.choice(indices)) if indices else ("fixed", None)
        if kind == "fixed":
            return self.number(rng.randrange(3)), 3
        if kind == "gather":
            return self.lookup(index, 4), 4
        if kind == "bare" or 0 in self.lengths.values():
            self.ranged.add(index)
            return self.index(index), self.lengths[index]

        chosen = rng.sample(indices, min(len(indices), rng.randint(1, 2)))
        steps = {index: rng.choice([1, 1, 1, 2, -1]) for index in chosen}
        reaches = [step * (self.lengths[index] - 1) for index, step in steps.items()]
        origin, span = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1
        if kind in ("mod", "clamp"):
            wrap = (lambda x: x % 3) if kind == "mod" else (lambda x: min(max(x, 0), 2))
            return applied(kind + "({})", wrap, self.affine(steps, rng.randint(-4, 2))), 3
        if kind == "pad" and self.padding and span > 2:
            inside = lambda x: x if 0 <= x < span - 2 else None  # noqa: E731
            return applied("pad({}, 1)", inside, self.affine(steps, origin - 1)), span - 2
        if len(chosen) == 1:
            self.ranged.update(chosen)
        return self.affine(steps, origin), span

    def affine(self, steps, origin):
        signs = {1: "+", 2: self.rng.choice(["+2", "+2*"]), -1: "-"}
        text = "".join(signs[step] + index for index, step in steps.items()) + f"{origin:+}" * (origin != 0)
        return Part(text.lstrip("+"), lambda at: origin + sum(step * at[i] for i, step in steps.items()))

    def lookup(self, index, length):
        self.ranged.add(index)
        table = self.array([self.lengths[index]], 0, length - 1, self.rng.choice(["i8", "i8", "i4", "u1"]))
        return applied(self.operand("T", table) + "[{}]", table.item, self.index(index))

    def operand(self, prefix, value):
        name = f"{prefix}{len(self.keywords)}"
        self.keywords[name] = value
        return name

    def array(self, shape, low, high, dtype):
        numbers = np.random.default_rng(self.rng.getrandbits(32)).integers(low, high + 1, shape)
        return strided(np.array(numbers, dtype), self.rng)


def strided(array, rng):
    """A copy of the array, in a view whose axes lie in any order and direction, and may have gaps."""
    order = rng.sample(range(array.ndim), array.ndim)
    steps = [rng.choice([1, 1, 1, -1, 2]) for _ in array.shape]
    memory = np.full([array.shape[axis] * abs(steps[axis]) for axis in order], 77).astype(array.dtype)
    view = memory.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = array
    return view
