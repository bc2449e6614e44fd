"""The page that explains one subject's prediction. It never names a withheld modality."""

import base64
from dataclasses import dataclass

import numpy as np

from fedquilt.reports.filters import percent
from fedquilt.reports.page import render
from fedquilt.shared_models.explanation import Explanation
from fedquilt.shared_models.saved_model import Model

TITLE = "FedQuilt explanation"
MOST_COLUMNS = 12
MARGIN = 0.02  # of a track, at each end
# A track spans at least this many logits, so that slight evidence looks slight.
LEAST_SPAN = 0.5


@dataclass(frozen=True)
class Track:
    """Places logits along a bar's track, as shares of it."""

    middle: float
    span: float

    @classmethod
    def holding(cls, logits: np.ndarray) -> "Track":
        return cls((logits.min() + logits.max()) / 2, max(np.ptp(logits), LEAST_SPAN))

    def at(self, logit: float) -> float:
        return float(0.5 + (1 - 2 * MARGIN) * (logit - self.middle) / self.span)


def is_patient_page(opening: bytes) -> bool:
    """Whether a file that opens with these bytes is such a page."""
    return opening.lstrip().startswith(b"<!DOCTYPE html>") and f"<title>{TITLE}: ".encode() in opening


def patient_page(model: Model, explanation: Explanation) -> str:
    row, classes = explanation.table.iloc[0], model.study.classes
    steps = explanation.waterfall.assign(end=explanation.waterfall["logit"].cumsum())
    measured = steps[steps["status"] == "measured"].round({"logit": 2})
    columns, rest = explanation.columns[:MOST_COLUMNS], explanation.columns["logit"][MOST_COLUMNS:]
    statuses = explanation.modalities.groupby("status")["modality"].agg(list).to_dict()
    return render(
        "patient.html",
        title=TITLE,
        study=model.study,
        fit=model.fit,
        subject=explanation.subject,
        label=explanation.label,
        predicted=row["prediction"],
        chances={name: row[f"p_{name}"] for name in classes},
        steps=steps.to_dict("records"),
        weightiest=max(steps[1:].to_dict("records"), key=lambda step: abs(step["logit"])),
        step_track=Track.holding(steps["end"].to_numpy()),
        favouring=measured["source"][measured["logit"] > 0].tolist(),
        opposing=measured["source"][measured["logit"] < 0].tolist(),
        columns=columns.to_dict("records"),
        column_track=Track.holding(np.append(columns["logit"], [0, rest.sum()])),
        rest=rest.tolist(),
        withheld=len(statuses.pop("withheld", ())),
        statuses=statuses,
        pictures=explanation.pictures,
        chance=_chance,
        reading=_reading,
        embedded=_embedded,
    )


def _chance(probability: float) -> str:
    """A model is never certain, so rounding must not say that it is."""
    if probability < 0.001:
        return "< 0.1%"
    return "> 99.9%" if probability > 0.999 else percent(probability, 1)


def _reading(value: str | float) -> str:
    """A category's name, or a number to six figures, with all of its whole part."""
    if isinstance(value, str):
        return value
    return format(value, "z.0f" if 1e5 <= abs(value) < 1e15 else "z.6g").replace("-", "−")


def _embedded(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
