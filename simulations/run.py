"""One simulated study, from its sites to its run folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import SPLITS, TEST, TRAIN
from fedquilt.client.data.writing import write_table
from fedquilt.client.prediction import Predictor
from fedquilt.reports.progress import Progress
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.results import history_table, scored, summarise
from fedquilt.server.run_folder import RunFolder
from fedquilt.server.state import ServerState
from fedquilt.shared_models.metrics import softmax, tally
from fedquilt.shared_models.privacy import statement
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.storage import write_json, write_whole
from fedquilt.shared_models.study import Study
from fedquilt.simulations.engine import federate, open_doors
from fedquilt.simulations.partition import Consortium


@dataclass(frozen=True)
class Run:
    folder: Path
    model: Model
    metrics: dict[str, Any]
    history: pd.DataFrame
    subjects: pd.DataFrame  # each subject's site, split and label, and each test subject's probabilities


def run_simulation(
    study: Study, consortium: Consortium, folder: RunFolder, progress: Progress, engine: str = "local"
) -> Run:
    coordinator = Coordinator(study, folder.seed or 0, folder.name)

    def on_round(state: ServerState) -> None:
        folder.checkpoint(state, always=study.privacy is not None)
        record = state.history[-1]
        for site, reason in record.left_out.items():
            progress.note(f"Round {record.round}: {site} is left out, since {reason}.")
        stage = coordinator.stages[state.stage - (state.work is None)]
        done = sum(earlier.stage == stage.name for earlier in state.history)
        loss = "" if record.validation_loss is None else f"validation loss {record.validation_loss:.4f}"
        if stage.most_rounds > 1:
            progress.update(stage.name, done, done if state.work is None else stage.most_rounds, loss)

    start = folder.start(coordinator)
    doors = open_doors(consortium, folder.path / "ledgers", bool(start.history), folder.seed)
    state = federate(coordinator, consortium, start, on_round, doors, engine)
    privacy = statement.make_statement(study, state.findings.terms, seeded=folder.seed is not None)
    model = Model(study, state.findings.fit, privacy)
    metrics, subjects = summarise(study, state, privacy), subject_table(model, consortium)
    run = Run(
        folder.path,
        model,
        _with_exact(metrics, subjects, study) if privacy else metrics,
        history_table(state),
        subjects,
    )
    model.save(folder.path / "model")
    write_whole(folder.path / statement.FILE, statement.in_words(study.name, privacy))
    write_table(run.history, folder.path / "history.csv")
    write_table(run.subjects, folder.path / "subjects.csv")
    write_json(folder.path / "metrics.json", run.metrics)
    return run


def _with_exact(released: dict[str, Any], subjects: pd.DataFrame, study: Study) -> dict[str, Any]:
    """A simulation holds all the data, so it reports exact figures, and keeps the noised ones beside them."""
    scores, training = {}, {}
    for site, rows in subjects.groupby("site"):
        tested = rows[rows["split"] == SPLITS[TEST]]
        labels = pd.Index(study.classes).get_indexer(pd.Index(tested["label"]))
        scores[str(site)] = tally(tested.iloc[:, -len(study.classes) :].to_numpy(), labels)
        training[site] = {"training_subjects": int((rows["split"] == SPLITS[TRAIN]).sum())}
    exact = scored(scores)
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
