"""Prints a sweep's expressions, for one cell or for the lanes of a vector, and remembers their names."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from semigemm.codegen.scalars import literal, spell
from semigemm.codegen.sweep_names import SweepNames
from semigemm.codegen.writer import Writer
from semigemm.cpu.sweeps.lanes import Lanes
from semigemm.cpu.sweeps.tidying import TRAPPING
from semigemm.scalar.dtypes import is_integer
from semigemm.scalar.expr import Expr, fold, node, walk
from semigemm.scalar.operations import OPERATIONS

_LONGEST_INLINE = 60
_SUMS = ("add", "sub")
_ALWAYS_NAMED = (*TRAPPING, "load_lanes", "gather", "ramp")


class Place(NamedTuple):
    """Where in a kernel code is written: its lanes, and the mask of the live ones. At least one is live."""

    lanes: Lanes = Lanes()
    mask: str | None = None

    @property
    def live(self) -> str:
        return self.mask or self.lanes.width


SCALAR = Place()


class _Source(NamedTuple):
    text: str
    op: str = ""  # the infix operation that it ends with, if any


class Printer:
    """Writes statements. A name that it gives holds until the end of the scope that it is given in."""

    def __init__(self, names: SweepNames) -> None:
        self.out, self.names = Writer(), names
        self._known: ChainMap[Expr, str] = ChainMap()
        self._numbers = count()

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        with self.out.block(header), self.scope():
            yield

    def fresh(self, stem: str) -> str:
        """A name of its own, since a variable cannot change its type."""
        return f"{stem}_{next(self._numbers)}"

    def bind(self, variables: Iterable[Expr], names: Iterable[str]) -> None:
        self._known.update(zip(variables, names, strict=True))

    def assign(self, names: Sequence[str], sources: Sequence[str]) -> None:
        self.out(f"{', '.join(names)} = {', '.join(sources)}")

    def value(self, root: Expr, place: Place = SCALAR) -> str:
        return self.values([root], place)[0]

    def values(self, roots: Iterable[Expr], place: Place = SCALAR) -> list[str]:
        """The source of each root. Loads, and shared and long parts, are first given names."""
        return self._printed(_spread(roots, place.lanes), place)

    def vectors(self, roots: Sequence[Expr], place: Place, wanted: Iterable[bool]) -> list[str]:
        """The same, with each scalar made a vector where one is wanted."""
        rows = zip(roots, self.values(roots, place), wanted, strict=True)
        return [
            f"broadcast({source}, {place.lanes.width})"
            if is_wanted and not place.lanes.vary(root)
            else source
            for root, source, is_wanted in rows
        ]

    def store(self, target: Expr, value: Expr, place: Place) -> None:
        buffer, (offset,), lanes = self.names.buffers[target.value], target.args, place.lanes
        if not (place.mask or lanes.vary(offset, value)):
            self.out(f"store({buffer}, {', '.join(self.values([offset, value]))})")
        else:
            stride = lanes.stride(offset)
            parts = (
                _spread([offset, value], lanes)
                if stride is None
                else (offset, stride, *_spread([value], lanes))
            )
            function = "scatter" if stride is None else "store_lanes"
            self.out(f"{function}({buffer}, {', '.join(self._printed(parts, place))}, {place.live})")
        for known in self._known.maps:
            for stale in [expr for expr in known if target.value in _buffers_read(expr)]:
                del known[stale]

    def hoist(self, roots: Iterable[Expr]) -> None:
        """Names the largest parts that need only what is known here, and are safe to work out anywhere."""
        order, ready = walk(roots, self._known.__contains__), set(self._known)
        for expr in order:
            if expr.op not in ("var", *TRAPPING) and ready.issuperset(expr.args):
                ready.add(expr)
        largest = (arg for expr in order if expr not in ready for arg in expr.args if arg in ready)
        # One addition costs nothing where it is, and reads better there.
        self.name(x for x in largest if x.dtype == "int64" and len(walk([x], self._known.__contains__)) > 3)

    def name(self, roots: Iterable[Expr]) -> list[str]:
        """A name or a literal for each of these scalars."""
        roots = list(roots)
        return self._printed(roots * 2, SCALAR)[: len(roots)]

    def _printed(self, roots: Sequence[Expr], place: Place) -> list[str]:
        order, sources = walk(roots, self._known.__contains__), dict[Expr, _Source]()
        uses = Counter([*roots, *(arg for expr in order if expr not in self._known for arg in expr.args)])
        for expr in order:
            if expr not in self._known:
                source = sources[expr] = self._spelled(expr, [sources[arg] for arg in expr.args], place)
                is_worthy = uses[expr] > 1 or len(source.text) > _LONGEST_INLINE or expr.op in _ALWAYS_NAMED
                if not (expr.args and is_worthy):
                    continue
                self._known[expr] = f"v{next(self._numbers)}"
                self.out(f"{self._known[expr]} = {source.text}")
            sources[expr] = _Source(self._known[expr])
        return [sources[root].text for root in roots]

    def _spelled(self, expr: Expr, args: list[_Source], place: Place) -> _Source:
        texts, op = [arg.text for arg in args], expr.op
        if op == "parameter":
            return _Source(self.names.parameters[expr.value])
        if op == "const":
            is_bare = expr.dtype == "float64" or (expr.dtype == "int64" and abs(expr.value) < 1 << 62)
            return _Source(repr(expr.value) if is_bare else literal(expr))
        if op == "ramp":
            return _Source(f"ramp({texts[0]}, {expr.value})")
        if op in ("load", "load_lanes", "gather"):
            live = [] if op == "load" else [place.live]
            return _Source(f"{op}({', '.join([self.names.buffers[expr.value], *texts, *live])})")
        template = OPERATIONS[op].source if op in OPERATIONS else None
        if op == "abs" and not is_integer(expr.dtype):
            return _Source(f"abs({texts[0]})")
        if not template or template.endswith(")"):
            return _Source(spell(expr, texts))
        text = template.format(*(_operand(arg, op, at) for at, arg in enumerate(args)))
        if is_integer(expr.dtype) and expr.dtype != "int64":  # Numba widens the others
            return _Source(f"{expr.dtype}({text})")
        return _Source(text, op)


def _operand(source: _Source, op: str, at: int) -> str:
    """An operand of an infix operation, in brackets unless any reader knows that it binds first."""
    is_chain = at == 0 and (source.op == op in ("and", "or") or (source.op in _SUMS and op in _SUMS))
    is_compared = op in ("lt", "le", "eq", "ne") and source.op in (*_SUMS, "mul")
    is_tight = not source.op or is_chain or is_compared or (source.op == "mul" and op in _SUMS)
    return source.text if is_tight else f"({source.text})"


def _spread(roots: Iterable[Expr], lanes: Lanes) -> tuple[Expr, ...]:
    """The expressions over all the lanes. The index itself is then that of the first lane."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr is lanes.index:
            return node("ramp", (expr,), "int64", lanes.width)
        if expr.op != "load" or not lanes.vary(*expr.args):
            return node(expr.op, tuple(args), expr.dtype, expr.value) if args else expr
        if (stride := lanes.stride(*expr.args)) is None:
            return node("gather", tuple(args), expr.dtype, expr.value)
        return node("load_lanes", (*expr.args, stride), expr.dtype, expr.value)

    return fold(roots, visit)


def _buffers_read(expr: Expr) -> set[int]:
    return {part.value for part in walk([expr]) if part.op in ("load", "load_lanes", "gather")}
