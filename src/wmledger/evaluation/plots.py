"""A plot for each table of measures: lines against a number, and bars otherwise."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wmledger.evaluation.measures import Measure, tables
from wmledger.model.errors import needs_extra

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
"""From Okabe and Ito's palette for colour-blind readers."""


def figure_type() -> Any:
    with needs_extra("plot"):
        from matplotlib.figure import Figure
    return Figure


def _draw(axes: Any, cells: Sequence[Measure]) -> None:
    subjects = list(dict.fromkeys(cell.subject for cell in cells))
    conditions = list(dict.fromkeys(cell.condition for cell in cells))
    curve, height = isinstance(conditions[0], int), 0.8 / len(subjects)
    for s, subject in enumerate(subjects):
        own = [(cell, cell.value) for cell in cells if cell.subject == subject and cell.value is not None]
        values, style = [value for _, value in own], {"label": subject, "color": COLOURS[s % len(COLOURS)]}
        lows, highs = ([cell.interval[end] if cell.interval else value for cell, value in own] for end in (0, 1))
        if curve:
            axes.plot([cell.condition for cell, _ in own], values, marker="osD^"[s % 4], markersize=4, **style)
            axes.fill_between([cell.condition for cell, _ in own], lows, highs, color=style["color"], alpha=0.15, lw=0)
        else:
            places = [conditions.index(cell.condition) - 0.4 + (s + 0.5) * height for cell, _ in own]
            axes.barh(places, values, height, **style)
            axes.hlines(places, lows, highs, color="#333333", linewidth=0.8)
    if curve:
        axes.set(ylim=(-0.03, 1.03), xlabel=cells[0].test.partition(", by ")[2])
    else:
        axes.set_yticks(range(len(conditions)), conditions)
        axes.set_ylim(len(conditions) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y" if curve else "x", alpha=0.25)


def plot(cells: Sequence[Measure], path: Path, title: str | None = None) -> None:
    """One table. Bands and whiskers are the 95% intervals."""
    bars = 0 if isinstance(cells[0].condition, int) else len(cells)
    figure = figure_type()(figsize=(6.4, min(30, max(3.4, 1.2 + 0.16 * bars))), layout="constrained")
    _draw(figure.subplots(), cells)
    figure.suptitle(title or cells[0].test, fontsize=11)
    figure.legend(
        loc="outside lower center", ncols=3 if len({cell.subject for cell in cells}) < 4 else 2, frameon=False
    )
    figure.savefig(path, dpi=100)


def write_plots(measures: Sequence[Measure], folder: Path) -> list[Path]:
    """Every table of shares, as a PNG file named for it."""
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for test, cells in tables(measures).items():
        if any(cell.interval for cell in cells):
            written.append(folder / f"{'-'.join(re.findall('[a-z0-9]+', test.lower()))}.png")
            plot(cells, written[-1])
    return written
