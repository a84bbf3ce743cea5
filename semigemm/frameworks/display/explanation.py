"""An explanation as HTML."""

from collections.abc import Mapping, Sequence
from html import escape

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from semigemm.frameworks.display import pictures
from semigemm.runtime.scheduled import Scheduled

_MOST_DRAWN = 12  # steps that fit in a picture of the order
_MOST_LISTED = 1000


def page(
    title: str,
    summary: str,
    steps: Sequence[Scheduled],
    rows: Sequence[Sequence[str]],
    kernels: Sequence[tuple[Scheduled, int]],
    passes: Mapping[str, str],
) -> str:
    """The page for an `Explanation`, given its members of these names."""
    heading = f'<b><code style="overflow-wrap:anywhere;white-space:pre-line">{escape(title)}</code></b>'
    parts = [f"<p>{heading}<br>{escape(summary)}</p>"]
    if steps:
        parts.append(pictures.order(steps) if len(steps) <= _MOST_DRAWN else pictures.costs(steps))
        parts.append(_folded(f"steps ({len(steps):,})", _table(rows[: _MOST_LISTED + 1])))
    parts.append(_folded("graph", "".join(_graph(name, text) for name, text in passes.items())))
    for scheduled, uses in kernels:
        source = "\n\n".join(scheduled.launch.sources())
        style = "max-height:32em;overflow:auto;color:#000;background:#f8f8f8;padding:6px"
        code = highlight(source, PythonLexer(), HtmlFormatter(noclasses=True, prestyles=style))
        others = f" and {uses - 1:,} more" if uses > 1 else ""
        parts.append(
            f"<p><b>{escape(scheduled.name)}</b>{others}: {escape(str(scheduled.launch.schedule))}</p>"
        )
        parts += [pictures.tiling(scheduled) if scheduled.terms else "", _folded("source", code)]
    return f"<div>{''.join(parts)}</div>"


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>{content}</details>"


def _graph(name: str, text: str) -> str:
    return f'<p><b>{escape(name)}</b></p><pre style="max-height:32em;overflow:auto">{escape(text)}</pre>'


def _table(rows: Sequence[Sequence[str]]) -> str:
    tags = ["th", *["td"] * len(rows)]
    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(tags, rows, strict=False)
    )
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
