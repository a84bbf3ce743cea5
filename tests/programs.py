"""Generates whole programs, and works them out with plain loops. It imports nothing of semigemm.

Every number is a `Dual`, so one run gives the results and their gradients.
"""

import operator
import random
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from tests.slopes import Dual, largest, log_sum, total, variable
from tests.statements import Part, applied


def least(terms):
    """The first of the least terms."""
    return min(terms, key=lambda term: term.value)


class Reduction(NamedTuple):
    """How a statement is spelt and folded. One that has no number for its zero is kept within `floor`."""

    prefix: str
    sign: str
    times: Callable
    fold: Callable
    floor: int | None = None


SUM = Reduction("(+) ", "*", operator.mul, total)
MAXIMUM = Reduction("(max) ", "+", operator.add, largest, -9)
MINIMUM = Reduction("(min) ", "+", operator.add, least, 9)
LOG_SUM = Reduction("(logsumexp) ", "+", operator.add, log_sum, -9)
GOVERNED = {"plus_times": SUM, "max_plus": MAXIMUM, "min_plus": MINIMUM}
LETTERS = "ijkl"


class Loop(NamedTuple):
    """A dependent range, with the `row` index that its ends name, and its `values` for each value of that."""

    text: str
    name: str
    row: str
    values: Callable


