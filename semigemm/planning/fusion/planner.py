"""Plans a problem so that the step which reads its inner statements' arrays also computes them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from semigemm.planning.bits import bit_packed
from semigemm.planning.fusion.fused import Fused
from semigemm.planning.fusion.indices import loops_of
from semigemm.planning.fusion.inner import Inner, Unfusable
from semigemm.planning.fusion.lowering import lower_fused
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, temporaries
from semigemm.planning.plan import Action, Offer, Plan, Settings
from semigemm.planning.shifted import is_log_product
from semigemm.planning.sides import split
from semigemm.problem.problem import Problem
from semigemm.problem.sparse import holds_starts
from semigemm.scalar.build import TRUE

_LEAST_REUSE = 16  # the size of every side from which a product's own strategy is worth more than fusion


def fusion_offer(
    problem: Problem,
    settings: Settings,
    plan: Callable[[Problem, Settings], Plan],
    unfused: Callable[[], Plan],
) -> Offer | None:
    """The offer of a fused plan, if there is one. `plan` plans a problem that has no inner statement."""
    if settings.overlapping or problem.scatters or 0 in problem.extents.values():
        return None
    if any(holds_starts(array) for array in problem.reads.values()):
        return None  # a fused step would visit every place of the sparse matrix
    try:
        inner = Inner(problem.inner, settings.check)
        reader = inner.informed(replace(problem, inner=()))
        fusing = replace(settings, fuse=partial(_fused, inner, settings))
        actions = [*inner.checks, *plan(reader, fusing)]
    except Unfusable:
        return None
    steps = [action for action in actions if isinstance(action, Fused)]
    if len(steps) != 1 or any(_reads(action, inner) for action in actions):
        return None
    return Offer("fusion", steps[0], lambda: actions, unfused)


def nested(problem: Problem) -> list[Problem]:
    """The problem's inner statements, with each that serves just one of the others moved inside that one."""
    statements, reader = list(problem.inner), replace(problem, inner=())
    for name in [statement.outputs[0].name for statement in statements]:
        at = next(at for at, statement in enumerate(statements) if statement.outputs[0].name == name)
        made = {array.name for array in statements[at].makes}
        users = [each for each in (*statements, reader) if not made.isdisjoint(each.reads)]
        if len(users) == 1 and users[0] is not reader:
            (user,) = users
            moved = (*statements[at].inner, replace(statements[at], inner=()))
            statements[statements.index(user)] = replace(user, inner=(*user.inner, *moved))
            del statements[at]
    return statements


def _fused(inner: Inner, settings: Settings, nest: Nest) -> Plan:
    """The nest as a fused step, or no plan if it reads no inner array."""
    if inner.makers.keys().isdisjoint(nest.buffers):
        return []
    if nest.locks or any(
        _has_faster_form(each, settings.surveys(each.work)) for each in (*inner.nests, nest)
    ):
        raise Unfusable
    loops = loops_of(nest, inner)
    others = tuple(name for name in nest.reduced if name != loops.column)
    if nest.volume(others) == 1:
        return [lower_fused(nest, inner, loops)]

    # The step keeps a state for each value of the other reduced indices, and a second step merges them.
    accumulator, kept = nest.accumulator, (*nest.free, *others)
    if accumulator.ranked:
        raise Unfusable
    _, states = temporaries("states of rows", nest.extents, kept, accumulator.dtypes)
    first = replace(nest, free=kept, reduced=(loops.column,)).writing(states, accumulator.state)
    merge = Nest("merge the rows", nest.extents, nest.free, others, states, accumulator.merging())
    return [lower_fused(first, inner, loops), lower(replace(merge, writes=nest.writes, auxiliary=True))]


def _has_faster_form(nest: Nest, surveys: bool) -> bool:
    """Whether a step of its own would pack bits or shift exponentials, and so do far less for each term."""
    if nest.valid is not TRUE or nest.volume(nest.reduced) < _LEAST_REUSE:
        return False
    sides = split((nest.valid, *nest.term), nest.free, nest.extents)
    if min(nest.volume(sides.rows), nest.volume(sides.columns)) < _LEAST_REUSE:
        return False
    return bool(bit_packed(nest, sides) or (surveys and is_log_product(nest, sides)))


def _reads(action: Action, inner: Inner) -> bool:
    """Whether the action needs an inner array in memory, as a check of its values does."""
    names = action.step.buffers if isinstance(action, Offer) else getattr(action, "buffers", ())
    return not inner.makers.keys().isdisjoint(names)
