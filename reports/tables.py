"""Results as a paper prints them, in Markdown and LaTeX. Users' text stays text in both."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from fedquilt.shared_models.storage import write_whole

HEADINGS = {
    "auc": "AUC",
    "within_site_auc": "within-site AUC",
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "brier": "Brier",
    "ece": "ECE",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
}
BRIEF = ("auc", "within_site_auc", "accuracy", "brier")
INTERVALS = "with 95% intervals from a bootstrap over patients and seeds"
_LATEX = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
}


@dataclass(frozen=True)
class Table:
    caption: str
    cells: pd.DataFrame  # text
    names: int  # how many columns, from the left, name the row; the rest are figures

    @property
    def markdown(self) -> str:
        header, *body = ([*map(_in_markdown, row)] for row in self._rows)
        rule = ["---"] * self.names + ["---:"] * (len(header) - self.names)
        lines = (f"| {' | '.join(row)} |\n" for row in (header, rule, *body))
        return f"{_in_markdown(self.caption)}\n\n{''.join(lines)}"

    @property
    def latex(self) -> str:
        """A float that needs the packages booktabs and graphicx, and shrinks if it is too wide."""
        # The braces keep a row that starts with [ or * from being read as an option of the line before.
        header, *body = ("{}" + " & ".join(map(_in_latex, row)) + r" \\" for row in self._rows)
        columns = "l" * self.names + "r" * (self.cells.shape[1] - self.names)
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_in_latex(self.caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            *(r"\end{tabular}}", r"\end{table}"),
        ]
        return "\n".join(lines) + "\n"

    @property
    def _rows(self) -> list[list[str]]:
        return [list(self.cells.columns), *self.cells.to_numpy().tolist()]


def in_brief(tables: Mapping[str, Table]) -> Iterator[Table]:
    """For a terminal: those that have rows, with the few figures that fit its width."""
    others = set(HEADINGS.values()) - {HEADINGS[name] for name in BRIEF}
    for table in tables.values():
        if len(table.cells):
            yield replace(table, cells=table.cells[[name for name in table.cells if name not in others]])


def write_tables(tables: Mapping[str, Table], folder: Path) -> None:
    """A table without rows has no files, so an earlier one of its name is removed."""
    for name, table in tables.items():
        for suffix, text in ("md", table.markdown), ("tex", table.latex):
            if len(table.cells):
                write_whole(folder / f"{name}.{suffix}", text)
            else:
                (folder / f"{name}.{suffix}").unlink(missing_ok=True)


def comparison_tables(
    table: pd.DataFrame,
    differences: pd.DataFrame,
    variants: pd.DataFrame,
    gains: pd.DataFrame,
    reference: str,
) -> dict[str, Table]:
    keys, first = _up_to(table, "method"), next(iter(variants["reference"]), "")
    return {
        "comparison": _figures(
            f"Test subjects, as means over folds and seeds, {INTERVALS}.",
            table,
            keys + ["epsilon"] * ("epsilon" in table),
        ),
        "differences": _wide(f"Each method less {reference}, paired, {INTERVALS}.", differences, keys),
        "variants": _wide(f"Each variant less {first}, paired, {INTERVALS}.", variants, keys),
        "gains": gains_table(
            f"Each site's gain in AUC from joining, paired, {INTERVALS}.",
            gains[gains["metric"] == "auc"],
            [*keys[:-1], "site", "subjects"],
        ),
    }


def sweep_tables(overall: pd.DataFrame) -> dict[str, Table]:
    table = overall.rename(columns={"low": "auc_low", "high": "auc_high"})
    return {"sweep": _figures("Test AUC, with 95% intervals over the runs.", table, _up_to(table, "runs"))}


def gains_table(caption: str, gains: pd.DataFrame, keys: list[str]) -> Table:
    rows = [
        [*_names(row, keys), _figure(row["joined"]), _figure(row["alone"]), _gap(row, "gain")]
        for row in gains.to_dict("records")
    ]
    return Table(caption, pd.DataFrame(rows, columns=[*keys, "federated", "alone", "gain"]), len(keys))


def _figures(caption: str, table: pd.DataFrame, keys: list[str]) -> Table:
    shown = [name for name in HEADINGS if name in table]
    rows = [
        _names(row, keys)
        + [_figure(row[name], row.get(f"{name}_low"), row.get(f"{name}_high")) for name in shown]
        for row in table.to_dict("records")
    ]
    return Table(caption, pd.DataFrame(rows, columns=[*keys, *(HEADINGS[name] for name in shown)]), len(keys))


def _wide(caption: str, differences: pd.DataFrame, keys: list[str]) -> Table:
    """From a row per metric to a column per metric."""
    shown = [name for name in HEADINGS if name in set(differences["metric"])]
    cells: dict[tuple[str, ...], dict[str, str]] = {}
    for row in differences.to_dict("records"):
        cells.setdefault(tuple(_names(row, keys)), {})[row["metric"]] = _gap(row, "difference")
    rows = [[*names, *(found[name] for name in shown)] for names, found in cells.items()]
    return Table(caption, pd.DataFrame(rows, columns=[*keys, *(HEADINGS[name] for name in shown)]), len(keys))


def _up_to(table: pd.DataFrame, last: str) -> list[str]:
    return list(table)[: list(table).index(last) + 1]  # type: ignore[return-value]


def _names(row: Mapping[Any, Any], keys: list[str]) -> list[str]:
    cells = (HEADINGS[row[key]] if key == "metric" else row[key] for key in keys)
    return [f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in cells]


def _gap(row: Mapping[Any, Any], column: str) -> str:
    return _figure(row[column], row["low"], row["high"], form="+z.3f")


def _figure(value: float, low: Any = None, high: Any = None, form: str = ".3f") -> str:
    if pd.isna(value):
        return "-"
    interval = "" if pd.isna(low) else f" ({low:{form}}, {high:{form}})"
    return f"{value:{form}}{interval}".replace("-", "−")


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _in_markdown(text: str) -> str:
    """A colon or dot is escaped only where it would make a link of an address."""
    return re.sub(r"[\\`*_\[\]<>|&~$#@!]|:(?=//)|(?<=www)\.", r"\\\g<0>", _one_line(text))


def _in_latex(text: str) -> str:
    escaped = "".join(_LATEX.get(c, c) for c in _one_line(text))
    return re.sub("-(?=-)", "-{}", escaped)
