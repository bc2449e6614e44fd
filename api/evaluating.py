"""`evaluate` as a function. Heavy libraries are imported late, as in `commands`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedquilt.arguments import Settings, as_mapping, as_model, as_source, reporting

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
    from fedquilt.reports.evaluation import Evaluation
    from fedquilt.shared_models.storage import require_free

    source = as_source(data)
    folder = Path(model) if isinstance(model, Path | str) else None
    model = as_model(model)
    if out is not None:
        require_free(Path(out))
    labelled = read_labelled(source, model.study, [by] if isinstance(by, str) else by, as_mapping(mapping))

    from fedquilt.client.validation import validate

    with reporting(progress) as reporter:
        evaluation = Evaluation(model, *validate(model, labelled, folder))
        reporter.note(*evaluation.figures.notes)
    if out is not None:
        evaluation.save(Path(out))
    return evaluation
