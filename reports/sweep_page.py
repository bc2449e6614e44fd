"""The report of a sweep over privacy budgets, and its figure."""

import math

from markupsafe import Markup

from fedquilt.reports.budget_curves import OVERALL, TITLE, BudgetCurves
from fedquilt.reports.experiment import Experiment
from fedquilt.reports.page import render


def sweep_page(experiment: Experiment) -> tuple[str, dict[str, Markup | None]]:
    """The page, and the figure by its file's name."""
    curves = BudgetCurves(experiment.main, experiment.titled(TITLE))
    tables: dict[str, dict[str, dict[float, object]]] = {}  # by series, site and budget
    for label, rows in curves.groups.items():
        for row in rows.to_dict("records"):
            tables.setdefault(label, {}).setdefault(row["site"], {})[row["epsilon"]] = row
    page = render(
        "sweep.html",
        experiment=experiment,
        pictures=curves.pages(),
        tables=tables,
        budgets=list(curves.places),
        overall=OVERALL,
        no_privacy=math.inf,
    )
    return page, {"sweep": curves.picture()}
