"""Puts together the backward pass of a recurrence.

Each table of the forward recurrence becomes these tables of the reverse one, which take turns at each cell:

1. its adjoint, which adds up the seeds and what later cells have sent back;
2. whatever its pieces' folds need (see `reductions`);
3. its flows: what the cell sends to each of its leaves (see `cells`).

The flows to tables are gathered by their adjoints. Those to operands are added up by ordinary statements.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from semigemm.passes.gradient.adjoints import Backward
from semigemm.passes.gradient.recurrent.boxes import Box
from semigemm.passes.gradient.recurrent.cells import leaf_gradients
from semigemm.passes.gradient.recurrent.reductions import Reduction, careful_rule
from semigemm.passes.gradient.recurrent.routes import Routes
from semigemm.passes.gradient.recurrent.shifted import Shifted, is_shiftable
from semigemm.passes.gradient.recurrent.tables import Namer, Setting, holding, with_pieces
from semigemm.problem.graph import Leaf
from semigemm.problem.operands import Array
from semigemm.problem.recurrence import Order, Recurrence, Table, whole_taps
from semigemm.scalar.affine import ZERO
from semigemm.scalar.build import TRUE, all_of, any_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, is_load

_MOST_SINGLE_STEPS = 2**12  # over which a float32 gradient is handed on. Each may lose 1e-7 of it

_Key = tuple[Expr, Reduction | None]
"""A leaf, and the rule of the piece that it belongs to. A leaf of operands may be in several pieces."""


def reversed_pass(
    recurrence: Recurrence,
    seeds: Mapping[str, Sequence[Array]],
    active: Collection[str],
    unique: Namer,
    is_final: bool,
    least_plain: float = math.inf,
    steps: int | None = None,
) -> Backward:
    """The `seeds` add up to the gradients for the arrays that the recurrence makes. See `Setting`.

    If the pass `is_finite`, a gradient that comes out otherwise must be found again by the careful rules.
    A gradient is handed on over so many `steps`, which are more than its own if it is a part of another.
    """
    is_log = all(piece.algebra.traits.is_log_sum for piece in recurrence.pieces if piece.reads)
    is_single = recurrence.is_widened and is_log and (steps or recurrence.steps) <= _MOST_SINGLE_STEPS
    tables = [table for table in recurrence.tables if 0 not in table.extents.values()]
    settings = [Setting(table, active, unique, is_single, is_final, least_plain) for table in tables]
    return _Reverser(recurrence, settings, active).run(seeds)


class _Reverser:
    def __init__(self, recurrence: Recurrence, settings: Sequence[Setting], active: Collection[str]) -> None:
        self._recurrence, self._settings = recurrence, settings
        self._adjoints = {
            array: setting.new_table("gradient for", [setting.working(array.dtype)])
            for setting in settings
            for array in setting.table.arrays
            if array.name in active
        }
        self._routes = Routes(self._adjoints, set(active).difference(recurrence.owners))
        self._rules: list[Reduction] = []

    def run(self, seeds: Mapping[str, Sequence[Array]]) -> Backward:
        self._add_seeds(seeds)
        helpers = {setting.table: self._through(setting) for setting in self._settings}
        sources: dict[Table, str] = {}  # the forward table whose cells each one has
        for table in reversed(helpers):
            own = (array for array in table.arrays if array in self._adjoints)
            summed = (replace(with_pieces(self._adjoints[a], self._routes.pieces[a]), adds=True) for a in own)
            sources.update(dict.fromkeys((*summed, *helpers[table]), table.name))
        read = {name for adjoint in self._routes.adjoints for part in adjoint.parts for name in part.reads}
        prelude = [statement for rule in self._rules for statement in rule.prelude]
        reverse = self._in_reverse(sources, read)
        statements: tuple[Leaf, ...] = (*prelude, reverse) if reverse.taps else ()
        return Backward(statements, tuple(self._routes.adjoints), any(rule.is_plain for rule in self._rules))

    def _add_seeds(self, seeds: Mapping[str, Sequence[Array]]) -> None:
        """Each tap is read backwards, so a seed is no larger than what was copied out."""
        whole = (tap for table in self._recurrence.tables for tap in whole_taps(table))
        for tap in dict.fromkeys((*self._recurrence.taps, *whole)):
            for seed in seeds.get(tap.target.value.name, ()):
                if (adjoint := self._adjoints.get(tap.value.value)) and 0 not in seed.shape:
                    value = cast(seed.at(*tap.target.args), adjoint.arrays[0].dtype)
                    self._routes.pieces[tap.value.value].append(holding(adjoint, [value], tap.condition))

    def _through(self, setting: Setting) -> list[Table]:
        """Sends a table's gradient on to all that it reads, and returns the tables that this takes."""
        table, own = setting.table, self._recurrence.owners
        seeds = [self._adjoints[a].element[0] if a in self._adjoints else None for a in table.arrays]
        setting = setting._replace(has_gradient=any_of(apply("ne", seed, 0) for seed in seeds if seed))
        flows: defaultdict[_Key, dict[Reduction, Expr]] = defaultdict(dict)
        rules = []
        for piece in reversed(table.pieces):  # a base case is usually first, and joins the general one
            if any(seeds) and setting.is_active(*piece.expressions):
                rule = (Shifted if is_shiftable(piece, setting) else careful_rule)(piece, setting)
                rules.append(rule)
                is_unsound = all_of([apply("not", rule.is_sound), setting.has_gradient])
                for leaf, gradient in leaf_gradients(piece, rule, seeds, own, setting).items():
                    gradient = rule.kept(gradient) if leaf in rule.sums else gradient
                    gradient = gradient if rule.is_sound is TRUE else where(is_unsound, math.nan, gradient)
                    flows[self._key(leaf, rule, flows)][rule] = gradient
        self._rules += rules
        if not flows:
            return []

        # Leaves whose gradients are equal share a field.
        columns = {key: tuple(map(by_rule.get, rules)) for key, by_rule in flows.items()}
        distinct = list(dict.fromkeys(columns.values()))
        kinds = [next(filter(None, column)).dtype for column in distinct]
        pieces = []
        for at, rule in enumerate(rules):
            values = [column[at] or const(0, kind) for column, kind in zip(distinct, kinds, strict=True)]
            pieces.append(holding(table, values, rule.arrives))
        sent = replace(setting.new_table("flows of", kinds, pieces), adds=table.adds)
        for (leaf, owner), column in columns.items():
            flow = sent.element[distinct.index(column)]
            if not owner:
                self._routes.to_operands(leaf, flow, list(flows[leaf, None]))
            elif leaf in owner.sums:
                self._routes.to_terms(owner, owner.sums.index(leaf), flow)
            else:
                self._routes.to_cell(owner, leaf, flow)
        return [*(helper for rule in rules for helper in rule.tables), sent]

    def _key(self, leaf: Expr, rule: Reduction, known: Mapping[_Key, Collection[Reduction]]) -> _Key:
        """Finds a leaf among those that are `known`. Where `t` is 0, `E[0,j]` is another piece's `E[t,j]`."""
        if leaf in rule.sums or (is_load(leaf) and leaf.value.name in self._recurrence.owners):
            return leaf, rule
        (leaf,) = substitute([leaf], rule.values)
        box = Box(rule.setting.table.extents, [rule.piece.arrives])
        others = (
            other for other, owner in known if not (owner or box.is_empty or rule in known[other, None])
        )
        return next((other for other in others if box.inside([other]) == box.inside([leaf])), leaf), None

    def _in_reverse(self, sources: Mapping[Table, str], read: Collection[str]) -> Recurrence:
        """The recurrence of those tables that lead to the arrays that are `read`."""
        needed = set(read)
        for _ in sources:
            tables = [table for table in sources if not needed.isdisjoint(a.name for a in table.arrays)]
            needed.update(name for table in tables for piece in table.pieces for name in piece.reads)
        tables = [table for table in sources if not needed.isdisjoint(a.name for a in table.arrays)]
        order = self._recurrence.order
        batch = tuple({table.name: axes[sources[table]] for table in tables} for axes in order.batch)
        times = tuple({t.name: ZERO.plus(time[sources[t]], -1) for t in tables} for time in order.times)
        taps = tuple(tap for table in tables for tap in whole_taps(table) if tap.target.value.name in read)
        is_single = any(setting.is_single for setting in self._settings)
        title = f"gradient of {self._recurrence.title}"
        return Recurrence(title, tuple(tables), Order(batch, times), taps, is_widened=is_single)
