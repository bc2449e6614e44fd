"""The four panels of a group's performance. The templates know this module as `drawn`."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from fedquilt.reports import svg
from fedquilt.reports.filters import count
from fedquilt.reports.palette import PENS, Pen
from fedquilt.reports.plot import Axis, Panel, Series
from fedquilt.shared_models.figures import ClassPerformance, Performance

WIDTH, HEIGHT = 230, 218
MOST_CONFUSED = 12  # classes
FEW = 5  # subjects, below which a point of a calibration curve is not joined to the others
MARGIN = 35  # of a confusion matrix, for its labels
DARKEST = 0.6  # of a cell's shades, under which its count stays legible


def curve_classes(classes: Sequence[str]) -> Sequence[str]:
    """Those that get a curve: the second of two, or as many as there are pens."""
    return classes[1:] if len(classes) == 2 else classes[: len(PENS)]


def class_keys(classes: Sequence[str]) -> Sequence[str]:
    """A confusion matrix's labels: the classes' names if all fit, and otherwise their numbers."""
    room = (HEIGHT - MARGIN) / len(classes) - 4
    fit = all(svg.width_of(name) <= room for name in classes)
    return classes if fit else [str(at + 1) for at in range(len(classes))]


def panels(performance: Performance, classes: Sequence[str]) -> dict[str, Markup | None]:
    """By title. None is one that the figures do not allow."""
    pens = zip(PENS, curve_classes(classes), strict=False)
    each = [(pen, performance.classes[name]) for pen, name in pens if name in performance.classes]
    drawings = {
        "ROC": (_roc, "1 − specificity", "Sensitivity", True),
        "Precision and recall": (_precision_recall, "Recall", "Precision", False),
        "Calibration": (_calibration, "Predicted probability", "Observed share", True),
    }
    found: dict[str, Markup | None] = {}
    for title, (draw, x, y, diagonal) in drawings.items():
        series = [one for pen, figures in each for one in draw(pen, figures)]
        panel = Panel(Axis.unit(x), Axis.unit(y), WIDTH, HEIGHT)
        found[title] = panel.picture(series, title, diagonal) if series else None
    matrix = performance.confusion if len(classes) <= MOST_CONFUSED else None
    drawn = matrix and svg.picture(_confusion(matrix, class_keys(classes)), WIDTH, HEIGHT, "Confusion")
    return found | {"Confusion": drawn or None}


def _roc(pen: Pen, figures: ClassPerformance) -> Iterator[Series]:
    if figures.roc:
        yield Series(pen, figures.roc.x, figures.roc.y)
        if figures.sensitivity is not None and figures.specificity is not None:
            yield Series(pen, [1 - figures.specificity], [figures.sensitivity])


def _precision_recall(pen: Pen, figures: ClassPerformance) -> Iterator[Series]:
    if curve := figures.precision_recall:
        yield Series(pen, curve.x, curve.y)


def _calibration(pen: Pen, figures: ClassPerformance) -> Iterator[Series]:
    if curve := figures.calibration:
        points = list(zip(curve.predicted, curve.observed, curve.subjects, strict=True))
        faint = Pen(f"{pen.colour}59", pen.dash, pen.marker)
        for own, enough in (faint, False), (pen, True):
            if chosen := [(x, y) for x, y, subjects in points if (subjects >= FEW) == enough]:
                across, up = zip(*chosen, strict=True)
                yield Series(own, across, up, joined=enough, marked=True)


def _confusion(matrix: Sequence[Sequence[int]], keys: Sequence[str]) -> Iterator[Markup]:
    """A cell is shaded by its share of its row."""
    across, down = (WIDTH - MARGIN - 2) / len(keys), (HEIGHT - MARGIN - 8) / len(keys)
    longest = max(svg.width_of(count(cell), 1) for row in matrix for cell in row)
    size, key_size = min(15.0, down * 0.62, (across - 2) / longest), min(svg.SIZE, down * 0.75)
    for true, row in enumerate(matrix):
        for predicted, cell in enumerate(row):
            x, y = MARGIN + across * predicted, 8 + down * true
            shade = DARKEST * min(max(cell, 0) / max(sum(row), 1), 1)
            box = {"x": x, "y": y, "width": across - 1, "height": down - 1}
            yield svg.element("rect", **box, fill=PENS[0].colour, fill_opacity=round(0.04 + shade, 2))
            yield svg.text(count(cell), x + across / 2, y + down / 2 + size * 0.33, "middle", font_size=size)
    for at, key in enumerate(keys):
        y = 8 + down * (at + 0.5)
        below = svg.text(key, MARGIN + across * (at + 0.5), HEIGHT - 20, "middle")
        beside = (
            svg.text(key, MARGIN - 4, y + 4, "end")
            if len(key) < 3 and key.isdigit()
            else svg.upright(key, 29, y)
        )
        yield svg.element("g", below, beside, fill=svg.MUTED, font_size=key_size)
    yield svg.text("Predicted class", (MARGIN + WIDTH) / 2, HEIGHT - 5, "middle", fill=svg.MUTED)
    yield svg.upright("True class", 12, (8 + HEIGHT - MARGIN) / 2)
