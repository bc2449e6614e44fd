"""What a data manager should look at in columns that read without fault."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import Cohort
from fedquilt.shared_models.errors import listing
from fedquilt.shared_models.study import Column, Protocol

FEWEST_VALUES = 10
FEWEST_DISTINCT = 5
NEGATIVE_CODES = (-1, -2, -3, -4, -7, -8, -9, -77, -88, -98, -99, -777, -888, -999, -9999, -99999)
HIGH_CODES = (77, 88, 98, 99, 777, 888, 998, 999, 999.9, 8888, 9998, 9999, 99999, 999999)
UNIT_RATIO = 2.0  # pounds are 2.2 times kilograms
GIVEAWAY_AUC = 0.98


def findings(cohorts: Mapping[str, Cohort], study: Protocol) -> Iterator[str]:
    """Notes on the labelled subjects of one site or several."""
    for name, modality in study.modalities.items():
        held = {site: cohort for site, cohort in cohorts.items() if name in cohort.values}
        if not held or modality.has_features:
            continue
        tables = {site: cohort.values[name] for site, cohort in held.items()}
        labels = np.concatenate([cohort.roster.labels for cohort in held.values()])
        # Where a modality is withheld, its absence says nothing about the column.
        offered = ~np.concatenate(
            [c.roster.withheld[:, list(study.modalities).index(name)] for c in held.values()]
        )
        yield from (f"{name}: {note}" for note in _idle(tables, np.array(list(modality.columns), object)))
        codes, units, giveaways = [], [], []
        for index, (title, column) in enumerate(modality.columns.items()):
            cells = {site: table[:, index] for site, table in tables.items()}
            pooled = np.concatenate(list(cells.values()))
            if not column.levels and modality.kind == "table":
                found = _likely_codes(pooled[~np.isnan(pooled)])
                codes += [f"{code:g} in '{title}' ({(pooled == code).sum():,})" for code in found]
                units += [f"'{title}' {note}" for note in _other_units(cells, column, found)]
            if how := _gives_away(pooled[offered], labels[offered], column):
                giveaways.append(f"'{title}' ({how})")
        for named, note in (
            (codes, "likely codes for a missing value: {}. If so, list them under 'missing'."),
            (units, "likely other units: {}. If so, give a 'factor' in that site's mapping."),
            (giveaways, "these give the label away: {}. Remove any that is not known before the diagnosis."),
        ):
            if named:
                yield f"{name}: {note.format(listing(named))}"


def _idle(tables: Mapping[str, np.ndarray], columns: np.ndarray) -> list[str]:
    """Columns that are empty or constant among the sites that hold the modality."""
    lowest = np.array([np.fmin.reduce(values, initial=np.nan) for values in tables.values()])
    highest = np.array([np.fmax.reduce(values, initial=np.nan) for values in tables.values()])
    empty = np.isnan(lowest)  # [sites, columns]
    nowhere = empty.all(axis=0)
    found = {
        "empty at every site" if len(tables) > 1 else f"empty at {next(iter(tables))}": nowhere,
        "the same for every subject": np.fmin.reduce(lowest) == np.fmax.reduce(highest),
    }
    if len(tables) > 1:
        found |= {f"empty at {site}": row & ~nowhere for site, row in zip(tables, empty, strict=True)}
    return [f"{what}: {listing(columns[which])}." for what, which in found.items() if which.any()]


def _likely_codes(values: np.ndarray) -> list[float]:
    """Customary codes that lie apart from all other values."""
    usual = np.isin(values, (*NEGATIVE_CODES, 0, *HIGH_CODES))
    if not usual.any() or usual.all():
        return []
    rest, found = values[~usual], np.unique(values[usual])
    low, high, varied = rest.min(), rest.max(), len(np.unique(rest)) >= FEWEST_DISTINCT
    quartiles = np.quantile(rest, (0.25, 0.75))
    # A scale such as -3 to 3 or -1 to 1 has codes' values, and no gap.
    scale = low == high == 1 or (-1 in found and 0 in found and (not varied or -2 in found))
    negative = (found < 0) & ((found < 10 * low) if low < 0 else (found < -3) | (not scale))
    zero = (found == 0) & varied & (low > max(np.ptp(quartiles), quartiles[0] / 4, 1e-9)) & (low != 1)
    return found[negative | zero | ((found > 0) & (found > 1.5 * high))].tolist()


def _other_units(cells: Mapping[str, np.ndarray], column: Column, codes: list[float]) -> list[str]:
    """Sites whose values are mostly outside the declared range, or are a multiple of the other sites'."""
    measured = {site: values[~np.isnan(values) & ~np.isin(values, codes)] for site, values in cells.items()}
    measured = {site: values for site, values in measured.items() if len(values) >= FEWEST_VALUES}
    notes, usual = [], []
    for site, values in measured.items():
        quartiles = np.quantile(values, (0.25, 0.5, 0.75))
        if column.range and not column.range[0] <= quartiles[1] <= column.range[1]:
            declared = f"{column.range[0]:g} to {column.range[1]:g} {column.unit or ''}".strip()
            notes.append(f"at {site} (median {quartiles[1]:,.5g}, and the study has {declared})")
        elif quartiles[0] > 0 and len(np.unique(values)) >= FEWEST_DISTINCT:
            usual.append((site, len(values), quartiles))
    if len(usual) < 2:
        return notes
    usual.sort(key=lambda each: each[2][1])
    subjects = np.cumsum([count for _, count, _ in usual])
    typical, _, reference = usual[np.searchsorted(subjects, subjects[-1] / 2)]
    for site, _, own in usual:
        low, high = sorted((own, reference), key=lambda quartiles: quartiles[1])
        if high[1] >= UNIT_RATIO * low[1] and high[0] > low[2]:
            notes.append(f"at {site} (median {own[1]:,.5g}, against {reference[1]:,.5g} at {typical})")
    return notes


def _gives_away(values: np.ndarray, labels: np.ndarray, column: Column) -> str:
    """How one column alone tells some class from the rest, if it does."""
    filled = ~np.isnan(values)
    known, ranks = values[filled], pd.Series(values[filled]).rank().to_numpy()
    for label in np.unique(labels):
        member = labels == label
        if min(member.sum(), (~member).sum()) < FEWEST_VALUES:
            continue
        if abs(filled[member].mean() - filled[~member].mean()) >= 0.8:
            return "by whether it is filled in"
        inside = member[filled]
        count, others = int(inside.sum()), int((~inside).sum())
        if min(count, others) < FEWEST_VALUES or column.levels * FEWEST_DISTINCT > len(known):
            continue
        if column.levels:
            ranks = pd.Series(inside).groupby(known).transform("mean").rank().to_numpy()
        auc = (ranks[inside].sum() - count * (count + 1) / 2) / (count * others)
        if max(auc, 1 - auc) >= GIVEAWAY_AUC:
            return f"AUC {max(auc, 1 - auc):.2f} on its own"
    return ""
