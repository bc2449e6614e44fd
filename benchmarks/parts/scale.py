"""How a simulation grows with its sites and its subjects, on synthetic cohorts and with fixed rounds."""

import measure
from harness import Table, as_options

SITES, PER_SITE, SUBJECTS, ROUNDS = (10, 30, 100), 200, (100_000, 300_000, 1_000_000), 3
# Millions of weights, in one token so that the sites have little to compute.
LARGE = {"model.preset": "paper", "model.tokens": 1, "training.rounds": 1, "training.local_steps": 1}


def tables(bench):
    settings, smallest = bench.rounds(ROUNDS) | {"training.patience": 0}, bench.synthetic(PER_SITE)

    def simulate(study):
        return measure.command("simulate", study, "--out", bench.fresh(), "--seed", 0, *as_options(settings))

    def growth(studies, unit, per):
        rows = []
        for size, study in studies.items():
            cost = simulate(study)
            own = (bench.seconds(cost) - bench.seconds(idle)) / size * per
            rows.append({unit: size, "Seconds": bench.seconds(cost), "Peak, MB": cost.megabytes})
            rows[-1][f"Seconds per {per:,} {unit.lower()}, start-up aside"] = own
        return rows

    idle, studies = simulate(smallest), {}
    for sites in (2, 4) if bench.quick else SITES:
        folder, shape = bench.fresh(), as_options({"simulation.sites": sites})
        measure.command("synth", smallest, "--out", folder, "--subjects", sites * PER_SITE, *shape)
        studies[sites] = folder / "study.yaml"
    yield Table(f"Sites, of {PER_SITE} subjects each", growth(studies, "Sites", SITES[0]))
    ends = min(studies), max(studies)
    rows = [{"Sites": n} | measure.call("apart:coordinate", studies[n], LARGE).result for n in ends]
    yield Table("The coordinator's own memory", rows)
    studies = {size: bench.synthetic(size) for size in map(bench.size, SUBJECTS)}
    yield Table("Subjects, at four sites", growth(studies, "Subjects", SUBJECTS[0]))
