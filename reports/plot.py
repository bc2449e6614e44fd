"""One panel of lines and points on two axes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from markupsafe import Markup

from fedquilt.reports import svg
from fedquilt.reports.filters import known, number
from fedquilt.reports.palette import Pen

TOP, RIGHT, BOTTOM = 8, 16, 36
TITLE_ROOM, TICK_GAP = 19, 5


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def unit(cls, title: str) -> Self:
        return cls(title, 0, 1, {0: "0", 0.25: "", 0.5: "0.5", 0.75: "", 1: "1"})

    @classmethod
    def around(cls, title: str, values: Sequence[float], least_step: float = 0.001, steps: int = 5) -> Self:
        """An axis between round numbers that holds the finite values."""
        finite = [value for value in values if math.isfinite(value)] or [0, 1]
        rough = max((max(finite) - min(finite)) / steps, least_step)
        power = math.floor(math.log10(rough))
        step = next(factor * 10.0**power for factor in (1, 2, 5, 10) if factor * 10.0**power >= rough * 0.999)
        first = math.floor(round(min(finite) / step, 6))
        last = max(math.ceil(round(max(finite) / step, 6)), first + 1)
        digits = max(0, -math.floor(math.log10(step * 1.001)))
        ticks = {at * step: number(at * step, digits) for at in range(first, last + 1)}
        return cls(title, first * step, last * step, ticks)

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0), 1)


@dataclass(frozen=True)
class Series:
    """A point whose y is unknown is left out."""

    pen: Pen
    x: Sequence[float]
    y: Sequence[float]
    joined: bool = True
    marked: bool = False
    intervals: Sequence[tuple[float, float]] = ()  # of y, at each point


@dataclass(frozen=True)
class Panel:
    x: Axis
    y: Axis
    width: float
    height: float

    def picture(self, series: Sequence[Series], title: str, diagonal: bool = False) -> Markup:
        return svg.picture(self.parts(series, diagonal), self.width, self.height, title)

    def parts(self, series: Sequence[Series], diagonal: bool = False) -> Iterator[Markup]:
        left = TITLE_ROOM + TICK_GAP + max(map(svg.width_of, self.y.ticks.values()))
        right, bottom = self.width - RIGHT, self.height - BOTTOM

        def across(value: float) -> float:
            return round(left + (right - left) * self.x.share(value), 1)

        def up(value: float) -> float:
            return round(bottom - (bottom - TOP) * self.y.share(value), 1)

        grid = [f"M{across(tick)} {TOP}V{bottom}" for tick in self.x.ticks]
        grid += [f"M{left:.1f} {up(tick)}H{right}" for tick in self.y.ticks]
        yield svg.stroke("".join(grid), svg.RULE, 0.7)
        if diagonal:
            yield svg.stroke(f"M{left:.1f} {bottom}L{right} {TOP}", svg.MUTED, 0.8, "3 3")
        labels = [svg.text(label, left - TICK_GAP, up(at) + 4, "end") for at, label in self.y.ticks.items()]
        labels += spaced({across(at): label for at, label in self.x.ticks.items()}, bottom + 16)
        labels.append(svg.text(self.x.title, (left + right) / 2, bottom + 31, "middle"))
        yield svg.element("g", *labels, fill=svg.MUTED)
        yield svg.upright(self.y.title, 12, (TOP + bottom) / 2)
        for each in series:
            points = [f"{across(x)} {up(y)}" for x, y in zip(each.x, each.y, strict=True) if known(y)]
            if each.joined and len(points) > 1:
                yield svg.stroke("M" + "L".join(points), each.pen.colour, 1.8, each.pen.dash)
            for x, (low, high) in zip(each.x, each.intervals, strict=False):
                if known(low) and known(high):
                    yield svg.stroke(f"M{across(x)} {up(low)}V{up(high)}", each.pen.colour, 1.2)
            if each.marked or len(points) == 1:
                yield markers(each.pen, points)


def markers(pen: Pen, points: Sequence[str]) -> Markup:
    path = "".join(f"M{point}{pen.marker}" for point in points)
    return svg.element("path", d=path, fill=pen.colour, stroke="#fff", stroke_width=0.6)


def spaced(labels: dict[float, str], y: float) -> Iterator[Markup]:
    """Labels along a line, by their middles. One that would touch its right neighbour is left out."""
    free = math.inf
    for x, label in sorted(labels.items(), reverse=True):
        half = svg.width_of(label) / 2
        if label and x + half < free:
            free = x - half - 2
            yield svg.text(label, x, y, "middle")
