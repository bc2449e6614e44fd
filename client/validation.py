"""A saved model's exact figures on a new labelled cohort."""

import numpy as np
import pandas as pd

from fedquilt.client.data.labelled import Labelled
from fedquilt.client.prediction import Predictor
from fedquilt.shared_models.errors import listing
from fedquilt.shared_models.figures import Validation
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.outcomes import Outcomes
from fedquilt.shared_models.saved_model import Model


def validate(model: Model, labelled: Labelled) -> tuple[Validation, pd.DataFrame]:
    """The figures, and each subject's label and prediction."""
    cohort, classes = labelled.cohort, np.array(model.study.classes, dtype=object)
    prediction, labels = Predictor(model).predict(cohort), cohort.roster.labels
    outcomes = Outcomes(model, softmax(prediction.logits), labels, cohort.roster.patients, cohort.present)
    subgroups = {
        column: {name: outcomes.performance(groups.codes == at) for at, name in enumerate(groups.categories)}
        for column, groups in labelled.subgroups.items()
    }
    notes = (*labelled.notes, *prediction.notes, *_absent_classes(classes, labels))
    figures = Validation(
        model.study.classes,
        "exact",
        outcomes.performance(),
        subgroups,
        outcomes.combinations(),
        model.fit.threshold,
        notes,
    )
    table = prediction.table.copy()
    table.insert(1, "label", classes[labels])
    return figures, table


def _absent_classes(classes: np.ndarray, labels: np.ndarray) -> list[str]:
    found = np.unique(labels)
    if len(found) == 1:
        return [f"Every subject is '{classes[found[0]]}', so there is no AUC, ROC or precision-recall curve."]
    absent = np.delete(classes, found)
    note = f"No subject is of these classes, so AUC and sensitivity leave them out: {listing(absent)}."
    return [note] if len(absent) else []
