"""Infers the range of each index from the axes that it subscripts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from semigemm.errors import NotationError, OutOfBoundsError, ShapeError
from semigemm.notation.contraction import Contraction, Node
from semigemm.scalar.affine import Affine, ceil_div

ENDLESS = range(-(2**62), 2**62)  # the reach of a range whose ends come from the data

Reach = Callable[[Mapping[str, range]], range]
"""All that a dependent range can hold, given the ranges of the indices that its ends name."""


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
    statement: Contraction,
    explicit: Mapping[str, range],
    dependent: Mapping[str, Reach],
    uses: Sequence[Use],
    narrowing: Sequence[Use] = (),
) -> tuple[dict[str, range], list[str]]:
    """Each index's range: the one given, or the largest that keeps every subscript in bounds.

    A `dependent` index gets its envelope, and the subscripts that shift it are checked on the data.
    Those whose envelopes only the data can tell are listed too, and have a stand-in until they are measured.
    The `narrowing` subscripts, those of a recurrence's own arrays, cut any range down and never clash.
    """
    bare = [use for use in uses if use.subscript.kind == "name"]
    shifts = [use for use in uses if use.subscript.kind != "name"]
    shifted = [use for use in shifts if dependent.keys().isdisjoint(use.position.coefficients)]
    # An index that stands alone in a shift, as in x[i+1] - x[i], may cover a part of its bare axes.
    alone = [use for use in shifted if len(use.position.coefficients) == 1]
    partial = {name for use in alone for name in use.position.coefficients}
    may_be_longer = {statement.target, *(node for end in statement.ends for node in end.walk())}
    loose = [use for use in bare if use.access in may_be_longer and use.subscript.value in partial]
    ranges = _from_bare_indices(statement, [use for use in bare if not any(use is other for other in loose)])
    for use in (*loose, *alone):
        (name,) = use.position.coefficients
        if name in ranges or use.subscript.kind == "name":
            widest = _widest(use, name, {})
            ranges[name] = _common(widest, ranges.get(name, widest))
    ranges.update(explicit)
    for use in (use for use in bare if use.subscript.value in explicit):
        if use.subscript.value in partial or any(
            use.subscript.value in u.position.coefficients for u in narrowing
        ):
            _check_bounds(statement, use, ranges)
        elif use.allowed != explicit[use.subscript.value]:
            raise _disagreement(statement, use, explicit[use.subscript.value])
    _complete(ranges, shifted)
    if narrowing:
        _narrow(ranges, narrowing, dependent)
        _complete(ranges, shifted)
    unmeasured = []
    for name, reach in dependent.items():
        if name not in ranges:
            ranges[name] = envelope = _envelope(statement, name, reach, [*shifts, *narrowing], ranges)
            if envelope.start == ENDLESS.start or envelope.stop == ENDLESS.stop:
                ranges[name] = range(1)
                unmeasured.append(name)
    if dependent:
        _complete(ranges, shifts)
    for name, node in statement.indices.items():
        if name not in ranges:
            raise _unknown_range(statement, node)
    for use in shifted:
        _check_bounds(statement, use, ranges)
    return ranges, unmeasured


def _complete(ranges: dict[str, range], shifted: Sequence[Use]) -> None:
    """Gives a range to each index that is the last unknown one of a subscript, until there is none."""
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
                found[unknown[0]] = _common(widest, found.get(unknown[0], widest))
        ranges.update(found)
        candidates = [use for name in found for use in users[name]]


def _narrow(ranges: dict[str, range], uses: Sequence[Use], dependent: Collection[str]) -> None:
    """Keeps in bounds each subscript that has one index."""
    for use in uses:
        if (
            len(use.position.coefficients) == 1
            and (name := next(iter(use.position.coefficients))) not in dependent
        ):
            widest = _widest(use, name, {})
            ranges[name] = _common(widest, ranges.get(name, widest))


def measured_ends(name: str) -> tuple[str, str]:
    """The keys in `Contraction.lengths` for how far a range reaches below 0, and above it."""
    return f"the least {name}", f"the limit of {name}"


def _envelope(
    statement: Contraction, name: str, reach: Reach, uses: Sequence[Use], ranges: Mapping[str, range]
) -> range:
    """The values of a dependent index that are in bounds for some values of the other indices."""
    given = next(given for given in statement.ranges if given.index.value == name)
    for other in statement.indices_in(*given.ends):
        if other not in ranges:
            raise _unknown_range(statement, statement.indices[other])
    envelope = reach(ranges)
    below, above = measured_ends(name)
    if above in statement.lengths:
        envelope = range(-statement.lengths[below], statement.lengths[above])
        if max(-envelope.start, envelope.stop) >= ENDLESS.stop:
            raise ShapeError(statement.pointing(f"the range of index {name} is too long", [given.index]))
    for use in uses:
        if use.position.coefficients.keys() - ranges.keys() == {name}:
            low, high = use.position.bounds({n: ranges.get(n, range(1)) for n in use.position.coefficients})
            envelope = _common(envelope, _solved(use, name, high, low))
    if any(statement.is_index(node) and node.value == name for node in statement.target.children):
        envelope = range(envelope.stop)  # a new axis starts at 0
    return range(envelope.start, max(envelope.start, envelope.stop))


def _common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _unknown_range(statement: Contraction, index: Node) -> NotationError:
    name = index.value
    message = f"the range of index {name} cannot be inferred"
    advice = [f"give it at the end, as in ({name} in 0:n); mod, clamp, reflect and gathers give no range"]
    for access in statement.accesses[1:]:
        for axis, subscript in enumerate(access.children):
            match sorted(subscript.terms("+"), key=lambda addend: addend.kind):
                case [Node(kind="access", value=positions), Node(kind="name", value=added)] if added == name:
                    widest = f"n={access.value}.shape[{axis}] - {positions}.max()"
                    advice[1:] = [f"the longest range that stays in {access.value} has {widest}"]
    return NotationError(statement.pointing(message, [index], *advice))


def _disagreement(statement: Contraction, use: Use, span: range) -> ShapeError:
    name = use.subscript.value
    given = next(given for given in statement.ranges if given.index.value == name)
    message = f"index {name} is given the range {span.start}:{span.stop} but has {use.length}"
    advice = f"to use a part of the axis, write the subscript as {name}+0"
    return ShapeError(statement.pointing(message, [use.subscript, given.index], use.note, advice))


def _from_bare_indices(statement: Contraction, uses: list[Use]) -> dict[str, range]:
    first: dict[str, Use] = {}
    for use in uses:
        name = use.subscript.value
        earlier = first.setdefault(name, use)
        if earlier.allowed == use.allowed:
            continue
        stretches = statement.is_einsum and earlier.access is not use.access
        if stretches and len(earlier.allowed) == 1:
            first[name] = use
        elif not (stretches and len(use.allowed) == 1):
            raise _clash(statement, earlier, use)
    if statement.is_einsum:
        _check_unstretched(statement, first, uses)
    return {name: use.allowed for name, use in first.items()}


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
    return _solved(use, name, low, high)


def _solved(use: Use, name: str, low: int, high: int) -> range:
    """The index's values where the subscript's rest is `low` at the axis's start, and `high` at its end."""
    least, most, step = use.allowed.start - low, use.allowed.stop - 1 - high, use.position.coefficients[name]
    if step < 0:
        least, most, step = -most, -least, -step
    return range(ceil_div(least, step), most // step + 1)


def is_empty(position: Affine, ranges: Mapping[str, range]) -> bool:
    return not all(ranges[name] for name in position.coefficients)


def _check_bounds(statement: Contraction, use: Use, ranges: Mapping[str, range]) -> None:
    low, high = use.position.bounds(ranges)
    if not is_empty(use.position, ranges) and (low < use.allowed.start or high >= use.allowed.stop):
        reached = low if low < use.allowed.start else high
        allowed = f"{use.allowed.start}:{use.allowed.stop}"
        message = f"this subscript of {use.access.value} reaches {reached}, outside {allowed}"
        advice = "only a literal such as -1 counts from the end; mod, clamp, reflect and pad pass the edges"
        raise OutOfBoundsError(statement.pointing(message, [use.subscript], use.note, advice))
