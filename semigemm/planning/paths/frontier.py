"""A frontier: the search from each source, as a back end receives it.

    for layer in sources:                                   # in any order, or at once
        frontier = [origin(layer)]
        while frontier:
            row = any vertex, taken from the frontier       # the better its path, the less work in all
            for entry in range(start(row), stop(row)):
                if improves(layer, row, entry):
                    note `before`, make the stores, and add head(entry) to the frontier

Expressions are as in `planning.rows.rows`. The paths lie in buffers, which the stores write.
A GPU takes all of the frontier at once, and so only one that `is_selective`: edges compete by `beats`.
"""

from dataclasses import dataclass, field
from math import prod

from semigemm.planning.lowering import flat
from semigemm.planning.paths.edges import TAIL, Edges, Paths, improves, is_undefined
from semigemm.planning.rows.lowering import Slots
from semigemm.planning.rows.rows import COLUMN, ENTRY, LAYER, ROW
from semigemm.planning.step import Store
from semigemm.problem.operands import Array
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import FALSE, cast, const, substitute, where
from semigemm.scalar.expr import Expr, var

BEFORE, DIVERGES = var("before", "int64"), var("diverges", "bool")
_RIVAL_ROW, _RIVAL_ENTRY = var("rival_row", "int64"), var("rival_entry", "int64")


@dataclass(frozen=True)
class FrontierSpec:
    """The arithmetic of a search, which is all that decides its kernel."""

    buffers: tuple[str, ...]  # the dtype in memory of each
    parameters: tuple[str, ...]
    origin: Expr
    start: Expr
    stop: Expr
    head: Expr
    improves: Expr
    before: Expr  # the row, or -1 if the improved path is NaN
    stores: tuple[Store, ...]
    is_selective: bool  # if so, paths have an order, and a cycle of `before` is one that diverges
    gains: Expr  # whether the path through the entry is better than that to its row, as by a negative edge
    is_worse: Expr  # whether the path to `row` is worse than that to the vertex `column`
    own: tuple[Expr, ...]  # the loads of the path to the row
    beats: Expr  # whether the path through the entry is better than that by `rival_row` and `rival_entry`
    loses: Expr  # whether it is worse
    finish: Store | None  # for each `row` at the end, from the variable `before`
    verdict: Store  # for each layer at the end, from the variable `diverges`


@dataclass(frozen=True)
class Frontier:
    """A spec, its sizes, and where a call's frame keeps its buffers and parameters."""

    spec: FrontierSpec
    sources: int
    vertices: int
    edges: int
    buffers: tuple[str, ...]  # names in `Frame.addresses`
    parameters: tuple[int | float | str, ...]
    writes: tuple[Array, ...]
    auxiliary: bool = False
    title: str = field(default="", compare=False)
    label: str = field(default="", compare=False)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """As a step's batch, M, N and K: the sources, the vertices, 1, and the edges of a vertex."""
        return self.sources, self.vertices, 1, round(self.edges / self.vertices)

    @property
    def terms(self) -> int:
        """If each edge is taken once."""
        return self.sources * self.edges


def lower_frontier(paths: Paths, verdicts: Array) -> Frontier:
    """The edges must be stored by their tails."""
    problem, edges = paths.problem, Edges.of(paths.problem)
    algebra, (*rows, vertex), count = problem.algebra, problem.free, problem.extents[TAIL]
    inner, slots = edges.inner or vertex, Slots()
    layer, layers = tuple(map(index, rows)), {name: problem.extents[name] for name in rows}
    slots.count(LAYER, layers)
    rivals = (_RIVAL_ROW, "#rival row"), (_RIVAL_ENTRY, "#rival entry")
    for variable, name in ((ROW, TAIL), (ENTRY, inner), (COLUMN, "#other"), *rivals):
        slots.count(variable, {name: 1})

    def lowered(*roots: Expr) -> tuple[Expr, ...]:
        return slots.lower(flat(roots, ()))

    def path_to(end: Expr) -> tuple[Expr, ...]:
        return tuple(array.at(*layer, end) for array in paths.values)

    def stores(targets: tuple[Expr, ...], values: tuple[Expr, ...]) -> tuple[Store, ...]:
        pairs = zip(lowered(*targets), values, strict=True)
        return tuple(Store(target.value, target.args[0], value) for target, value in pairs)

    # 1. The edges that leave a vertex.
    start, stop = const(0, "int64"), cast(size("edges", problem.extents[inner]), "int64")
    if edges.limits:
        start, stop = edges.limits.ends(stop)

    # 2. What one of them does.
    own, old = path_to(edges.tail), path_to(edges.head)
    through, is_selective = algebra.times(own, edges.weight), algebra.is_selective
    new = tuple(
        cast(value, target.dtype) for value, target in zip(algebra.plus(old, through), old, strict=True)
    )
    gains, is_worse, beats, loses = FALSE, FALSE, FALSE, FALSE
    if is_selective:
        gains, is_worse = improves(algebra, own, through), improves(algebra, own, path_to(index("#other")))
        rival = substitute(through, {edges.tail: index("#rival row"), index(inner): index("#rival entry")})
        beats, loses = improves(algebra, rival, through), improves(algebra, through, rival)

    # 3. What is left at the end.
    finish = None
    if paths.before:
        (finish,) = stores((paths.before.at(*layer, edges.tail),), (BEFORE,))
    parts = (
        *lowered(edges.source, start, stop, cast(edges.head, "int64"), improves(algebra, old, through)),
        where(lowered(is_undefined(new))[0], -1, ROW),
        stores(old, lowered(*new)),
        is_selective,
        *lowered(gains, is_worse),
        lowered(*own),
        *lowered(beats, loses),
        finish,
        *stores((verdicts.at(*layer),), (DIVERGES,)),
    )
    kinds = slots.buffer_dtypes, slots.parameter_dtypes
    return Frontier(
        FrontierSpec(*kinds, *parts),  # type: ignore[arg-type]
        sources=prod(layers.values()),
        vertices=count,
        edges=problem.extents[inner] if edges.inner else count * count,
        buffers=slots.buffer_names,
        parameters=slots.parameter_values,
        writes=(*paths.values, verdicts, *([paths.before] if paths.before else [])),
        title=problem.title,
    )
