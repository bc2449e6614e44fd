"""AUC against ε as a PNG picture."""

import io
import math
import textwrap
import warnings
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedquilt.reports.budget_curves import MOST_SITES, NO_AUC, OVERALL, PANELS_PER_ROW, BudgetCurves
from fedquilt.reports.filters import known

MARKERS = "os^DvP><"  # as the pens' are
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def budget_plot(curves: BudgetCurves) -> bytes:
    shown = curves.sites[:MOST_SITES]
    rows = math.ceil(len(shown) / PANELS_PER_ROW)
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(10, 4 + 2.2 * rows), layout="constrained")
        grid = figure.add_gridspec(
            1 + rows, min(len(shown), PANELS_PER_ROW), height_ratios=[1.8] + [1] * rows
        )
        top = figure.add_subplot(grid[0, :])
        _panel(top, curves, OVERALL)
        if curves.keys:
            top.legend(frameon=False, fontsize="small")
        first = None
        for index, site in enumerate(shown):
            axes = figure.add_subplot(grid[1 + index // PANELS_PER_ROW, index % PANELS_PER_ROW], sharey=first)
            _panel(axes, curves, site)
            first = first or axes
        figure.suptitle(textwrap.fill(curves.title, 80), fontweight="bold")
        figure.supxlabel(curves.remark, fontsize="medium")
        figure.supylabel("AUC", fontsize="medium")
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()


def _panel(axes: Axes, curves: BudgetCurves, site: str) -> None:
    series = list(curves.series(site))
    for index, (label, line, points) in enumerate(zip(curves.groups, series[::2], series[1::2], strict=True)):
        colour = line.pen.colour
        axes.plot(line.x, line.y, color=colour)
        axes.plot(points.x, points.y, MARKERS[index % len(MARKERS)], color=colour, label=label)
        for x, ends in zip(points.x, points.intervals, strict=True):
            axes.plot([x, x], ends, color=colour, marker="_")
    if not any(known(y) for each in series for y in each.y):
        axes.text(0.5, 0.5, textwrap.fill(NO_AUC, 26), ha="center", va="center", transform=axes.transAxes)
    axes.set_xticks(list(curves.x.ticks), list(curves.x.ticks.values()))
    axes.set_title(textwrap.fill(site, 24), fontsize="medium")
    axes.grid(axis="y", alpha=0.3)
