"""Each command as a function. Heavy libraries are imported late, so that start-up pays only for what runs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedquilt.shared_models.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from fedquilt.client.prediction import Prediction
    from fedquilt.reports.progress import Progress
    from fedquilt.shared_models.saved_model import Model
    from fedquilt.shared_models.study import Study
    from fedquilt.simulations.inspection import Inspection
    from fedquilt.simulations.run import Run

Settings = Mapping[str, Any]
Code = Callable[..., Any]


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
    from fedquilt.client.data.mapping import load_mapping
    from fedquilt.shared_models.storage import write_whole

    out = Path(out)
    if out.exists():
        raise UserError(f"{out} exists. Give another --out, or remove it first.")
    if sum(each is not None for each in (layout, mapping, dictionary)) > 1:
        raise UserError("Give only one of --layout, --mapping and --dictionary.")
    with _reporting(progress) as reporter:
        if dictionary is not None:
            outline = dictionary_outline(Path(dictionary))
            outline.data = None if data is None else Path(data)
            text, notes = outline.as_yaml(out), tuple(outline.notes)
        elif data is None:
            raise UserError("Give a data folder, or --dictionary FILE.")
        elif layout is not None:
            text, notes = completed(layout_outline(layout, Path(data)), out)
        else:
            text, notes = draft_study(Path(data), out, None if mapping is None else load_mapping(mapping))
        reporter.note(*notes)
    write_whole(out, text)
    return _study(out, None)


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

    _check_seed(seed)
    return write_template(_study(study, settings), Path(out), subjects, seed)


def check(study: Study | Path | str, *, settings: Settings | None = None) -> Inspection:
    """Read all of a study's data and train nothing. Gives the coverage, class counts and notes."""
    from fedquilt.simulations.budgets import check_budgets
    from fedquilt.simulations.inspection import inspect
    from fedquilt.simulations.partition import load_sites

    study = _study(study, settings)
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
    settings = _with_own(settings, network, aggregation)
    _check_seed(seed)
    given = None if study is None else _study(study, settings)

    from fedquilt.simulations.launch import launch

    with _reporting(progress) as reporter:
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
    from fedquilt.client.data.mapping import load_mapping
    from fedquilt.client.data.outputs import check_map_folder, check_outputs
    from fedquilt.client.data.reader import read_for_prediction
    from fedquilt.shared_models.csv_files import write_parts
    from fedquilt.shared_models.saved_model import Model

    if not isinstance(data, Path | str | Mapping):
        raise UserError('Give a folder, or a DataFrame per modality, such as {"labs": frame}.')
    model = model if isinstance(model, Model) else Model.load(model)
    check_outputs({"prediction": out, "source": evidence})
    if maps is not None:
        check_map_folder(Path(maps), model.study)
    own = None if mapping is None else load_mapping(mapping)
    cohort = read_for_prediction(Path(data) if isinstance(data, str) else data, model.study, mapping=own)

    from fedquilt.client.prediction import Predictor

    with _reporting(progress) as reporter:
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
    study = _study(study, settings)

    from fedquilt.simulations.audit import run_audit

    with _reporting(progress) as reporter:
        return run_audit(study, Path(out), reporter)


def _check_seed(seed: int | None) -> None:
    if seed is not None and not 0 <= seed < 2**32:
        raise UserError(f"The seed {seed} is out of range. Give one from 0 to {2**32 - 1}.")


def _with_own(settings: Settings | None, network: Code | None, aggregation: Code | None) -> Settings:
    from fedquilt.shared_models.study.own import Own

    given = {"model.name": network, "federation.aggregation": aggregation}
    own = {key: Own.of(code) if callable(code) else code for key, code in given.items() if code is not None}
    return {**(settings or {}), **own}


def _study(study: Study | Path | str, settings: Settings | None) -> Study:
    from fedquilt.shared_models.study import Study, load_study, vary

    return vary(study, settings or {}) if isinstance(study, Study) else load_study(study, settings)


@contextmanager
def _reporting(shown: bool) -> Iterator[Progress]:
    """Notes that are not shown with the progress bars become warnings, so that none is lost."""
    from fedquilt.reports.progress import Progress

    with Progress(shown) as progress:
        yield progress
    for note in () if shown else progress.notes:
        warnings.warn(note, stacklevel=4)
