"""Genotypes as a few numbers per subject: listed variants' dosages, or hashed sums over all of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import Roster
from fedquilt.client.data.faults import DataError, Faults
from fedquilt.client.data.formats import as_damaged
from fedquilt.client.data.genotype_files import H5ad, Plink, Variants
from fedquilt.client.data.mapping import study_ids
from fedquilt.client.data.matching import match_ids
from fedquilt.client.data.sources import Export
from fedquilt.client.data.tables import TEXT, quoted, require_size
from fedquilt.client.data.variants import hashes, is_canonical, overlap, placed, sketch
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.extras import require_extra
from fedquilt.shared_models.study import Modality, fold
from fedquilt.shared_models.study.mapping import TableMapping

LEAST_OVERLAP = 0.25
READERS: dict[str, type[Plink | H5ad]] = {".bed": Plink, ".h5ad": H5ad}


@dataclass(frozen=True)
class GenotypeFile:
    origin: Path
    reader: Plink | H5ad
    ids: np.ndarray
    site: str | None
    alleles: tuple[str, str] | None
    panel: frozenset[str] | None  # the only variants to use

    @cached_property
    def variants(self) -> Variants:
        with as_damaged(self.origin, self.reader.form):
            return self.reader.variants(self.alleles)

    @cached_property
    def used(self) -> np.ndarray:
        ids = self.variants.ids
        return np.flatnonzero([self.panel is None or each.lower() in self.panel for each in ids])

    @cached_property
    def hashes(self) -> np.ndarray:
        return hashes(self.used_ids)

    @property
    def used_ids(self) -> list[str]:
        return [self.variants.ids[at] for at in self.used]


def open_genotypes(export: Export, name: str, skipped: Collection[str] = ()) -> list[GenotypeFile]:
    """The modality's files, of which only the subjects' ids are read so far."""
    export.require_folder(name)
    keys, files = export.keys(name), []
    for match in export.matches(name, skipped):
        require_extra("genetics")
        if (form := READERS.get(match.path.suffix.lower())) is None:
            raise UserError(f"{match.path} is not a .bed or .h5ad file. Convert it, with plink --make-bed.")
        with as_damaged(match.path, form.form):
            reader = form(match.path)
            cells = np.array(reader.subjects(), TEXT)
        site = export.site_of(name, match)
        panel = _panel(export.beside(site, keys.keep)) if keys.keep else None
        ids = study_ids(cells, keys, export.prefix(site)).astype(object)
        files.append(GenotypeFile(match.path, reader, ids, site, keys.alleles, panel))
    return files


def read_genotypes(
    files: Sequence[GenotypeFile], keys: TableMapping, modality: Modality, roster: Roster, allowed: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """The modality's [subjects, width], and notes. Its files may differ in subjects, variants or both."""
    sums, calls = np.zeros((2, len(roster), modality.width))
    notes = []
    earlier: list[tuple[GenotypeFile, np.ndarray]] = []
    with Faults() as faults:
        for site in dict.fromkeys(file.site for file in files):
            with faults.gathering():
                notes += _compare([file for file in files if file.site == site], modality)
        for file in files:
            with faults.gathering():
                places, remarks = match_ids(file.origin, file.ids, roster, file.site)
                rows = np.flatnonzero((places >= 0) & allowed[places])
                if (repeated := pd.Index(places[rows]).duplicated()).any():
                    raise DataError(
                        f"{file.origin} has {quoted(file.ids[rows][repeated][0])} twice. Keep one.",
                        file.ids[rows][repeated],
                    )
                notes += remarks
                if modality.features and calls[places[rows], 0].any():
                    _require_other_variants(file, places[rows], earlier, roster)
                earlier.append((file, places[rows]))
                if len(rows):
                    own_sums, own_calls = _reduced(file, rows, modality)
                    sums[places[rows]] += own_sums
                    calls[places[rows]] += own_calls
    if modality.features:
        return np.where(calls.any(axis=1, keepdims=True), sums, np.nan), notes
    if (calls > 1).any():
        variant = list(modality.columns)[(calls > 1).any(axis=0).argmax()]
        raise UserError(f"{listing(file.origin for file in files)}: '{variant}' is there twice. Keep one.")
    return np.where(calls > 0, sums + 1, np.nan), notes


