"""Infers the range of each index from the axes that it subscripts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from semigemm.errors import NotationError, OutOfBoundsError, ShapeError
from semigemm.notation.contraction import Contraction, Node
from semigemm.scalar.affine import Affine


class Use(NamedTuple):
    """An affine subscript, which must stay within `allowed`."""

    access: Node
    subscript: Node
    shape: tuple[int, ...]
    position: Affine
    allowed: range

    @property
    def length(self) -> str:
        return f"length {len(self.allowed)} in {self.access.value}"

    @property
    def note(self) -> str:
        return f"{self.access.value} has shape {self.shape}"


def infer_ranges(
    statement: Contraction, explicit: Mapping[str, range], uses: Sequence[Use]
) -> dict[str, range]:
    """Explicit ranges first, then bare indices, then the largest ranges that keep the rest in bounds."""
    ranges = _from_bare_indices(statement, explicit, [use for use in uses if use.subscript.kind == "name"])
    shifted = [use for use in uses if use.subscript.kind != "name"]
    users = defaultdict(list)
    for use in shifted:
        for name in use.position.coefficients:
            users[name].append(use)
    candidates = shifted
    while candidates:
        found: dict[str, range] = {}
        for use in candidates:
            unknown = [name for name in use.position.coefficients if name not in ranges]
            if len(unknown) == 1:
                widest = _widest(use, unknown[0], ranges)
                earlier = found.get(unknown[0], widest)
                found[unknown[0]] = range(max(widest.start, earlier.start), min(widest.stop, earlier.stop))
        ranges.update(found)
        candidates = [use for name in found for use in users[name]]
    for name, node in statement.indices.items():
        if name not in ranges:
            message = f"the range of index {name} cannot be inferred"
            advice = f"give it at the end, as in ({name} in 0:n); mod, clamp and gathers give no range"
            raise NotationError(statement.pointing(message, [node], advice))
    for use in shifted:
        _check_bounds(statement, use, ranges)
    return ranges


def _from_bare_indices(
    statement: Contraction, explicit: Mapping[str, range], uses: list[Use]
) -> dict[str, range]:
    first: dict[str, Use] = {}
    for use in uses:
        name = use.subscript.value
        if name in explicit and explicit[name] != use.allowed:
            given = next(given for given in statement.ranges if given.index.value == name)
            span = f"{explicit[name].start}:{explicit[name].stop}"
            message = f"index {name} is given the range {span} but has {use.length}"
            advice = f"to use a part of the axis, write the subscript as {name}+0"
            raise ShapeError(statement.pointing(message, [use.subscript, given.index], use.note, advice))
        earlier = first.setdefault(name, use)
        if earlier.allowed == use.allowed:
            continue
        stretches = statement.broadcasts and earlier.access is not use.access
        if stretches and len(earlier.allowed) == 1:
            first[name] = use
        elif not (stretches and len(use.allowed) == 1):
            raise _clash(statement, earlier, use)
    if statement.broadcasts:
        _check_unstretched(statement, first, uses)
    return {**{name: use.allowed for name, use in first.items()}, **explicit}


def _check_unstretched(statement: Contraction, longest: Mapping[str, Use], uses: list[Use]) -> None:
    """Neither the output nor one axis of a diagonal may stretch."""
    within: dict[tuple[Node, str], Use] = {}
    for use in uses:
        name = use.subscript.value
        other = (
            longest[name] if use.access is statement.target else within.setdefault((use.access, name), use)
        )
        if other.allowed != use.allowed:
            raise _clash(statement, other, use)


def _clash(statement: Contraction, a: Use, b: Use) -> ShapeError:
    name = statement.labels.get(a.subscript.value, a.subscript.value)
    message = f"index {name} has {a.length} but {b.length.removeprefix('length ')}"
    notes = "; ".join(dict.fromkeys((a.note, b.note)))
    return ShapeError(statement.pointing(message, [a.subscript, b.subscript], notes))


def _widest(use: Use, name: str, ranges: Mapping[str, range]) -> range:
    low, high = use.position.bounds({n: ranges.get(n, range(1)) for n in use.position.coefficients})
    least, most, step = use.allowed.start - low, use.allowed.stop - 1 - high, use.position.coefficients[name]
    if step < 0:
        least, most, step = -most, -least, -step
    return range(-(-least // step), most // step + 1)


def is_empty(position: Affine, ranges: Mapping[str, range]) -> bool:
    return not all(ranges[name] for name in position.coefficients)


def _check_bounds(statement: Contraction, use: Use, ranges: Mapping[str, range]) -> None:
    low, high = use.position.bounds(ranges)
    if not is_empty(use.position, ranges) and (low < use.allowed.start or high >= use.allowed.stop):
        reached = low if low < use.allowed.start else high
        allowed = f"{use.allowed.start}:{use.allowed.stop}"
        message = f"this subscript of {use.access.value} reaches {reached}, outside {allowed}"
        advice = "negative positions never wrap; mod(…), clamp(…) and pad(…, margin) go past the edges"
        raise OutOfBoundsError(statement.pointing(message, [use.subscript], use.note, advice))
