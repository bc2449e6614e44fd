"""Simulated sites for a cohort that names none, from a hash of the patient id."""

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import Roster
from fedquilt.client.data.splits import hashed
from fedquilt.shared_models.study import Study

LARGEST_RATIO = 20.0  # of the first site's size to the last one's, at a size_skew of 1


def site_names(study: Study) -> list[str]:
    return [f"site_{number}" for number in range(1, study.simulation.sites + 1)]


def assign_sites(roster: Roster, study: Study) -> np.ndarray:
    """Each subject's site. A patient stays together, and moves no other patient.

    Each site owns a stretch of [0, 1), and the stretches shrink geometrically with `size_skew`. A patient
    falls anywhere, or with probability `label_skew` within the part that belongs to the patient's class.
    """
    simulation, classes = study.simulation, len(study.classes)
    sizes = LARGEST_RATIO ** (-simulation.size_skew * np.linspace(0, 1, simulation.sites))
    position = hashed(roster.patients, "site")
    if simulation.label_skew:
        owners, _ = pd.factorize(roster.patients)
        labels = pd.Series(roster.labels).groupby(owners).transform("max").to_numpy().clip(0)
        by_class = hashed(roster.patients, "label skew") < simulation.label_skew
        position = np.where(by_class, (labels + position) / classes, position)
    edges = np.cumsum(sizes)[:-1] / sizes.sum()
    return np.array(site_names(study), object)[np.searchsorted(edges, position, side="right")]