def _require_other_variants(
    file: GenotypeFile, places: np.ndarray, earlier: Sequence[tuple[GenotypeFile, np.ndarray]], roster: Roster
) -> None:
    """A subject's variant in two files would be added to its feature twice."""
    for other, theirs in earlier:
        if (
            len(both := np.intersect1d(places, theirs))
            and (twice := np.isin(file.hashes, other.hashes)).any()
        ):
            raise UserError(
                f"{other.origin} and {file.origin} both have {quoted(file.used_ids[twice.argmax()])} for "
                f"{quoted(roster.ids[both[0]])}. Keep each subject's variant in one, or name fewer files."
            )


def _reduced(file: GenotypeFile, rows: np.ndarray, modality: Modality) -> tuple[np.ndarray, np.ndarray]:
    """Sums of dosages less one, and counts of calls. Both are [rows, width].

    Whole dosages add up exactly, so neither the variants' order nor the counted allele changes a bit.
    """
    from scipy import sparse

    variants, used = file.variants, file.used
    if modality.features:
        columns, signs = placed(file.used_ids, modality.features)
    else:
        listed = {fold(name): index for index, name in enumerate(modality.columns)}
        found = np.array([listed.get(each.lower(), -1) for each in file.used_ids], int)
        used, columns, signs = used[found >= 0], found[found >= 0], np.array(1)
    turns = np.array([1 if is_canonical(variants.counted[at], variants.other[at]) else -1 for at in used])
    shape = (modality.width, len(variants.ids))
    weights = sparse.csc_array(((signs * turns).astype(np.float32), (columns, used)), shape)
    counted = np.isin(np.arange(shape[1]), used)[:, None]
    sums, calls = np.zeros((2, modality.width, len(rows)))
    with as_damaged(file.origin, file.reader.form):
        for subjects, start, block in file.reader.blocks(rows):
            own = weights if len(block) == shape[1] else weights[:, start : start + len(block)]
            block -= 1
            uncalled = np.isnan(block)
            block[uncalled] = 0
            if block.min() < -1 or block.max() > 1:
                variant, subject = np.argwhere(np.abs(block) > 1)[0]
                raise DataError(
                    f"{file.origin}: {quoted(file.ids[rows[subjects][subject]])} has "
                    f"{block[variant, subject] + 1:g} for {quoted(variants.ids[start + variant])}. "
                    "Write a dosage from 0 to 2, or NaN where there is no call.",
                    file.ids[rows[subjects]][(np.abs(block) > 1).any(0)],
                )
            sums[:, subjects] += own @ block
            if modality.features:
                calls[:, subjects] += ~uncalled.all(axis=0, where=counted[start : start + len(block)])
            else:
                calls[:, subjects] += abs(own) @ (~uncalled).astype(np.float32)
    return sums.T, calls.T


def _compare(files: Sequence[GenotypeFile], modality: Modality) -> list[str]:
    """Hold one site's variants against the study's."""
    origin, ids = listing(file.origin for file in files), [each for file in files for each in file.used_ids]
    advice = "Give the variants the same ids at every site, and list those that all have under 'keep'."
    notes = [
        f"{file.origin} does not name the counted alleles, so every site must count the same ones. "
        "If 'var' has them, name its columns under 'alleles' in 'mapping'."
        for file in files
        if not any(file.variants.counted)
    ]
    notes += [
        f"{file.origin} does not name its alleles by their bases, so sites may count different ones. "
        "Write them as A, C, G and T, such as with plink --alleleACGT or --update-alleles."
        for file in files
        if {"2", "B"} & {*file.variants.counted, *file.variants.other}
    ]
    if not modality.features:
        held = set(map(str.lower, ids))
        absent = [name for name in modality.columns if fold(name) not in held]
        if len(absent) == modality.width:
            raise UserError(f"{origin} has none of the study's variants, such as '{absent[0]}'. {advice}")
        return notes + [f"{origin} lacks these variants, so they are missing: {listing(absent)}."] * bool(
            absent
        )
    if not ids:
        raise UserError(f"{origin} has none of the variants that 'keep' lists. {advice}")
    shared = overlap(sketch(ids), modality.panel) if modality.panel else 1.0
    problem = (
        f"{origin} has only about {shared:.0%} of its variants in common with the study's panel. {advice}"
    )
    if shared < LEAST_OVERLAP:
        raise UserError(problem)
    return notes + [problem] * (shared < 1)


def _panel(path: Path) -> frozenset[str]:
    require_size(path, size=path.stat().st_size)
    with as_damaged(path, "UTF-8 text"):
        return frozenset(path.read_text(encoding="utf-8-sig").lower().split())
