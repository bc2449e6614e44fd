"""The base of every page: one HTML file that needs no script and makes no request.

A page is a template in `templates/` that extends `base.html` and imports `macros.html`. Everything is
escaped. Pass users' text through the `name` filter too, which keeps its direction from its neighbours.
"""

import math
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2
from markupsafe import Markup

from fedquilt.reports.palette import PENS, pen

UNDEFINED = "\N{EN DASH}"
# Control characters, which XML forbids, and the marks that would turn the text around a name.
UNSHOWN = dict.fromkeys(
    [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), 0xFFFE, 0xFFFF], " "
)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def shown(text: object) -> str:
    """Users' text without the characters that steer a display."""
    return str(text).translate(UNSHOWN)


def name(text: object) -> Markup:
    """Users' text as HTML. Markup that is already safe passes unchanged."""
    return text if isinstance(text, Markup) else Markup("<bdi>{}</bdi>").format(shown(text))


def names(texts: Any) -> Markup:
    return Markup(", ").join(map(name, texts))


def number(value: float | None, digits: int = 3) -> str:
    return _formatted(value, f"z,.{digits}f")


def signed(value: float | None, digits: int = 3) -> str:
    return _formatted(value, f"+z,.{digits}f")


def count(value: float | None) -> str:
    return number(value, 0)


def percent(value: float | None, digits: int = 0) -> str:
    return _formatted(value, f"z.{digits}%")


def general(value: float | None, figures: int = 4) -> str:
    """A setting, such as ε or δ, to a few significant figures."""
    return _formatted(value, f"z.{figures}g")


def known(value: float | None) -> bool:
    return value is not None and not math.isnan(value)


def _formatted(value: float | None, form: str) -> str:
    if not known(value):
        return UNDEFINED
    return format(value, form).replace("inf", "∞").replace("-", "−")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fedquilt.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (shown, name, names, number, signed, count, percent, general)
    environment.filters.update({each.__name__: each for each in filters})
    environment.tests["known"] = known
    environment.globals.update(version=version("fedquilt"), pen=pen, pens=PENS, zip=zip)
    return environment
