"""The arithmetic of a generated recurrence: its semiring, its operands and how its terms are spelt."""

from typing import NamedTuple

import numpy as np

from tests import algebras
from tests.statements import strided


class Setting(NamedTuple):
    """The semiring that gives the meaning, the reducer that spells it (if any), and dtypes that suit it."""

    semiring: str
    reducer: str
    dtypes: list


SMOOTH = [
    Setting("plus_times", "", ["f8"]),
    Setting("plus_times", "(+) ", ["f8"]),
    Setting("max_plus", "", ["f8"]),
    Setting("min_plus", "(min) ", ["f8"]),
    Setting("max_min", "", ["f8"]),
    Setting("log", "", ["f8"]),
    Setting("log", "(logsumexp) ", ["f8"]),
]
SETTINGS = [
    Setting("plus_times", "", ["f8", "i8", "i1"]),
    Setting("plus_times", "(+) ", ["f4", "f8", "i2", "u1"]),
    Setting("max_plus", "", ["f4", "f8", "i4", "i1"]),
    Setting("max_plus", "(max) ", ["f4", "i8"]),
    Setting("min_plus", "", ["f4", "f8", "i8", "i1", "u1"]),
    Setting("min_plus", "(min) ", ["f8", "i2"]),
    Setting("max_min", "", ["f4", "i4"]),
    Setting("max_times", "", ["f8"]),
    Setting("log", "", ["f4", "f8"]),
    Setting("log", "(logsumexp) ", ["f8"]),
    *(Setting(name, "", ["?"]) for name in ("boolean", "gf2")),
    *(Setting(name, "", ["f8"]) for name in ("counting_max_plus", "expectation", "triangular")),
    *(Setting(name, "", ["f4"]) for name in ("widest", "branching", "lexicographic")),
    *(Setting(name, "", ["i8"]) for name in ("modulo_7", "capped")),
]
ORDINARY = {"plus_times": "_ + {}", "max_plus": "max(_, {})", "min_plus": "min(_, {})", "log": "max(_, {})"}


class Arithmetic:
    """Makes the operands of one recurrence, and spells its sums and products."""

    def __init__(self, rng, smooth, semirings):
        settings = SMOOTH if smooth else SETTINGS
        self.semiring, self.reducer, dtypes = rng.choice(
            [setting for setting in settings if not semirings or setting.semiring in semirings]
        )
        self.rng, self.smooth, self.dtype = rng, smooth, np.dtype(rng.choice(dtypes))
        self.algebra = algebras.ALGEBRAS[self.semiring]
        self.operands = {}
        self.is_ordinary = self.semiring in ORDINARY
        self.is_exact = self.semiring not in ("log", "plus_times") or self.dtype.kind != "f"

    def product(self, factors):
        sign = " + " if self.reducer and self.semiring != "plus_times" else self.rng.choice([" * ", " ⊗ "])
        return (" * " if self.reducer and sign == " ⊗ " else sign).join(factors)

    def sum(self, terms):
        if len(terms) == 1:
            return terms[0]
        if self.semiring == "plus_times" and (self.reducer or self.rng.random() < 0.5):
            sign = " - " if self.dtype.kind != "u" and self.rng.random() < 0.3 else " + "
            return f"({sign.join(terms)})"
        if self.reducer:
            return f"{'min' if self.semiring == 'min_plus' else 'max'}({', '.join(terms)})"
        return f"({' ⊕ '.join(terms)})"

    def finaliser(self, read):
        return " |> " + self.rng.choice([ORDINARY[self.semiring], "_ + {}"]).format(read)

    def one(self):
        """The semiring's one as a literal, if it is a finite number."""
        one = self.algebra.one
        return str(one) if one in (0, 1) else None

    def weights(self, subscripts, shape, zeros=0.04):
        """Reads a new operand of elements. Integers get no infinities, and narrow ones soon overflow."""
        rng = np.random.default_rng(self.rng.getrandbits(32))
        if self.smooth:
            return self.read("W", rng.uniform(-1, 1, shape), subscripts)
        zeros = 0 if self.dtype.kind in "iu" or self.semiring in ("max_min", "widest") else zeros
        elements = algebras.random_elements(self.semiring, self.dtype, shape, rng, zeros)
        if self.dtype.kind == "b":
            elements = rng.random(shape) < 0.75
        return self.read("W", algebras.arrays(self.semiring, elements, self.dtype), subscripts)

    def integers(self, subscripts, shape, low, high):
        """Reads a new operand of positions or lengths, from `low` to `high` inclusive."""
        rng = np.random.default_rng(self.rng.getrandbits(32))
        dtype = self.rng.choice(["i8", "i8", "i4", "u1" if high < 256 else "u2"])
        return self.read("G", rng.integers(low, high, shape, endpoint=True).astype(dtype), subscripts)

    def read(self, letter, array, subscripts):
        name = f"{letter}{len(self.operands)}"
        if isinstance(array, tuple):
            self.operands[name] = tuple(strided(field, self.rng) for field in array)
        else:
            self.operands[name] = strided(array, self.rng) if self.rng.random() < 0.4 else array
        return subscripted(name, subscripts)


def subscripted(name, subscripts):
    return f"{name}[{','.join(subscripts)}]" if subscripts else name


def shifted(index, by):
    return f"{index}{by:+}" if by else index
