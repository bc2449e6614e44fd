"""AUC against ε, overall and per site."""

import io
import math
import textwrap
import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

OVERALL = "all sites"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^v"
MOST_SITES = 24
PANELS_PER_ROW = 4


def budget_plot(summary: pd.DataFrame, title: str) -> dict[str, bytes]:
    """The picture as PNG and SVG.

    `summary` has `epsilon`, `site`, `auc`, `low` and `high`, after its keys.
    """
    keys = [key for key in summary.columns[: list(summary).index("epsilon")] if summary[key].nunique() > 1]
    sites = [site for site in summary["site"].unique() if site != OVERALL]
    shown, rows = sites[:MOST_SITES], math.ceil(len(sites[:MOST_SITES]) / PANELS_PER_ROW)
    style: Any = {
        "text.parse_math": False,
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(10, 4 + 2.2 * rows), layout="constrained")
        grid = figure.add_gridspec(
            1 + rows, min(len(shown), PANELS_PER_ROW), height_ratios=[1.8] + [1] * rows
        )
        top = figure.add_subplot(grid[0, :])
        _panel(top, summary, OVERALL, keys)
        if keys:
            top.legend(frameon=False, fontsize="small")
        first = None
        for index, site in enumerate(shown):
            axes = figure.add_subplot(grid[1 + index // PANELS_PER_ROW, index % PANELS_PER_ROW], sharey=first)
            _panel(axes, summary, site, keys)
            first = first or axes
        figure.suptitle(textwrap.fill(f"{title}: test AUC by privacy budget", 80), fontweight="bold")
        more = f" The first {MOST_SITES} of {len(sites)} sites are drawn." if len(sites) > MOST_SITES else ""
        figure.supxlabel(
            f"ε (smaller is more private, ∞ is no privacy). Bars are 95% intervals over runs.{more}",
            fontsize="medium",
        )
        figure.supylabel("AUC", fontsize="medium")
        pictures = {suffix: io.BytesIO() for suffix in ("png", "svg")}
        for suffix, buffer in pictures.items():
            figure.savefig(buffer, format=suffix, dpi=130)
    return {suffix: buffer.getvalue() for suffix, buffer in pictures.items()}


def _panel(axes: Axes, summary: pd.DataFrame, site: str, keys: list[str]) -> None:
    budgets = np.sort(summary["epsilon"].unique())
    finite = np.log(budgets[np.isfinite(budgets)])
    beyond = finite.max(initial=0) + max(np.ptp(finite) / 3 if len(finite) else 0, 1)
    rows = summary[summary["site"] == site]
    series = list(rows.groupby(keys, sort=False)) if keys else [((), rows)]
    for index, (values, own) in enumerate(series):
        x = np.log(own["epsilon"].to_numpy()).clip(max=beyond) + 0.04 * (index - (len(series) - 1) / 2)
        label = ", ".join(f"{key} = {value}" for key, value in zip(keys, values, strict=True))
        colour, private = COLOURS[index % len(COLOURS)], np.isfinite(own["epsilon"].to_numpy())
        bars = np.nan_to_num([own["auc"] - own["low"], own["high"] - own["auc"]])
        axes.errorbar(
            x, own["auc"], bars, fmt=MARKERS[index % len(MARKERS)], color=colour, capsize=3, label=label
        )
        axes.plot(x[private], own["auc"][private], color=colour)
    if rows["auc"].isna().all():
        axes.text(
            0.5,
            0.5,
            "no AUC: it has fewer than\ntwo classes to test",
            ha="center",
            va="center",
            transform=axes.transAxes,
        )
    axes.set_xticks(
        np.log(budgets).clip(max=beyond), [f"{b:g}" if math.isfinite(b) else "∞" for b in budgets]
    )
    axes.set_title(textwrap.fill(site, 24), fontsize="medium")
    axes.grid(axis="y", alpha=0.3)
