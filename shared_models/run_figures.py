"""A run's figures on disk. Loading them imports neither torch nor Flower."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from fedquilt.shared_models.csv_files import as_written
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.figures import Coverage, Performance, RunFigures, Step
from fedquilt.shared_models.folders import HISTORY, METRICS, METRICS_FORMAT, SUBJECT_TABLE
from fedquilt.shared_models.performance import exact_performance
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.storage import read_json, write_json
from fedquilt.shared_models.study import Protocol

FORMAT = 1
FILE = "figures.json"


def save_figures(figures: RunFigures, folder: Path) -> None:
    write_json(folder / FILE, {"format": FORMAT, **TypeAdapter(RunFigures).dump_python(figures)})


def load_figures(folder: Path | str) -> RunFigures:
    """The figures of a finished run. One without `figures.json` has those that its other files allow."""
    folder = Path(folder)
    if not (folder / METRICS).is_file():
        raise UserError(f"{folder} holds no {METRICS}. Give the folder of a finished run.")
    try:
        if (folder / FILE).is_file():
            return TypeAdapter(RunFigures).validate_python(read_json(folder / FILE, FORMAT))
        return replace(_from_metrics(folder), history=_history(folder / HISTORY))
    except (KeyError, ValueError, TypeError, AttributeError, OSError) as error:
        raise UserError(f"The results in {folder} are damaged. Restore them from a copy.") from error


def by_terms(protocol: Protocol, site: str, modality: str) -> bool:
    """Whether the study's terms withhold a modality at a site."""
    listed = protocol.terms(site).modalities
    return listed is not None and modality not in listed


def _history(path: Path) -> tuple[Step, ...]:
    table = pd.read_csv(path, usecols=[each.name for each in fields(Step)])
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return TypeAdapter(tuple[Step, ...]).validate_python(rows)


def _from_metrics(folder: Path) -> RunFigures:
    model, metrics = Model.load(folder), read_json(folder / METRICS, METRICS_FORMAT)
    study, private = model.study, model.privacy is not None

    def performance(row: dict[str, Any]) -> Performance:
        known = {each.name: row[each.name] for each in fields(Performance) if each.name in row}
        return TypeAdapter(Performance).validate_python(known)

    def coverage(site: str, name: str) -> Coverage:
        if by_terms(study, site, name):
            return Coverage("terms")
        if name in metrics["sites"][site]["modalities"]:
            return Coverage("unknown" if private else "measured")
        return Coverage("unknown")

    def summarised(part: dict[str, Any]) -> RunFigures:
        return RunFigures(
            tuple(study.classes),
            tuple(study.modalities),
            "noised" if private else "released",
            performance(part["test"]),
            {site: performance(row) for site, row in part["sites"].items()},
            coverage={site: {m: coverage(site, m) for m in study.modalities} for site in part["sites"]},
        )

    figures = summarised(metrics)
    if "released" in metrics:
        figures = replace(figures, basis="exact", released=summarised(metrics["released"]))
    return _with_subjects(figures, folder / SUBJECT_TABLE) if (folder / SUBJECT_TABLE).is_file() else figures


def _with_subjects(figures: RunFigures, path: Path) -> RunFigures:
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    tested = table[table["split"] == "test"]

    def named(column: str, name: str) -> np.ndarray:
        return tested[column].isin([as_written(name)]).to_numpy()

    probabilities = tested.iloc[:, -len(figures.classes) :].to_numpy(float)
    labels = np.column_stack([named("label", name) for name in figures.classes]).argmax(1)

    def performance(rows: np.ndarray | slice) -> Performance:
        return exact_performance(figures.classes, probabilities[rows], labels[rows])

    sites = {site: performance(named("site", site)) for site in figures.sites}
    return replace(figures, basis="exact", overall=performance(slice(None)), sites=sites)
