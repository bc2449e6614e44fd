"""An experiment's folder, read back for its report."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from fedquilt.reports.provenance import is_synthetic, settings
from fedquilt.shared_models.csv_files import read_written
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.folders import EXPERIMENT_FORMAT, EXPERIMENT_RECORD
from fedquilt.shared_models.storage import read_json

Row = Mapping[Any, Any]

MAIN_TABLES = {"compare": "comparison", "sweep": "summary"}
NAMES = ("method", "site", "reference", "metric")


@dataclass(frozen=True)
class Experiment:
    """The record of format 1 has only `format` and `trials`, and its tables have no paired intervals."""

    folder: Path
    record: dict[str, Any]
    kind: str
    main: pd.DataFrame

    @classmethod
    def open(cls, folder: Path) -> Self:
        record = read_json(folder / EXPERIMENT_RECORD, EXPERIMENT_FORMAT)
        files = {kind: folder / f"{name}.csv" for kind, name in MAIN_TABLES.items()}
        written = {kind: file.stat().st_mtime for kind, file in files.items() if file.is_file()}
        kind = record.get("kind") or max(written, key=written.__getitem__, default="")
        main = _read(files[kind]) if kind in written else None
        if main is None or set(main["method"]) != set(record.get("methods", main["method"])):
            raise UserError(
                f"The experiment in {folder} is not finished. Run its command again to resume it."
            )
        return cls(folder, record, kind, main)

    @property
    def varied(self) -> list[str]:
        return _varied(self.main)

    @property
    def name(self) -> str:
        return self.record["study"]["name"] if "study" in self.record else self.folder.resolve().name

    @property
    def synthetic(self) -> bool:
        return "study" in self.record and is_synthetic(self.record["study"])

    @property
    def settings(self) -> dict[str, list[tuple[str, str]]]:
        return settings(self.record.get("study", {}))

    @property
    def command(self) -> str:
        """Only for a record of format 2."""
        words = [
            "fedquilt",
            self.kind,
            "STUDY",
            "--out",
            "DIR",
            "--methods",
            ",".join(self.record["methods"]),
        ]
        if self.kind == "sweep":
            words += ["--epsilon", ",".join(f"{budget:g}" for budget in self.main["epsilon"].unique())]
        else:
            words += ["--reference", self.record["reference"]]
        words += ["--folds", str(self.record["folds"]), "--seeds", str(self.record["seeds"])]
        for key in self.varied:
            words += ["--vary", f"{key}={','.join(self.main[key].unique())}"]
        return shlex.join(words)

    def rows(self, name: str, metric: str | None = None) -> Sequence[Row]:
        """Of a table, or of its one metric. A table that the folder lacks has none."""
        path = self.folder / f"{name}.csv"
        found = _read(path).to_dict("records") if path.is_file() else []
        return [row for row in found if metric is None or row["metric"] == metric]

    def variant(self, row: Row) -> str:
        return ", ".join(f"{key} = {row[key]}" for key in self.varied)

    def titled(self, title: str) -> str:
        """The title of a figure that may travel without its page."""
        return f"{self.name}{' (synthetic data)' * self.synthetic}: {title}"


def _varied(table: pd.DataFrame) -> list[str]:
    return list(table.columns[: list(table).index("method")])


def _read(path: Path) -> pd.DataFrame:
    table = read_written(path)
    names = [*_varied(table), *NAMES]
    return table.apply(
        lambda column: column if column.name in names else column.replace("", "nan").astype(float)
    )
