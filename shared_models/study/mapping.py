"""How an export's files, ids, columns, spellings and units map to a study's. None of it is ever sent."""

import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedquilt.shared_models.study.section import Name, Section, require_known

SUBJECT_COLUMNS = ("label", "site", "patient_id", "split", "withheld")
# These describe one file, so a table that names its own file does not inherit them.
_OF_ONE_FILE = {"file", "sheet", "header", "latest", "ties"}


def _inside(path: str) -> str:
    parsed = PureWindowsPath(path)  # it knows both kinds of slash, and drives
    if parsed.anchor or ".." in parsed.parts or "\0" in path:
        raise ValueError(f"'{path}' leaves the data folder. Give a path within it, with no '..'")
    return path.replace("\\", "/")


def _one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"'{pattern}' is not a regular expression ({error}). Mend it") from error
    if groups != 1:
        raise ValueError(f"put one pair of round brackets in '{pattern}', around the part to keep")
    return pattern


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | int | float) else given


InsidePath = Annotated[Name, AfterValidator(_inside)]
Pattern = Annotated[str, AfterValidator(_one_group)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed)]


class ColumnMapping(Section):
    """Where one of the study's columns comes from. A bare name stands for `{column: NAME}`."""

    column: Name | None = None
    one_hot: Names = ()  # the cell is the name of whichever of these columns holds 1
    lists: InsidePath | None = None  # the cell is the name of the JSON list that holds the subject's id
    absent: bool = False  # the export does not have it
    pattern: Pattern | None = None
    values: dict[Name, Name | None] = Field(default_factory=dict)  # the export's spelling: the study's
    missing: Names = ()
    factor: float = 1.0  # the study's value is the export's × factor + offset
    offset: float = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(map(bool, (self.column, self.one_hot, self.lists, self.absent))) > 1:
            raise ValueError("keep only one of 'column', 'one_hot', 'lists' and 'absent'")
        if not self.factor:
            raise ValueError("a factor of 0 erases the values. Give another, or set 'absent: true'")
        return self

    @property
    def sources(self) -> tuple[str, ...]:
        """The export's columns that it names."""
        return (self.column,) if self.column else self.one_hot

    @property
    def converts(self) -> bool:
        return (self.factor, self.offset) != (1, 0)


def _named(given: Any) -> Any:
    return {"column": given} if isinstance(given, str) else given


class FileKeys(Section):
    """How files are found and read. A path may hold `*`, `{site}` and, for images, `{id}`."""

    file: Annotated[tuple[InsidePath, ...], BeforeValidator(_listed)] = ()
    sheet: Name | None = None
    header: Names = ()  # the names of the columns, for files that lack them
    id: Names = ()  # the id column: the first of these that a file has
    id_pattern: Pattern | None = None
    id_digits: Annotated[int, Field(ge=1, le=40)] | None = None
    latest: Names = ()  # of a subject's rows, keep the last by these columns
    ties: Literal["error", "last"] = "error"
    date_format: str | None = None
    missing: Names = ()


class TableMapping(FileKeys):
    """The subjects, or one modality."""

    columns: dict[Name, Annotated[ColumnMapping, BeforeValidator(_named)]] = Field(default_factory=dict)
    array: Annotated[str, Field(pattern=r"^\w[\w -]*$")] | None = None  # within each .npz file
    alleles: tuple[Name, Name] | None = None  # an h5ad's columns for the counted allele and the other
    keep: InsidePath | None = None  # a list of the variants to use


class SiteMapping(FileKeys):
    """One export. Its own keys hold for every table, and its `file` is one wide table. Empty, it is plain."""

    folder: InsidePath | None = None  # where all of the other paths start
    numbered: bool = False  # the wide table has no ids, so its rows are numbered from 0
    local_ids: bool = False  # sites reuse ids, so each id gets its site's name in front
    subjects: TableMapping = Field(default_factory=TableMapping)
    modalities: dict[Name, TableMapping] = Field(default_factory=dict)

    def table(self, modality: str | None, wide: bool = True) -> TableMapping:
        """A modality's keys or, for None, the subjects', with those that it inherits."""
        own = self.subjects if modality is None else self.modalities.get(modality) or TableMapping()
        shared = FileKeys.model_fields.keys() - (_OF_ONE_FILE if own.file or not wide else set())
        given = own.model_dump(exclude_defaults=True)
        inherited = {key: getattr(self, key) for key in shared if key not in given}
        return own.model_copy(update=inherited | {"missing": (*self.missing, *own.missing)})

    def require_fit(self, columns: Mapping[str, Mapping[str, bool]], key: str = "mapping") -> None:
        """Refuse names that the study lacks. `columns` says, by modality, whether each is a number."""
        require_known(f"{key}.modalities", self.modalities, columns)
        tables = {f"modalities.{name}": (table, columns[name]) for name, table in self.modalities.items()}
        tables["subjects"] = (self.subjects, dict.fromkeys(SUBJECT_COLUMNS, False))
        for name, (table, known) in tables.items():
            require_known(f"{key}.{name}.columns", table.columns, known)
            if words := [
                title for title, each in table.columns.items() if each.converts and not known[title]
            ]:
                raise ValueError(
                    f"{key}.{name}.columns.{words[0]}: only a number takes a factor or an offset"
                )
            if self.numbered and table.file:
                raise ValueError(f"{key}.{name}.file: rows without ids cannot be joined to another file")
        if self.numbered and (not self.file or self.id or self.latest):
            raise ValueError(f"{key}.numbered: it is for one wide 'file', with no 'id' and no 'latest'")


class StudyMapping(SiteMapping):
    """The export that a simulation reads, and what differs at some of its sites."""

    sites: dict[Name, SiteMapping] = Field(default_factory=dict)

    def at(self, site: str) -> SiteMapping:
        """The site's keys over the common ones. A column's keys are replaced as a whole."""
        common = self.model_dump(exclude_defaults=True, exclude={"sites"})
        own = self.sites[site].model_dump(exclude_defaults=True)
        return SiteMapping.model_validate(_merged(common, own))

    def require_fit(self, columns: Mapping[str, Mapping[str, bool]], key: str = "mapping") -> None:
        super().require_fit(columns, key)
        for site in self.sites:
            self.at(site).require_fit(columns, f"{key}.sites.{site}")


def _merged(common: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = common | own
    for key in common.keys() & own.keys():
        if isinstance(own[key], dict):
            merged[key] = common[key] | own[key] if key == "columns" else _merged(common[key], own[key])
    return merged
