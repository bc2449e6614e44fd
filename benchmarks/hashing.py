"""What hashing genotypes costs: HapMap 3's 11 populations, from exact dosages and from fewer features.

    python benchmarks/hashing.py FOLDER

FOLDER holds flashpca's data_chr1.bed, .bim and .fam, and HapMap's relationships_w_pops_121708.txt.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedquilt.client.data.reader import read_cohort, read_roster
from fedquilt.shared_models.study import parse_study

POPULATIONS = ("ASW", "CEU", "CHB", "CHD", "GIH", "JPT", "LWK", "MEX", "MKK", "TSI", "YRI")
SUBJECTS = {"file": "relationships_w_pops_121708.txt", "id": "IID", "columns": {"label": "population"}}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    variants = [line.split()[1] for line in (folder / "data_chr1.bim").read_text().splitlines()]
    for keys in {"columns": variants}, {"features": 1024}, {"features": 256}, {"features": 64}:
        modalities = {"data_chr1": {"kind": "genotypes", **keys}}
        study = parse_study(
            {"classes": POPULATIONS, "modalities": modalities, "mapping": {"subjects": SUBJECTS}}
        )
        cohort = read_cohort(folder, study, read_roster(folder, study))
        typed = cohort.take(np.flatnonzero(cohort.present[:, 0]))
        values = np.nan_to_num(typed.values["data_chr1"], nan=1)
        model = make_pipeline(StandardScaler(), RidgeClassifierCV([1e2, 1e3, 1e4]))
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        accuracy = cross_val_score(model, values, typed.roster.labels, cv=folds).mean()
        print(f"{values.shape[1]:,} {next(iter(keys))}: accuracy {accuracy:.3f}")
