"""What a column or a label seems to be, for a draft. Nothing rare and no statistic is written down."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import EMPTY_WORDS, MISSING_WORDS, among, distinct, meaning
from fedquilt.client.data.numerals import is_ambiguous, parse_numbers
from fedquilt.client.data.tables import Table, bare, quoted
from fedquilt.shared_models.study import Column, fold
from fedquilt.shared_models.study.columns import MOST_CATEGORIES

FEWEST_PATIENTS = 10
_MOST_NUMERIC_CATEGORIES = 10
_CATEGORY_MARKERS = ("?", ".")
_NUMBER_MARKERS = (
    *_CATEGORY_MARKERS,
    "-",
    "--",
    "\u2013",
    "\u2014",
    "missing",
    "unknown",
    "nd",
    "n.a.",
    "not done",
)
_NUMBER_CODES = (-99999, -9999, -999)
_LAYOUT_COLUMNS = frozenset({"label", "site", "split"})
_IDENTIFIER = re.compile(
    r"(.*[ _.-])?(id|mrn|ssn|uuid|guid)|(pt|r|patient|sample|record|visit)id|unnamed: \d+"
    r"|(patient|subject|record|nhs|hospital|phone)[ _.-]?(no|number)"
    r"|((first|last|full|patient|sur)[ _.-]?)?name|phone|e-?mail"
)
_DATE_NAME = re.compile(r"(.*[ _.-])?(date|dob)|(birth|exam|visit)date|date[ _.-]of[ _.-].*")
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?|\d{1,2}[- ]?[A-Za-z]{3,9}[- ]?\d{2,4}")
_NEGATIVE = re.compile(
    r"(no|non|not|without)([ _-].*)?|n|-|0|false|neg(ative)?|none|absent|normal|healthy|benign"
    r"|(healthy[ _-])?controls?|ctrl|cn|hc|unaffected|alive|survived|survivor"
)


@dataclass(frozen=True)
class Guess:
    """A column's declaration, or None where it is left out, and what the user should know of it."""

    column: Column | None
    remark: str = ""


def guess_classes(cells: np.ndarray) -> list[str]:
    """The labels in sorted order, except that of two an evidently negative one comes first."""
    classes = _spellings(cells[~among(cells, EMPTY_WORDS)])[1]
    negative = [meaning(name) == 0 or bool(_NEGATIVE.fullmatch(fold(name))) for name in classes]
    return classes[::-1] if negative == [False, True] else classes


def guess_column(table: Table, at: int, patients: np.ndarray, mark: str | None) -> Guess:
    """Declare one column. `patients` has an integer per row, the same for the rows of one patient."""
    name, cells = fold(table.header[at]), table.text(at)
    if bare(name) in _LAYOUT_COLUMNS:
        return Guess(None, "left out, as belonging in subjects.csv")
    if _IDENTIFIER.fullmatch(name) or np.array_equal(cells, table.text(table.id_column)):
        return Guess(None, "left out, as identifiers")
    values = parse_numbers(cells, mark)
    unread = np.flatnonzero(np.isnan(values) & (cells != ""))
    words = unread[~among(cells[unread], (*MISSING_WORDS, *_NUMBER_MARKERS))]
    numbers = values[~np.isnan(values)]
    if not len(words) and not len(numbers):
        return Guess(None, "left out, as empty")
    codes, spelt = distinct(cells[words])
    dates = np.array([bool(_DATE.fullmatch(cell)) for cell in spelt], bool)[codes].sum()
    if _DATE_NAME.fullmatch(name) or 2 * dates > len(words) + len(numbers):
        return Guess(None, "left out, as dates")
    ambiguous = np.array([is_ambiguous(cell) for cell in spelt], bool)[codes]
    if not _is_numeric(numbers, codes[~ambiguous], int(ambiguous.sum())):
        return _guess_categories(cells, patients)
    declared = [str(code) for code in _NUMBER_CODES if code in numbers]
    declared = declared if np.isin(numbers[numbers < 0], _NUMBER_CODES).all() else []
    column = Column(missing=(*_found(cells[unread], _NUMBER_MARKERS), *declared))
    if len(words):
        stray = f"{quoted(cells[words[0]])} in row {table.rows[words[0]]}"
        return Guess(
            column, f"taken for numbers, but {stray} is not one. Mend it, or list it under 'missing'"
        )
    return Guess(column, f"{' and '.join(declared)} is taken for a missing value" if declared else "")


def _is_numeric(numbers: np.ndarray, words: np.ndarray, ambiguous: int) -> bool:
    """Numbers with some stray text are numbers. A few codes beside a common word, as 0, 1, 2+, are not."""
    if not len(words):
        return True
    if len(np.unique(numbers)) + ambiguous > _MOST_NUMERIC_CATEGORIES:
        return 4 * (len(numbers) + ambiguous) >= len(words)
    rare = np.bincount(words).max() < max(FEWEST_PATIENTS, len(numbers) / 100)
    return bool(rare and len(numbers) + ambiguous > len(words))


def _guess_categories(cells: np.ndarray, patients: np.ndarray) -> Guess:
    markers = (*_CATEGORY_MARKERS, *map(str, _NUMBER_CODES))
    filled = ~among(cells, (*EMPTY_WORDS, *markers))
    codes, names = _spellings(cells[filled])
    holders = pd.Series(patients[filled]).groupby(codes).nunique().to_numpy()
    common = holders >= FEWEST_PATIENTS
    if common[codes].mean() < 0.5 or common.sum() > MOST_CATEGORIES:
        return Guess(
            None, f"left out, as free text or as words that fewer than {FEWEST_PATIENTS} patients share"
        )
    categories = tuple(name for name, kept in zip(names, common, strict=True) if kept)
    missing = _found(cells[~filled], markers)
    return Guess(Column(categories=categories, other=not common.all(), missing=missing))


def _found(cells: np.ndarray, markers: tuple[str, ...]) -> tuple[str, ...]:
    seen = set(map(fold, distinct(cells)[1]))
    return tuple(marker for marker in markers if marker in seen)


def _spellings(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each cell's category, and the sorted categories, each in its most common spelling."""
    codes, found = distinct(cells)
    counts = dict(zip(found, np.bincount(codes).tolist(), strict=True))
    meanings = {cell: meaning(cell) for cell in found}
    names: dict[str | float, str] = {}
    for cell in sorted(found, key=lambda cell: (-counts[cell], cell)):
        names.setdefault(meanings[cell], " ".join(cell.split()))
    order = sorted(names, key=lambda key: (isinstance(key, str), key))
    place = {key: index for index, key in enumerate(order)}
    return np.array([place[meanings[cell]] for cell in found], int)[codes], [names[key] for key in order]
