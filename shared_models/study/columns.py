"""The modalities of a study, and their columns."""

import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from fedquilt.shared_models.study.section import Name, Section

MOST_CATEGORIES = 1_000
STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def fold(name: str) -> str:
    """The form in which names and categories are matched: case, stray spaces and quote styles aside."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(STRAIGHT_QUOTES).split()).casefold()


def require_distinct(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if fold(name) in seen:
            raise ValueError(f"'{name}' repeats '{seen[fold(name)]}' (case and spaces aside). Keep one")
        seen[fold(name)] = name


class Column(Section):
    """A number or, where it declares `categories`, a category."""

    unit: str | None = None
    range: tuple[float, float] | None = None
    missing: tuple[Name, ...] = ()
    categories: Annotated[tuple[Name, ...], Field(max_length=MOST_CATEGORIES)] | None = None
    other: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("write the range as [lowest, highest]")
        if self.categories is None:
            if self.other:
                raise ValueError("'other' is for a column with 'categories'. Add them, or remove it")
        elif self.range:
            raise ValueError("a column has 'categories' or a 'range'. Remove one")
        elif not self.levels:
            raise ValueError("list at least one category")
        require_distinct((*(self.categories or ()), *self.missing))
        return self

    @property
    def levels(self) -> int:
        """How many codes a category has, with one for `other`. A number has none."""
        return 0 if self.categories is None else len(self.categories) + self.other


class Modality(Section):
    """A table with a row per subject. `file` defaults to `<modality>.csv`."""

    file: str | None = None
    columns: Annotated[dict[Name, Column], Field(min_length=1)]

    @field_validator("columns", mode="before")
    @classmethod
    def _names_alone(cls, columns: Any) -> Any:
        if isinstance(columns, list) and all(isinstance(name, str) for name in columns):
            require_distinct(columns)
            return dict.fromkeys(columns)
        return columns

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        require_distinct(self.columns)
        return self

    @property
    def levels(self) -> tuple[int, ...]:
        """Each column's number of category codes, with 0 for a number."""
        return tuple(column.levels for column in self.columns.values())
