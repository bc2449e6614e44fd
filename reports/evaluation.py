"""An external validation as tables, as JSON and as a page."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

from fedquilt.reports.page import render
from fedquilt.reports.terminal import print_table
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.figures import FIGURES, ClassPerformance, Performance, Validation
from fedquilt.shared_models.folders import REPORT
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.storage import write_json, write_whole

FORMAT = 1
OF_A_CLASS = ("auc", "average_precision", "sensitivity", "specificity")
WITHOUT_INTERVALS = ("ece", "average_precision")
MOST_PRINTED = 40
# A page gets passed on, so it leaves out each way in which a note lists subjects.
ID_LISTS = re.compile(
    r"""(?: (?<=\d\ id) | (?<=\d\ ids) ) \ \(.*\)             # 2 ids ('a', 'b')
    | (?<=class\ shares\ in\ training) :.* (?=\.$)            # the subjects with no modality
    | (?<=so\ left\ out) :(?!\ [\d,]+\ ids?\ \() .* (?=\.$)   # stray files, which may be named by id""",
    re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True)
class Evaluation:
    model: Model
    figures: Validation
    predictions: pd.DataFrame | None = None  # each subject's, where the data was on this machine

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for all subjects, then for each subgroup and each combination of modalities."""
        rows = [
            group | _cells(each, FIGURES) | {"estimated": each.estimated} for group, each in self._groups()
        ]
        return _frame(rows, FIGURES)

    @cached_property
    def classes(self) -> pd.DataFrame:
        """A row for each group of `table` and each class, against the rest."""
        rows = [
            group | {"class": name} | _cells(each.classes.get(name, ClassPerformance()), OF_A_CLASS)
            for group, each in self._groups()
            for name in self.figures.classes
        ]
        return _frame(rows, OF_A_CLASS)

    def save(self, folder: Path) -> None:
        content = TypeAdapter(Validation).dump_python(self.figures)
        write_json(folder / "evaluation.json", {"format": FORMAT, "study": self.model.study.name, **content})
        write_table(self.table, folder / "metrics.csv")
        write_table(self.classes, folder / "classes.csv")
        if self.predictions is not None:
            write_table(self.predictions, folder / "predictions.csv")
        notes = [ID_LISTS.sub("", note) for note in self.figures.notes]
        write_whole(
            folder / REPORT, render("evaluation.html", figures=self.figures, model=self.model, notes=notes)
        )

    def _groups(self) -> Iterator[tuple[dict[str, str], Performance]]:
        yield {"by": "all", "group": "all"}, self.figures.overall
        for column, groups in self.figures.subgroups.items():
            yield from (({"by": column, "group": name}, each) for name, each in groups.items())
        for each in self.figures.combinations:
            name = "(other)" if each.modalities is None else "|".join(each.modalities) or "(none)"
            yield {"by": "modalities", "group": name}, each.performance


def print_evaluation(evaluation: Evaluation, folder: Path) -> None:
    table = evaluation.table
    shown = table[table["by"] != "modalities"].head(MOST_PRINTED)
    intervals = [
        None if pd.isna(low) else f"{low:.3f} to {high:.3f}"
        for low, high in zip(shown["auc_low"], shown["auc_high"], strict=True)
    ]
    shown = shown[["by", "group", "subjects", "auc", "accuracy", "sensitivity", "specificity", "brier"]]
    shown.insert(4, "95% interval", pd.Series(intervals, shown.index, dtype=object))
    remark = ", as estimated from the sites' sums" if evaluation.figures.overall.estimated else ""
    print_table(f"{evaluation.model.study.name}: labelled subjects{remark}", shown)
    print(f"The page is {folder / REPORT}, and its tables are beside it.")


def _cells(found: Performance | ClassPerformance, names: Sequence[str]) -> dict[str, Any]:
    cells: dict[str, Any] = {"subjects": found.subjects}
    for name in names:
        cells[name] = getattr(found, name)
        if name not in WITHOUT_INTERVALS:
            cells[f"{name}_low"], cells[f"{name}_high"] = found.intervals.get(name, (None, None))
    return cells


def _frame(rows: list[dict[str, Any]], names: tuple[str, ...]) -> pd.DataFrame:
    numbers = {column: "float64" for column in rows[0] if column.startswith(names)}
    return pd.DataFrame(rows).astype(numbers | {"subjects": "Int64"})
