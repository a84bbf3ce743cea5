"""Moves a problem's expressions to one slice, whose indices again run from 0.

Affine subscripts stay as they are, and read a window that moves from slice to slice. Any other use of a
cut index adds a run-time scalar to it. One plan therefore serves every slice of the same shape.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.scalar.affine import Affine, affine, size
from semigemm.scalar.build import apply, rebuilt
from semigemm.scalar.expr import Expr, fold, node

Position = Mapping[str, int]
"""Where a slice starts along each cut index."""


class Window(NamedTuple):
    """The box of the array `source` that a slice knows as `array`. Its `corner` is affine in the position."""

    array: Array
    source: str
    corner: tuple[Affine, ...]

    @property
    def moves(self) -> bool:
        return any(start.coefficients for start in self.corner)

    def start(self, position: Position) -> tuple[int, ...]:
        return tuple(
            constant + sum(step * position[name] for name, step in steps.items())
            for constant, steps in self.corner
        )

    def offset(self, position: Position, strides: Sequence[int]) -> int:
        """The elements from the source's element 0 to the window's."""
        return sum(at * stride for at, stride in zip(self.start(position), strides, strict=True))


def first(name: str) -> Expr:
    """The run-time scalar that holds where the slice starts along this index."""
    return node("scalar", (), "int", f"#first {name}")


def scalars_at(position: Position) -> dict[str, int]:
    return {f"#first {name}": at for name, at in position.items()}


class Mover:
    """Collects the windows of what it moves. `layout` gives the strides that a window has in a slice."""

    def __init__(
        self, extents: Mapping[str, int], cut: Collection[str], layout: Callable[[Array], Array]
    ) -> None:
        self._ranges = {name: range(extent) for name, extent in extents.items()}
        self._cut, self._layout = cut, layout
        self._windows: dict[tuple[Array, tuple[Expr | None, ...]], Window] = {}
        self._inner: dict[str, tuple[Array, list[bool]]] = {}  # with, for each axis, whether it is cut

    @property
    def windows(self) -> tuple[Window, ...]:
        return tuple(self._windows.values())

    def moved_statement(self, statement: Problem) -> Problem:
        """An inner statement in this slice. Its arrays have the slice's length along cut indices."""
        own = {name: len(self._ranges[name]) for name in statement.extents if name in self._cut}
        is_cut = [
            subscript.op == "index"
            and subscript.value in own
            and subscript not in statement.subscripts[:axis]
            for axis, subscript in enumerate(statement.subscripts)
        ]
        pairs = list(zip(is_cut, statement.subscripts, strict=True))
        shape = [
            own[at.value] if cut else n
            for (cut, at), n in zip(pairs, statement.outputs[0].shape, strict=True)
        ]
        moved = replace(
            statement.rewritten(self.moved),
            extents={**statement.extents, **own},
            outputs=tuple(Array.contiguous(a.name, a.dtype, shape, a.field_of) for a in statement.outputs),
            subscripts=tuple(at if cut else self.moved([at])[0] for cut, at in pairs),
        )
        self._inner.update((array.name, (array, is_cut)) for array in moved.makes)
        return moved

    def moved(self, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        return fold(roots, self._visit)

    def box(
        self, name: str, array: Array, subscripts: Sequence[Expr], narrow: Sequence[bool]
    ) -> tuple[Window, tuple[Expr, ...]]:
        """The window that the subscripts reach along the `narrow` axes, and those subscripts within it."""
        shape, corner, local = list(array.shape), [Affine(0, {})] * len(subscripts), list(subscripts)
        for axis, subscript in enumerate(subscripts):
            if narrow[axis] and (position := affine(subscript)):
                low, high = position.bounds(self._ranges)
                steps = {name: step for name, step in position.coefficients.items() if name in self._cut}
                shape[axis], corner[axis] = high - low + 1, Affine(low, steps)
                local[axis] = apply("sub", subscript, size(f"corner {axis}", low)) if low else subscript
        seen = self._layout(array._replace(name=name, shape=tuple(shape)))
        return Window(seen, array.name, tuple(corner)), tuple(local)

    def _visit(self, expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "index" and expr.value in self._cut:
            return apply("add", expr, first(expr.value))
        if expr.op != "load":
            return rebuilt(expr, args)
        if expr.value.name in self._inner:
            array, is_cut = self._inner[expr.value.name]
            return array.at(
                *(old if cut else new for cut, old, new in zip(is_cut, expr.args, args, strict=True))
            )
        boxed = tuple(subscript if affine(subscript) else None for subscript in expr.args)
        subscripts = [kept or moved for kept, moved in zip(boxed, args, strict=True)]
        name = f"{expr.value.name}@{len(self._windows)}"
        window, local = self.box(name, expr.value, subscripts, [kept is not None for kept in boxed])
        return self._windows.setdefault((expr.value, boxed), window).array.at(*local)
