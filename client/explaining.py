"""Why a model predicts what it does for one subject."""

import numpy as np
import pandas as pd

from fedquilt.client.attribution import column_logits
from fedquilt.client.compute import to_batch
from fedquilt.client.data.cohort import Cohort
from fedquilt.client.prediction import Prediction, Predictor
from fedquilt.shared_models.explanation import Explanation, Picture
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study.columns import Column

OTHER = "other"
COLUMNS = ["modality", "column", "value", "unit", "status", "logit"]


def explain_subject(model: Model, one: Cohort, label: str | None = None) -> Explanation:
    """For a cohort of one subject, and a class: by default, the predicted one."""
    study, predictor = model.study, Predictor(model)
    prediction = predictor.predict(one)
    label = prediction.table["prediction"].item() if label is None else label
    index = study.classes.index(label)
    logits = column_logits(model, predictor.network, to_batch(one, study, model.fit.scalings), index)
    return Explanation(
        one.roster.ids[0],
        label,
        prediction.table,
        prediction.evidence,
        _waterfall(prediction, index),
        _columns(model, one, logits),
        _modalities(prediction, one),
        _pictures(model, one, index),
        (*one.notes, *prediction.notes),
    )


def _pictures(model: Model, one: Cohort, label: int) -> dict[str, Picture]:
    if not any(files[0] for files in one.paths.values()):
        return {}
    # These need the imaging extra.
    from fedquilt.client.images.maps import Mapper
    from fedquilt.client.images.overlays import overlay

    return {
        name: Picture(overlay(found, heated=False), overlay(found) if found.heat.any() else None)
        for name, found in Mapper(model).maps(one, 0, label).items()
    }


def _waterfall(prediction: Prediction, label: int) -> pd.DataFrame:
    """The baseline, then shared, measured and reconstructed evidence, each kind from its weightiest down."""
    classes, evidence = len(prediction.model.study.classes), prediction.evidence
    logits = evidence["logit"].to_numpy().reshape(-1, classes)
    steps = evidence.iloc[label::classes][["source", "status", "logit"]].reset_index(drop=True)
    kinds = pd.Index(["", "measured", "reconstructed"]).get_indexer(pd.Index(steps["status"]))
    order = np.lexsort((-steps["logit"].abs(), steps["source"] != "baseline", kinds))
    probabilities = softmax(logits[order].cumsum(0))[:, label]
    return steps.iloc[order].assign(probability=probabilities).reset_index(drop=True)


def _columns(model: Model, one: Cohort, logits: dict[str, np.ndarray]) -> pd.DataFrame:
    rows = []
    for name, parts in logits.items():
        declared = model.study.modalities[name].columns.items()
        for (title, column), cell, logit in zip(declared, one.values[name][0], parts, strict=True):
            rows.append((name, title, _value(column, cell), column.unit or "", _status(column, cell), logit))
    table = pd.DataFrame(rows, columns=COLUMNS, dtype=object).astype({"logit": float})
    return table.sort_values("logit", key=abs, ascending=False, kind="stable", ignore_index=True)


def _value(column: Column, cell: float) -> str | float | None:
    if np.isnan(cell):
        return None
    return float(cell) if column.categories is None else (*column.categories, OTHER)[int(cell)]


def _status(column: Column, cell: float) -> str:
    if np.isnan(cell):
        return "missing"
    return "out of range" if column.range and not column.range[0] <= cell <= column.range[1] else "measured"


def _modalities(prediction: Prediction, one: Cohort) -> pd.DataFrame:
    masks = {
        "withheld": one.roster.withheld,
        "measured": prediction.measured,
        "ignored": one.present,
        "reconstructed": prediction.reconstructed,
    }
    status = np.select([mask[0] for mask in masks.values()], list(masks), "absent")
    return pd.DataFrame({"modality": list(prediction.model.study.modalities), "status": status.tolist()})
