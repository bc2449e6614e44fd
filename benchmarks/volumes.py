"""A 3D MedMNIST set, such as AdrenalMNIST3D, on its own split.

    python benchmarks/volumes.py adrenalmnist3d_64.npz OUT

OUT gets the volumes in the plain layout, `fedquilt init`'s study, unedited, and the run.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

import fedquilt
import measure

SPLITS = {"train": "train", "val": "validation", "test": "test"}


def lay_out(archive, folder):
    (folder / "scan").mkdir(parents=True)
    rows = []
    with np.load(archive) as arrays:
        for part, split in SPLITS.items():
            pairs = zip(arrays[f"{part}_images"], arrays[f"{part}_labels"].ravel(), strict=True)
            for index, (volume, label) in enumerate(pairs):
                subject = f"{part}_{index:04}"
                np.savez_compressed(folder / "scan" / f"{subject}.npz", volume)
                rows.append({"subject_id": subject, "label": label, "split": split})
    pd.DataFrame(rows).to_csv(folder / "subjects.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    given = parser.parse_args()
    lay_out(given.archive, given.out / "data")
    fedquilt.init(given.out / "data", given.out / "study.yaml")
    cost = measure.command("simulate", given.out / "study.yaml", "--out", given.out / "run")
    auc = json.loads((given.out / "run/metrics.json").read_text())["test"]["auc"]
    print(f"{cost.cpu_seconds:.0f} CPU s, {cost.megabytes:,.0f} MB at the peak, test AUC {auc:.3f}")
