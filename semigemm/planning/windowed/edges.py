"""Cuts a nest into its interior, where `pad`, `clamp`, `mod` and `reflect` do nothing, and its edges.

    y[i] := x[mod(i+a-1)] * w[a]        becomes        y[i+1] = x[i+a] * w[a]              (i in 0:n-2)
                                                       e[side,u] := x[mod((n-1)*side + u - 1)]
                                                       y[(n-1)*side] = e[side,a] * w[a]

The contiguous axis is cut first, so that a subscript along any other is the same for a whole row. Where it
differs among a CPU's lanes, the edge copies what its windows read. It then pays for a subscript once an
element, and not once a term. A GPU's window kernel makes that copy itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from semigemm.planning.nest import Nest, Write, elementwise, temporaries
from semigemm.planning.windowed.slides import (
    Slide,
    aligned,
    forms_under,
    has_room_for,
    outermost_first,
    slides_of,
)
from semigemm.problem.boundaries import reflection_in
from semigemm.problem.limits import conjuncts
from semigemm.scalar.affine import Affine, affine, ceil_div, index, size
from semigemm.scalar.build import FALSE, TRUE, apply, const, rebuilt, substitute, where
from semigemm.scalar.expr import Expr, fold, indices_in, loads_in, walk

_SIDE = "#side"
_LANES = 64  # outputs that a CPU's vectors take at once
_THIN = 16  # outputs along the contiguous axis, below which an edge's copy is laid along another


def with_edges_apart(nest: Nest, on_host: bool) -> list[Nest]:
    """The nests that together do this one's work. Only those of the edges keep their guards."""
    parts = _cut(nest, on_host)
    return list(map(_without_divisions, parts)) if on_host and parts != [nest] else parts


def _cut(nest: Nest, on_host: bool) -> list[Nest]:
    interior = _interior(nest)
    if not interior:
        return [nest]
    slides, edges, axes = slides_of(nest), list[Nest](), outermost_first(nest, nest.free)
    for name in filter(interior.__contains__, reversed(axes)):
        differs_by_lane = on_host and nest.volume(axes[axes.index(name) + 1 :]) < _LANES
        copied = slides if differs_by_lane else []
        extent = nest.extents[name]
        before, after = interior[name].start, extent - interior[name].stop
        edge = replace(nest, title=f"the edges along {name} of {nest.title}", auxiliary=True, label="")
        if differs_by_lane and interior[name] and (plain := _outside(edge, name, interior[name])):
            edges += plain
            nest = _part(nest, name, size("interior", before), len(interior[name]))
            continue
        width = max(before, after)
        if name == axes[-1] and not on_host:
            width = aligned(width, nest.writes[0].target.value.dtype)
        sides = 2 if before and after else 1
        if sides * width >= extent:
            return [*edges, *_copying(nest, copied)]
        start: Expr = size("edge", extent - width if after else 0)
        if sides == 2:  # both are as wide as the wider, so that one nest makes them
            edge = replace(edge, extents={**edge.extents, _SIDE: 2}, free=(_SIDE, *edge.free))
            start = apply("mul", start, index(_SIDE))
        edges += _copying(_part(edge, name, start, width), copied)
        nest = _part(nest, name, size("interior", width if before else 0), extent - sides * width)
    return [nest, *edges]


def _outside(nest: Nest, name: str, interior: range) -> list[Nest]:
    """A nest for each edge, if all its reads lie beyond that end of the array and so need no guards.

    `pad` then has no terms, `clamp` reads one element, `mod` reads a run from the other end, and
    `reflect` reads one backwards.
    """
    sides = []
    for values in filter(None, (range(interior.start), range(interior.stop, nest.extents[name]))):
        side = _part(nest, name, size("edge", values.start), len(values))
        if FALSE in conjuncts(side.valid):
            zeros = tuple(const(0, field.dtype) for field in side.term)
            side = replace(side, reduced=(), term=zeros, valid=FALSE)
        subscripts = (subscript for load in loads_in(side.term) for subscript in load.args)
        forms = [affine(subscript) for subscript in subscripts if name in indices_in([subscript])]
        if not all(forms):
            return []
        is_consecutive = all(form and form.coefficients.get(name, 0) in (0, 1) for form in forms)
        sides += _cut(side, on_host=False) if is_consecutive else _copying(side, slides_of(side))
    return sides


def _interior(nest: Nest) -> dict[str, range]:
    """For each output's index that has edges, the values at which all its subscripts stay on their axes."""
    found: dict[str, range] = {}
    loops = {name: range(extent) for name, extent in nest.extents.items()}
    for load in loads_in(nest.term):
        for subscript, length in zip(load.args, load.value.shape, strict=True):
            form = _wanted(subscript)
            if not form:
                continue
            moving = [name for name in nest.free if name in form.coefficients and len(loops[name]) > 1]
            if len(moving) != 1:
                continue
            (name,), step = moving, form.coefficients[moving[0]]
            low, high = form.bounds(loops | {name: range(1)})
            least, greatest = (-low, length - 1 - high) if step > 0 else (high - length + 1, low)
            known = found.get(name, loops[name])
            start, stop = ceil_div(least, abs(step)), greatest // abs(step) + 1
            found[name] = range(max(known.start, start), min(known.stop, stop))
    return {name: values or range(0) for name, values in found.items() if values != loops[name]}


