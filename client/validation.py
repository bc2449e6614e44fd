"""A saved model's exact figures on a new labelled cohort."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.client.data.labelled import Labelled
from fedquilt.client.prediction import Predictor
from fedquilt.shared_models.csv_files import read_written
from fedquilt.shared_models.errors import listing
from fedquilt.shared_models.figures import Validation
from fedquilt.shared_models.folders import RUN_RECORD, SUBJECT_TABLE
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.outcomes import Outcomes
from fedquilt.shared_models.saved_model import Model


def validate(model: Model, labelled: Labelled, folder: Path | None = None) -> tuple[Validation, pd.DataFrame]:
    """The figures, and each subject's label and prediction. `folder` is where the model was loaded from."""
    cohort, classes = labelled.cohort, np.array(model.study.classes, dtype=object)
    prediction, labels = Predictor(model).predict(cohort), cohort.roster.labels
    outcomes = Outcomes(model, softmax(prediction.logits), labels, cohort.roster.patients, cohort.present)
    subgroups = {
        column: {name: outcomes.performance(groups.codes == at) for at, name in enumerate(groups.categories)}
        for column, groups in labelled.subgroups.items()
    }
    table = prediction.table.copy()
    table.insert(1, "label", classes[labels])
    notes = (*labelled.notes, *prediction.notes, *_absent_classes(classes, labels))
    figures = Validation(
        model.study.classes,
        "exact",
        outcomes.performance(),
        subgroups,
        outcomes.combinations(),
        model.fit.threshold,
        notes if folder is None else notes + _fitted_on(folder, table),
    )
    return figures, table


def _absent_classes(classes: np.ndarray, labels: np.ndarray) -> list[str]:
    found = np.unique(labels)
    if len(found) == 1:
        return [f"Every subject is '{classes[found[0]]}', so there is no AUC, ROC or precision-recall curve."]
    absent = np.delete(classes, found)
    note = f"No subject is of these classes, so AUC and sensitivity leave them out: {listing(absent)}."
    return [note] if len(absent) else []


def _fitted_on(folder: Path, predictions: pd.DataFrame) -> tuple[str, ...]:
    """A note on the subjects that the model was fitted on, if it still lies in its simulation's folder."""
    runs = (run for run in (folder, folder.resolve().parent) if (run / RUN_RECORD).is_file())
    try:
        known = read_written(next(runs) / SUBJECT_TABLE)
        fitted = known.loc[known["split"] != "test", ["subject_id", "label"]]
    except (StopIteration, OSError, KeyError, ValueError):
        return ()
    count = len(predictions[["subject_id", "label"]].merge(fitted))
    note = (
        f"{count:,} of these {len(predictions):,} subjects have the id and label of one that the model was "
        "fitted on. If they are the same people, the figures overstate it."
    )
    return (note,) if count else ()
