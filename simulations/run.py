"""One simulated study, from its sites to its run folder."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import SPLITS, TEST, TRAIN
from fedquilt.client.prediction import Predictor
from fedquilt.reports.progress import Progress
from fedquilt.server.conduct import Result, keeper, result_of
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.figures import with_details
from fedquilt.server.results import scored
from fedquilt.server.run_folder import RunFolder
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.folders import SUBJECT_TABLE
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import Study
from fedquilt.simulations.engine import federate, open_doors
from fedquilt.simulations.exact import exact_scores, with_predictions
from fedquilt.simulations.partition import Consortium


@dataclass(frozen=True)
class Run(Result):
    subjects: pd.DataFrame  # each subject's site, split and label, and each test subject's probabilities


def run_simulation(
    study: Study, consortium: Consortium, folder: RunFolder, progress: Progress, engine: str = "local"
) -> Run:
    coordinator = Coordinator(study, folder.seed or 0, folder.name)

    start = folder.start(coordinator)
    doors = open_doors(consortium, folder.path / "ledgers", bool(start.history), folder.seed)
    state = federate(coordinator, consortium, start, keeper(coordinator, folder, progress), doors, engine)
    result = result_of(study, state, folder.path, seeded=folder.seed is not None)
    subjects = subject_table(result.model, consortium)
    metrics, figures = result.metrics, result.figures
    if study.privacy or study.simulation.smallest_group > 1:
        scores = exact_scores(result.model, consortium)
        figures = replace(with_details(figures, study, state.findings, scores), released=figures)
        if study.privacy:
            metrics = _with_exact(metrics, scored(study, scores, noised=False), subjects)
    figures = with_predictions(figures, result.model, consortium, subjects)
    run = Run(folder.path, result.model, metrics, result.history, figures, subjects)
    write_table(subjects, folder.path / SUBJECT_TABLE)
    run.save()
    return run


def _with_exact(released: dict[str, Any], exact: dict[str, Any], subjects: pd.DataFrame) -> dict[str, Any]:
    """A simulation holds all the data, so it reports exact figures, and keeps the noised ones beside them."""
    counts = (subjects["split"] == SPLITS[TRAIN]).groupby(subjects["site"]).sum()
    training = {site: {"training_subjects": int(count)} for site, count in counts.items()}
    return released | {
        "test": exact["test"],
        "sites": {
            site: row | exact["sites"][site] | training[site] for site, row in released["sites"].items()
        },
        "outside_the_guarantee": ["test", "sites"],
        "released": {"test": released["test"], "sites": released["sites"]},
    }


def test_probabilities(model: Model, consortium: Consortium) -> np.ndarray:
    """[test subjects, classes], site after site."""
    predictor = Predictor(model)
    tests = (cohort.take(cohort.roster.splits == TEST) for cohort in consortium.cohorts.values())
    return softmax(np.concatenate([predictor.predict(cohort).logits for cohort in tests]))


def roster_table(study: Study, consortium: Consortium) -> pd.DataFrame:
    """Every subject, site after site."""
    tables = (
        pd.DataFrame(
            {
                "subject_id": cohort.roster.ids,
                "site": site,
                "split": np.array(SPLITS, dtype=object)[cohort.roster.splits],
                "label": np.array(study.classes, dtype=object)[cohort.roster.labels],
            }
        )
        for site, cohort in consortium.cohorts.items()
    )
    return pd.concat(tables, ignore_index=True)


def subject_table(model: Model, consortium: Consortium) -> pd.DataFrame:
    table = roster_table(model.study, consortium)
    probabilities = np.full((len(table), len(model.study.classes)), np.nan)
    probabilities[table["split"] == SPLITS[TEST]] = test_probabilities(model, consortium)
    return table.join(pd.DataFrame(probabilities, columns=[f"p_{name}" for name in model.study.classes]))
