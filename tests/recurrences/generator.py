"""Generates recurrences with readers, and compares what semigemm makes of them with the model.

Each check takes an `On` and any options, so a sweep of a forced schedule is one line:

    check_values(Generated(seed), on, schedule=schedule)
    check_gradients(Generated(seed, smooth=True), on)
    check_arg(Generated(seed, smooth=True, semirings=["max_plus", "min_plus"]), on)
"""

import math
import random
import re

import numpy as np

from tests import algebras
from tests.recurrences.arithmetic import Arithmetic, subscripted
from tests.recurrences.model.pieces import names_in, parsed
from tests.recurrences.model.ranges import Unbounded
from tests.recurrences.model.tables import Tables, groups_of
from tests.recurrences.slants import Spans, Wavefront
from tests.recurrences.sweeps import Sweep

FAMILIES = [Sweep] * 8 + [Wavefront, Spans]


class Generated:
    """A random legal program that holds a recurrence: its `text`, `operands`, `options` and `tables`.

    Its numbers are whole, so ties are many. If it is `smooth` they are random float64s, and it has one
    result, whose cells are `Traced`. No axis is longer than `longest`.
    """

    def __init__(self, seed, longest=6, smooth=False, semirings=None):
        self.rng, self.longest, self.smooth = random.Random(seed), longest, smooth
        arithmetic = Arithmetic(self.rng, smooth, semirings)
        self.semiring, self.dtype = arithmetic.semiring, arithmetic.dtype
        self.algebra = arithmetic.algebra
        self.options = {} if arithmetic.reducer else {"semiring": algebras.semiring(self.semiring)}
        family = self.rng.choice(FAMILIES)
        while not self.attempt(family, arithmetic):
            pass

    def __repr__(self):
        operands = "".join(f"\n{name} = {operand!r}" for name, operand in self.operands.items())
        return f"over {self.semiring}:\n{self.text}{operands}"

    def length(self):
        rng = self.rng
        return (
            rng.choice([0, 1, 1, 2]) if rng.random() < 0.1 else rng.randint(self.longest // 2, self.longest)
        )

    def attempt(self, family, arithmetic):
        """Writes a program, and says whether its arrays came out as planned, with numbers worth comparing."""
        arithmetic.operands.clear()
        recurrence = family(self.rng, arithmetic, self.length)
        lines = _in_order(recurrence.lines, arithmetic.operands) + self.readers(recurrence, arithmetic)
        self.text = "\n".join(lines)
        named = set(re.findall(r"\w+", self.text))
        self.operands = {name: operand for name, operand in arithmetic.operands.items() if name in named}
        if not self.uses_everything():
            return False
        try:
            tables = self.work_out(self.operands)
        except (IndexError, OverflowError, Unbounded):
            return False
        shapes = {name: tables.shapes[name] for name in tables.recurrent}
        if shapes != recurrence.shapes:
            return False
        is_dull = all(len(set(tables.array(name).flat)) < 3 for name in recurrence.shapes)
        is_dull = is_dull and (self.dtype.kind != "b" or len(set(self.numbers)) < 2)
        is_huge = self.dtype.kind == "f" and self.largest > 2 ** (20 if self.dtype == "f4" else 40)
        has_nan = any(x != x for x in self.numbers)
        return not (is_huge or has_nan or (is_dull and self.rng.random() < 0.9))

    def work_out(self, operands):
        """Makes the model's `tables`, and notes all their `numbers` and the `largest` finite one."""
        governing = self.semiring if self.options else None
        self.tables = tables = Tables(self.text, operands, governing, trace=self.smooth)
        made = [tables.array(name) for name in dict.fromkeys(piece.name for piece in tables.pieces)]
        self.numbers = [x for array in made for cell in array.flat for x in _fields(cell)]
        self.largest = max((abs(x) for x in self.numbers if abs(x) < math.inf), default=0)
        return tables

    def readers(self, recurrence, arithmetic):
        """Statements that read the arrays, and a `return`."""
        rng, names = self.rng, list(recurrence.shapes)
        if self.smooth:
            chosen = rng.choice(names)
            return [self.reader("z", chosen, recurrence, arithmetic)] if rng.random() < 0.85 else []
        lines = [
            self.reader(f"z{name}", name, recurrence, arithmetic) for name in names if rng.random() < 0.7
        ]
        returned = [re.search(r"z\w", line)[0] for line in lines]
        returned += [name for name in names if rng.random() < (0.4 if lines else 1)]
        return lines + ([f"return {', '.join(returned)}"] if len(returned) > 1 else [])

    def reader(self, output, name, recurrence, arithmetic):
        """Reads each axis at its end, or keeps it, or reduces it."""
        rng, subscripts, kept, factors = self.rng, recurrence.ends(name), [], []
        for axis, length in enumerate(recurrence.shapes[name]):
            if subscripts[axis].isalpha():
                kept.append(subscripts[axis])
            elif not length or rng.random() < 0.4:
                subscripts[axis] = index = "efgh"[axis]
                kept += [index] if rng.random() < 0.4 else []
                factors += [arithmetic.weights([index], [length])] if rng.random() < 0.3 else []
            elif rng.random() < 0.15:
                subscripts[axis] = rng.choice(["-2", str(rng.randrange(length))])
        term = arithmetic.product([subscripted(name, subscripts), *factors])
        return f"{arithmetic.reducer}{subscripted(output, kept)} := {term}"

    def uses_everything(self):
        pieces, used = parsed(self.text, self.operands)
        for piece in pieces * 3:
            if piece.name in used:
                used = {*used, *names_in(piece.term, *piece.finalisers)}
        return all(piece.name in used for piece in pieces)

    def may_overflow(self):
        """Whether a cell is too large for the operands' integers, or near enough to int64's limit."""
        if self.dtype.kind not in "iu":
            return False
        limits = np.iinfo(self.dtype)
        finite = [x for x in self.numbers if abs(x) != math.inf]
        low = limits.min + (self.dtype.kind == "i")
        return self.largest > 2**56 or any(not low <= x < limits.max for x in finite)


def _in_order(lines, operands):
    """The lines, with each array below those that it reads, unless they read it too."""
    pieces, _ = parsed("\n".join(lines), operands)
    pairs = list(zip(pieces, lines, strict=True))
    return [line for group in groups_of(pieces) for piece, line in pairs if piece.name in group]


def _fields(element):
    return element if isinstance(element, tuple) else (element,)
