"""Statements that slide a window, with their operands and the oracle's results."""

from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests import algebras, oracle
from tests.devices import assert_same
from tests.test_conformance import LAYOUTS, ROWS, SIGNED, guarded

EDGES = ("pad", "clamp", "mod", "reflect")


class Axis(NamedTuple):
    """Output `i` and tap `a` read `stride * i + dilation * a`, counted from `before` the array's start."""

    outputs: int
    taps: int
    edge: str = ""
    before: int = 0
    after: int = 0  # how far the last window passes the end
    stride: int = 1
    dilation: int = 1

    @property
    def origin(self):
        return max(-self.dilation, 0) * (self.taps - 1) - self.before

    @property
    def length(self):
        span = self.stride * (self.outputs - 1) + abs(self.dilation) * (self.taps - 1) + 1
        return span - self.before - self.after

    def text(self, output, tap):
        wanted = f"{self.stride}*{output}{self.dilation:+}*{tap}{self.origin:+}"
        margins = f", {self.before}, {self.after}" if self.edge == "pad" else ""
        return f"{self.edge}({wanted}{margins})"

    def reads(self, output, tap):
        """The position, or None in the padding."""
        wanted = self.stride * output + self.dilation * tap + self.origin
        if self.edge == "pad":
            return wanted if 0 <= wanted < self.length else None
        mode = {"mod": "wrap", "reflect": "symmetric"}.get(self.edge, "edge")
        return np.pad(np.arange(self.length), (self.before, self.after), mode)[wanted + self.before]


@dataclass(frozen=True)
class Window:
    """`y[e,i,…] = x[e,c,i+a,…] * w[c,a,…]`. `weights` lists the indices of `w`; with none it is left out."""

    axes: tuple[Axis, ...]
    weights: str = ""
    batches: int = 1
    channels: int = 1

    @property
    def extents(self):
        outputs = dict(zip("eijl", [self.batches, *(axis.outputs for axis in self.axes)], strict=False))
        taps = dict(zip("cabd", [self.channels, *(axis.taps for axis in self.axes)], strict=False))
        return outputs, taps

    def text(self, assignment):
        outputs, taps = self.extents
        subscripts = ",".join(
            axis.text(*names) for axis, *names in zip(self.axes, "ijl", "abd", strict=False)
        )
        weights = f" * w[{','.join(self.weights)}]" if self.weights else ""
        ranges = ", ".join(f"{name} in 0:{extent}" for name, extent in (outputs | taps).items())
        return f"y[{','.join(outputs)}] {assignment} x[e,c,{subscripts}]{weights} ({ranges})"

    def elements(self, name, dtype, seed):
        outputs, taps = self.extents
        shapes = {"x": [self.batches, self.channels, *(axis.length for axis in self.axes)]}
        shapes["y"] = list(outputs.values())
        if self.weights:
            shapes["w"] = [(outputs | taps)[index] for index in self.weights]
        found = {
            key: algebras.random_elements(name, dtype, shape, [seed, at])
            for at, (key, shape) in enumerate(shapes.items())
        }
        if name in SIGNED and dtype.kind == "f" and seed % 2:
            found["x"].flat[found["x"].size // 2] = oracle.nan
            if self.weights:  # which must not meet the padding's zero
                found["w"].flat[0] = -algebras.ALGEBRAS[name].zero
        return found

    def result(self, algebra, elements, combine=oracle.fold):
        """A term in the padding stays as a zero, so that the winners' positions count it."""
        outputs, taps = self.extents

        def term(*values):
            at = dict(zip(outputs | taps, values, strict=True))
            place = [axis.reads(at[i], at[a]) for axis, i, a in zip(self.axes, "ijl", "abd", strict=False)]
            if None in place:
                return algebra.zero
            read = elements["x"][at["e"], at["c"], *place]
            return algebra.times(read, elements["w"][*map(at.get, self.weights)]) if self.weights else read

        return oracle.loop(algebra, outputs.values(), taps.values(), term, combine)

    def check(self, on, name, dtype, mode, seed=0, **options):
        """Runs it in a layout that the seed picks. `mode` is `=`, `+=` or `arg`. Returns the steps."""
        algebra, dtype = algebras.ALGEBRAS[name], np.dtype(getattr(ml_dtypes, dtype, dtype))
        elements = self.elements(name, dtype, seed)
        expected = self.result(algebra, elements)
        if mode == "+=":
            with np.errstate(invalid="ignore"):
                expected = np.frompyfunc(algebra.plus, 2, 1)(elements["y"], expected)
        given = {}
        for key, array in elements.items():
            order, step = np.arange(array.ndim), LAYOUTS[seed % len(LAYOUTS)][-1]
            order = [order, np.roll(order, -2), order[::-1]][seed % 3]  # channels first, last, and transposed
            given[key] = guarded(algebras.arrays(name, array, dtype), order, step)
        text, options = (
            self.text("+=" if mode == "+=" else "="),
            options | {"semiring": algebras.semiring(name)},
        )
        steps = on.compile(text, **options).explain(**given).steps
        if mode == "arg":
            _, found = on.argcontract(text, **given, **options)
            taps, winners = self.extents[1], self.result(algebra, elements, oracle.first_winner).astype(int)
            for index, digit in zip(taps, np.unravel_index(winners.clip(0), [*taps.values()]), strict=True):
                assert_same(found[index], np.where(winners < 0, -1, digit))
        else:
            on.contract(text, **given, **options)
        assert_same(
            given["y"], algebras.arrays(name, expected, dtype), dtype, algebras.tolerance(name, dtype)
        )
        return steps


def random_axis(rng, outputs, taps):
    stride, dilation = rng.choice([(1, 1)] * 4 + [(1, -1), (2, 1), (3, -1), (1, 2), (1, -3), (2, 3)])
    axis = Axis(rng.choice(outputs), rng.choice(taps), "", 0, 0, stride, dilation)
    if rng.random() < 0.2:
        return axis
    before = rng.randrange(min(axis.length, axis.taps + 1))
    after = rng.randrange(min(axis.length - before, axis.taps + 1))
    return axis._replace(edge=rng.choice(EDGES), before=before, after=after)


def random_window(rng):
    """Small enough for the simulator."""
    outputs, taps = rng.choice([([1, 9, 20], [2, 5, 9, 17]), ([2, 6, 9], [1, 2, 3, 4]), ([3, 4], [1, 2, 3])])
    count = {17: 1, 4: 2, 3: 3}[taps[-1]]
    names = "ijl"[:count], "abd"[:count]
    weights = rng.choice(
        ["", "", "", "c" + names[1], names[1], names[1][0], "e" + names[0], names[0] + names[1]]
    )
    axes = tuple(random_axis(rng, outputs, taps) for _ in range(count))
    return Window(axes, weights, batches=rng.choice([1, 1, 2]), channels=rng.choice([1, 1, 2]))


def random_case(rng):
    """A window and a row of the matrix. An unsigned dtype has no zero for a window that is all padding."""
    name, dtype, mode = rng.choice(ROWS + [row for row in ROWS if row[2] == "arg"] * 3)
    while True:
        window = random_window(rng)
        if not dtype.startswith("u") or all(axis.edge != "pad" for axis in window.axes):
            return window, name, dtype, mode
