"""A finished run's metrics and history, from the sums that the sites sent."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedquilt.server.state import ServerState
from fedquilt.shared_models.figures import FIGURES, Performance
from fedquilt.shared_models.folders import METRICS_FORMAT
from fedquilt.shared_models.packing import pack, unpack
from fedquilt.shared_models.payloads import AskScores, Scores
from fedquilt.shared_models.performance import noised_performance, summed_performance
from fedquilt.shared_models.privacy.plan import plan_for
from fedquilt.shared_models.privacy.statement import Statement
from fedquilt.shared_models.study import Protocol

SUBJECTS_PER_NOISE = 30
SMALLEST_GROUP = 10


def summarise(protocol: Protocol, state: ServerState, privacy: Statement | None) -> dict[str, Any]:
    """The content of `metrics.json`."""
    findings, names = state.findings, np.array(list(protocol.modalities), dtype=object)
    left_out = Counter(site for record in state.history for site in record.left_out)
    summary = scored(protocol, findings.scores, noised=privacy is not None)
    for site, terms in findings.terms.items():
        census = findings.census.get(site)
        summary["sites"][site] = summary["sites"].get(site, dict.fromkeys(summary["test"])) | {
            "training_subjects": round(float(census.splits[0] if census else findings.patients.get(site, 0))),
            "modalities": names[census.together.diagonal() > 0 if census else terms.modalities].tolist(),
            "rounds_left_out": left_out[site],
        }
    for site in sorted(left_out.keys() - findings.terms.keys()):
        never_joined = {"training_subjects": 0, "modalities": [], "rounds_left_out": left_out[site]}
        summary["sites"][site] = dict.fromkeys(summary["test"]) | never_joined
    together = findings.fit.together
    pairs = itertools.combinations(np.flatnonzero(together.diagonal()), 2)
    return {
        "format": METRICS_FORMAT,
        **summary,
        "privacy": privacy,
        "rounds": len(state.history),
        "untrained_modalities": [name for name in names if name not in findings.fit.scalings],
        "never_together": [[names[one], names[other]] for one, other in pairs if not together[one, other]],
    }


def scored(protocol: Protocol, scores: Mapping[str, Scores], noised: bool) -> dict[str, Any]:
    """The metrics of all sites together, and of each."""
    overall, sites = performances(protocol, scores, noised)
    return {"test": _row(overall), "sites": {site: _row(each) for site, each in sites.items()}}


def performances(
    protocol: Protocol, scores: Mapping[str, Scores], noised: bool
) -> tuple[Performance, dict[str, Performance]]:
    """Of all sites together, and of each. A group too small to stand out of its noise gets no figures."""
    classes, whole = protocol.classes, total(scores)
    if not noised:
        return summed_performance(classes, whole), {s: summed_performance(classes, scores[s]) for s in scores}
    noise = {
        site: plan_for(protocol, site).releases[AskScores].mechanism.noise * math.sqrt(len(classes) + 1)
        for site in scores
    }

    def shown(sums: Scores, deviation: float) -> Performance:
        return noised_performance(
            classes, sums, max(SUBJECTS_PER_NOISE * deviation, SMALLEST_GROUP), deviation
        )

    return shown(whole, math.hypot(*noise.values())), {s: shown(scores[s], noise[s]) for s in scores}


def total(scores: Mapping[str, Scores]) -> Scores:
    sums: dict[str, Any] = {}
    for each in scores.values():
        sums |= {name: sums.get(name, 0) + array for name, array in pack(each).items()}
    # A site withholds a confusion matrix that has a small cell, and the others' alone would mislead.
    whole = all(each.confusion.any() or not each.histograms.any() for each in scores.values())
    return unpack(Scores, sums | {"confusion": sums["confusion"] * whole})


def _row(performance: Performance) -> dict[str, Any]:
    return {name: getattr(performance, name) for name in ("subjects", *FIGURES, "estimated")}


def history_table(state: ServerState) -> pd.DataFrame:
    rows = [
        vars(record) | {"left_out": "|".join(record.left_out), "ignored": "|".join(record.ignored)}
        for record in state.history
    ]
    table = pd.DataFrame(rows, columns=["round", "stage", "loss", "validation_loss", "left_out", "ignored"])
    return table.astype({"loss": float, "validation_loss": float})
