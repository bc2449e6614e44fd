"""The report of a comparison, and its figures."""

import math
from collections.abc import Sequence

from markupsafe import Markup

from fedquilt.reports.experiment import Experiment, Row
from fedquilt.reports.filters import count, known, number
from fedquilt.reports.forest import Estimate, Forest
from fedquilt.reports.page import render
from fedquilt.reports.tables import HEADINGS
from fedquilt.shared_models.folders import ALONE, OWN_STUDY


def comparison_page(experiment: Experiment) -> tuple[str, dict[str, Markup | None]]:
    """The page, and each figure by its file's name. None is one that has nothing to show."""
    methods, sites = experiment.rows("comparison"), experiment.rows("sites")
    names = list(dict.fromkeys(row["method"] for row in methods))
    reference = experiment.record.get("reference", OWN_STUDY if OWN_STUDY in names else names[0])
    forests = _forests(
        experiment, methods, experiment.rows("gains", "auc") or _unpaired_gains(experiment, sites), reference
    )
    pictures = {name: forest.picture() if forest.rows else None for name, forest in forests.items()}
    by_site: dict[str, dict[str, dict[str, Row]]] = {}
    for row in sites:
        by_site.setdefault(experiment.variant(row), {}).setdefault(row["site"], {})[row["method"]] = row
    page = render(
        "comparison.html",
        experiment=experiment,
        reference=reference,
        forests=forests,
        methods=methods,
        method_names=names,
        by_site=by_site,
        headings={
            key: words for key, words in HEADINGS.items() if any(known(row.get(key)) for row in methods)
        },
        private=any(math.isfinite(row.get("epsilon", math.inf)) for row in methods),
    )
    return page, pictures


def _forests(
    experiment: Experiment, methods: Sequence[Row], gains: Sequence[Row], reference: str
) -> dict[str, Forest]:
    def estimate(row: Row, label: str, value: str, *cells: str, ends: str = "") -> Estimate:
        low, high = (row.get(f"{ends}{end}", math.nan) for end in ("low", "high"))
        return Estimate(row[label], row[value], (low, high), experiment.variant(row), cells)

    def differences(table: str) -> list[Estimate]:
        rows = experiment.rows(table, "auc")
        return [estimate(row, "method", "difference", number(row["value"])) for row in rows]

    first = experiment.variant(methods[0])
    return {
        "gains": Forest(
            experiment.titled("each site's test AUC, alone and after joining"),
            ["Site", "Subjects", "Alone", "Joined", "Gain"],
            [
                estimate(r, "site", "gain", count(r["subjects"]), number(r["alone"]), number(r["joined"]))
                for r in gains
            ],
        ),
        "comparison": Forest(
            experiment.titled("each method's test AUC"),
            ["Method", "AUC"],
            [estimate(row, "method", "auc", ends="auc_") for row in methods],
            differences=False,
        ),
        "differences": Forest(
            experiment.titled(f"each method's AUC less that of {reference}, paired"),
            ["Method", "AUC", "Difference"],
            differences("differences"),
        ),
        "variants": Forest(
            experiment.titled(f"each variant's AUC less that with {first}, paired"),
            ["Method", "AUC", "Difference"],
            differences("variants"),
        ),
    }


def _unpaired_gains(experiment: Experiment, sites: Sequence[Row]) -> list[Row]:
    """For a folder of format 1, which has no `gains.csv`."""
    alone = {(experiment.variant(row), row["site"]): row["auc"] for row in sites if row["method"] == ALONE}
    return [
        {**row, "joined": row["auc"], "alone": own, "gain": row["auc"] - own}
        for row in sites
        if row["method"] == OWN_STUDY
        and known(own := alone.get((experiment.variant(row), row["site"]), math.nan))
    ]
