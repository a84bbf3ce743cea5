"""Chooses how one nest is run: as it is, or through a faster form of the same result."""

from semigemm.planning.bits import bit_packed
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest
from semigemm.planning.plan import Offer, Plan, Settings
from semigemm.planning.ragged import plan_ragged
from semigemm.planning.shifted import shifted_exponentials
from semigemm.planning.sides import split
from semigemm.planning.signs import with_signs
from semigemm.planning.step import Step
from semigemm.planning.windowed.boxes import separated
from semigemm.planning.windowed.edges import with_edges_apart
from semigemm.problem.operands import size_of
from semigemm.scalar.build import TRUE

# A pass over each side pays when every element is then used this often, in a nest of this many terms.
_LEAST_REUSE = 16
_LEAST_WORK = 1 << 20
_LEAST_WINDOW_WORK = 1 << 19  # the terms from which a window is worth several steps


def plan_nest(nest: Nest, settings: Settings) -> Plan:
    if settings.fuse and (fused := settings.fuse(nest)):
        return fused
    if in_groups := plan_ragged(nest):
        return in_groups
    step, parts = lower(nest), _window_parts(nest, settings)
    if parts == [nest]:
        return _plan_product(nest, step, settings)

    def in_parts() -> Plan:
        return [action for part in parts for action in _plan_product(part, lower(part), settings)]

    return [Offer("window", step, in_parts, lambda: _plan_product(nest, step, settings))]


def _window_parts(nest: Nest, settings: Settings) -> list[Nest]:
    """The passes and the edges of a window, as far as `memory_limit` leaves room for their temporaries."""
    if nest.work < _LEAST_WINDOW_WORK or nest.locks or nest.shared:
        return [nest]
    for passes in (separated(nest, settings.on_host), [nest]):
        parts = [part for each in passes for part in with_edges_apart(each, settings.on_host)]
        written = {array for part in parts for array in part.written}
        if settings.memory_limit is None or size_of(written) <= settings.memory_limit:
            return parts
    return [nest]


def _plan_product(nest: Nest, step: Step, settings: Settings) -> Plan:
    _, rows, columns, depth = step.layout.sizes
    if (
        nest.work < _LEAST_WORK
        or min(rows, columns, depth) < _LEAST_REUSE
        or nest.valid is not TRUE
        or nest.locks
    ):
        return [step]
    sides = split((nest.valid, *nest.term), nest.free, nest.extents)
    faster = bit_packed(nest, sides)
    if settings.surveys(nest.work) and not faster:
        faster = shifted_exponentials(nest, sides, settings.check, settings.on_host)
        if not faster and not nest.shared:
            faster = [
                Offer(
                    "signs",
                    step,
                    lambda: with_signs(nest, sides, step, settings.check) or [step],
                    lambda: [step],
                )
            ]
    return faster or [step]
