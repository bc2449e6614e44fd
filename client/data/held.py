"""What a site holds, the same in a simulation and in a hospital."""

import hashlib
from dataclasses import replace

import numpy as np

from fedquilt.client.data.cohort import Cohort
from fedquilt.shared_models.study import Study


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
