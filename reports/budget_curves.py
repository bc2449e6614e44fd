"""AUC against ε, overall and per site, as series and as an SVG picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from markupsafe import Markup

from fedquilt.reports import svg
from fedquilt.reports.filters import general, known
from fedquilt.reports.palette import pen
from fedquilt.reports.plot import Axis, Panel, Series, markers

OVERALL = "all sites"
TITLE = "test AUC by privacy budget"
MOST_SITES, PANELS_PER_ROW = 24, 4
WIDTH, EDGE, TALL, SHORT = 880, 8, 300, 165
ROOM = WIDTH - 2 * EDGE
STAGGER = 0.04  # between the series at one budget, on the axis of log ε
NO_AUC = "no AUC: it has fewer than two classes to test"

Band = tuple[list[Markup], float]  # a strip across the picture, and its height


@dataclass(frozen=True)
class BudgetCurves:
    summary: pd.DataFrame  # `epsilon`, `site`, `auc`, `low` and `high`, after its keys
    title: str

    @cached_property
    def keys(self) -> list[str]:
        """Those that tell the series apart."""
        keys = self.summary.columns[: list(self.summary).index("epsilon")]
        return [key for key in keys if self.summary[key].nunique() > 1]

    @cached_property
    def sites(self) -> list[str]:
        return [site for site in self.summary["site"].unique() if site != OVERALL]

    @cached_property
    def places(self) -> dict[float, float]:
        """Each budget's logarithm. No privacy stands a little beyond the largest."""
        budgets = np.sort(self.summary["epsilon"].unique())
        finite = np.log(budgets[np.isfinite(budgets)])
        beyond = finite.max(initial=0) + max(np.ptp(finite) / 3 if len(finite) else 0, 1)
        return dict(zip(budgets.tolist(), np.log(budgets).clip(max=beyond).tolist(), strict=True))

    @cached_property
    def groups(self) -> dict[str, pd.DataFrame]:
        """The rows of each series, by its label."""
        ordered = self.summary.sort_values("epsilon", kind="stable")
        groups = ordered.groupby(self.keys, sort=False) if self.keys else [((), ordered)]
        return {", ".join(map("{} = {}".format, self.keys, values)): rows for values, rows in groups}

    @cached_property
    def x(self) -> Axis:
        margin = 0.2 + STAGGER * len(self.groups) / 2
        ticks = {place: general(budget) for budget, place in self.places.items()}
        return Axis("ε", min(ticks) - margin, max(ticks) + margin, ticks)

    @property
    def remark(self) -> str:
        more = f" The first {MOST_SITES} of {len(self.sites)} sites are drawn." * (
            len(self.sites) > MOST_SITES
        )
        return f"A smaller ε is more private, and ∞ is no privacy. Bars are 95% intervals over runs.{more}"

    def series(self, site: str) -> Iterator[Series]:
        """For each group, a line through the private budgets and then the points of all."""
        for at, rows in enumerate(self.groups.values()):
            own = rows[rows["site"] == site]
            x = [
                self.places[budget] + STAGGER * (at - (len(self.groups) - 1) / 2) for budget in own["epsilon"]
            ]
            y, private = own["auc"].tolist(), int(np.isfinite(own["epsilon"]).sum())
            yield Series(pen(at), x[:private], y[:private])
            yield Series(pen(at), x, y, False, True, list(zip(own["low"], own["high"], strict=True)))

    def picture(self) -> Markup:
        parts, y = [], 0.0
        for band, height in self._bands:
            parts.append(svg.moved(band, 0, y))
            y += height
        return svg.picture(parts, WIDTH, y, self.title)

    def pages(self) -> list[Markup]:
        """The picture in parts, between which a printed page may end."""
        return [svg.picture(band, WIDTH, height, self.title) for band, height in self._bands]

    @cached_property
    def _bands(self) -> list[Band]:
        sites = self.sites[:MOST_SITES] if len(self.sites) > 1 else []
        small = Panel(self.x, self._axis(sites), ROOM / PANELS_PER_ROW, SHORT)
        heading, top = self._heading()
        overall, height = self._row(Panel(self.x, self._axis([OVERALL]), ROOM, TALL), [OVERALL])
        rows = (sites[at : at + PANELS_PER_ROW] for at in range(0, len(sites), PANELS_PER_ROW))
        return [
            ([*heading, svg.moved(overall, 0, top)], top + height),
            *(self._row(small, row) for row in rows),
        ]

    def _heading(self) -> Band:
        title, y = svg.paragraph(self.title, EDGE, EDGE, ROOM, 14, font_weight="bold")
        remark, height = svg.paragraph(self.remark, EDGE, y + EDGE, ROOM, 11, fill=svg.MUTED)
        parts, y = [title, remark], y + height + 2 * EDGE
        for at, label in enumerate(self.groups if self.keys else ()):
            own = pen(at)
            words, height = svg.paragraph(label, EDGE + 42, y, ROOM - 42)
            line = svg.stroke(f"M{EDGE} {y + 8:.1f}h34", own.colour, 1.8, own.dash)
            parts += [line, markers(own, [f"{EDGE + 17} {y + 8:.1f}"]), words]
            y += height + 2
        return parts, y

    def _row(self, panel: Panel, sites: list[str]) -> Band:
        names = [svg.paragraph(site, 0, 0, panel.width - 2 * EDGE, font_weight="bold") for site in sites]
        parts, top = [], EDGE + max(height for _, height in names)
        for at, (site, (name, height)) in enumerate(zip(sites, names, strict=True)):
            x = EDGE + at * panel.width
            parts += [svg.moved([name], x, top - height), svg.moved(self._panel(panel, site), x, top + 2)]
        return parts, top + 2 + panel.height

    def _axis(self, sites: list[str]) -> Axis:
        values = self.summary.loc[self.summary["site"].isin(sites), ["auc", "low", "high"]]
        return Axis.around("AUC", values.to_numpy().ravel().tolist(), 0.01)

    def _panel(self, panel: Panel, site: str) -> Iterator[Markup]:
        series = list(self.series(site))
        if any(known(y) for each in series for y in each.y):
            yield from panel.parts(series)
        else:
            yield svg.paragraph(NO_AUC, 0, EDGE, panel.width - 2 * EDGE, fill=svg.MUTED)[0]
