"""Each command as a function. Heavy libraries are imported late, so that start-up pays only for what runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fedquilt.arguments import (
    Code,
    Settings,
    as_mapping,
    as_model,
    as_source,
    as_study,
    check_seed,
    reporting,
    with_own,
)
from fedquilt.shared_models.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from fedquilt.client.prediction import Prediction
    from fedquilt.shared_models.saved_model import Model
    from fedquilt.shared_models.study import Study
    from fedquilt.simulations.inspection import Inspection
    from fedquilt.simulations.run import Run


def init(
    data: Path | str | None = None,
    out: Path | str = "study.yaml",
    *,
    layout: str | None = None,
    mapping: Settings | Path | str | None = None,
    dictionary: Path | str | None = None,
    progress: bool = False,
) -> Study:
    """Draft a study, and write it to `out`.

    It comes from a `dictionary`, or from a folder: plain, in a paper's `layout`, or as a `mapping` says.
    """
    from fedquilt.client.data.dictionary import dictionary_outline
    from fedquilt.client.data.draft import completed, draft_study
    from fedquilt.client.data.layouts import layout_outline
    from fedquilt.shared_models.storage import write_whole

    out = Path(out)
    if out.exists():
        raise UserError(f"{out} exists. Give another --out, or remove it first.")
    if sum(each is not None for each in (layout, mapping, dictionary)) > 1:
        raise UserError("Give only one of --layout, --mapping and --dictionary.")
    with reporting(progress) as reporter:
        if dictionary is not None:
            outline = dictionary_outline(Path(dictionary))
            outline.data = None if data is None else Path(data)
            text, notes = outline.as_yaml(out), tuple(outline.notes)
        elif data is None:
            raise UserError("Give a data folder, or --dictionary FILE.")
        elif layout is not None:
            text, notes = completed(layout_outline(layout, Path(data)), out)
        else:
            text, notes = draft_study(Path(data), out, as_mapping(mapping))
        reporter.note(*notes)
    write_whole(out, text)
    return as_study(out, None)


def synth(
    study: Study | Path | str,
    out: Path | str,
    *,
    subjects: int | None = None,
    seed: int = 0,
    settings: Settings | None = None,
) -> Path:
    """Write a synthetic data folder of the study's shape. Gives the path of a study that reads it."""
    from fedquilt.simulations.template import write_template

    check_seed(seed)
    return write_template(as_study(study, settings), Path(out), subjects, seed)


def check(study: Study | Path | str, *, settings: Settings | None = None) -> Inspection:
    """Read all of a study's data and train nothing. Gives the coverage, class counts and notes."""
    from fedquilt.simulations.budgets import check_budgets
    from fedquilt.simulations.inspection import inspect
    from fedquilt.simulations.partition import load_sites

    study = as_study(study, settings)
    consortium = load_sites(study, encode=False)
    check_budgets(study, consortium.policies.values(), doubtful_only=True)
    return inspect(consortium, study)


def simulate(
    study: Study | Path | str | None = None,
    out: Path | str | None = None,
    *,
    seed: int | None = None,
    settings: Settings | None = None,
    network: Code | None = None,
    aggregation: Code | None = None,
    resume: bool = False,
    engine: str = "local",
    progress: bool = False,
) -> Run:
    """Train a study across simulated sites. With no study, it is the built-in synthetic one.

    `settings` changes the study by dotted key. `out` defaults to a new folder under `runs/`.
    `network` and `aggregation` are your own, as `fedquilt.own` describes them.
    """
    settings = with_own(settings, network, aggregation)
    check_seed(seed)
    given = None if study is None else as_study(study, settings)

    from fedquilt.simulations.launch import launch

    with reporting(progress) as reporter:
        return launch(given, settings, None if out is None else Path(out), seed, resume, reporter, engine)


def load_model(model: Path | str, *, network: Code | None = None) -> Model:
    """Open a saved model. One that was trained with your own `network` needs that class again."""
    from fedquilt.shared_models.saved_model import Model
    from fedquilt.shared_models.study.own import resupplied

    loaded = Model.load(model)
    return replace(loaded, study=loaded.study.with_network(resupplied(loaded.study.model.name, network)))


def predict(
    model: Model | Path | str,
    data: Path | str | Mapping[str, pd.DataFrame],
    out: Path | str | None = None,
    *,
    evidence: Path | str | None = None,
    maps: Path | str | None = None,
    mapping: Settings | Path | str | None = None,
    progress: bool = False,
) -> Prediction:
    """Predict for a folder, or for DataFrames by modality, with any subset of the model's modalities.

    The result's `table` and `evidence` are DataFrames, and are written to `out` and `evidence` if given.
    `maps` is a new folder for a Grad-CAM overlay of each image.
    `mapping` says how the files are read, in place of the study's.
    """
    from fedquilt.client.data.outputs import check_map_folder, check_outputs
    from fedquilt.client.data.reader import read_for_prediction
    from fedquilt.shared_models.csv_files import write_parts

    source = as_source(data)
    model = as_model(model)
    check_outputs({"prediction": out, "source": evidence})
    if maps is not None:
        check_map_folder(Path(maps), model.study)
    cohort = read_for_prediction(source, model.study, mapping=as_mapping(mapping))

    from fedquilt.client.prediction import Predictor

    with reporting(progress) as reporter:
        prediction = Predictor(model).predict(cohort)
        reporter.note(*cohort.notes, *prediction.notes)
        if maps is not None:
            from fedquilt.client.images.overlays import write_maps

            write_maps(
                prediction, cohort, Path(maps), lambda done: reporter.update("maps", done, len(cohort))
            )
    if out is not None:
        write_parts((batch.table for batch in prediction.batches()), Path(out))
    if evidence is not None:
        write_parts((batch.evidence for batch in prediction.batches()), Path(evidence))
    return prediction


def report(folder: Path | str) -> Path:
    """Write `report.html` in the folder of a finished run, comparison or sweep, and give its path."""
    from fedquilt.reports.reporting import write_report

    return write_report(Path(folder))


def audit(
    study: Study | Path | str, out: Path | str, *, settings: Settings | None = None, progress: bool = False
) -> pd.DataFrame:
    """Plant canaries in a study's simulated run.

    Gives each site's claimed ε beside an empirical lower bound.
    """
    study = as_study(study, settings)

    from fedquilt.simulations.audit import run_audit

    with reporting(progress) as reporter:
        return run_audit(study, Path(out), reporter)
