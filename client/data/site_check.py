"""One site's files against a study. The result describes patients, so it stays at the site."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedquilt.client.data.cohort import UNLABELLED, Cohort
from fedquilt.client.data.faults import Faults
from fedquilt.client.data.findings import findings
from fedquilt.client.data.reader import read_cohort, read_roster
from fedquilt.client.data.sources import Source
from fedquilt.shared_models.study import Protocol
from fedquilt.shared_models.study.mapping import SiteMapping


@dataclass(frozen=True)
class SiteCheck:
    cohort: Cohort  # the labelled subjects, with zeros for their images' features
    coverage: dict[str, int]  # how many have each modality
    classes: dict[str, int]
    notes: tuple[str, ...]


def check_site(
    source: Source,
    study: Protocol,
    *,
    mapping: SiteMapping | None = None,
    modalities: Collection[str] | None = None,
    site: str = "this site",
) -> SiteCheck:
    """Read the files of the `modalities` that the site's policy allows. One error names every fault."""
    usable = np.array([modalities is None or name in modalities for name in study.modalities])
    with Faults() as faults:
        roster = read_roster(source, study, mapping=mapping, faults=faults)
        allowed = np.broadcast_to(usable, roster.withheld.shape)
        read = read_cohort(source, study, roster, allowed, mapping=mapping, encode=False)
    cohort = read.take(np.flatnonzero(roster.labels != UNLABELLED))
    counts = np.bincount(cohort.roster.labels, None, len(study.classes))
    return SiteCheck(
        cohort,
        dict(zip(study.modalities, cohort.present.sum(axis=0).tolist(), strict=True)),
        dict(zip(study.classes, counts.tolist(), strict=True)),
        (*read.notes, *findings({site: cohort}, study)),
    )
