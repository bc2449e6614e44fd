"""One site's releases in a private study. Sampling, clipping, noise and accounting all read this one plan."""

import math
from dataclasses import dataclass

from fedquilt.shared_models import payloads
from fedquilt.shared_models.privacy.accounting import Mechanism, calibrate
from fedquilt.shared_models.study import Modality, Protocol

CLASS_COUNT_SHARE = 0.02
HISTOGRAM_SHARE = 0.075  # of each
HISTOGRAMS = 2
CLIP_PER_COLUMN = 0.6  # times the square root of the number of columns


@dataclass(frozen=True)
class Release:
    name: str
    patients: str  # whose data it reads: "training", "validation" or "test"
    share: float  # of the budget of those patients, in Gaussian-DP terms (μ²), which add up
    mechanism: Mechanism


@dataclass(frozen=True)
class Plan:
    """A patient is in one split alone, so the run costs the largest of the splits' totals."""

    releases: dict[type[payloads.Question], Release]
    budget: float  # the ε that the study gives this site, and that its ledger reserves
    epsilon: float  # what the accountant bounds the releases by: just under the budget
    delta: float
    accountant: str


def plan_for(protocol: Protocol, site: str) -> Plan:
    """The plan follows from the protocol alone, so each side works it out for itself."""
    privacy, terms = protocol.privacy, protocol.terms(site)
    assert privacy is not None
    budget, histograms = terms.epsilon or privacy.epsilon, histogram_rounds(protocol)
    rest = 1 - CLASS_COUNT_SHARE - histograms * HISTOGRAM_SHARE
    calibrates, cuts = int(protocol.calibration.method != "none"), int(bool(protocol.calibration.sensitivity))
    each = 1 / max(calibrates + cuts, 1)
    splits: dict[str, list[tuple[type[payloads.Question], str, float, float, int]]] = {
        "training": [
            (payloads.AskClassCounts, "class counts", CLASS_COUNT_SHARE, 1.0, 1),
            (payloads.AskColumnCounts, "column histograms", histograms * HISTOGRAM_SHARE, 1.0, histograms),
            (
                payloads.AskGradient,
                "gradients",
                rest,
                privacy.sample_rate,
                protocol.training.rounds * protocol.model.stages,
            ),
        ],
        "validation": [
            (payloads.AskCalibrationSums, "calibration", each, 1.0, calibrates),
            (payloads.AskRisks, "threshold", each, 1.0, cuts),
        ],
        "test": [(payloads.AskScores, "test scores", 1.0, 1.0, 1)],
    }
    releases, costs = {}, []
    for split, listed in splits.items():
        listed = [entry for entry in listed if entry[-1]]
        if listed and (split == "test" or terms.role == "train"):
            shape = tuple(
                Mechanism(rate * math.sqrt(count / share), rate, count) for *_, share, rate, count in listed
            )
            mechanisms, cost, accountant = calibrate(shape, budget, privacy.delta)
            costs.append((cost, accountant))
            for (question, name, share, *_), mechanism in zip(listed, mechanisms, strict=True):
                releases[question] = Release(name, split, share, mechanism)
    accountant = " and ".join(sorted({name for _, name in costs}))
    return Plan(releases, budget, max(cost for cost, _ in costs), privacy.delta, accountant)


def histogram_rounds(protocol: Protocol) -> int:
    """Numbers that declare a range are scaled for free. Categories and images need one round."""
    columns = [column for modality in protocol.modalities.values() for column in modality.columns.values()]
    if any(not (column.levels or column.range) for column in columns):
        return HISTOGRAMS
    return int(any((m.has_features and m.frozen) or any(m.levels) for m in protocol.modalities.values()))


def clip_norm(protocol: Protocol) -> float:
    """A direct path's gradient is as long as its inputs, which grow with the root of the columns."""
    assert protocol.privacy is not None
    by_rule = CLIP_PER_COLUMN * math.sqrt(count_columns(protocol)) if protocol.model.direct else 1.0
    return protocol.privacy.clip or by_rule


def count_columns(protocol: Protocol) -> int:
    return sum(len(modality.levels) for modality in protocol.modalities.values())


def counted_columns(modality: Modality) -> list[int]:
    """The columns that the histograms count: all but the numbers that declare a range."""
    return [index for index, column in enumerate(modality.columns.values()) if not column.range]
