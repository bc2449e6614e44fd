"""A finished run's metrics and history, from the sums that the sites sent."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedquilt.server.state import ServerState
from fedquilt.shared_models.metrics import Metrics, metrics
from fedquilt.shared_models.payloads import AskScores, Scores
from fedquilt.shared_models.privacy.plan import plan_for
from fedquilt.shared_models.privacy.statement import Statement
from fedquilt.shared_models.study import Protocol

FORMAT = 1
SUBJECTS_PER_NOISE = 30
SMALLEST_GROUP = 10


def summarise(protocol: Protocol, state: ServerState, privacy: Statement | None) -> dict[str, Any]:
    """The content of `metrics.json`."""
    findings, names = state.findings, np.array(list(protocol.modalities), dtype=object)
    left_out = Counter(site for record in state.history for site in record.left_out)
    summary = noised_metrics(protocol, findings.scores) if privacy else scored(findings.scores)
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
        "format": FORMAT,
        **summary,
        "privacy": privacy,
        "rounds": len(state.history),
        "untrained_modalities": [name for name in names if name not in findings.fit.scalings],
        "never_together": [[names[one], names[other]] for one, other in pairs if not together[one, other]],
    }


def scored(scores: Mapping[str, Scores]) -> dict[str, Any]:
    """The metrics of all sites together, and of each."""
    return {"test": metrics(_total(scores)), "sites": {site: metrics(each) for site, each in scores.items()}}


def noised_metrics(protocol: Protocol, scores: Mapping[str, Scores]) -> dict[str, Any]:
    """As `scored`, from noised sums. A group too small to stand out of its noise gets no figures."""
    noise = {
        site: plan_for(protocol, site).releases[AskScores].mechanism.noise
        * math.sqrt(len(protocol.classes) + 1)
        for site in scores
    }

    def shown(sums: Scores, deviation: float) -> Metrics:
        found = metrics(sums)
        subjects = max(int(found.pop("subjects") or 0), 0)
        visible = subjects >= max(SUBJECTS_PER_NOISE * deviation, SMALLEST_GROUP)
        clipped = {
            name: min(max(v, 0.0), 1.0) if visible and v is not None else None for name, v in found.items()
        }
        return {"subjects": subjects, **clipped}

    return {
        "test": shown(_total(scores), math.hypot(*noise.values())),
        "sites": {site: shown(each, noise[site]) for site, each in scores.items()},
    }


def _total(scores: Mapping[str, Scores]) -> Scores:
    confusion, histograms = zip(*((each.confusion, each.histograms) for each in scores.values()), strict=True)
    # A site withholds a confusion matrix that has a small cell, and the others' alone would mislead.
    whole = all(each.confusion.any() or not each.histograms.any() for each in scores.values())
    return Scores(np.sum(confusion, axis=0) * whole, np.sum(histograms, axis=0))


def history_table(state: ServerState) -> pd.DataFrame:
    rows = [
        vars(record) | {"left_out": "|".join(record.left_out), "ignored": "|".join(record.ignored)}
        for record in state.history
    ]
    table = pd.DataFrame(rows, columns=["round", "stage", "loss", "validation_loss", "left_out", "ignored"])
    return table.astype({"loss": float, "validation_loss": float})
