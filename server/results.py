"""A finished run's metrics and history, from the sums that the sites sent."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedquilt.server.state import ServerState
from fedquilt.shared_models.metrics import metrics
from fedquilt.shared_models.payloads import Scores
from fedquilt.shared_models.study import Protocol

FORMAT = 1


def summarise(protocol: Protocol, state: ServerState) -> dict[str, Any]:
    """The content of `metrics.json`."""
    findings, names = state.findings, list(protocol.modalities)
    left_out = Counter(site for record in state.history for site in record.left_out)
    summary = test_metrics(findings.scores)
    for site, census in findings.census.items():
        summary["sites"].setdefault(site, dict.fromkeys(summary["test"]))
        summary["sites"][site] |= {
            "training_subjects": round(float(census.splits[0])),
            "modalities": [
                name for name, count in zip(names, census.together.diagonal(), strict=True) if count
            ],
            "rounds_left_out": left_out[site],
        }
    together = np.sum([census.together for census in findings.census.values()], axis=0)
    pairs = itertools.combinations(np.flatnonzero(together.diagonal()), 2)
    return {
        "format": FORMAT,
        **summary,
        "rounds": len(state.history),
        "untrained_modalities": [name for name in names if name not in findings.fit.scalings],
        "never_together": [[names[one], names[other]] for one, other in pairs if not together[one, other]],
    }


def test_metrics(scores: Mapping[str, Scores]) -> dict[str, Any]:
    """The metrics of all sites together, and of each."""
    confusion, histograms = zip(*((each.confusion, each.histograms) for each in scores.values()), strict=True)
    return {
        "test": metrics(Scores(np.sum(confusion, axis=0), np.sum(histograms, axis=0))),
        "sites": {site: metrics(each) for site, each in scores.items()},
    }


def history_table(state: ServerState) -> pd.DataFrame:
    rows = [vars(record) | {"left_out": "|".join(record.left_out)} for record in state.history]
    table = pd.DataFrame(rows, columns=["round", "stage", "loss", "validation_loss", "left_out"])
    return table.astype({"loss": float, "validation_loss": float})
