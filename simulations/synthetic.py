"""The demo's cohort: made-up subjects at four sites, with a signal planted in known modalities."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.storage import write_whole

_STUDY = """\
format: 1
name: synthetic-demo
description: A synthetic cohort of made-up subjects. Biomarkers tell the most, and the wearable is pure noise.
data: .
classes: [control, case]
modalities:
  clinical:
    columns:
      age: {unit: years}
      sex: {categories: [female, male]}
      memory_score: {unit: points}
      family_history: {categories: ["no", "yes"]}
  biomarkers:
    columns:
      amyloid: {unit: pg/mL}
      tau: {unit: pg/mL}
      neurofilament: {unit: pg/mL}
  genetics:
    columns:
      risk_alleles: {categories: ["0", "1", "2"]}
      polygenic_score: {}
  wearable:
    columns:
      daily_steps: {}
      sleep: {unit: hours}
      wrist: {categories: [left, right]}
model: {name: cerd, preset: auto}
simulation:
  withhold: {site_2: [genetics]}  # this site holds genetics, but its policy does not allow their use
"""

_SITE_SHARES = {"site_1": 0.35, "site_2": 0.3, "site_3": 0.2, "site_4": 0.15}
# The share of each site's subjects that have the modality.
_COVERAGE = {
    "clinical": (1.0, 1.0, 0.0, 1.0),
    "biomarkers": (0.95, 0.95, 0.95, 0.0),
    "genetics": (0.9, 0.9, 0.9, 0.9),
    "wearable": (0.0, 0.8, 0.8, 0.8),
}
_CASE_SHARE = 0.45
_MISSING_CELLS = 0.04
_WITHHOLDING = {"": 0.96, "genetics": 0.03, "genetics|wearable": 0.01}


def write_demo(folder: Path, subjects: int = 1200, seed: int = 0) -> Path:
    """Write a cohort in the plain layout with its study, and return the study's path."""
    rng = np.random.default_rng(seed)
    ids = [f"synthetic-{number:05}" for number in range(1, subjects + 1)]
    sites = rng.choice(len(_SITE_SHARES), subjects, p=list(_SITE_SHARES.values()))
    cases = rng.random(subjects) < _CASE_SHARE
    roster = {
        "subject_id": ids,
        "site": np.array(list(_SITE_SHARES))[sites],
        "label": np.where(cases, "case", "control"),
        "withheld": rng.choice(list(_WITHHOLDING), subjects, p=list(_WITHHOLDING.values())),
    }
    write_table(pd.DataFrame(roster), folder / "subjects.csv")
    for name, columns in _measurements(cases, rng).items():
        table = pd.DataFrame(columns)
        table = table.mask(rng.random(table.shape) < _MISSING_CELLS)
        table.insert(0, "subject_id", ids)
        write_table(table[rng.random(subjects) < np.array(_COVERAGE[name])[sites]], folder / f"{name}.csv")
    write_whole(folder / "study.yaml", _STUDY)
    return folder / "study.yaml"


def _measurements(cases: np.ndarray, rng: np.random.Generator) -> dict[str, dict[str, np.ndarray]]:
    """Every modality but the wearable reflects one hidden burden of disease, which correlates them."""

    def noise() -> np.ndarray:
        return rng.standard_normal(len(cases))

    burden = 1.6 * (cases - _CASE_SHARE) + 0.6 * noise()

    def reflecting(correlation: float) -> np.ndarray:
        return correlation * burden + np.sqrt(1 - correlation**2) * noise()

    return {
        "clinical": {
            "age": np.round(70 + 7 * reflecting(0.3)),
            "sex": rng.choice(["female", "male"], len(cases)),
            "memory_score": np.round(50 - 10 * reflecting(0.5)),
            "family_history": np.where(reflecting(0.25) > 0.6, "yes", "no"),
        },
        "biomarkers": {
            "amyloid": np.round(900 * np.exp(-0.3 * reflecting(0.75))),
            "tau": np.round(250 * np.exp(0.35 * reflecting(0.75)), 1),
            "neurofilament": np.round(20 * np.exp(0.4 * reflecting(0.6)), 1),
        },
        "genetics": {
            "risk_alleles": np.digitize(reflecting(0.4), [0.2, 1.4]).astype(str),
            "polygenic_score": np.round(reflecting(0.35), 2),
        },
        "wearable": {
            "daily_steps": np.round(6000 * np.exp(0.4 * noise())),
            "sleep": np.round(7 + 0.9 * noise(), 1),
            "wrist": rng.choice(["left", "right"], len(cases)),
        },
    }
