"""A forest plot: a row for each estimate and its interval, with its figures beside it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from markupsafe import Markup

from fedquilt.reports import svg
from fedquilt.reports.filters import interval, known, number, signed
from fedquilt.reports.palette import PENS
from fedquilt.reports.plot import Axis, markers, spaced

WIDTH, EDGE, GAP, PADDING = 880, 8, 22, 5
NARROWEST, WIDEST = 110, 220  # the labels' column
MOST_ROWS = 300
PAGE = 680  # the height of the rows that fit on the first, beneath the answer
PLAIN, UNCLEAR = PENS[0], replace(PENS[0], colour=svg.MUTED)
VERDICTS = {
    1: replace(PENS[2], colour=PENS[0].colour),
    0: UNCLEAR,
    -1: replace(PENS[4], colour=PENS[1].colour),
}
KEY = "An upward triangle is an interval wholly above zero, and a downward one wholly below."


@dataclass(frozen=True)
class Estimate:
    label: str
    value: float
    ends: tuple[float, float]  # NaN where there is no interval
    group: str = ""
    cells: tuple[str, ...] = ()

    @property
    def side(self) -> int:
        """Of zero, on which the whole interval lies."""
        return (self.ends[0] > 0) - (self.ends[1] < 0)


@dataclass(frozen=True)
class _Layout:
    """From the left: the labels, the axis, and the columns of figures."""

    room: float  # for the labels
    widths: list[float]  # of the columns
    axis: Axis

    def across(self, value: float) -> float:
        left, right = EDGE + self.room + GAP, WIDTH - EDGE - sum(self.widths) - GAP
        return round(left + (right - left) * self.axis.share(value), 1)

    def figures(self, cells: Sequence[str], middle: float) -> Iterator[Markup]:
        for at, cell in enumerate(cells):
            yield svg.text(cell, WIDTH - EDGE - sum(self.widths[at + 1 :]), middle + 4, "end")


@dataclass(frozen=True)
class Forest:
    title: str
    headings: Sequence[str]  # of the labels, of each cell, and of the value
    rows: Sequence[Estimate]
    differences: bool = True  # the values are set against zero

    def picture(self) -> Markup:
        return self._picture(self._shown)

    def pages(self) -> Iterator[Markup]:
        """The picture in parts that each fit a printed page."""
        part: list[Estimate] = []
        used = 0.0
        for row in self._shown:
            grouped = part and part[-1].group == row.group
            height = self._row(row, 0)[1] + (0 if grouped else _group(row.group, 0)[1])
            if part and used + height > PAGE:
                yield self._picture(part)
                part, used = [], 0
            part.append(row)
            used += height
        if part:
            yield self._picture(part)

    @property
    def _shown(self) -> Sequence[Estimate]:
        return self.rows[:MOST_ROWS]

    @cached_property
    def _layout(self) -> _Layout:
        table = [self._heads, *map(self._cells, self._shown)]
        widths = [max(map(svg.width_of, column)) + GAP * 0.7 for column in zip(*table, strict=True)]
        room = min(max(NARROWEST, *(svg.width_of(row.label) for row in self._shown)), WIDEST)
        values = [each for row in self._shown for each in (row.value, *row.ends)] + [0] * self.differences
        return _Layout(room, widths, Axis.around(self.headings[-1], values))

    @property
    def _heads(self) -> list[str]:
        return [*self.headings[1:], "95% interval"]

    def _cells(self, row: Estimate) -> list[str]:
        value = signed(row.value) if self.differences else number(row.value)
        return [*row.cells, value, interval(row.ends, self.differences) or "none"]

    def _picture(self, rows: Sequence[Estimate]) -> Markup:
        layout, axis = self._layout, self._layout.axis
        title, y = svg.paragraph(self.title, EDGE, EDGE, WIDTH - 2 * EDGE, 14, font_weight="bold")
        y += 2 * EDGE + 20
        heads = svg.text(self.headings[0], EDGE, y - 7), *layout.figures(self._heads, y - 11)
        parts = [title, svg.element("g", *heads, fill=svg.MUTED), _rule(y, svg.MUTED)]
        for group, members in itertools.groupby(rows, lambda row: row.group):
            label, y = _group(group, y)
            parts.append(label)
            for row in members:
                drawn, y = self._row(row, y)
                parts.append(drawn)
        ticks = spaced({layout.across(at): label for at, label in axis.ticks.items()}, y + 16)
        name = svg.text(axis.title, layout.across((axis.low + axis.high) / 2), y + 32, "middle")
        more = f" The first {MOST_ROWS} of {len(self.rows)} rows are drawn." * (len(self.rows) > MOST_ROWS)
        remark = KEY * (self.differences and any(row.side for row in rows)) + more
        key, height = svg.paragraph(remark, EDGE, y + 38, WIDTH - 2 * EDGE, 11)
        parts.append(svg.element("g", *ticks, name, key, fill=svg.MUTED))
        return svg.picture(parts, WIDTH, y + 42 + height, self.title)

    def _row(self, row: Estimate, top: float) -> tuple[Markup, float]:
        """The row, and where it ends."""
        layout, across = self._layout, self._layout.across
        label, height = svg.paragraph(row.label, EDGE, top + PADDING, layout.room)
        middle, bottom = round(top + PADDING + height / 2, 1), round(top + height + 2 * PADDING, 1)
        pen = VERDICTS[row.side] if self.differences else PLAIN
        grid = "".join(f"M{across(tick)} {top:.1f}V{bottom}" for tick in layout.axis.ticks)
        parts = [svg.stroke(grid, svg.RULE, 0.7), _rule(bottom, svg.RULE), label]
        if self.differences:
            parts.append(svg.stroke(f"M{across(0)} {top:.1f}V{bottom}", svg.INK))
        if all(map(known, row.ends)):
            parts.append(svg.stroke(f"M{across(row.ends[0])} {middle}H{across(row.ends[1])}", pen.colour, 2))
        if known(row.value):
            parts.append(svg.moved([markers(pen, ["0 0"])], across(row.value), middle, scale=1.35))
        return svg.element("g", *parts, *layout.figures(self._cells(row), middle)), bottom


def _group(name: str, top: float) -> tuple[Markup, float]:
    """A group's heading, and where it ends."""
    if not name:
        return Markup(), top
    label, height = svg.paragraph(name, EDGE, top + EDGE, WIDTH - 2 * EDGE, font_weight="bold")
    return label, top + height + EDGE + PADDING


def _rule(y: float, colour: str) -> Markup:
    return svg.stroke(f"M{EDGE} {y:.1f}H{WIDTH - EDGE}", colour, 0.8)
