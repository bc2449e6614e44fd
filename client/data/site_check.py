"""One site's files against a study. The result describes patients, so it stays at the site."""

from collections.abc import Collection

import numpy as np

from fedquilt.client.data.cohort import UNLABELLED
from fedquilt.client.data.faults import Faults
from fedquilt.client.data.findings import findings
from fedquilt.client.data.reader import read_cohort, read_roster
from fedquilt.client.data.sources import Source
from fedquilt.shared_models.study import Protocol
from fedquilt.shared_models.study.mapping import SiteMapping


def check_site(
    source: Source,
    study: Protocol,
    *,
    mapping: SiteMapping | None = None,
    modalities: Collection[str] | None = None,
    site: str = "this site",
) -> tuple[str, ...]:
    """Notes on the files of the `modalities` that the site's policy allows. One error names every fault."""
    usable = np.array([modalities is None or name in modalities for name in study.modalities])
    with Faults() as faults:
        roster = read_roster(source, study, mapping=mapping, faults=faults)
        allowed = np.broadcast_to(usable, roster.withheld.shape)
        read = read_cohort(source, study, roster, allowed, mapping=mapping, encode=False)
    cohort = read.take(np.flatnonzero(roster.labels != UNLABELLED))
    return (*read.notes, *findings({site: cohort}, study))
