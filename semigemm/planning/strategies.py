"""Chooses how one nest is run: as it is, or through a faster form of the same result."""

from semigemm.planning.bits import bit_packed
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest
from semigemm.planning.plan import Offer, Plan, Settings
from semigemm.planning.ragged import plan_ragged
from semigemm.planning.shifted import shifted_exponentials
from semigemm.planning.sides import split
from semigemm.planning.signs import with_signs
from semigemm.scalar.build import TRUE

# A pass over each side pays when every element is then used this often, in a nest of this many terms.
_LEAST_REUSE = 16
_LEAST_WORK = 1 << 20


def plan_nest(nest: Nest, settings: Settings) -> Plan:
    if settings.fuse and (fused := settings.fuse(nest)):
        return fused
    if in_groups := plan_ragged(nest):
        return in_groups
    step = lower(nest)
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
    if settings.check and not faster:
        faster = shifted_exponentials(nest, sides)
        if not faster and not nest.shared:
            faster = [Offer("signs", step, lambda: with_signs(nest, sides, step) or [step], lambda: [step])]
    return faster or [step]
