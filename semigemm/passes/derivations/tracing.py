"""Appends the walk that lists the cells on each output's derivation.

a[t,j] := a[t-1,i] * A[i,j]          a[t,j] := a[t-1,i] * A[i,j]
z := a[-1,j]                  -->    z := a[-1,j], with its winners
                                     walk from z, through a

The walk finds a table's winners afresh from its values, so the recurrence runs just as it does without one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from semigemm.passes.derivations.best import Best
from semigemm.passes.derivations.drawn import Drawn
from semigemm.passes.derivations.links import Linker, valued_arguments
from semigemm.passes.derivations.stops import Source, by_position, most_on_a_chain, ranks_of, sources_of
from semigemm.planning.lowering import check_countable
from semigemm.problem.graph import Graph, Statement
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.problem.recurrence import Recurrence
from semigemm.problem.walk import NOWHERE, Path, Stop, Walk, Way
from semigemm.scalar.affine import index
from semigemm.scalar.build import apply


def traced(graph: Graph, last: str, title: str, indices: int, samples: int | None) -> tuple[Graph, Walk]:
    """The graph as its walk needs it, and the walk, whose paths are in the order of the recurrences' tables.

    The text's last statement has this `title`, defines the name `last`, and reduces this many `indices`.
    """
    statements = [s for s in graph.statements if isinstance(s, Problem | Recurrence)]
    every = [source for statement in statements for source in sources_of(statement)]
    tables = [source for source in every if isinstance(source.statement, Recurrence)]
    makers = (source for source in reversed(every) if graph.outputs[0] in source.arrays)
    root = next((source for source in tables if source.name == last), None) or next(makers)
    sources = _between(every, root)

    # 1. How each cell is derived.
    made = (source for source in sources if source.pieces and source.pieces[0].assignment == ":=")
    numbers = {array.name: sources.index(source) for source in made for array in source.arrays}
    tracer = _Tracer(numbers, samples is not None, _is_log(sources))
    own_pieces = (p for p in reversed(root.pieces) if p.title == title or p is root.statement)
    reported = next((piece for piece in own_pieces if len(piece.reduced) == indices), None)
    ways = [tuple(tracer.way(s, piece, piece is reported) for piece in s.pieces) for s in sources]
    ranks = list(ranks_of(sources))
    stops = (
        Stop(source.name, source.extents, own, rank)
        for source, own, (rank, _) in zip(sources, ways, ranks, strict=True)
    )

    # 2. The rows of each path. Those of a chain have a bound, and any others are measured.
    bounds = [most_on_a_chain(source) if all(source.extents.values()) else 0 for source in sources]
    is_measured = None in bounds or any(len(way.links) > 1 for own in ways for way in own)
    paths = []
    for table in tables:
        stop = sources.index(table) if table in sources else NOWHERE
        length = 0 if is_measured or stop == NOWHERE else bounds[stop] or 0
        paths.append(Path(table.name, stop, len(table.extents), length))
    steps = sum(bound or 0 for bound in bounds)
    if is_measured:
        check_countable(title, ranks[-1][1])
        steps = 2 * sum(sum(source.extents.values()) + 1 for source in sources)

    start = sources.index(root)
    piece = ways[start][root.pieces.index(reported)].piece if reported else None
    walk = Walk(tuple(stops), start, (piece, indices), tuple(paths), steps, is_measured, samples)
    return Graph(tuple(tracer.with_walk(statements, walk)), graph.outputs), walk


def _between(sources: Sequence[Source], root: Source) -> list[Source]:
    """The root, and the sources whose values lead to it from a recurrence."""
    reads = [(source, _valued_names(source)) for source in sources]
    derived, after = set[str](), []
    for source, names in reads:
        is_made = source.statement.assignment == ":="
        if is_made and (isinstance(source.statement, Recurrence) or not derived.isdisjoint(names)):
            derived.update(array.name for array in source.arrays)
            after.append(source)
    found, pending = [root], [root]
    while pending:
        names = _valued_names(pending.pop())
        new = [s for s in after if s not in found and any(array.name in names for array in s.arrays)]
        found, pending = [*found, *new], [*pending, *new]
    return [source for source in sources if source in found]


def _valued_names(source: Source) -> set[str]:
    """The arrays whose elements are values in the source's pieces."""
    pending = [field for piece in source.pieces for element, _ in piece.factors for field in element]
    pending += (field for piece in source.pieces for field in piece.finaliser or ())
    seen = set()
    while pending:
        if (expr := pending.pop()) not in seen:
            seen.add(expr)
            pending += valued_arguments(expr)
    return {expr.value.name for expr in seen if expr.op == "load"}


def _is_log(sources: Sequence[Source]) -> bool:
    return any(piece.algebra.traits.is_log_sum for source in sources for piece in source.pieces)


class _Tracer:
    """Makes the ways, and remembers what the statements must do for them."""

    def __init__(self, stops: Mapping[str, int], draws: bool, is_log: bool) -> None:
        self._stops = stops
        self._rules = Drawn(stops, is_log) if draws else Best()
        self._changed: dict[Problem, Problem] = {}
        self._added: list[Problem] = []

    def way(self, source: Source, given: Problem, is_reported: bool) -> Way:
        rules, is_table = self._rules, isinstance(source.statement, Recurrence)
        piece = given if is_table else by_position(given, source.extents)
        if isinstance(rules, Drawn) and not _has_weights(piece):
            rules.require_choice(piece)
        linker = Linker(piece, self._stops, rules)
        selects = bool(piece.reduced) and (is_reported or bool(linker.term))
        if isinstance(rules, Drawn):
            if selects or (linker.term and piece.factors[1:]):
                rules.require_choice(piece)
            self._changed[given] = rules.checked(given)
        elif selects:
            rules.require_choice(piece)

        # An ordinary statement finds its own winners, as fast as it finds its values.
        finds_winners = selects and not is_table and isinstance(rules, Best)
        maker = given if is_table else self._maker(given, finds_winners)
        cell = tuple(array.at(*map(index, source.extents)) for array in maker.outputs)
        counts = apply("not", rules.is_void(piece, cell))
        return Way(piece, counts, linker.links(), selects, arg_outputs(maker) if finds_winners else ())

    def with_walk(self, statements: Sequence[Problem | Recurrence], walk: Walk) -> list[Statement]:
        """The walk reads the operands' old values, so it runs before any statement writes into one."""

        def changed(problem: Problem) -> Problem:
            return self._changed.get(problem, problem)

        own = [s.mapped(changed) if isinstance(s, Recurrence) else changed(s) for s in statements]
        writes = [statement for statement in own if statement.assignment != ":="]
        return [*(statement for statement in own if statement not in writes), *self._added, walk, *writes]

    def _maker(self, problem: Problem, arg: bool) -> Problem:
        """The statement that makes the arrays which the walk reads: this one or, where it must be, a copy.

        A write comes too late. Winners are counted from 0 in a copy, where -1 could be one of them.
        """
        if problem.assignment == ":=" and not (arg and any(problem.starts[n] for n in problem.reduced)):
            if arg:
                self._changed[problem] = replace(problem, arg=True)
            return problem
        outputs = tuple(a.contiguous(f"{a.name} for the walk", a.dtype, a.shape) for a in problem.outputs)
        starts = dict.fromkeys(problem.starts, 0)
        self._added.append(replace(problem, outputs=outputs, assignment=":=", starts=starts, arg=arg))
        return self._added[-1]


def _has_weights(piece: Problem) -> bool:
    return piece.algebra.traits.is_log_sum or piece.algebra.traits.is_plus_times
