"""Draws a GPU report: `python -m benchmarks.gpu_plot REPORT.json PICTURE.svg`."""

import json
import re
import sys
from pathlib import Path
from typing import Any

OURS, THEIRS = "#1f6fb2", "#8c8c8c"
Rows = dict[str, dict[str, Any]]


def draw_peers(axes: Any, rows: Rows) -> None:
    row = rows["max-plus f32"]
    rates = {name: peer["tops"] for name, peer in row["peers"].items() if "tops" in peer and name != "cuBLAS"}
    rates = dict(sorted({**rates, "semigemm": row["tops"]}.items(), key=lambda item: item[1]))
    bars = axes.barh(list(rates), rates.values(), color=[OURS if n == "semigemm" else THEIRS for n in rates])
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set(title="Max-plus in float32", xlabel="Top/s", xmargin=0.1)


def draw_sweep(axes: Any, rows: Rows) -> None:
    sweep = {int(name[4:]): row for name, row in rows.items() if re.fullmatch(r"n = \d+", name)}
    theirs = [row["peers"]["cuBLAS"]["tops"] for row in sweep.values()]
    axes.plot(list(sweep), theirs, ".-", color=THEIRS, label="cuBLAS, plus-times")
    axes.plot(
        list(sweep), [row["tops"] for row in sweep.values()], ".-", color=OURS, label="semigemm, max-plus"
    )
    axes.set_xscale("log", base=2)
    axes.set(title="By size, in float32", xlabel="n", ylabel="Top/s")
    axes.legend(frameon=False)


def main(source: str, target: str) -> None:
    from matplotlib.figure import Figure

    report = json.loads(Path(source).read_text(encoding="utf-8"))
    rows = {row["row"]: row for row in report["rows"]}
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    figure.suptitle(report["machine"]["gpu"])
    for axes, draw in zip(figure.subplots(1, 2), (draw_peers, draw_sweep), strict=True):
        draw(axes, rows)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
