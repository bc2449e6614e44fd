"""Tables for the terminal. Users' names are never read as markup."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from fedquilt.reports import tables
from fedquilt.shared_models.folders import REPORT

if TYPE_CHECKING:
    from fedquilt.shared_models.saved_model import Model

HEADINGS = tables.HEADINGS | {
    "training_subjects": "train",
    "lower_bound": "lower bound",
    "ceiling": "most it could show",
}
WIDTH_WHEN_PIPED = 200


def print_table(title: str, frame: pd.DataFrame) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, column in frame.items():
        numeric = pd.api.types.is_numeric_dtype(column)
        table.add_column(
            HEADINGS.get(str(name), str(name)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in frame.itertuples(index=False):
        table.add_row(*map(_cell, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = WIDTH_WHEN_PIPED
    console.print(title, style="bold")
    console.print(table)
    console.print()


def print_run(model: "Model", metrics: Mapping[str, Any], folder: Path) -> None:
    print_table(f"{model.study.name}: test subjects, after {metrics['rounds']} rounds", site_summary(metrics))
    if model.fit.threshold is not None:
        print(
            f"'{model.study.classes[1]}' is predicted from a probability of {model.fit.threshold:.3g} up, "
            f"for a target sensitivity of {model.study.calibration.sensitivity:g}."
        )
    for note in run_notes(metrics):
        print(f"Note: {note}")
    print_report(folder)
    print(f"The model is in {folder / 'model'}")


def print_report(folder: Path) -> None:
    if (folder / REPORT).is_file():
        print(f"The report is {folder / REPORT}")


def site_summary(metrics: Mapping[str, Any]) -> pd.DataFrame:
    """A row per site of a run's `metrics.json`, and one for all sites."""
    sites = metrics["sites"]
    overall = metrics["test"] | {"training_subjects": sum(s["training_subjects"] for s in sites.values())}
    rows = [
        {"site": name, **row, "test": row["subjects"], "modalities": ", ".join(row.get("modalities", ()))}
        for name, row in (*sites.items(), ("all sites", overall))
    ]
    return pd.DataFrame(rows)[
        ["site", "training_subjects", "test", "auc", "accuracy", "macro_f1", "modalities"]
    ]


def run_notes(metrics: Mapping[str, Any]) -> list[str]:
    """What limits a finished run's model."""
    notes = training_notes(metrics)
    if privacy := metrics["privacy"]:
        budget = f"epsilon {privacy['epsilon']:.3g} at most per site, delta {privacy['delta']:g}"
        claim = (
            f"Private: {budget}."
            if privacy["guarantee"]
            else f"No guarantee, since --seed fixed the noise ({budget})."
        )
        exact = " The figures above are exact, and outside the guarantee." if "released" in metrics else ""
        notes.append(f"{claim}{exact} privacy.txt has the statement.")
    elif metrics["test"].get("estimated"):
        notes.append(
            "The test figures are estimates from smoothed sums. They leave out a class at any site where it "
            "has fewer test patients than the smallest group, which can flatter the model."
        )
    return notes


def training_notes(metrics: Mapping[str, Any]) -> list[str]:
    notes = [
        f"{site} was left out of {row['rounds_left_out']} rounds. history.csv says which."
        for site, row in metrics["sites"].items()
        if row["rounds_left_out"]
    ]
    if untrained := metrics["untrained_modalities"]:
        notes.append(f"No site trained on {', '.join(untrained)}, so the model ignores that.")
    if apart := metrics["never_together"]:
        pairs = "; ".join(" and ".join(pair) for pair in apart)
        notes.append(f"Never measured together, so neither is learned from the other: {pairs}.")
    return notes


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
