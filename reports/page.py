"""The base of every page: one HTML file that needs no script and makes no request.

A page is a template in `templates/` that extends `base.html` and imports `macros.html`. Everything is
escaped. Pass users' text through the `name` filter too, which keeps its direction from its neighbours.
"""

from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2

from fedquilt.reports import curves
from fedquilt.reports.filters import (
    count,
    general,
    interval,
    known,
    name,
    names,
    number,
    percent,
    shown,
    signed,
)
from fedquilt.reports.palette import PENS, pen


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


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
    filters = (shown, name, names, number, signed, count, percent, general, interval)
    environment.filters.update({each.__name__: each for each in filters})
    environment.tests.update(known=known, idle=lambda fitted: fitted.scale == 1 and not fitted.shift.any())
    environment.globals.update(version=version("fedquilt"), pen=pen, pens=PENS, zip=zip, drawn=curves)
    return environment
