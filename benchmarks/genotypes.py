"""Memory and CPU time on a synthetic cohort with ADNI's width of genotypes.

    python benchmarks/genotypes.py OUT [--parts bed,h5ad]

Each run is `fedquilt simulate` in a process of its own, on one thread, for a fixed number of rounds.
"""

import argparse
import json
import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import fedquilt
import measure
from harness import as_options

SUBJECTS, VARIANTS, ROUNDS = 2_000, 387_639, 10
SHIFTED_SHARE, FREQUENCIES, NO_CALL = 0.05, (0.3, 0.5), 0.01
CODES = np.array([3, 2, 0, 1])  # PLINK's two bits for 0, 1 and 2 copies, and for no call


def genotypes(rng, cases):
    """A variant at a time, each subject's index into CODES. One variant in twenty is commoner in cases."""
    draws = np.arange(256) / 256
    tables = [np.digitize(draws, np.array([(1 - p) ** 2, 1 - p**2, 1]) * (1 - NO_CALL)) for p in FREQUENCIES]
    table = np.concatenate(tables).astype(np.uint8)
    for start in range(0, VARIANTS, 4_096):
        count = min(4_096, VARIANTS - start)
        shifted = (rng.random((count, 1)) < SHIFTED_SHARE) & cases
        yield (
            start,
            table[rng.integers(256, size=(count, SUBJECTS), dtype=np.uint16) + shifted * np.uint16(256)],
        )


def write_genotypes(folder, form):
    rng, ids = np.random.default_rng(0), [f"synthetic-{number}" for number in range(SUBJECTS)]
    cases, variants = rng.random(SUBJECTS) < 0.5, [f"rs{number}" for number in range(VARIANTS)]
    folder.mkdir(parents=True)
    pd.DataFrame({"subject_id": ids, "label": cases.astype(int)}).to_csv(folder / "subjects.csv", index=False)
    if form == "bed":
        (folder / "dna.fam").write_text("".join(f"0 {name} 0 0 0 0\n" for name in ids))
        (folder / "dna.bim").write_text("".join(f"1\t{name}\t0\t1\tA\tG\n" for name in variants))
        with (folder / "dna.bed").open("wb") as file:
            file.write(b"\x6c\x1b\x01")
            for _, block in genotypes(rng, cases):
                bits = CODES.astype(np.uint8)[block]
                file.write(
                    (bits[:, ::4] | bits[:, 1::4] << 2 | bits[:, 2::4] << 4 | bits[:, 3::4] << 6).tobytes()
                )
        return
    with h5py.File(folder / "dna.h5ad", "w") as file:
        for table, names in ("obs", ids), ("var", [f"{name}_A" for name in variants]):
            file[f"{table}/_index"] = np.array(names, h5py.string_dtype())
            file[table].attrs["_index"] = "_index"
        matrix = file.create_dataset("X", (SUBJECTS, VARIANTS), np.float32)
        for start, block in genotypes(rng, cases):
            matrix[:, start : start + len(block)] = np.array([0, 1, 2, np.nan], np.float32)[block.T]


def simulate(study, run):
    words = "--out", run, "--seed", 0, *as_options({"training.rounds": ROUNDS, "training.patience": 0})
    cost = measure.command("simulate", study, *words, environment=os.environ | {"OMP_NUM_THREADS": "1"})
    auc = json.loads((run / "metrics.json").read_text())["test"]["auc"]
    print(
        f"{run.name}: {cost.cpu_seconds:.1f} CPU s, {cost.megabytes:,.0f} MB at the peak, test AUC {auc:.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder, with room for 3.5 GB")
    parser.add_argument("--parts", default="bed,h5ad")
    given = parser.parse_args()
    for part in given.parts.split(","):
        write_genotypes(given.out / f"data-{part}", part)
        fedquilt.init(given.out / f"data-{part}", given.out / f"{part}.yaml")
        simulate(given.out / f"{part}.yaml", given.out / part)
