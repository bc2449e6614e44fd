"""What each site holds, and what may get in the way of training, for `check`."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import SPLITS, TEST, TRAIN, Cohort
from fedquilt.client.data.findings import findings
from fedquilt.shared_models.errors import listing
from fedquilt.shared_models.study import Study
from fedquilt.simulations.partition import Consortium

NO_TEST = "No subject is left for testing, so a run will have no metrics. Check the 'split' column."


@dataclass(frozen=True)
class Inspection:
    """Counts of subjects, with a row per site."""

    coverage: pd.DataFrame  # by modality: those that have it
    withheld: pd.DataFrame  # by modality: those whose consent or whose site's policy withholds it
    classes: pd.DataFrame
    splits: pd.DataFrame
    notes: tuple[str, ...]


def inspect(consortium: Consortium, study: Study) -> Inspection:
    cohorts = consortium.cohorts

    def by_site(columns: Iterable[str], count: Callable[[Cohort], np.ndarray]) -> pd.DataFrame:
        counts = np.array([count(cohort) for cohort in cohorts.values()])
        return pd.DataFrame(counts, pd.Index(list(cohorts), name="site"), list(columns))

    return Inspection(
        coverage=by_site(study.modalities, lambda site: site.present.sum(axis=0)),
        withheld=by_site(study.modalities, lambda site: site.roster.withheld.sum(axis=0)),
        classes=by_site(
            study.classes, lambda site: np.bincount(site.roster.labels, None, len(study.classes))
        ),
        splits=by_site(SPLITS, lambda site: np.bincount(site.roster.splits, None, len(SPLITS))),
        notes=(
            *consortium.notes,
            *_training_gaps(cohorts, study),
            *[NO_TEST] * all(TEST not in site.roster.splits for site in cohorts.values()),
            *findings(cohorts, study),
            *_without_modalities(cohorts),
        ),
    )


def _training_gaps(cohorts: dict[str, Cohort], study: Study) -> list[str]:
    labels = np.concatenate([site.roster.labels[site.roster.splits == TRAIN] for site in cohorts.values()])
    present = np.concatenate([site.present[site.roster.splits == TRAIN] for site in cohorts.values()])
    together = present.T @ present
    names = list(study.modalities)
    notes = []
    if unseen := [name for label, name in enumerate(study.classes) if label not in labels]:
        notes.append(f"No training subject is labelled {listing(unseen)}, so the model cannot learn that.")
    if absent := [name for index, name in enumerate(names) if not together[index, index]]:
        notes.append(f"No training subject has {listing(absent)}, so the model cannot learn from that.")
    pairs = itertools.combinations(np.flatnonzero(together.diagonal()), 2)
    if apart := [f"{names[one]} and {names[other]}" for one, other in pairs if not together[one, other]]:
        notes.append(
            f"No training subject has both of: {listing(apart)}. "
            "The model cannot learn to reconstruct one from the other."
        )
    return notes


def _without_modalities(cohorts: dict[str, Cohort]) -> list[str]:
    counts = {name: int((~site.present.any(axis=1)).sum()) for name, site in cohorts.items()}
    found = [f"{count:,} at {name}" for name, count in counts.items() if count]
    return [f"Subjects with no modality to use: {listing(found)}."] if found else []
