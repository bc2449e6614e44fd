"""Where data comes from: a folder or DataFrames by name, seen through a mapping."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.client.data.formats import SUFFIXES, Heading, read_table
from fedquilt.client.data.mapping import id_position, mapped, with_ids
from fedquilt.client.data.paths import Match, find, named
from fedquilt.client.data.tables import ID, Table, bare, frame_table
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import Modality, fold
from fedquilt.shared_models.study.mapping import ColumnMapping, SiteMapping, StudyMapping, TableMapping

Source = Path | Mapping[str, pd.DataFrame]

SUBJECTS = "subjects"
GENOTYPE_SUFFIXES = (".bed", ".h5ad")
OTHER_SUFFIXES = (
    *(".xls", ".ods", ".numbers", ".feather", ".json", ".txt", ".sav", ".dta", ".sas7bdat"),
    *(".rds", ".zip", ".csv.zip", ".csv.txt", ".csv.csv", ".vcf", ".vcf.gz", ".pgen", ".bgen"),
)


def check_source(source: Source, modalities: Collection[str]) -> None:
    """Refuse what is not a folder, and a DataFrame whose name looks like a slip for an expected one."""
    if SUBJECTS in map(fold, modalities):
        raise UserError(
            f"modalities: '{SUBJECTS}' names the list of subjects. Give the modality another name."
        )
    if isinstance(source, Path):
        if not source.is_dir():
            problem = "is a file" if source.exists() else "does not exist"
            raise UserError(f"{source} {problem}. Give the folder that holds the tables.")
        return
    expected = {fold(name): name for name in (SUBJECTS, *modalities)}
    given = {fold(str(key)): key for key in source}
    for key in sorted(given.keys() - expected.keys()):
        if close := difflib.get_close_matches(key, expected.keys() - given.keys(), n=1, cutoff=0.75):
            raise UserError(f"The study has no table '{given[key]}'. Did you mean '{expected[close[0]]}'?")


@dataclass(frozen=True)
class Export:
    """A source under one mapping: a site's own, or the one for all other sites.

    Its methods take a modality's name, or SUBJECTS.
    """

    source: Source
    mapping: SiteMapping
    modalities: Mapping[str, Modality]
    site: str | None = None
    common: "Export | None" = None  # for a site's own mapping, the one that it differs from
    others: frozenset[str] = frozenset()  # the folded names of the sites that have their own
    exact: bool = False  # the mapping was given for these very files
    _wide: dict[tuple[Path, Heading], Table] = field(default_factory=dict)  # parsed once for all modalities

    @property
    def is_plain(self) -> bool:
        return not self.mapping.model_dump(exclude_defaults=True)

    def members(self, sites: np.ndarray | None, count: int) -> np.ndarray:
        """Which subjects this mapping is for."""
        if sites is None or not (self.site or self.others):
            return np.full(count, self.site is None)
        codes, names = pd.factorize(sites)
        own = [
            fold(name) == fold(self.site) if self.site else fold(name) not in self.others for name in names
        ]
        return np.array(own, bool)[codes]

    def keys(self, name: str) -> TableMapping:
        if name == SUBJECTS:
            return self.mapping.table(None)
        modality = self.modalities.get(name)
        given = modality and (modality.file or modality.folder)
        keys = self.mapping.table(name, wide=not given and self.kind(name) == "table")
        return keys.model_copy(update={"file": (given,)}) if given and not keys.file else keys

    def kind(self, name: str) -> str:
        return self.modalities[name].kind if name in self.modalities else "table"

    def suffixes(self, name: str) -> tuple[str, ...]:
        return {"table": SUFFIXES, "genotypes": GENOTYPE_SUFFIXES}.get(self.kind(name), ())

    def describe(self, name: str) -> str:
        """How a message names files that may not be there."""
        if not isinstance(self.source, Path):
            return f"DataFrame '{name}'"
        paths = listing(self.source / (self.mapping.folder or "") / file for file in self._files(name))
        paths = paths.replace("{site}", self.site or "{site}")
        return f"folder {paths}" if self.kind(name) in ("image", "volume") else paths

    def matches(self, name: str, skipped: Collection[str] = ()) -> list[Match]:
        """The files or folders, except those of the `skipped` sites. None is opened."""
        if not isinstance(self.source, Path):
            return []
        files, default, suffixes = self.keys(name).file, self._files(name)[0], self.suffixes(name)
        found: dict[Path, Match] = {}
        for root in self.roots(self.site):
            # A modality's name is taken literally, so that a study cannot reach other files by it.
            own = [] if files else [Match(path, root.slots) for path in named(root.path, default, suffixes)]
            own += [match for file in files for match in find(root, file, suffixes)]
            if suffixes and not (own or files):
                _refuse_other_forms(root.path, name, suffixes)
            found |= {match.path: match for match in own}
        left_out = {*self.others, *skipped}
        return [each for each in found.values() if fold(each.slots.get("site", "")) not in left_out]

    def site_of(self, name: str, match: Match) -> str | None:
        """Whose file it is, or None for one that several sites share."""
        if self.common is None:
            return match.slots.get("site")
        paths = (self.mapping.folder or "", *self._files(name))
        shared = paths == (self.common.mapping.folder or "", *self.common._files(name))
        return None if shared and "{site}" not in "".join(paths) else self.site

    def prefix(self, site: str | None) -> str:
        return f"{site}-" if site and (self.mapping.local_ids or self.mapping.numbered) else ""

    def beside(self, site: str | None, file: str) -> Path:
        """Another file that the mapping names, such as a list of ids."""
        found = [each.path for root in self.roots(site) for each in find(root, file) if each.path.is_file()]
        if len(found) != 1:
            raise UserError(
                f"The mapping names one file '{file}', and the data has {len(found)}. Mend the path."
            )
        return found[0]

    def require_folder(self, name: str) -> None:
        if not isinstance(self.source, Path) and fold(name) in (fold(str(key)) for key in self.source):
            raise UserError(
                f"'{name}' is of kind {self.kind(name)}. Give a data folder in place of DataFrames."
            )

    def tables(self, name: str, skipped: Collection[str] = ()) -> list[Table]:
        """The tables with the study's ids, names and spellings."""
        if not isinstance(self.source, Path):
            frames = [frame for key, frame in self.source.items() if fold(str(key)) == fold(name)]
            if frames and not isinstance(frames[0], pd.DataFrame):
                raise UserError(f"'{name}' is a {type(frames[0]).__name__}. Pass a pandas DataFrame.")
            return [self._mapped(name, frame_table(frame, self.describe(name)), None) for frame in frames[:1]]
        return [
            self._mapped(name, self._read(name, match.path), self.site_of(name, match))
            for match in self.matches(name, skipped)
        ]

    def with_subject_columns(self, columns: Mapping[str, ColumnMapping]) -> "Export":
        subjects = self.mapping.subjects.model_copy(update={"columns": columns})
        return replace(self, mapping=self.mapping.model_copy(update={"subjects": subjects}))

    def fitting(self, name: str) -> "Export":
        """This export, or the plain layout where the files are evidently in that one."""
        common = self.common and replace(self.common, mapping=SiteMapping())
        plain = replace(self, mapping=SiteMapping(), common=common)
        if self.exact or self.is_plain:
            return self
        if isinstance(self.source, Path):
            own, usual = ([match.path for match in each.matches(name)] for each in (self, plain))
            if own != usual:
                return self if own or not usual else plain
        if self.kind(name) != "table":
            return self
        try:
            found = plain.tables(name)
        except UserError:
            return self
        keys = self.keys(name)
        rules = [rule for key, rule in keys.columns.items() if name != SUBJECTS or key == "withheld"]
        sources = [source for rule in rules for source in rule.sources]
        is_plain = found and (
            id_position(found[0], keys) is None
            or self.mapping.numbered
            or (sources and all(found[0].find(source) is None for source in sources))
        )
        return plain if is_plain else self

    def _files(self, name: str) -> tuple[str, ...]:
        return self.keys(name).file or (
            name + {"table": ".csv", "genotypes": ".bed"}.get(self.kind(name), ""),
        )

    def roots(self, site: str | None) -> list[Match]:
        if not isinstance(self.source, Path):
            return []
        found = find(Match(self.source, {"site": site} if site else {}), self.mapping.folder or ".")
        return [root for root in found if root.path.is_dir()]

    def _read(self, name: str, path: Path) -> Table:
        keys = self.keys(name)
        heading = Heading(
            self._columns() if self.mapping.numbered else keys.id or (ID,), keys.header, keys.sheet
        )
        if keys.file != self.mapping.file or not keys.file:
            return read_table(path, heading)
        if (path, heading) not in self._wide:
            self._wide[path, heading] = read_table(path, heading)
        return self._wide[path, heading]

    def _columns(self) -> tuple[str, ...]:
        """Every name that a wide table's header may have."""
        tables = (self.mapping.subjects, *self.mapping.modalities.values())
        sources = [rule.column or name for table in tables for name, rule in table.columns.items()]
        return (*sources, "label", *(name for each in self.modalities.values() for name in each.columns))

    def _mapped(self, name: str, table: Table, site: str | None) -> Table:
        keys = self.keys(name)
        if name != SUBJECTS and keys.file and keys.file == self.keys(SUBJECTS).file:
            table = replace(table, header=tuple("" if bare(h) == "withheld" else h for h in table.header))
        table = with_ids(replace(table, prefix=self.prefix(site)), keys, self.mapping.numbered)
        table = mapped(table, keys, lambda file: self.beside(site, file), bare if name == SUBJECTS else fold)
        wide = bool(keys.file) and keys.file == self.mapping.file
        return replace(table, missing=keys.missing, site=site, wide=wide)


def exports_of(
    source: Source, mapping: SiteMapping | None, modalities: Mapping[str, Modality]
) -> list[Export]:
    """The common export, then one for each site that has its own mapping."""
    check_source(source, modalities)
    if not isinstance(mapping, StudyMapping):
        return [Export(source, mapping or SiteMapping(), modalities)]
    common = Export(source, mapping, modalities, others=frozenset(map(fold, mapping.sites)))
    return [common, *(Export(source, mapping.at(site), modalities, site, common) for site in mapping.sites)]


def _refuse_other_forms(folder: Path, name: str, suffixes: tuple[str, ...]) -> None:
    """A file in a form that cannot be read is named, not taken for absent."""
    for path in sorted(folder.iterdir()):
        if fold(path.name) in [fold(name) + suffix for suffix in OTHER_SUFFIXES]:
            raise UserError(
                f"{path} is not in a form that is read. Save it as one of {listing(suffixes)}, "
                "or, if it is delimited text, name it as 'file' in 'mapping'."
            )