class Program:
    """A random legal program, with its operands and the values of all its statements.

    Its numbers are whole, so that sums are exact and ties are many, unless it is `smooth`. Then it also has
    only one result, to take the gradient of.
    """

    def __init__(self, seed, longest, smooth=False):
        self.rng = rng = random.Random(seed)
        self.smooth = smooth
        self.sizes = [rng.randint(1, 3), rng.randint(2, 4), rng.randint(2, longest), rng.randint(2, longest)]
        self.semiring = rng.choice([None, *GOVERNED])
        self.operands, self.values, self.lines = {}, {}, []
        self.axes = {}  # for each array that can be read, which of the `sizes` its axes have
        self.positions = {}  # the same for argmin and argmax, with the size that they point into
        self.unread, self.is_governed = [], False
        count = rng.randint(2, 4)
        for number in range(count):
            self.statement(f"T{number}", is_last=number == count - 1)
        others = [
            name for name in self.values if name not in self.operands and rng.random() < 0.15 and not smooth
        ]
        self.results = list(dict.fromkeys([*self.unread, *others]))
        if len(self.results) > 1:
            self.lines.append(f"return {', '.join(self.results)}")
        separators = ["\n", "; ", "\r\n\r\n    ", "  # a := b; c\n"]
        self.text = "".join(line + rng.choice(separators) for line in self.lines)
        self.options = {"semiring": self.semiring} if self.is_governed else {}

    def expected(self, name):
        kind = np.int64 if name in self.positions else np.float64
        return np.vectorize(lambda x: kind(x.value), [kind])(self.values[name])

    def gradient(self, operand):
        """That of the last result's sum."""
        slopes = total(self.values[self.results[-1]].flat).slopes
        shape = self.operands[operand].shape
        return np.reshape([float(slopes.get((operand, at), 0)) for at in np.ndindex(shape)], shape)

    def statement(self, name, is_last):
        rng = self.rng
        self.kinds = {}  # which of the `sizes` each of this statement's indices has
        reduction = self.reduction(is_last)
        factors = [self.factor(first=True), *(self.factor() for _ in range(rng.choice([0, 1, 1, 2])))]
        term = reduce(lambda a, b: applied(f"{{}} {reduction.sign} {{}}", reduction.times, a, b), factors)
        indices = list(self.kinds)
        free = [index for index in rng.sample(indices, len(indices)) if rng.random() < 0.6][:3]
        gives_position = reduction.prefix in ("(max) ", "(min) ") and bool(indices) and rng.random() < 0.4
        if gives_position := gives_position and not (is_last and self.smooth):
            free = rng.sample(indices, len(indices) - 1)
        reduced = [index for index in indices if index not in free]
        loop = self.loop(indices if reduction.floor is None else reduced) if rng.random() < 0.4 else None

        def points(at):
            """The values of all the indices, for each term of one output."""
            for values in product(*(range(self.length(index)) for index in reduced)):
                point = at | dict(zip(reduced, values, strict=True))
                if not loop or point[loop.name] in loop.values(point[loop.row]):
                    yield point

        def output(at):
            found = list(points(at))
            terms = [term.value(point) for point in found]
            if gives_position:
                return Dual(found[terms.index(reduction.fold(terms))][reduced[0]] if terms else -1)
            if not (loop and reduction.floor):
                return reduction.fold(terms)
            candidates = [reduction.fold(terms)] if terms else []
            return (largest if reduction.floor < 0 else least)([*candidates, Dual(reduction.floor)])

        self.values[name] = values = np.empty([self.length(index) for index in free], object)
        for place in np.ndindex(values.shape):
            values[place] = output(dict(zip(free, place, strict=True)))
        prefix = reduction.prefix.replace("(", "(arg") if gives_position else reduction.prefix
        line = f"{prefix}{subscripted(name, free)} := {term.text}"
        if loop and reduction.floor and not gives_position:
            line += f" |> {'max' if reduction.floor < 0 else 'min'}(_, {reduction.floor})"
        self.lines.append(line + (rng.choice([" ", "\n  "]) + loop.text if loop else ""))
        axes = [self.kinds[index] for index in free]
        if gives_position:
            self.positions[name] = axes, self.kinds[reduced[0]]
        else:
            self.axes[name] = axes
        self.unread.append(name)

    def reduction(self, is_last):
        """A log-sum rounds, and would turn the ties of later statements into near misses."""
        if self.semiring and self.rng.random() < 0.4:
            self.is_governed = True
            return GOVERNED[self.semiring]._replace(prefix="", sign="⊗")
        return self.rng.choice([SUM, SUM, MAXIMUM, MINIMUM, *([LOG_SUM] if is_last or self.smooth else [])])

    def factor(self, first=False):
        """The first reads an earlier result, and the others operands, so that whole numbers stay small."""
        rng = self.rng
        earlier = [name for name in self.values if name not in self.operands]
        if earlier and (first or (self.smooth and rng.random() < 0.3)):
            name = rng.choice(self.unread if self.unread and (self.smooth or rng.random() < 0.8) else earlier)
            self.unread = [other for other in self.unread if other != name]
            if name in self.positions:
                return self.gather(name)
            part = self.read(name, self.axes[name])
            return applied("({} - 1)", lambda x: x - Dual(1), part) if rng.random() < 0.2 else part
        if rng.random() < 0.3:
            difference = applied("{} - {}", operator.sub, self.operand(), self.operand())
            return applied("({})**2", lambda x: x * x, difference)
        return self.operand()

    def gather(self, name):
        """Reads an operand at the positions that an argmin has found, unless there it had no term."""
        axes, kind = self.positions[name]
        position, table = self.read(name, axes), self.new_operand([kind])
        values = self.values[table]
        text = f"where({{0}} >= 0, {table}[{{0}}], 1)"
        return applied(text, lambda at: values[int(at.value)] if at.value >= 0 else Dual(1), position)

    def operand(self):
        known = [name for name in self.axes if name in self.operands]
        if known and self.rng.random() < 0.25:
            name = self.rng.choice(known)
        else:
            kinds = [*self.kinds.values(), *range(len(self.sizes))]
            name = self.new_operand([self.rng.choice(kinds) for _ in range(self.rng.randint(1, 2))])
        return self.read(name, self.axes[name])

    def new_operand(self, axes):
        name, shape = f"A{len(self.operands)}", [self.sizes[kind] for kind in axes]
        numbers = np.random.default_rng(self.rng.getrandbits(32))
        array = numbers.uniform(-1, 1, shape) if self.smooth else numbers.integers(-3, 4, shape).astype(float)
        self.operands[name], self.axes[name], self.values[name] = array, axes, np.empty(shape, object)
        for at in np.ndindex(array.shape):
            self.values[name][at] = variable((name, at), array[at]) if self.smooth else Dual(array[at])
        return name

    def read(self, name, axes):
        subscripts = []
        for kind in axes:
            subscripts.append(self.subscript(kind, [part.text for part in subscripts]))
        template = subscripted(name, ["{}"] * len(axes)) if axes or name in self.axes else f"${name}"
        return applied(template, lambda *at: self.values[name][at], *subscripts)

    def subscript(self, kind, taken):
        """Mostly an index that another array has too; or a new one, a diagonal, a number or a wrap."""
        rng, length = self.rng, self.sizes[kind]
        alike = [index for index in self.kinds if self.kinds[index] == kind]
        unused = [index for index in LETTERS if index not in self.kinds]
        if alike and rng.random() < 0.08:
            index = rng.choice(alike)
            return Part(f"mod({index}+1)", lambda at: (at[index] + 1) % length)
        choices = [index for index in alike if index not in taken or rng.random() < 0.1]
        if unused and (not choices or rng.random() < 0.15):
            choices = unused
        if not choices or rng.random() < 0.05:
            return Part("-1", lambda at: length - 1)
        index = rng.choice(choices)
        self.kinds[index] = kind
        return Part(index, operator.itemgetter(index))

    def loop(self, candidates):
        """A range for one of these indices, whose ends depend on another index."""
        rng = self.rng
        if not candidates or len(self.kinds) < 2:
            return None
        index = rng.choice(candidates)
        row = rng.choice([other for other in self.kinds if other != index])
        length, rows, name = self.length(index), self.length(row), f"P{len(self.operands)}"
        form = rng.choice(["triangle", "band", "lengths", "rows"])
        if form == "triangle":
            return Loop(f"({index} in {row}:{length})", index, row, lambda at: range(at, length))
        if form == "band":
            text = f"({index} in max({row}-1, 0):min({row}+2, {length}))"
            return Loop(text, index, row, lambda at: range(at - 1, at + 2))
        ends = [rng.randint(0, length) for _ in range(rows + 1)]
        if form == "lengths":
            self.operands[name] = np.array(ends[:-1], rng.choice(["i8", "i4", "u1"]))
            return Loop(f"({index} in 1:{name}[{row}])", index, row, lambda at: range(1, ends[at]))
        ends.sort()
        self.operands[name] = np.array(ends)
        text = f"({index} in {name}[{row}]:{name}[{row}+1])"
        return Loop(text, index, row, lambda at: range(ends[at], ends[at + 1]))

    def length(self, index):
        return self.sizes[self.kinds[index]]


def subscripted(name, subscripts):
    return f"{name}[{','.join(subscripts)}]" if subscripts else name
