"""`explain` as a function. Heavy libraries are imported late, as in `commands`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fedquilt.arguments import Settings, as_mapping, as_model, as_source, reporting
from fedquilt.shared_models.errors import UserError, suggest

if TYPE_CHECKING:
    import pandas as pd

    from fedquilt.shared_models.explanation import Explanation
    from fedquilt.shared_models.saved_model import Model


def explain(
    model: Model | Path | str,
    data: Path | str | Mapping[str, pd.DataFrame],
    subject: str | int,
    out: Path | str | None = None,
    *,
    label: str | None = None,
    mapping: Settings | Path | str | None = None,
    progress: bool = False,
) -> Explanation:
    """Explain the prediction for one subject of a folder, or of DataFrames by modality.

    `label` is the class to explain, by default the predicted one. `out` is an HTML file for the page.
    `mapping` says how the files are read, in place of the study's.
    """
    from fedquilt.client.data.outputs import require_replaceable
    from fedquilt.client.data.reader import read_for_prediction
    from fedquilt.reports.patient import is_patient_page, patient_page
    from fedquilt.shared_models.storage import write_whole

    source = as_source(data)
    model = as_model(model)
    if label is not None and label not in model.study.classes:
        raise UserError(f"--label: the model has no class '{label}'. {suggest(label, model.study.classes)}")
    if out is not None:
        require_replaceable(Path(out), "page.html", is_patient_page)
    one = read_for_prediction(source, model.study, mapping=as_mapping(mapping), only=str(subject))

    from fedquilt.client.explaining import explain_subject

    with reporting(progress) as reporter:
        explanation = explain_subject(model, one, label)
        reporter.note(*explanation.notes)
    if out is not None:
        write_whole(Path(out), patient_page(model, explanation), private=True)
    return explanation
