"""Names and figures as a page shows them. Each is also a filter in the templates."""

import math
from collections.abc import Iterable

from markupsafe import Markup

UNDEFINED = "\N{EN DASH}"
# Control characters, which XML forbids, and the marks that would turn the text around a name.
UNSHOWN = dict.fromkeys(
    [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), 0xFFFE, 0xFFFF], " "
)


def shown(text: object) -> str:
    """Users' text without the characters that steer a display."""
    return str(text).translate(UNSHOWN)


def name(text: object) -> Markup:
    """Users' text as HTML. Markup that is already safe passes unchanged."""
    return text if isinstance(text, Markup) else Markup("<bdi>{}</bdi>").format(shown(text))


def names(texts: Iterable[object]) -> Markup:
    return Markup(", ").join(map(name, texts))


def number(value: float | None, digits: int = 3) -> str:
    return _formatted(value, f"z,.{digits}f")


def signed(value: float | None, digits: int = 3) -> str:
    """A figure that rounds to zero has no sign, since a plus might be the wrong one."""
    unsigned = number(value, digits)
    return unsigned if unsigned == number(0, digits) else _formatted(value, f"+z,.{digits}f")


def count(value: float | None) -> str:
    return number(value, 0)


def percent(value: float | None, digits: int = 0) -> str:
    """Rounding never turns some into none, or nearly all into all."""
    least, form = 0.01 / 10**digits, f"z.{digits}%"
    if value is not None and 0 < value < least / 2:
        return f"<{least:{form}}"
    if value is not None and 1 - least / 2 <= value < 1:
        return f">{1 - least:{form}}"
    return _formatted(value, form)


def general(value: float | None, figures: int = 4) -> str:
    """A setting, such as ε or δ, to a few significant figures."""
    return _formatted(value, f"z.{figures}g")


def known(value: float | None) -> bool:
    return value is not None and not math.isnan(value)


def _formatted(value: float | None, form: str) -> str:
    if not known(value):
        return UNDEFINED
    return format(value, form).replace("inf", "∞").replace("-", "−")


def interval(ends: tuple[float, float] | None, sign: bool = False) -> str:
    """Empty where there is none."""
    if ends is None or not all(map(known, ends)):
        return ""
    return " to ".join(map(signed if sign else number, ends))
