"""SVG as escaped markup. Text stays text, so its room is reckoned from widths that err on the wide side."""

import re
import unicodedata
from collections.abc import Iterable

from markupsafe import Markup, escape

from fedquilt.reports.filters import shown

INK, MUTED, RULE = "#1b2430", "#566273", "#d9dee5"
FONT = "Helvetica, Arial, sans-serif"
SIZE = 12
LEADING = 1.35
NARROW, WIDE = "ijlftrI.,:;!'|()[] ", "mwMW@%&#+<=>^~"
SOUTH_ASIAN = range(0x0B00, 0x1200)


def element(tag: str, *children: str, **attributes: object) -> Markup:
    """An underscore in an attribute's name is a hyphen. One that is None is left out."""
    written = "".join(
        f' {key.replace("_", "-")}="{round(value, 2) if isinstance(value, float) else escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{tag}{written}>{Markup().join(children)}</{tag}>")


def picture(parts: Iterable[Markup], width: float, height: float, title: str) -> Markup:
    """A whole picture, for a page or a file of its own."""
    return element(
        "svg",
        element("title", shown(title)),
        element("rect", width=width, height=height, fill="#fff"),
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width:.1f} {height:.1f}",
        width=width,
        height=height,
        role="img",
        font_family=FONT,
        font_size=SIZE,
        fill=INK,
    )


def moved(parts: Iterable[Markup], x: float, y: float, scale: float = 1) -> Markup:
    return element("g", *parts, transform=f"translate({x:.1f} {y:.1f}) scale({scale})")


def text(words: object, x: float, y: float, anchor: str | None = None, **style: object) -> Markup:
    return element("text", shown(words), x=x, y=y, text_anchor=anchor, **style)


def upright(words: str, x: float, y: float) -> Markup:
    """The title of a vertical axis."""
    return text(words, 0, 0, "middle", fill=MUTED, transform=f"translate({x:.1f} {y:.1f}) rotate(-90)")


def stroke(path: str, colour: str, width: float = 1, dash: str | None = None) -> Markup:
    style = {"stroke_width": width, "stroke_dasharray": dash, "stroke_linejoin": "round"}
    return element("path", d=path, fill="none", stroke=colour, **style)


def paragraph(
    words: str, x: float, top: float, room: float, size: float = SIZE, **style: object
) -> tuple[Markup, float]:
    """Text broken into lines no wider than `room`, and its height."""
    lines = wrap(words, room, size * (1.1 if "font_weight" in style else 1))
    drawn = (text(line, x, top + size * (1 + LEADING * at)) for at, line in enumerate(lines))
    return element("g", *drawn, font_size=size, **style), size * LEADING * len(lines)


def width_of(words: str, size: float = SIZE) -> float:
    return size * sum(map(_ems, words))


def wrap(words: str, room: float, size: float = SIZE) -> list[str]:
    """Lines break at spaces, and within a word that is too long for a line."""
    lines, used = [""], 0.0
    for word in re.findall(r"\S+\s*", shown(words)):
        for piece in [word] if width_of(word.rstrip(), size) <= room else word:
            needed = width_of(piece.rstrip(), size)
            if lines[-1] and needed and used + needed > room:
                lines.append("")
                used = 0
            lines[-1] += piece
            used += width_of(piece, size)
    return [line.strip() for line in lines]


def _ems(character: str) -> float:
    if character.isascii():
        return (
            0.4 if character in NARROW else 1 if character in WIDE else 0.78 if character.isupper() else 0.63
        )
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    if ord(character) in SOUTH_ASIAN or unicodedata.category(character) == "So":
        return 1.4
    return 1.05 if character.isupper() or unicodedata.east_asian_width(character) in "WF" else 0.85
