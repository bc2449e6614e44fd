"""`evaluate` as a function. Heavy libraries are imported late, as in `commands`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fedquilt.commands import Settings, _reporting
from fedquilt.shared_models.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from fedquilt.reports.evaluation import Evaluation
    from fedquilt.shared_models.saved_model import Model


def evaluate(
    model: Model | Path | str,
    data: Path | str | Mapping[str, pd.DataFrame],
    out: Path | str | None = None,
    *,
    by: Sequence[str] = (),
    mapping: Settings | Path | str | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score a saved model on every labelled subject of a folder, or of DataFrames by name with `subjects`.

    `by` names columns of the subjects or of a modality, for subgroups beside the sites. The result's `table`,
    `classes` and `predictions` are DataFrames. `out` is a new folder for them, and for a page.
    `mapping` says how the files are read, in place of the study's.
    """
    from fedquilt.client.data.labelled import read_labelled
    from fedquilt.client.data.mapping import load_mapping
    from fedquilt.reports.evaluation import Evaluation
    from fedquilt.shared_models.saved_model import Model
    from fedquilt.shared_models.storage import require_free

    if not isinstance(data, Path | str | Mapping):
        raise UserError('Give a folder, or DataFrames by name, such as {"subjects": labels, "labs": frame}.')
    folder = None if isinstance(model, Model) else Path(model)
    model = model if isinstance(model, Model) else Model.load(model)
    if out is not None:
        require_free(Path(out))
    source, own = (
        Path(data) if isinstance(data, str) else data,
        None if mapping is None else load_mapping(mapping),
    )
    labelled = read_labelled(source, model.study, [by] if isinstance(by, str) else by, own)

    from fedquilt.client.validation import validate

    with _reporting(progress) as reporter:
        figures, predictions = validate(model, labelled)
        notes = figures.notes + (() if folder is None else _fitted_on(folder, predictions))
        evaluation = Evaluation(model, replace(figures, notes=notes), predictions)
        reporter.note(*evaluation.figures.notes)
    if out is not None:
        evaluation.save(Path(out))
    return evaluation


def _fitted_on(folder: Path, predictions: pd.DataFrame) -> tuple[str, ...]:
    """A note on the subjects that the model was fitted on, if it still lies in its simulation's folder."""
    import pandas as pd

    from fedquilt.shared_models.folders import RUN_RECORD

    runs = (run for run in (folder, folder.resolve().parent) if (run / RUN_RECORD).is_file())
    try:
        known = pd.read_csv(next(runs) / "subjects.csv", dtype=str, keep_default_na=False)
        fitted = known.loc[known["split"] != "test", ["subject_id", "label"]]
    except (StopIteration, OSError, KeyError, ValueError):
        return ()
    count = len(predictions[["subject_id", "label"]].merge(fitted))
    note = (
        f"{count:,} of these {len(predictions):,} subjects have the id and label of one that the model was "
        "fitted on. If they are the same people, the figures overstate it."
    )
    return (note,) if count else ()