def _wanted(subscript: Expr) -> Affine | None:
    """The affine form that a subscript keeps within its axis, if it is such a one."""
    if reflection := reflection_in(subscript):
        return affine(reflection[0])
    if subscript.op == "min" and subscript.args[0].op == "max":
        return affine(subscript.args[0].args[0])
    return affine(subscript.args[0]) if subscript.op == "mod" else None


def _part(nest: Nest, name: str, start: Expr, extent: int) -> Nest:
    """The nest for so many values of an index, without the guards that do nothing there."""
    extents = {**nest.extents, name: extent}

    def moved(roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return _without_idle_guards(
            substitute(roots, {index(name): apply("add", index(name), start)}), extents
        )

    valid, *term = moved((nest.valid, *nest.term))
    writes = tuple(Write(*moved(write)) for write in nest.writes)
    return replace(nest, extents=extents, valid=valid, term=tuple(term), writes=writes)


def _without_idle_guards(roots: Sequence[Expr], extents: Mapping[str, int]) -> tuple[Expr, ...]:
    """The expressions, less each comparison, `min`, `max` and `mod` that the loops' bounds decide."""
    loops = {name: range(extent) for name, extent in extents.items()}

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        expr = rebuilt(expr, args)
        if expr.op not in ("lt", "le", "min", "max", "mod") or expr.args[0].dtype != "int":
            return expr
        left, right = map(affine, expr.args)
        if not (left and right):
            return expr
        low, high = right.plus(left, -1).bounds(loops)  # of the second argument less the first
        if expr.op in ("lt", "le"):
            least = 1 if expr.op == "lt" else 0
            return TRUE if low >= least else FALSE if high < least else expr
        if expr.op == "mod":
            if right.coefficients or right.constant <= 0:
                return expr
            first, last = (end // right.constant for end in left.bounds(loops))
            return apply("sub", expr.args[0], size("laps", first * right.constant)) if first == last else expr
        if low < 0 < high:  # either argument may be the lesser
            return expr
        lesser, greater = expr.args if low >= 0 else reversed(expr.args)
        return lesser if expr.op == "min" else greater

    return fold(roots, visit)


def _without_divisions(nest: Nest) -> Nest:
    """The nest with comparisons in place of each `mod` that wraps at most once, since a division is slow."""
    loops = {name: range(extent) for name, extent in nest.extents.items()}

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        expr = rebuilt(expr, args)
        if expr.op != "mod" or expr.args[1].op != "size" or not (form := affine(expr.args[0])):
            return expr
        (wanted, period), (low, high), length = expr.args, form.bounds(loops), expr.args[1].value[1]
        if low < -length or high >= 2 * length:
            return expr
        wrapped = where(apply("lt", wanted, period), wanted, apply("sub", wanted, period))
        return where(apply("lt", wanted, 0), apply("add", wanted, period), wrapped)

    valid, *term = fold((nest.valid, *nest.term), visit)
    return replace(nest, valid=valid, term=tuple(term))


def _copying(nest: Nest, slides: Sequence[Slide]) -> list[Nest]:
    """A nest that copies what the windows of this one read, and this one reading the copies."""
    values = _read_by_position(nest, slides)
    used = indices_in(values)
    slides = [slide for slide in slides if slide.output in used]
    extents = {name: nest.extents[name] for name in outermost_first(nest, used)}
    positions: dict[Expr, Expr] = {}
    for slide in slides:
        taps = nest.extents[slide.tap]
        extents.pop(slide.tap, None)
        extents[slide.output] = slide.span(extents[slide.output], taps)
        positions |= slide.reading(index(slide.output), taps)
    if not slides or not has_room_for(nest, extents):
        return [nest]

    names = list(extents)
    if nest.extents[names[-1]] < _THIN:
        names.sort(key=nest.extents.__getitem__)
    _, copies = temporaries("edge", extents, names, [value.dtype for value in values])
    copying = elementwise(f"copy {nest.title}", extents, names, substitute(values, positions))
    if 2 * copying.work > nest.work:
        return [nest]
    read = substitute(copies, {index(each.output): each.position(nest.extents[each.tap]) for each in slides})
    valid, *term = substitute((nest.valid, *nest.term), dict(zip(values, read, strict=True)))
    return [copying.writing(copies), replace(nest, valid=valid, term=tuple(term))]


def _read_by_position(nest: Nest, slides: Sequence[Slide]) -> list[Expr]:
    """The loads and the masks that depend on the window only through the position that it reads."""
    taps = {slide.tap for slide in slides}

    def is_copied(expr: Expr) -> bool:
        if expr.op != "load" and not (expr.dtype == "bool" and not loads_in([expr])):
            return False
        forms = forms_under([expr]).values()
        slid = any(not taps.isdisjoint(form.coefficients) for form in forms)
        return slid and all(slide.is_followed_by(form) for slide in slides for form in forms)

    return list(filter(is_copied, walk((nest.valid, *nest.term), is_copied)))
