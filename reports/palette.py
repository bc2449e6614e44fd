"""Eight pens that colour-blind readers can tell apart. For grey print they differ in dash and marker."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pen:
    colour: str
    dash: str  # SVG's stroke-dasharray
    marker: str  # an SVG path, relative to the marker's centre


# Okabe and Ito's colours, with Tol's wine for their yellow, which is too faint for a line.
PENS = (
    Pen("#0072B2", "none", "m-3.6 0a3.6 3.6 0 1 0 7.2 0a3.6 3.6 0 1 0-7.2 0z"),
    Pen("#D55E00", "7 3", "m-3.2-3.2h6.4v6.4h-6.4z"),
    Pen("#009E73", "2 2.5", "m0-4.4l4.2 7.4h-8.4z"),
    Pen("#000000", "9 2.5 2 2.5", "m0-4.5l4.5 4.5-4.5 4.5-4.5-4.5z"),
    Pen("#CC79A7", "4 2", "m0 4.4l4.2-7.4h-8.4z"),
    Pen("#E69F00", "13 3", "m-1.4-4.2h2.8v2.8h2.8v2.8h-2.8v2.8h-2.8v-2.8h-2.8v-2.8h2.8z"),
    Pen("#56B4E9", "6 2 2 2 2 2", "m4.4 0l-7.4 4.2v-8.4z"),
    Pen("#882255", "3 5", "m-4.4 0l7.4 4.2v-8.4z"),
)


def pen(index: int) -> Pen:
    """Past the eighth, colours come round again, each with another dash and marker."""
    lap, place = divmod(index, len(PENS))
    shape = PENS[(place + lap) % len(PENS)]
    return Pen(PENS[place].colour, shape.dash, shape.marker)
