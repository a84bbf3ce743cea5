"""SVG pictures of a plan: its order, its costs, and a kernel's tiles."""

import math
from collections.abc import Iterable, Sequence
from html import escape

from semigemm.runtime.scheduled import Scheduled

_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f")
_COLUMN, _ROW, _BOX = 170, 54, (146, 44)


def count(number: float, unit: str = "") -> str:
    """Three digits and an SI prefix."""
    power = min(6, int(math.log10(number * 1.0005)) // 3) if number >= 1 else 0
    return f"{number / 1000**power:.3g} {' kMGTPE'[power].strip()}{unit}".strip()


def order(steps: Sequence[Scheduled]) -> str:
    """The steps from left to right, each joined to the operands and the steps whose results it reads."""
    places: dict[str, tuple[int, float]] = {}  # the column and the row that each array comes from
    parts: list[str] = []
    taken: set[tuple[int, float]] = set()
    for scheduled in steps:
        step = scheduled.step
        written = {array.name for array in step.writes}
        read = [name for name in step.buffers if name not in written]
        for operand in dict.fromkeys(name for name in read if name not in places):
            places[operand] = 0, sum(column == 0 for column, _ in places.values())
            parts.append(_box(places[operand], _COLOURS[2], [operand.lstrip("#")]))
        sources = {places[name] for name in read}
        column = 1 + max((column for column, _ in sources), default=0)
        row = sum(row for _, row in sources) / len(sources) if sources else 0
        while any(column == c and abs(row - r) < 0.9 for c, r in taken):
            row += 0.5
        taken.add((column, row))
        places.update(dict.fromkeys(written, (column, row)))
        parts[:0] = [_edge(source, (column, row)) for source in sources]
        lines = [scheduled.name, f"{count(scheduled.terms)} terms, {count(scheduled.held, 'B')} held"]
        parts.append(_box((column, row), "#999" if step.auxiliary else _COLOURS[0], lines))
    columns, rows = zip(*places.values(), *taken, strict=True)
    return _svg(max(columns) * _COLUMN + _BOX[0] + 2, max(rows) * _ROW + _BOX[1] + 2, parts)


def costs(steps: Sequence[Scheduled]) -> str:
    """Each step's terms, and the temporary memory held while it runs."""
    width, height, parts = 640, 60, []
    series = (("terms", "", [s.terms for s in steps]), ("held", "B", [s.held for s in steps]))
    for at, (label, unit, values) in enumerate(series):
        base, top, bar = (at + 1) * (height + 24), max(*values, 1), width / len(values)
        outline = "".join(f"V{base - height * value / top:.1f}h{bar:.3f}" for value in values)
        parts.append(f'<path d="M0,{base}{outline}V{base}Z" fill="{_COLOURS[at]}"/>')
        parts.append(_text(0, base - height - 6, f"{label}, step by step: at most {count(top, unit)}"))
    return _svg(width, 2 * (height + 24) + 2, parts)


def tiling(scheduled: Scheduled) -> str:
    """The output, and each level of tiles as a magnified part of the one before."""
    side, gap, parts = 96, 190, []
    _, rows, columns, _ = scheduled.sizes
    levels = [("output", rows, columns), *scheduled.launch.schedule.tiles]
    for at, (label, rows, columns) in enumerate(levels):
        x, colour = at * gap + 1, _COLOURS[at % len(_COLOURS)]
        width, height = (max(10, side * length / max(rows, columns, 1)) for length in (columns, rows))
        parts += [
            _rectangle(x, 20, width, height, colour, 0.15),
            _text(x, 13, f"{label}: {rows:,} × {columns:,}"),
        ]
        if at + 1 < len(levels):
            _, inner_rows, inner_columns = levels[at + 1]
            across, down = width * min(1, inner_columns / columns), height * min(1, inner_rows / rows)
            lines = [f"M{x + step:.1f},20v{height:.1f}" for step in _ticks(across, width)]
            lines += [f"M{x},{20 + step:.1f}h{width:.1f}" for step in _ticks(down, height)]
            parts.append(f'<path d="{"".join(lines)}" stroke="{colour}" stroke-width="0.5"/>')
            parts.append(_rectangle(x, 20, across, down, _COLOURS[(at + 1) % len(_COLOURS)], 0.9))
            parts.append(_text(x + (side + gap) / 2 - 8, 20 + side / 2, "→"))
    return _svg(len(levels) * gap, side + 24, parts)


def _ticks(step: float, length: float) -> list[float]:
    return [step * at for at in range(1, math.ceil(length / step))] if step >= 1.4 else []


def _svg(width: float, height: float, parts: Iterable[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height:.0f}" width="{width:.0f}" '
        f'style="max-width:100%;height:auto;display:block;margin:8px 0;font:11px sans-serif">'
        f"{''.join(parts)}</svg>"
    )


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="currentColor">{escape(text)}</text>'


def _rectangle(x: float, y: float, width: float, height: float, colour: str, opacity: float) -> str:
    size = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {size} fill="{colour}" fill-opacity="{opacity}" stroke="{colour}"/>'


def _box(place: tuple[int, float], colour: str, lines: Sequence[str]) -> str:
    x, y = place[0] * _COLUMN + 1, place[1] * _ROW + 1
    first = y + _BOX[1] / 2 + 11 - 7 * len(lines)
    texts = (_text(x + 6, first + 14 * at, line[:27]) for at, line in enumerate(lines))
    return _rectangle(x, y, *_BOX, colour, 0.2) + "".join(texts)


def _edge(source: tuple[int, float], target: tuple[int, float]) -> str:
    (x, y), (far_x, far_y) = (
        (column * _COLUMN + 1, row * _ROW + 1 + _BOX[1] / 2) for column, row in (source, target)
    )
    bend = far_x - (_COLUMN - _BOX[0])
    path = f"M{x + _BOX[0]},{y}H{bend}C{bend + 12},{y} {far_x - 12},{far_y} {far_x},{far_y}"
    return f'<path d="{path}" fill="none" stroke="#999"/>'
