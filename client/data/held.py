"""What a site holds, the same in a simulation and in a hospital."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedquilt.client.data.cohort import Cohort, Roster
from fedquilt.client.data.splits import with_splits
from fedquilt.client.policy import Policy
from fedquilt.shared_models.study import Study


def under_policies(
    roster: Roster, study: Study, members: Mapping[Policy, np.ndarray]
) -> tuple[Roster, np.ndarray]:
    """`members` has each site's labelled rows. Gives the roster with their splits, and with what their site
    rules out, and bool [subjects, modalities]: what may be read.
    """
    splits, withheld, allowed = roster.splits.copy(), roster.withheld.copy(), np.zeros_like(roster.withheld)
    for policy, rows in members.items():
        splits[rows] = with_splits(roster.take(rows), study, policy.site).splits
        withheld[rows] |= np.array([name in policy.withheld for name in study.modalities])
        allowed[rows] = [name in policy.modalities(study) for name in study.modalities]
    return replace(roster, splits=splits, withheld=withheld, barred=~allowed), allowed


def held(cohort: Cohort, study: Study) -> Cohort:
    """The cohort without the modalities that none of its subjects has."""
    kept = [name for index, name in enumerate(study.modalities) if cohort.present[:, index].any()]
    noised = {name: table for name, table in cohort.noised.items() if name in kept}
    return replace(cohort, values={name: cohort.values[name] for name in kept}, noised=noised)


def fingerprint(cohorts: dict[str, Cohort]) -> str:
    """A hash of the data in use, by site. What is withheld has no part in it."""
    digest = hashlib.sha256()
    for site, cohort in cohorts.items():
        roster = cohort.roster
        digest.update(
            repr((site, roster.ids.tolist(), roster.patients.tolist(), list(cohort.values))).encode()
        )
        for array in roster.labels, roster.splits, roster.withheld, *cohort.values.values():
            digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()
